"""R's syntax for formulas, expressions, priors and hypotheses: parsed, never run."""
