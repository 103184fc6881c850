"""Finding the words of documents and choosing which get a row. This does not depend on the model's tokenizer."""
