"""Checking every record, and dividing the records among shards."""
