"""YAML to a validated spec, with line numbers."""
