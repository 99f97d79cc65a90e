"""What is computed from a fit: a folder for each topic."""
