"""Runs a model: a batch of token windows goes in, and a hidden state for each token comes out."""
