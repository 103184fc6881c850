"""Mean vectors by key: partial sums, and their merge."""
