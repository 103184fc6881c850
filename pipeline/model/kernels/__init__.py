"""Integer arithmetic on processors: C kernels, and the Python that checks and calls them."""
