"""A model's files, its config and its tokenizer: all that can be read without loading weights."""
