"""Files and data sets in, documents out."""
