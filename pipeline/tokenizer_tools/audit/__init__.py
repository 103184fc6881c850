"""Explaining why a tokenizer splits words."""
