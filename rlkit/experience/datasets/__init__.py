"""Datasets: from the files that people have to checked episodes, and back."""
