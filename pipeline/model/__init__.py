"""Batches of windows in, a hidden state for each token out."""
