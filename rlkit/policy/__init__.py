"""The policy: its heads, its exploration and its file. It needs NumPy alone."""
