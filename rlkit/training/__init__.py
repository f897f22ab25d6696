"""The training loop, its settings, and the run folder."""
