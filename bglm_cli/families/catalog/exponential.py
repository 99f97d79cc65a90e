"""The `exponential` family."""

import numpy as np

from bglm_cli.arrays import Array
from bglm_cli.families import dpars
from bglm_cli.families.base import Family, Shape, SteinKernel
from bglm_cli.families.outcome import POSITIVE, Outcome
from bglm_cli.families.stan_run import BuiltIn, StanRun
from bglm_cli.families.values import Terms, Values
from bglm_cli.stan.syntax import Expr, Lines, call


class Exponential(Family):
    """The exponential distribution, by its mean: waiting times with a constant hazard."""

    name = "exponential"
    log_concave_links = ("log", "inverse")
    parameters = (dpars.POSITIVE_MEAN,)
    support = POSITIVE
    is_lifetime = True

    def log_density(self, y: Array, p: Values) -> Array:
        return self.log_survival(y, p) - p["mu"].log

    def log_survival(self, y: Array, p: Values) -> Array:
        return -y / p["mu"].value

    def variance(self, p: Values) -> Array:
        return p["mu"].value ** 2

    def stein_kernel(self, p: Values) -> SteinKernel:
        return self.variance(p), p["mu"].value, 0

    def draw(self, p: Values, rng: np.random.Generator, shape: Shape) -> Array:
        return p["mu"].value * rng.standard_exponential(shape)

    def start(self, outcome: Outcome) -> dict[str, float | Array]:
        return {"mu": float(np.mean(outcome.y))}

    def stan_built_in(self, run: StanRun) -> BuiltIn:
        return BuiltIn("exponential", (1 / run["mu"].value,))

    def stan(self, run: StanRun) -> Lines:
        return run.add(self.stan_survivors(run) - run.total(run["mu"].log))

    def stan_survivors(self, run: StanRun) -> Expr:
        return -run.dot(run.y, call("exp", -run["mu"].log))

    def stan_log_survival(self, y: Expr, p: Terms) -> Expr:
        return -y / p["mu"].value
