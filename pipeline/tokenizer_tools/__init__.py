"""Explaining, training, converting and saving tokenizers."""
