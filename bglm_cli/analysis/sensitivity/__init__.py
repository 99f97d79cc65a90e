"""How much the results owe to the priors."""
