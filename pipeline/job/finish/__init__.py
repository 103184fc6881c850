"""From the planned shards to a table: dropping rows, assembling the shards, and the manifest."""
