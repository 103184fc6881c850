"""Triton kernels for the steps between products on a GPU, and the check that decides whether they run."""
