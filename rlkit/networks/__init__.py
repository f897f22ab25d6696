"""Network descriptions, their NumPy and Keras back ends, and torsos."""
