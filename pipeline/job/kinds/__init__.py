"""The kinds of table that a stage can ask for, each with the job that plans it and makes its shards."""
