"""Takes a policy out of rlkit: as a Keras model, or as a file for another runtime."""
