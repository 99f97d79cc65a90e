"""From a model to a fit: plan, sample, diagnose, fall back."""
