"""What is read from a model's states for each row: pooled vectors, and surprisal."""
