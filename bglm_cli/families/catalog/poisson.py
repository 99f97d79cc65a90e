"""The `poisson` family."""

from collections.abc import Collection

import numpy as np
from scipy import special

from bglm_cli.arrays import Array
from bglm_cli.families import dpars
from bglm_cli.families.base import COUNT_ADDITIONS, Family, Shape, SteinKernel
from bglm_cli.families.exponential_form import COUNT_FORM
from bglm_cli.families.links import LOG
from bglm_cli.families.outcome import COUNTS, Outcome
from bglm_cli.families.stan_run import BuiltIn, StanRun
from bglm_cli.families.values import Terms, Values
from bglm_cli.stan.syntax import Expr, Lines, call, density

LARGEST_RATE = 1e18  # of NumPy's generator


class Poisson(Family):
    """Counts whose variance equals their mean."""

    name = "poisson"
    log_concave_links = ("log", "identity", "softplus")
    exponential_form = COUNT_FORM
    kind = "count"
    parameters = (dpars.COUNT_MEAN,)
    support = COUNTS
    additions = (*COUNT_ADDITIONS, "rate")

    def log_density(self, y: Array, p: Values) -> Array:
        return y * p["mu"].log - p["mu"].value - special.gammaln(y + 1)

    def log_cdf(self, y: Array, p: Values) -> Array:
        return np.log(special.gammaincc(y + 1, p["mu"].value))

    def log_survival(self, y: Array, p: Values) -> Array:
        return np.log(special.gammainc(y + 1, p["mu"].value))

    def variance(self, p: Values) -> Array:
        return p["mu"].value

    def stein_kernel(self, p: Values) -> SteinKernel:
        return p["mu"].value, 0, 0

    def draw(self, p: Values, rng: np.random.Generator, shape: Shape) -> Array:
        return draw_poisson(p["mu"].value, rng, shape)

    def start(self, outcome: Outcome) -> dict[str, float | Array]:
        return {"mu": float(outcome.y.sum() + 0.5) / len(outcome)}

    def escapes(self, outcome: Outcome) -> Array:
        return np.where(outcome.y == 0, -1, 0)

    def fuses(self, predicted: Collection[str]) -> bool:
        return self.link is LOG

    def stan_built_in(self, run: StanRun) -> BuiltIn:
        mu = run["mu"]
        if mu.link is LOG:
            return BuiltIn("poisson_log", (mu.linear,), True)
        return BuiltIn("poisson", (mu.value,), True)

    def stan(self, run: StanRun) -> Lines:
        comment = "the constant that _lupmf leaves out"
        constant = run.summed("log_factorial", special.gammaln(run.outcome.y + 1), comment)
        if run.glm:
            return run.add(density("poisson_log_glm_lupmf", run.counts, *run.glm) - constant)
        if run["mu"].link is LOG:
            return run.add(density("poisson_log_lupmf", run.counts, run["mu"].linear) - constant)
        return run.add(density("poisson_lupmf", run.counts, run["mu"].value) - constant)

    def stan_pointwise(self, run: StanRun) -> Expr:
        constant = run.column("row_log_factorial", special.gammaln(run.outcome.y + 1))
        return run.y * run["mu"].log - run["mu"].value - constant

    def stan_log_zero(self, run: StanRun) -> Expr:
        return -run.positive("mu")

    def stan_log_cdf(self, y: Expr, p: Terms) -> Expr:
        return call("log", call("gamma_q", y + 1, p["mu"].value))

    def stan_log_survival(self, y: Expr, p: Terms) -> Expr:
        return call("log", call("gamma_p", y + 1, p["mu"].value))


def draw_poisson(rate: Array, rng: np.random.Generator, shape: Shape) -> Array:
    """A vague prior can give rates too large to draw from; their noise is under a part in 10^9."""
    usual = (rate >= 0) & (rate < LARGEST_RATE)
    if usual.all():
        return rng.poisson(rate, shape)
    return np.where(usual, rng.poisson(np.where(usual, rate, 0), shape), np.where(rate > 0, rate, np.nan))
