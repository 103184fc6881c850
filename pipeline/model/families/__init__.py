"""The forward pass without padding, for each family that has one."""
