"""Likelihoods. Each family is one file of `catalog/`, with its density in NumPy and in Stan side by side."""
