"""Proportions that may be exactly 0."""

from bglm_cli.families.catalog.beta import Beta
from bglm_cli.families.inflation import ZeroInflated


class ZeroInflatedBeta(ZeroInflated):
    name = "zero_inflated_beta"
    base = Beta()
