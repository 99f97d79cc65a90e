"""A model and its results in words and equations."""
