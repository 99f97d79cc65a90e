"""The `gaussian` family."""

import numpy as np
from scipy import special

from bglm_cli.arrays import Array
from bglm_cli.families import dpars
from bglm_cli.families.base import CONTINUOUS_ADDITIONS, Family, Shape, SteinKernel, spread
from bglm_cli.families.exponential_form import NORMAL_FORM
from bglm_cli.families.log_space import LOG_ROOT_TWO_PI
from bglm_cli.families.outcome import Outcome
from bglm_cli.families.stan_run import BuiltIn, StanRun
from bglm_cli.families.values import Terms, Values
from bglm_cli.stan.syntax import Expr, call


class Gaussian(Family):
    """The normal distribution."""

    name = "gaussian"
    log_concave_links = ("identity",)
    exponential_form = NORMAL_FORM
    has_residuals = True
    aliases = ("normal",)
    parameters = (dpars.REAL_MEAN, dpars.scale("standard deviation"))
    additions = (*CONTINUOUS_ADDITIONS, "se")

    def log_density(self, y: Array, p: Values) -> Array:
        return -0.5 * np.square(standard(y, p)) - (p["sigma"].log + LOG_ROOT_TWO_PI)

    def log_cdf(self, y: Array, p: Values) -> Array:
        return special.log_ndtr(standard(y, p))

    def log_survival(self, y: Array, p: Values) -> Array:
        return special.log_ndtr(-standard(y, p))

    def variance(self, p: Values) -> Array:
        return p["sigma"].value ** 2

    def stein_kernel(self, p: Values) -> SteinKernel:
        return self.variance(p), 0, 0

    def draw(self, p: Values, rng: np.random.Generator, shape: Shape) -> Array:
        return p["mu"].value + p["sigma"].value * rng.standard_normal(shape)

    def start(self, outcome: Outcome) -> dict[str, float | Array]:
        return {"mu": float(np.mean(outcome.y)), "sigma": spread(outcome.y)}

    def as_normal(self, y: Array) -> tuple[Array, Array]:
        return y, np.zeros(len(y))

    def stan_built_in(self, run: StanRun) -> BuiltIn:
        return BuiltIn("normal", (run["mu"].value, run["sigma"].value))

    def stan_pointwise(self, run: StanRun) -> Expr:
        return stan_normal(run.y, run)

    def stan_log_cdf(self, y: Expr, p: Terms) -> Expr:
        return call("log_Phi", (y - p["mu"].value) / p["sigma"].value)

    def stan_log_survival(self, y: Expr, p: Terms) -> Expr:
        return call("log_Phi", (p["mu"].value - y) / p["sigma"].value)


def stan_normal(y: Expr, run: StanRun) -> Expr:
    """The log density of each of these values, at the run's mu and sigma."""
    fall = call("square", y - run["mu"].value) * (0.5 * call("inv_square", run["sigma"].value))
    return -run["sigma"].log - float(LOG_ROOT_TWO_PI) - fall


def standard(y: Array, p: Values) -> Array:
    """The distance from mu, in units of sigma."""
    return (y - p["mu"].value) / p["sigma"].value
