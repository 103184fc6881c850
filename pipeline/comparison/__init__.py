"""How the usages of each word differ between groups, such as periods, and which senses they have.

docs/architecture.md defines the terms usage, key, group, cell and bundle.
"""
