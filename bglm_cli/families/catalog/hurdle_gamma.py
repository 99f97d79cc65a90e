"""Zero, or else a gamma amount."""

from bglm_cli.families.catalog.gamma import Gamma
from bglm_cli.families.inflation import Hurdle


class HurdleGamma(Hurdle):
    name = "hurdle_gamma"
    base = Gamma()
