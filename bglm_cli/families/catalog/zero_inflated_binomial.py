"""Successes out of trials, with extra zeros."""

from bglm_cli.families.catalog.binomial import Binomial
from bglm_cli.families.inflation import ZeroInflated


class ZeroInflatedBinomial(ZeroInflated):
    name = "zero_inflated_binomial"
    base = Binomial()
