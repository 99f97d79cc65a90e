"""Response distributions: one file a family, each in NumPy and in Stan."""
