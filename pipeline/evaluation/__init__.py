"""Tasks that score each layer and pooling."""
