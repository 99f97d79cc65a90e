"""Reading tables, and turning their columns into design matrices."""
