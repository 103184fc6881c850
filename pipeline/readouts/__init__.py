"""What is read from a model's states for each row: pooled vectors, scores such as surprisal, and predictions."""
