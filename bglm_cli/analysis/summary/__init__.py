"""What a fit says of its own parameters: estimates, diagnostics and priors."""
