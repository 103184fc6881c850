"""Training a tokenizer on a corpus."""
