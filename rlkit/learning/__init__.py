"""Learning in TensorFlow, which is imported when the first agent is made."""
