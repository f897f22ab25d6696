"""Rollout workers, the pool that keeps them busy, and the runtimes that they run in."""
