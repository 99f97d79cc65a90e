"""Overdispersed successes out of trials, with extra zeros."""

from bglm_cli.families.catalog.beta_binomial import BetaBinomial
from bglm_cli.families.inflation import ZeroInflated


class ZeroInflatedBetaBinomial(ZeroInflated):
    name = "zero_inflated_beta_binomial"
    base = BetaBinomial()
