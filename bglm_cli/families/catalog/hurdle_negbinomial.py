"""Zero, or else a negative binomial count truncated at zero."""

from bglm_cli.families.catalog.negbinomial import Negbinomial
from bglm_cli.families.inflation import Hurdle


class HurdleNegbinomial(Hurdle):
    name = "hurdle_negbinomial"
    base = Negbinomial()
