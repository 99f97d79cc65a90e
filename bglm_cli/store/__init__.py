"""A model's folder: its format, fingerprint and atomic writes."""
