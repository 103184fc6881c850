"""From settings and inputs to a plan, and how those differ from a stored job's."""
