"""The columns that the settings ask for, and the words, spans and classes in them."""
