"""Where workers run. A runtime places jobs and carries messages; it knows nothing of agents."""
