"""The `exgaussian` family."""

import numpy as np
from scipy import special

from bglm_cli.arrays import Array
from bglm_cli.families import dpars
from bglm_cli.families.base import Family, Moments, Shape, Window, spread
from bglm_cli.families.catalog.gaussian import Gaussian
from bglm_cli.families.dpars import Dpar
from bglm_cli.families.links import POSITIVE_LINKS
from bglm_cli.families.log_space import log_diff_exp
from bglm_cli.families.outcome import Outcome
from bglm_cli.families.stan_run import ReadableRow, StanRun
from bglm_cli.families.values import StanTerm, Terms, Value, Values
from bglm_cli.families.windows import window_of
from bglm_cli.stan.syntax import Expr, Lines, call

NORMAL = Gaussian()
BETA = Dpar(
    "beta",
    "mean of the exponential part",
    POSITIVE_LINKS,
    0,
    default_prior="gamma(1, 0.1)",
    intercept_prior="normal(1.7, 1.3)",
    has_units=True,
)


class Exgaussian(Family):
    """A normal plus an exponential, as for reaction times. mu is the mean of their sum.

    With f its density and G the normal part's CDF, its own CDF is G - beta f.
    """

    name = "exgaussian"
    stan_comment = "normal(mu - beta, sigma) plus an exponential with mean beta. The built-in can underflow."
    parameters = (dpars.mean(dpars.LOCATION_LINKS), dpars.scale("SD of the normal part"), BETA)

    def log_density(self, y: Array, p: Values) -> Array:
        return _log_lag(y, p) - p["beta"].log

    def log_cdf(self, y: Array, p: Values) -> Array:
        return log_diff_exp(NORMAL.log_cdf(y, _normal_part(p)), _log_lag(y, p))

    def log_survival(self, y: Array, p: Values) -> Array:
        return np.logaddexp(NORMAL.log_survival(y, _normal_part(p)), _log_lag(y, p))

    def variance(self, p: Values) -> Array:
        return p["sigma"].value ** 2 + p["beta"].value ** 2

    def moments_within(self, window: Window, p: Values) -> Moments:
        # f = g - beta f', integrated by parts; moments are about mu.
        mu, beta, normal = p["mu"].value, p["beta"].value, _normal_part(p)
        inner = window_of(NORMAL, window.start, window.end, normal, window.log_mass.shape)
        share = np.exp(inner.log_mass - window.log_mass)
        mean, variance = NORMAL.moments_within(inner, normal)
        edges = self.edges(window, p)
        shift = share * (mean - mu) + beta * (1 + sum((y - mu) * density for y, density in edges))
        flow = sum((y - mu) ** 2 * density for y, density in edges)
        return mu + shift, share * (variance + (mean - mu) ** 2) + beta * (2 * shift + flow) - shift**2

    def draw(self, p: Values, rng: np.random.Generator, shape: Shape) -> Array:
        return NORMAL.draw(p, rng, shape) + p["beta"].value * (rng.standard_exponential(shape) - 1)

    def start(self, outcome: Outcome) -> dict[str, float | Array]:
        part = 0.7 * spread(outcome.y)
        return {"mu": float(np.mean(outcome.y)), "sigma": part, "beta": part}

    def stan_draw(self, row: ReadableRow, lines: Lines) -> Expr:
        beta = row["beta"].value
        return call("normal_rng", row["mu"].value - beta, row["sigma"].value) + call(
            "exponential_rng", 1 / beta
        )

    def stan(self, run: StanRun) -> Lines:
        lines: Lines = []
        ratio = run.local(lines, "scale_ratio", run.positive("sigma") / run["beta"].value)
        standard = run.local(lines, "standard", _stan_standard(run.y, run["mu"], run["sigma"], run["beta"]))
        return lines + run.add(run.total(_stan_log_lag(standard, ratio)) - run.total(run["beta"].log))

    def stan_log_cdf(self, y: Expr, p: Terms) -> Expr:
        standard = _stan_standard(y, p["mu"], p["sigma"], p["beta"])
        lag = _stan_log_lag(standard, p["sigma"].value / p["beta"].value)
        return call("log_diff_exp", call("log_Phi", standard), lag)

    def stan_log_survival(self, y: Expr, p: Terms) -> Expr:
        standard = _stan_standard(y, p["mu"], p["sigma"], p["beta"])
        lag = _stan_log_lag(standard, p["sigma"].value / p["beta"].value)
        return call("log_sum_exp", call("log_Phi", -standard), lag)


def _normal_part(p: Values) -> Values:
    return {"mu": Value(p["mu"].value - p["beta"].value), "sigma": p["sigma"]}


def _log_lag(y: Array, p: Values) -> Array:
    """log(beta f(y))."""
    sigma, beta = p["sigma"].value, p["beta"].value
    standard, ratio = (y - p["mu"].value + beta) / sigma, sigma / beta
    return ratio * (ratio / 2 - standard) + special.log_ndtr(standard - ratio)


def _stan_standard(y: Expr, mu: StanTerm, sigma: StanTerm, beta: StanTerm) -> Expr:
    return (y - mu.value + beta.value) / sigma.value


def _stan_log_lag(standard: Expr, ratio: Expr) -> Expr:
    return ratio * (ratio / 2 - standard) + call("log_Phi", standard - ratio)
