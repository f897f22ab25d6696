"""`check`, which finds what would waste a run, and says why a run fell short."""
