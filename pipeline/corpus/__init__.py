"""Finding the files or the data set of a corpus, and reading them into documents."""
