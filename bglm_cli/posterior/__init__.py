"""A fit, and the one prediction engine that every analysis uses."""
