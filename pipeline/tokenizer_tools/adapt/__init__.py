"""Fitting a model's weights to another tokenizer."""
