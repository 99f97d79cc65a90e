"""Statements about parameters: reading them, their probabilities and their Bayes factors."""
