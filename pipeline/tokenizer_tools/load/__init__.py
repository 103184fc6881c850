"""Loading a tokenizer from any kind of file or folder."""
