"""The ways to evaluate a likelihood: row by row, from sufficient statistics, or with parts integrated out."""
