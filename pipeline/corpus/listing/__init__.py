"""Finding the files of a corpus, and excluding those that are not part of it."""
