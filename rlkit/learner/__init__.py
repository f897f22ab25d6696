"""The compiled gradient update: batches, objectives, optimizers and target updates."""
