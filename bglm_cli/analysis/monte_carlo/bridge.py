"""Moved to `bglm_cli.posterior.bridge`."""

from bglm_cli.posterior.bridge import log_marginal_likelihood as log_marginal_likelihood
