"""What is stored: shards, the manifest and the card, and the ways to read them."""
