"""Zero, or else a lognormal amount."""

from bglm_cli.families.catalog.lognormal import Lognormal
from bglm_cli.families.inflation import Hurdle


class HurdleLognormal(Hurdle):
    name = "hurdle_lognormal"
    base = Lognormal()
