"""The `weibull` family."""

import numpy as np
from scipy import special

from bglm_cli.arrays import Array
from bglm_cli.families import dpars
from bglm_cli.families.base import Family, Moments, Shape, Window, spread
from bglm_cli.families.catalog.gamma import Gamma
from bglm_cli.families.outcome import POSITIVE, Outcome
from bglm_cli.families.stan_run import BuiltIn, StanRun
from bglm_cli.families.values import StanTerm, Terms, Value, Values
from bglm_cli.families.windows import log_mass
from bglm_cli.stan.syntax import Expr, Lines, call

GAMMA = Gamma()


class Weibull(Family):
    """The Weibull distribution, by its mean and shape: the scale is mu / gamma(1 + 1 / shape)."""

    name = "weibull"
    log_concave_links = ("log",)
    parameters = (dpars.POSITIVE_MEAN, dpars.positive("shape", "above 1, the hazard rises with time"))
    support = POSITIVE
    is_lifetime = True

    def log_density(self, y: Array, p: Values) -> Array:
        log_hazard = _log_hazard(y, p)
        return log_hazard - np.exp(log_hazard) + p["shape"].log - np.log(y)

    def log_survival(self, y: Array, p: Values) -> Array:
        return -np.exp(_log_hazard(y, p))

    def variance(self, p: Values) -> Array:
        root = 1 / p["shape"].value
        return p["mu"].value ** 2 * np.expm1(special.gammaln(1 + 2 * root) - 2 * special.gammaln(1 + root))

    def moments_within(self, window: Window, p: Values) -> Moments:
        start, end = (
            np.where(np.isfinite(y), -self.log_survival(y, p), y) for y in (window.start, window.end)
        )

        def moment(power: int) -> Array:
            # Weighted by y^k, the cumulative hazard is gamma(1 + k / shape).
            order = Value(1 + power / p["shape"].value)
            mass = log_mass(GAMMA, start, end, {"mu": order, "shape": order}, window.log_mass.shape)
            return np.exp(power * _log_scale(p) + special.gammaln(order.value) + mass - window.log_mass)

        mean = moment(1)
        return mean, moment(2) - mean**2

    def draw(self, p: Values, rng: np.random.Generator, shape: Shape) -> Array:
        return np.exp(_log_scale(p) + np.log(rng.standard_exponential(shape)) / p["shape"].value)

    def start(self, outcome: Outcome) -> dict[str, float | Array]:
        return {"mu": float(np.mean(outcome.y)), "shape": 1.28 / spread(np.log(outcome.y))}

    def stan_built_in(self, run: StanRun) -> BuiltIn:
        shape = run["shape"].value
        return BuiltIn("weibull", (shape, run["mu"].value / call("tgamma", 1 + 1 / shape)))

    def stan(self, run: StanRun) -> Lines:
        lines: Lines = []
        log_hazard = run.local(
            lines, "log_cumulative_hazard", _stan_log_hazard(run.log_y, run["mu"], run["shape"])
        )
        kernel = run.total(log_hazard) - run.total(call("exp", log_hazard))
        return lines + run.add(kernel + run.total(run["shape"].log) - run.sum_log_y)

    def stan_survivors(self, run: StanRun) -> Expr:
        return -run.total(call("exp", _stan_log_hazard(run.log_y, run["mu"], run["shape"])))

    def stan_log_survival(self, y: Expr, p: Terms) -> Expr:
        return -call("exp", _stan_log_hazard(call("log", y), p["mu"], p["shape"]))


def _log_scale(p: Values) -> Array:
    return p["mu"].log - special.gammaln(1 + 1 / p["shape"].value)


def _log_hazard(y: Array, p: Values) -> Array:
    """Of the cumulative hazard, (y / scale)^shape."""
    return p["shape"].value * (np.log(y) - _log_scale(p))


def _stan_log_hazard(log_y: Expr, mu: StanTerm, shape: StanTerm) -> Expr:
    return shape.value * (log_y - mu.log + call("lgamma", 1 + call("inv", shape.value)))
