"""Overdispersed counts with extra zeros."""

from bglm_cli.families.catalog.negbinomial import Negbinomial
from bglm_cli.families.inflation import ZeroInflated


class ZeroInflatedNegbinomial(ZeroInflated):
    name = "zero_inflated_negbinomial"
    base = Negbinomial()
