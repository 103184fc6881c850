"""The executor that runs a job's tasks on a Ray cluster. No other package imports Ray."""
