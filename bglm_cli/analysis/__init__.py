"""What is computed from a fit: one file an analysis."""
