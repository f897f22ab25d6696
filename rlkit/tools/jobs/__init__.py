"""Runs trainings side by side for `bench` and `tune`: in processes on this machine, or as tasks on a Ray cluster."""
