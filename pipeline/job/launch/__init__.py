"""Who runs a job's tasks: the processes that a launcher started, which share them through claims in the folder."""
