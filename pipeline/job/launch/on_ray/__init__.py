"""The executor that has a Ray cluster run a job's tasks. Nothing else imports Ray."""
