"""The `von_mises` family."""

from collections.abc import Iterator
from itertools import count

import numpy as np
from scipy import special

from bglm_cli.arrays import Array
from bglm_cli.families.base import Family, Shape
from bglm_cli.families.dpars import Dpar
from bglm_cli.families.links import IDENTITY, POSITIVE_LINKS, TAN_HALF
from bglm_cli.families.log_space import log_normal_density
from bglm_cli.families.outcome import Outcome, Support
from bglm_cli.families.stan_run import ReadableRow, StanRun
from bglm_cli.families.values import Values
from bglm_cli.stan.syntax import Expr, Lines, call

DIRECTION = Dpar(
    "mu", "mean direction", (TAN_HALF, IDENTITY), is_mean=True, intercept_prior="student_t(1, 0, 1)"
)
KAPPA_PRIOR = "gamma(2, 0.01)"
KAPPA = Dpar(
    "kappa",
    "concentration",
    POSITIVE_LINKS,
    0,
    default_prior=KAPPA_PRIOR,
    intercept_prior="normal(5, 0.8)",
    rstanarm_prior=KAPPA_PRIOR,
)
CONCENTRATED = (
    500  # above this kappa, the Fourier series is long and 2 sqrt(kappa) sin(gap / 2) nearly normal
)


class VonMises(Family):
    """Angles in radians, from -pi to pi."""

    name = "von_mises"
    discounts_outliers = True
    kind = "circular"
    stan_name = "circular_normal"
    stan_comment = "The von Mises distribution. The built-in's gradient overflows when kappa passes 700."
    parameters = (DIRECTION, KAPPA)
    support = Support("angles in radians from -pi to pi", -np.pi, np.pi, True, True)
    additions = ("weights",)

    def log_density(self, y: Array, p: Values) -> Array:
        kappa = p["kappa"].value
        return kappa * (np.cos(y - p["mu"].value) - 1) - np.log(2 * np.pi * special.i0e(kappa))

    def log_cdf(self, y: Array, p: Values) -> Array:
        """Of the arc from -pi to y."""
        mu, kappa = p["mu"].value, p["kappa"].value
        return np.log(np.clip(_arc(y - mu, kappa) - _arc(-np.pi - mu, kappa), 0, 1))

    def variance(self, p: Values) -> Array:
        """The mean square of the angle between y and mu."""
        kappa = p["kappa"].value
        series = np.pi**2 / 3 + 4 * sum((-1) ** order * size / order**2 for order, size in _harmonics(kappa))
        return np.where(kappa < CONCENTRATED, series, (1 + (0.5 + 13 / (24 * kappa)) / kappa) / kappa)

    def draw(self, p: Values, rng: np.random.Generator, shape: Shape) -> Array:
        return rng.vonmises(p["mu"].value, p["kappa"].value, shape)

    def start(self, outcome: Outcome) -> dict[str, float | Array]:
        resultant = np.mean(np.exp(1j * outcome.y))
        length = float(np.clip(abs(resultant), 0.05, 0.999))
        return {"mu": float(np.angle(resultant)), "kappa": length * (2 - length**2) / (1 - length**2)}

    def stan_draw(self, row: ReadableRow, lines: Lines) -> Expr:
        angle = row.local(lines, "angle", call("von_mises_rng", row["mu"].value, row["kappa"].value))
        return call("atan2", call("sin", angle), call("cos", angle))

    def stan(self, run: StanRun) -> Lines:
        # Written out, since the built-in's gradient overflows when kappa passes 700.
        kappa = run["kappa"].value
        constant = call("log_modified_bessel_first_kind", 0, kappa) + Expr("log(2 * pi())")
        return run.add(run.dot(kappa, call("cos", run.y - run["mu"].value)) - run.total(constant))


def _harmonics(kappa: Array) -> Iterator[tuple[int, Array]]:
    """E cos(order * (y - mu)), for as long as it matters."""
    kappa = np.where(kappa < CONCENTRATED, kappa, 0)
    for order in count(1):
        size = special.ive(order, kappa) / special.i0e(kappa)
        yield order, size
        if not (size > 1e-13).any():
            return


def _arc(gap: Array, kappa: Array) -> Array:
    """The density's integral from mu to mu + gap."""
    series = (gap + 2 * sum(size * np.sin(order * gap) / order for order, size in _harmonics(kappa))) / (
        2 * np.pi
    )
    turns = np.round(gap / (2 * np.pi))
    z = 2 * np.sqrt(kappa) * np.sin(gap / 2 - np.pi * turns)
    normal = turns + special.ndtr(z) - 0.5 - z * np.exp(log_normal_density(z)) / (8 * kappa)
    return np.where(kappa < CONCENTRATED, series, normal)
