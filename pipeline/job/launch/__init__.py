"""The executors, which run a job's tasks in local processes or on Ray."""
