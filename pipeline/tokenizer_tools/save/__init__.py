"""Saving a tokenizer as a folder."""
