"""What works on finished runs and on many runs: bench, plot, play and describe."""
