"""Observations, actions and their normalisation, in NumPy."""
