"""The zero-inflated and hurdle families. Each is a base family with the extra zeros of `inflation.py`."""

from bglm_cli.families.catalog.beta import Beta
from bglm_cli.families.catalog.beta_binomial import BetaBinomial
from bglm_cli.families.catalog.binomial import Binomial
from bglm_cli.families.catalog.gamma import Gamma
from bglm_cli.families.catalog.lognormal import Lognormal
from bglm_cli.families.catalog.negbinomial import Negbinomial
from bglm_cli.families.catalog.poisson import Poisson
from bglm_cli.families.inflation import Hurdle, ZeroInflated


class ZeroInflatedBeta(ZeroInflated):
    """Proportions that may be exactly 0."""

    name = "zero_inflated_beta"
    base = Beta()


class ZeroInflatedBetaBinomial(ZeroInflated):
    """Overdispersed successes out of trials, with extra zeros."""

    name = "zero_inflated_beta_binomial"
    base = BetaBinomial()


class ZeroInflatedBinomial(ZeroInflated):
    """Successes out of trials, with extra zeros."""

    name = "zero_inflated_binomial"
    base = Binomial()


class ZeroInflatedNegbinomial(ZeroInflated):
    """Overdispersed counts with extra zeros."""

    name = "zero_inflated_negbinomial"
    base = Negbinomial()


class ZeroInflatedPoisson(ZeroInflated):
    """Poisson counts with extra zeros."""

    name = "zero_inflated_poisson"
    base = Poisson()


class HurdleGamma(Hurdle):
    """Zero, or else a gamma amount."""

    name = "hurdle_gamma"
    base = Gamma()


class HurdleLognormal(Hurdle):
    """Zero, or else a lognormal amount."""

    name = "hurdle_lognormal"
    base = Lognormal()


class HurdleNegbinomial(Hurdle):
    """Zero, or else a negative binomial count truncated at zero."""

    name = "hurdle_negbinomial"
    base = Negbinomial()


class HurdlePoisson(Hurdle):
    """Zero, or else a Poisson count truncated at zero."""

    name = "hurdle_poisson"
    base = Poisson()
