"""Hydra's config files, shipped as a package."""
