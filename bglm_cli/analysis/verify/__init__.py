"""Verification: a second, independent sampling of the model, held against the fit."""
