"""Making one table with many workers: planning, dividing the shards, and resuming after an interruption."""
