"""Making the planned shards: reading, preparing, embedding and writing."""
