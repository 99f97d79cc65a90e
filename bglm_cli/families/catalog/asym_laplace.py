"""The `asym_laplace` family."""

import numpy as np

from bglm_cli.arrays import Array
from bglm_cli.families import dpars
from bglm_cli.families.base import Family, Moments, Shape, Window, spread
from bglm_cli.families.log_space import log1m_exp
from bglm_cli.families.outcome import Outcome
from bglm_cli.families.stan_run import BuiltIn, StanRun
from bglm_cli.families.values import Terms, Values
from bglm_cli.stan.syntax import Expr, Lines, call, either


class AsymLaplace(Family):
    """The asymmetric Laplace distribution, for quantile regression: mu is the `quantile` of y."""

    name = "asym_laplace"
    log_concave_links = ("identity",)
    parameters = (
        dpars.mean(dpars.LOCATION_LINKS, meaning="the given quantile of y", measure="quantile"),
        dpars.scale("scale"),
        dpars.probability("quantile", "the share of y below mu"),
    )

    def log_density(self, y: Array, p: Values) -> Array:
        z, quantile = (y - p["mu"].value) / p["sigma"].value, p["quantile"]
        return z * ((z < 0) - quantile.value) + (quantile.log + quantile.log1m - p["sigma"].log)

    def log_cdf(self, y: Array, p: Values) -> Array:
        outer = _log_outer_tail(y, p)
        return np.where(y < p["mu"].value, outer, log1m_exp(outer))

    def log_survival(self, y: Array, p: Values) -> Array:
        outer = _log_outer_tail(y, p)
        return np.where(y < p["mu"].value, log1m_exp(outer), outer)

    def mean(self, p: Values) -> Array:
        left, right = _decay_lengths(p)
        return p["mu"].value + right - left

    def variance(self, p: Values) -> Array:
        left, right = _decay_lengths(p)
        return left**2 + right**2

    def moments_within(self, window: Window, p: Values) -> Moments:
        # About mu: the whole distribution's moments if the window holds mu, corrected by exponential tails.
        mu, (left, right) = p["mu"].value, _decay_lengths(p)
        whole = np.where((window.start < mu) & (mu <= window.end), np.exp(-window.log_mass), 0)
        shift, square = whole * (right - left), whole * (self.variance(p) + (right - left) ** 2)
        for y, density in self.edges(window, p):
            length = np.where(y < mu, -left, right)
            shift = shift + length * density * (y - mu + length)
            square = square + length * density * ((y - mu + length) ** 2 + length**2)
        return mu + shift, square - shift**2

    def draw(self, p: Values, rng: np.random.Generator, shape: Shape) -> Array:
        left, right = _decay_lengths(p)
        return (
            p["mu"].value + right * rng.standard_exponential(shape) - left * rng.standard_exponential(shape)
        )

    def start(self, outcome: Outcome) -> dict[str, float | Array]:
        return {"mu": float(np.median(outcome.y)), "sigma": spread(outcome.y) / 3, "quantile": 0.5}

    def stan_built_in(self, run: StanRun) -> BuiltIn:
        return BuiltIn(
            "skew_double_exponential", (run["mu"].value, 2 * run["sigma"].value, run["quantile"].value)
        )

    def stan(self, run: StanRun) -> Lines:
        sigma, quantile = run["sigma"], run["quantile"]
        lines: Lines = []
        z = run.local(lines, "standard", (run.y - run["mu"].value) / sigma.value)
        check_loss = run.total(call("abs", z)) / 2 + run.dot(quantile.value - 0.5, z)
        return lines + run.add(run.total(quantile.log + quantile.log1m - sigma.log) - check_loss)

    def stan_log_cdf(self, y: Expr, p: Terms) -> Expr:
        below, above = _stan_outer_tails(y, p)
        return either(f"{y} < {p['mu'].value}", below, call("log1m_exp", above))

    def stan_log_survival(self, y: Expr, p: Terms) -> Expr:
        below, above = _stan_outer_tails(y, p)
        return either(f"{y} < {p['mu'].value}", call("log1m_exp", below), above)


def _decay_lengths(p: Values) -> tuple[Array, Array]:
    """y - mu is the difference of two exponentials with these means."""
    return p["sigma"].value / p["quantile"].complement, p["sigma"].value / p["quantile"].value


def _log_outer_tail(y: Array, p: Values) -> Array:
    """Of the probability beyond y, away from mu."""
    gap, (left, right) = y - p["mu"].value, _decay_lengths(p)
    return np.where(gap < 0, p["quantile"].log + gap / left, p["quantile"].log1m - gap / right)


def _stan_outer_tails(y: Expr, p: Terms) -> tuple[Expr, Expr]:
    z, quantile = (y - p["mu"].value) / p["sigma"].value, p["quantile"]
    return quantile.log + (1 - quantile.value) * z, quantile.log1m - quantile.value * z
