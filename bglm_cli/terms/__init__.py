"""The kinds of term in a predictor: their columns, parameters, NumPy and Stan."""
