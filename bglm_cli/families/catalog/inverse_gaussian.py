"""The `inverse.gaussian` family."""

from dataclasses import replace

import numpy as np
from scipy import special

from bglm_cli.arrays import Array
from bglm_cli.families import dpars
from bglm_cli.families.base import Family, Moments, Shape, Window, spread
from bglm_cli.families.links import INVERSE_SQUARE
from bglm_cli.families.log_space import log_diff_exp, log_normal_density
from bglm_cli.families.outcome import POSITIVE, Outcome
from bglm_cli.families.stan_run import ReadableRow, StanRun
from bglm_cli.families.values import Terms, Values
from bglm_cli.families.windows import log_mass
from bglm_cli.stan.syntax import Expr, Lines, call, either


class InverseGaussian(Family):
    """The inverse Gaussian (Wald) distribution: the variance is mu^3 / shape."""

    name = "inverse.gaussian"
    discounts_outliers = True
    aliases = ("inverse_gaussian",)
    stan_comment = "The inverse Gaussian distribution, with mean mu and variance mu^3 / shape."
    parameters = (
        dpars.mean((INVERSE_SQUARE, *dpars.POSITIVE_MEAN.links), 0),
        replace(dpars.positive("shape", "the variance is mu^3 / shape"), has_units=True),
    )
    support = POSITIVE

    def log_density(self, y: Array, p: Values) -> Array:
        return log_normal_density(_standard(y, p)) + 0.5 * p["shape"].log - 1.5 * np.log(y)

    def log_cdf(self, y: Array, p: Values) -> Array:
        return np.logaddexp(special.log_ndtr(_standard(y, p)), _log_reflected(y, p))

    def log_survival(self, y: Array, p: Values) -> Array:
        return log_diff_exp(special.log_ndtr(-_standard(y, p)), _log_reflected(y, p))

    def variance(self, p: Values) -> Array:
        return p["mu"].value ** 3 / p["shape"].value

    def moments_within(self, window: Window, p: Values) -> Moments:
        # Weighted by y, the variable is distributed as mu^2 / Y. The second moment follows by parts.
        mu, shape = p["mu"].value, p["shape"].value
        start, end = (np.where(np.isfinite(y), mu**2 / y, -y) for y in (window.end, window.start))
        mean = mu * np.exp(log_mass(self, start, end, p, window.log_mass.shape) - window.log_mass)
        flow = sum(y**2 * density for y, density in self.edges(window, p))
        return mean, mu**2 / shape * (mean + shape + 2 * flow) - mean**2

    def draw(self, p: Values, rng: np.random.Generator, shape: Shape) -> Array:
        # Michael, Schucany and Haas's method, with the root written so that nothing cancels.
        mu = p["mu"].value
        half = mu * np.square(rng.standard_normal(shape)) / (2 * p["shape"].value)
        ratio = 1 + half + np.sqrt(half * (half + 2))
        return mu * np.where(rng.random(shape) * (1 + ratio) < ratio, 1 / ratio, ratio)

    def start(self, outcome: Outcome) -> dict[str, float | Array]:
        mean = float(np.mean(outcome.y))
        return {"mu": mean, "shape": mean**3 / spread(outcome.y) ** 2}

    def stan_draw(self, row: ReadableRow, lines: Lines) -> Expr:
        mu, square = row["mu"].value, call("square", Expr("std_normal_rng()"))
        lines.append("// The method of Michael, Schucany and Haas (1976)")
        half = row.local(lines, "half", mu * square / (2 * row["shape"].value))
        ratio = row.local(lines, "ratio", 1 + half + call("sqrt", half * (half + 2)))
        return mu * either(str(call("bernoulli_rng", ratio / (1 + ratio))), 1 / ratio, ratio)

    def stan(self, run: StanRun) -> Lines:
        mu, shape = run["mu"], run["shape"]
        reciprocal = call("sqrt", mu.linear) if mu.link is INVERSE_SQUARE else call("exp", -mu.log)
        misfit = run.dot(shape.value, call("square", run.y * reciprocal - 1) / run.y)
        return run.add(0.5 * (run.total(shape.log - Expr("log(2 * pi())")) - 3 * run.sum_log_y - misfit))

    def stan_log_cdf(self, y: Expr, p: Terms) -> Expr:
        standard, reflected = _stan_pieces(y, p)
        return call("log_sum_exp", call("log_Phi", standard), reflected)

    def stan_log_survival(self, y: Expr, p: Terms) -> Expr:
        standard, reflected = _stan_pieces(y, p)
        return call("log_diff_exp", call("log_Phi", -standard), reflected)


def _standard(y: Array, p: Values) -> Array:
    return np.sqrt(p["shape"].value / y) * (y / p["mu"].value - 1)


def _log_reflected(y: Array, p: Values) -> Array:
    """The CDF is Phi(standard) plus this term."""
    mu, shape = p["mu"].value, p["shape"].value
    return 2 * shape / mu + special.log_ndtr(-np.sqrt(shape / y) * (y / mu + 1))


def _stan_pieces(y: Expr, p: Terms) -> tuple[Expr, Expr]:
    mu, shape = p["mu"].value, p["shape"].value
    root = call("sqrt", shape / y)
    return root * (y / mu - 1), 2 * shape / mu + call("log_Phi", -root * (y / mu + 1))
