"""Collecting rollouts, and the experience sources that turn them into batches. NumPy only."""
