"""Estimators that work on draws: importance and bridge sampling, each with its error."""
