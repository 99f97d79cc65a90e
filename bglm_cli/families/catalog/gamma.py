"""The `gamma` family."""

import numpy as np
from scipy import special

from bglm_cli.arrays import Array
from bglm_cli.families import dpars
from bglm_cli.families.base import Family, Shape, SteinKernel, spread
from bglm_cli.families.links import LOG
from bglm_cli.families.outcome import POSITIVE, Outcome
from bglm_cli.families.stan_run import BuiltIn, StanRun
from bglm_cli.families.values import Terms, Values
from bglm_cli.stan.syntax import Expr, Lines, call, density


class Gamma(Family):
    """The gamma distribution, by its mean and shape: the variance is mu^2 / shape."""

    name = "gamma"
    log_concave_links = ("log", "inverse")
    parameters = (dpars.POSITIVE_MEAN, dpars.positive("shape", "the variance is mu^2 / shape"))
    support = POSITIVE

    def log_density(self, y: Array, p: Values) -> Array:
        shape, log_y = p["shape"].value, np.log(y)
        constant = shape * p["shape"].log - special.gammaln(shape)
        return shape * (log_y - p["mu"].log - y / p["mu"].value) + constant - log_y

    def log_cdf(self, y: Array, p: Values) -> Array:
        return np.log(special.gammainc(p["shape"].value, p["shape"].value * y / p["mu"].value))

    def log_survival(self, y: Array, p: Values) -> Array:
        return np.log(special.gammaincc(p["shape"].value, p["shape"].value * y / p["mu"].value))

    def variance(self, p: Values) -> Array:
        return p["mu"].value ** 2 / p["shape"].value

    def stein_kernel(self, p: Values) -> SteinKernel:
        return self.variance(p), p["mu"].value / p["shape"].value, 0

    def draw(self, p: Values, rng: np.random.Generator, shape: Shape) -> Array:
        return p["mu"].value / p["shape"].value * rng.standard_gamma(p["shape"].value, shape)

    def start(self, outcome: Outcome) -> dict[str, float | Array]:
        mean = float(np.mean(outcome.y))
        return {"mu": mean, "shape": (mean / spread(outcome.y)) ** 2}

    def stan_built_in(self, run: StanRun) -> BuiltIn:
        return BuiltIn("gamma", (run["shape"].value, run["shape"].value / run["mu"].value))

    def stan(self, run: StanRun) -> Lines:
        mu, shape = run["mu"], run["shape"]
        if mu.link is not LOG or shape.is_vector:
            return super().stan(run)
        # The gamma density written out: one exp a row, where the built-in adds two logs and a division.
        misfit = run.total(mu.log) + run.dot(run.y, call("exp", -mu.log))
        constant = run.total(shape.value * shape.log - call("lgamma", shape.value))
        return run.add(constant + (shape.value - 1) * run.sum_log_y - shape.value * misfit)

    def stan_log_cdf(self, y: Expr, p: Terms) -> Expr:
        return density("gamma_lcdf", y, p["shape"].value, p["shape"].value / p["mu"].value)

    def stan_log_survival(self, y: Expr, p: Terms) -> Expr:
        return density("gamma_lccdf", y, p["shape"].value, p["shape"].value / p["mu"].value)
