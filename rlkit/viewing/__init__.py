"""Pictures of runs: learning curves, and policies at play."""
