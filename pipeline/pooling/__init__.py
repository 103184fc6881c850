"""Hidden states in, a vector for each word out."""
