"""Poisson counts with extra zeros."""

from bglm_cli.families.catalog.poisson import Poisson
from bglm_cli.families.inflation import ZeroInflated


class ZeroInflatedPoisson(ZeroInflated):
    name = "zero_inflated_poisson"
    base = Poisson()
