"""Comparing models by how they predict, and by their marginal likelihoods."""
