"""Deciding what a column holds: numbers, logicals or labels."""
