"""Finding the files of a corpus, without looking inside them."""
