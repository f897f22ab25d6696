"""Acting in NumPy: policies, exploration and workers. Nothing here imports TensorFlow."""
