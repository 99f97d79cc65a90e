"""Zero, or else a Poisson count truncated at zero."""

from bglm_cli.families.catalog.poisson import Poisson
from bglm_cli.families.inflation import Hurdle


class HurdlePoisson(Hurdle):
    name = "hurdle_poisson"
    base = Poisson()
