"""The `beta` family."""

import numpy as np
from scipy import special

from bglm_cli.arrays import Array
from bglm_cli.families import dpars
from bglm_cli.families.base import Family, Shape, SteinKernel, spread
from bglm_cli.families.outcome import Outcome, Support
from bglm_cli.families.stan_run import BuiltIn, StanRun
from bglm_cli.families.values import StanTerm, Terms, Values
from bglm_cli.stan.syntax import Expr, density

PHI = dpars.positive("phi", "precision")


class Beta(Family):
    """The beta distribution, by its mean and precision."""

    name = "beta"
    parameters = (dpars.UNIT_MEAN, PHI)
    support = Support("numbers strictly between 0 and 1", 0, 1)

    def log_density(self, y: Array, p: Values) -> Array:
        a, b = beta_shapes(p)
        log_beta = special.gammaln(a) + special.gammaln(b) - special.gammaln(p["phi"].value)
        return (a - 1) * np.log(y) + (b - 1) * np.log1p(-y) - log_beta

    def log_cdf(self, y: Array, p: Values) -> Array:
        return np.log(special.betainc(*beta_shapes(p), y))

    def log_survival(self, y: Array, p: Values) -> Array:
        a, b = beta_shapes(p)
        return np.log(special.betainc(b, a, 1 - y))

    def variance(self, p: Values) -> Array:
        return p["mu"].value * (1 - p["mu"].value) / (1 + p["phi"].value)

    def stein_kernel(self, p: Values) -> SteinKernel:
        mu, phi = p["mu"].value, p["phi"].value
        return mu * (1 - mu) / phi, (1 - 2 * mu) / phi, -1 / phi

    def draw(self, p: Values, rng: np.random.Generator, shape: Shape) -> Array:
        return draw_beta(p, rng, shape)

    def start(self, outcome: Outcome) -> dict[str, float | Array]:
        mean = float(np.mean(outcome.y))
        return {"mu": mean, "phi": max(mean * (1 - mean) / spread(outcome.y) ** 2 - 1, 0.5)}

    def stan_built_in(self, run: StanRun) -> BuiltIn:
        return BuiltIn("beta_proportion", (run["mu"].value, run["phi"].value))

    def stan_log_cdf(self, y: Expr, p: Terms) -> Expr:
        return density("beta_lcdf", y, *stan_beta_shapes(p["mu"], p["phi"]))

    def stan_log_survival(self, y: Expr, p: Terms) -> Expr:
        return density("beta_lcdf", 1 - y, *reversed(stan_beta_shapes(p["mu"], p["phi"])))


def beta_shapes(p: Values) -> tuple[Array, Array]:
    """The usual shapes, a = mu phi and b = (1 - mu) phi (Ferrari and Cribari-Neto, 2004)."""
    return p["mu"].value * p["phi"].value, p["mu"].complement * p["phi"].value


def stan_beta_shapes(mu: StanTerm, phi: StanTerm) -> tuple[Expr, Expr]:
    """`beta_shapes` in Stan."""
    return mu.value * phi.value, (1 - mu.value) * phi.value


def draw_beta(p: Values, rng: np.random.Generator, shape: Shape) -> Array:
    """Beta draws, also where a shape has underflowed to 0."""
    a, b = (np.maximum(each, 1e-300) for each in beta_shapes(p))  # a vague prior can underflow to 0
    return rng.beta(a, b, shape)
