"""The map from z to a model's parameters and effects, in NumPy and in Stan."""
