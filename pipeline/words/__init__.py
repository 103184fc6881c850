"""Documents in, the place of each word out. No tokenizer has a say here."""
