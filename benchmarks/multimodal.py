"""Random data sets whose posteriors often have several modes, each with its exact marginals by quadrature.

Nothing here uses bglm: the densities are written out again, and summed over grids.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats
from scipy.ndimage import binary_dilation
from scipy.optimize import brentq
from scipy.special import gammaln, logsumexp

Random = np.random.Generator


@dataclass(frozen=True)
class Marginal:
    """A parameter's posterior mass at each point of a rising grid."""

    grid: np.ndarray
    mass: np.ndarray

    @classmethod
    def of(cls, grid: np.ndarray, log_mass: np.ndarray, axis: int = 0) -> "Marginal":
        """From the log masses of a larger grid, along one of its axes."""
        mass = np.exp(np.moveaxis(log_mass, axis, 0) - log_mass.max()).reshape(len(grid), -1).sum(axis=1)
        return cls(grid, mass / mass.sum())

    def cdf(self, value: float) -> float:
        return float(np.interp(value, self.grid, self.mass.cumsum() - self.mass / 2))

    def basins(self) -> list[tuple[float, float, float]]:
        """The ends and mass of each stretch that valleys, a hundredth as high as both sides, set apart."""
        left, right = np.maximum.accumulate(self.mass), np.maximum.accumulate(self.mass[::-1])[::-1]
        is_valley = self.mass <= 0.01 * np.minimum(left, right)
        cuts = np.flatnonzero(np.diff(is_valley.astype(int))) + 1
        pieces = zip(
            np.split(self.grid, cuts), np.split(self.mass, cuts), np.split(is_valley, cuts), strict=True
        )
        return [(grid[0], grid[-1], mass.sum()) for grid, mass, low in pieces if not low[0]]


@dataclass(frozen=True)
class Problem:
    """A table, the rest of its spec, and the exact marginals of some parameters."""

    table: pd.DataFrame
    spec: dict[str, Any]
    exact: dict[str, Marginal]


def _log_half_t(scale: np.ndarray) -> np.ndarray:
    """The log mass of a point on a logarithmic grid, under student_t(3, 0, 2.5)."""
    return stats.t.logpdf(scale, 3, 0, 2.5) + np.log(scale)


_HALF_T = "student_t(3, 0, 2.5)"


def _log_sum(terms: np.ndarray) -> np.ndarray:
    return np.asarray(terms.max(axis=0) + np.log(np.exp(terms - terms.max(axis=0)).sum(axis=0)))


def _two_grids(
    log_density: Callable[[float, np.ndarray], np.ndarray],
    rows: np.ndarray,
    columns: np.ndarray,
    depth: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A grid seven times as fine as this one, and the log density: exact within `depth` of the peak."""
    coarse = np.array([log_density(row, columns) for row in rows])
    near = binary_dilation(coarse > coarse.max() - depth, np.ones((3, 3)))
    fine, near = (each.repeat(7, axis=0).repeat(7, axis=1) for each in (coarse, near))
    steps = np.arange(-3, 4) / 7
    rows, columns = ((each[:, None] + steps * (each[1] - each[0])).ravel() for each in (rows, columns))
    for index in np.flatnonzero(near.any(axis=1)):
        fine[index, near[index]] = log_density(rows[index], columns[near[index]])
    return rows, columns, fine


def _balanced(
    log_mass: Callable[[float], np.ndarray], side: np.ndarray, low: float, high: float, random: Random
) -> float:
    """A prior's setting in this range: at random, or as often one that splits the mass between two sides."""
    log_odds, setting = random.uniform(-3.5, 3.5), random.uniform(low, high)

    def excess(setting: float) -> float:
        found = log_mass(setting)
        return float(logsumexp(found[side]) - logsumexp(found[~side]) - log_odds)

    is_split = random.random() < 0.5 and excess(low) * excess(high) < 0
    return float(brentq(excess, low, high, xtol=1e-4) if is_split else setting)


def contaminated(random: Random) -> Problem:
    """A Student t regression with a cluster of outliers, or with a second line."""
    n = int(random.integers(20, 70))
    x = random.normal(size=n)
    slope = random.uniform(1, 3)
    y = slope * x + random.uniform(0.3, 0.8) * random.normal(size=n)
    kind = random.choice([0, 0, 1, 2])
    if kind == 0:  # of high leverage
        count = max(2, int(n * random.uniform(0.08, 0.25)))
        x[:count] = random.uniform(4, 9) + 0.3 * random.normal(size=count)
        y[:count] = random.uniform(-4, 3) + 0.5 * random.normal(size=count)
    else:
        count = int(n * random.uniform(0.3, 0.5))
        line = random.uniform(6, 12) + slope * x if kind == 1 else -random.uniform(1, 3) * x
        y = np.where(np.arange(n) < count, line + 0.5 * random.normal(size=n), y)
    is_fixed = kind > 0 and random.random() < 0.7
    nu = np.array([round(random.uniform(1.01, 1.5), 2)]) if is_fixed else 1 + np.geomspace(0.005, 150, 36)
    log_nu = np.zeros(1) if is_fixed else stats.gamma.logpdf(nu, 2, scale=10) + np.log(nu - 1)
    # The likelihood's sum over rows depends on sigma and nu only through s = nu sigma^2.
    s = np.geomspace(0.01, 1e4, 48)[:, None]
    log_rest = n * (gammaln((nu + 1) / 2) - gammaln(nu / 2) - 0.5 * np.log(s))
    log_rest = (log_rest + _log_half_t(np.sqrt(s / nu)) + log_nu).astype(np.float32)

    def log_density(a: float, b: np.ndarray) -> np.ndarray:
        squares = ((y - a - b[:, None] * (x - x.mean())) ** 2).astype(np.float32)
        sums = np.log(1 + squares[:, None] / s.astype(np.float32)).sum(axis=2)
        terms = log_rest - (nu.astype(np.float32) + 1) / 2 * sums[..., None]
        return np.asarray(_log_sum(terms.reshape(len(b), -1).T) - 0.5 * ((a - 3) / 4) ** 2)

    a, b, log_mass = _two_grids(log_density, np.linspace(-6, 14, 81), np.linspace(-5, 6, 161), 20)
    by_slope = logsumexp(log_mass, axis=0)
    mean = _balanced(lambda mean: by_slope + stats.norm.logpdf(b, mean, 1.5), b > slope / 2, -4, 5, random)
    log_mass += stats.norm.logpdf(b, mean, 1.5)
    priors = {"Intercept": "normal(3, 4)", "b": f"normal({mean}, 1.5)", "sigma": _HALF_T}
    priors["nu"] = f"constant({nu[0]})" if is_fixed else "gamma(2, 0.1)"
    exact = {"Intercept_centered": Marginal.of(a, log_mass), "b_x": Marginal.of(b, log_mass, 1)}
    return Problem(
        pd.DataFrame({"x": x, "y": y}), {"formula": "y ~ x", "family": "student", "priors": priors}, exact
    )


def _curve(
    x: np.ndarray, y: np.ndarray, formula: str, shape: Callable[..., np.ndarray], *priors: tuple[float, float]
) -> Problem:
    """y ~ a * shape(x, u, v) with normal priors on a, u and v, of which a integrates out in closed form."""
    (mean, sd), *others = priors
    sigma = np.geomspace(0.03, 12, 50)[:, None]
    log_sigma = _log_half_t(sigma) - (len(x) - 1) * np.log(sigma)

    def log_density(u: float, v: np.ndarray) -> np.ndarray:
        curve = shape(x, u, v[:, None])
        residuals, variance = y - mean * curve, sigma**2 + sd**2 * (curve**2).sum(axis=1)
        squares = (residuals**2).sum(axis=1) - sd**2 * (residuals * curve).sum(axis=1) ** 2 / variance
        log_prior = sum(-0.5 * ((value - m) / s) ** 2 for value, (m, s) in zip((u, v), others, strict=True))
        return np.asarray(_log_sum(log_sigma - 0.5 * (np.log(variance) + squares / sigma**2)) + log_prior)

    rows, columns = (np.linspace(m - 5 * s, m + 5 * s, 301) for m, s in others)
    u, v, log_mass = _two_grids(log_density, rows, columns, 10)
    texts = {f"b_{name}": f"normal({m!r}, {s!r})" for name, (m, s) in zip("auv", priors, strict=True)}
    spec = {
        "formula": [f"y ~ {formula}", "a + u + v ~ 1"],
        "nonlinear": True,
        "priors": texts | {"sigma": _HALF_T},
    }
    exact = {"b_u_Intercept": Marginal.of(u, log_mass), "b_v_Intercept": Marginal.of(v, log_mass, 1)}
    return Problem(pd.DataFrame({"x": x, "y": y}), spec, exact)


def periodic(random: Random) -> Problem:
    """A sine of unknown frequency and phase, whose signs and whole turns give further modes."""
    x = random.uniform(-4, 4, random.integers(15, 40))
    y = 2 * np.sin(random.uniform(0.7, 4) * x + random.uniform(-3, 3)) + random.uniform(
        0.6, 1.2
    ) * random.normal(size=len(x))
    priors = (random.uniform(0, 2), 1.5), (2.0, random.uniform(0.7, 1.6)), (0.0, random.uniform(1, 2.5))
    return _curve(x, y, "a * sin(u * x + v)", lambda x, u, v: np.sin(u * x + v), *priors)


def absorption(random: Random) -> Problem:
    """A difference of exponentials, in which the two rates can swap their labels."""

    def shape(x: np.ndarray, u: Any, v: Any) -> np.ndarray:
        return np.asarray(np.exp(-np.exp(v) * x) - np.exp(-np.exp(u) * x))

    x = np.geomspace(0.1, 24, random.integers(15, 40))
    y = 6 * shape(x, random.uniform(-0.3, 1), random.uniform(-2.8, -1.7)) + random.uniform(
        0.3, 0.7
    ) * random.normal(size=len(x))
    priors = (random.uniform(-3, 3), 5.0), (random.uniform(-2, 0), 1.2), (random.uniform(-2, 0), 1.2)
    return _curve(x, y, "a * (exp(-exp(v) * x) - exp(-exp(u) * x))", shape, *priors)


def bumps(random: Random) -> Problem:
    """One bell-shaped curve, fitted to data that have two."""

    def shape(x: np.ndarray, u: Any, v: Any) -> np.ndarray:
        return np.asarray(np.exp(-np.exp(v) * (x - u) ** 2))

    x = np.linspace(-8, 8, random.integers(40, 90))
    places = random.uniform(2, 6, 2) * [-1, 1]
    y = sum(
        random.uniform(3.5, 5) * random.choice([1, 1, -1]) * shape(x, place, random.uniform(-0.5, 0.3))
        for place in places
    )
    y = y + 0.5 * random.normal(size=len(x))
    return _curve(x, y, "a * exp(-exp(v) * square(x - u))", shape, (0.0, 5.0), (0.0, 4.0), (0.0, 1.0))


def _normal_mixture(means: np.ndarray, sds: np.ndarray, log_mass: np.ndarray) -> Marginal:
    """On a grid that is fine wherever a component is narrow."""
    is_kept = log_mass > log_mass.max() - 25
    means, sds, weights = means[is_kept], sds[is_kept], np.exp(log_mass[is_kept] - logsumexp(log_mass))
    every = max(1, len(means) // 100)
    edges = np.unique(means[::every, None] + sds[::every, None] * np.linspace(-6, 6, 25))
    mass = np.diff(stats.norm.cdf(edges[:, None], means, sds) @ weights)
    even = np.linspace(edges[0], edges[-1], 200_000)
    mass = np.diff(np.interp(even, edges, np.append(0, mass.cumsum())))
    return Marginal((even[1:] + even[:-1]) / 2, mass / mass.sum())


def conflict(random: Random) -> Problem:
    """A Gaussian regression whose normal priors cost about as much as a sigma that takes up the misfit."""
    n, width = int(random.integers(15, 120)), int(random.integers(1, 7))
    x = random.normal(size=(n, width))
    design = np.column_stack([np.ones(n), x - x.mean(axis=0)])
    is_large = random.permutation(np.append(True, random.random(width) < 0.6))
    truth = np.where(is_large, 10 ** random.uniform(0.8, random.uniform(1, 3), width + 1), 0.5)
    y = design @ truth + random.normal(size=n)
    shares = random.dirichlet(np.full(width + 1, 3.0)) * (width + 1) / is_large.sum()
    even = truth / np.sqrt(n * np.log(truth @ truth) * shares)
    sigma = np.geomspace(0.1, 1e4, 2500)

    def given_sigma(factor: float) -> tuple[np.ndarray, ...]:
        scales = np.where(is_large, factor * even, 2)
        precision = design.T @ design / sigma[:, None, None] ** 2 + np.diag(scales**-2)
        covariance = np.linalg.inv(precision)
        means = covariance @ (design.T @ y) / sigma[:, None] ** 2
        squares = ((y - means @ design.T) ** 2).sum(axis=1) / sigma**2 + ((means / scales) ** 2).sum(axis=1)
        log_mass = _log_half_t(sigma) - n * np.log(sigma) - 0.5 * (np.linalg.slogdet(precision)[1] + squares)
        return log_mass, scales, means, covariance

    factor = _balanced(lambda factor: given_sigma(factor)[0], sigma < 3, 0.6, 1.8, random)
    log_mass, scales, means, covariance = given_sigma(factor)
    columns = [f"x{number}" for number in range(width)]
    keys = ["Intercept", *(f"b_{column}" for column in columns)]
    priors = {key: f"normal(0, {scale})" for key, scale in zip(keys, scales, strict=True)} | {
        "sigma": _HALF_T
    }
    exact = {"sigma": Marginal.of(sigma, log_mass)}
    exact["b_x0"] = _normal_mixture(means[:, 1], np.sqrt(covariance[:, 1, 1]), log_mass)
    spec = {"formula": "y ~ " + " + ".join(columns), "priors": priors}
    return Problem(pd.DataFrame(x, columns=columns).assign(y=y), spec, exact)


def conflict_in_groups(random: Random) -> Problem:
    """An intercept's prior, and at times a group SD's, far from the data; sigma or that SD can give way."""
    groups, size = int(random.integers(5, 30)), int(random.integers(2, 7))
    shift, spread = 10 ** random.uniform(1, 2.5), 10 ** random.uniform(-0.5, 1.3)
    y = shift + spread * random.normal(size=(groups, 1)) + random.normal(size=(groups, size))
    even = shift / np.sqrt(2 * groups * np.log(2 + shift / spread))
    sd_scale = float(random.choice([1.0, 10.0, 300.0]))
    sigma, sd = np.geomspace(0.1, 3e3, 700), np.geomspace(1e-4, 3e3, 1100)[:, None]
    means, variance = y.mean(axis=1), sd**2 + sigma**2 / size
    log_mass = -groups * (size - 1) * np.log(sigma) - ((y - means[:, None]) ** 2).sum() / (2 * sigma**2)
    log_mass = log_mass - (groups - 1) / 2 * np.log(variance) - groups * means.var() / (2 * variance)
    log_mass += _log_half_t(sigma) + stats.norm.logpdf(sd, 0, sd_scale) + np.log(sd)

    def with_prior(scale: float) -> np.ndarray:
        total = scale**2 + variance / groups
        return np.asarray(log_mass - 0.5 * (np.log(total) + means.mean() ** 2 / total))

    scale = _balanced(with_prior, variance < (shift / 3) ** 2, 0.4 * even, 1.5 * even, random)
    log_mass = with_prior(scale)
    priors = {"Intercept": f"normal(0, {scale})", "sd": f"normal(0, {sd_scale})", "sigma": _HALF_T}
    table = pd.DataFrame({"g": np.repeat([f"g{number}" for number in range(groups)], size), "y": y.ravel()})
    exact = {"sd_g__Intercept": Marginal.of(sd[:, 0], log_mass), "sigma": Marginal.of(sigma, log_mass, 1)}
    return Problem(table, {"formula": "y ~ 1 + (1 | g)", "priors": priors}, exact)


KINDS: dict[str, Callable[[Random], Problem]] = {
    kind.__name__: kind for kind in (contaminated, periodic, absorption, bumps, conflict, conflict_in_groups)
}


def problem_of(kind: str, seed: int) -> Problem:
    """The same on every run."""
    return KINDS[kind](np.random.default_rng([seed, *kind.encode()]))
