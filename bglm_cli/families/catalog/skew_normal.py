"""The `skew_normal` family."""

import numpy as np
from scipy import special

from bglm_cli.arrays import Array
from bglm_cli.families import dpars
from bglm_cli.families.base import CONTINUOUS_ADDITIONS, Family, Moments, Shape, Window, spread
from bglm_cli.families.dpars import Dpar
from bglm_cli.families.links import IDENTITY, LOG, POSITIVE_LINKS
from bglm_cli.families.log_space import log_diff_exp, log_normal_density
from bglm_cli.families.outcome import Outcome
from bglm_cli.families.stan_run import ReadableRow, StanRun
from bglm_cli.families.values import Terms, Values
from bglm_cli.stan.syntax import Expr, Lines, call, density

ALPHA_PRIOR = "normal(0, 4)"
ALPHA = Dpar(
    "alpha",
    "slant: 0 is normal, above 0 skews right",
    (IDENTITY, LOG, *POSITIVE_LINKS[2:]),
    default_prior=ALPHA_PRIOR,
    intercept_prior=ALPHA_PRIOR,
    rstanarm_prior=ALPHA_PRIOR,
)
# The 8-point Gauss-Laguerre rule, written out so that the Stan text is the same on every machine.
NODES = [
    0.1702796323051,
    0.9037017767994,
    2.251086629866,
    4.266700170288,
    7.045905402393,
    10.75851601018,
    15.74067864128,
    22.86313173689,
]
WEIGHTS = [
    0.3691885893416,
    0.4187867808143,
    0.1757949866372,
    0.03334349226122,
    0.002794536235226,
    9.076508773358e-05,
    8.485746716273e-07,
    1.048001174872e-09,
]
SHORT_TAIL = -4  # of alpha * z: further out, Phi(z) - 2 T(z, alpha) cancels

LOG_BELOW = f"""\
// log P(Y <= y) of the skew-normal. In the short tail, Gauss-Laguerre quadrature replaces Owen's T.
real skew_normal_log_tail(real y, real mu, real sigma, real alpha) {{
  real offset_sds = alpha * inv_sqrt(pi() / 2 + (pi() / 2 - 1) * square(alpha));
  real z = ((y - mu) / sigma + offset_sds) * inv_sqrt(1 + square(offset_sds));
  if (z > 0 || alpha * z > {SHORT_TAIL}) return log(exp(log_Phi(z)) - 2 * owens_t(z, alpha));
  vector[8] nodes = {NODES}';
  vector[8] weights = {WEIGHTS}';
  vector[8] x2 = square(alpha) + 2 * nodes / square(z);
  return log(sum(weights .* inv_sqrt(x2) ./ (1 + x2)) / (pi() * square(z)))
         - square(z) * (1 + square(alpha)) / 2;
}}"""


class SkewNormal(Family):
    """The skew-normal distribution, by its mean, standard deviation and slant."""

    name = "skew_normal"
    stan_name = "centred_skew_normal"
    stan_comment = "The skew-normal distribution, by its mean mu, its SD sigma and its slant alpha."
    parameters = (dpars.REAL_MEAN, dpars.scale("standard deviation"), ALPHA)
    additions = (*CONTINUOUS_ADDITIONS, "se")
    stan_functions = (LOG_BELOW,)

    def log_density(self, y: Array, p: Values) -> Array:
        xi, omega = _location_and_scale(p)
        z = (y - xi) / omega
        return log_normal_density(z) + special.log_ndtr(p["alpha"].value * z) + np.log(2 / omega)

    def log_cdf(self, y: Array, p: Values) -> Array:
        xi, omega = _location_and_scale(p)
        return _log_below((y - xi) / omega, p["alpha"].value)

    def log_survival(self, y: Array, p: Values) -> Array:
        xi, omega = _location_and_scale(p)
        return _log_below((xi - y) / omega, -p["alpha"].value)

    def variance(self, p: Values) -> Array:
        return p["sigma"].value ** 2

    def moments_within(self, window: Window, p: Values) -> Moments:
        # Of z = (y - xi) / omega, by parts; phi(z) phi(alpha z) is a normal density in z * stretch.
        (xi, omega), alpha = _location_and_scale(p), p["alpha"].value
        stretch = np.hypot(1, alpha)
        start, end = (stretch * (y - xi) / omega for y in (window.start, window.end))
        inner = log_diff_exp(
            special.log_ndtr(np.minimum(end, -start)), special.log_ndtr(np.minimum(start, -end))
        )
        at_start, at_end = (np.exp(log_normal_density(each) - window.log_mass) for each in (start, end))
        pull = np.sqrt(2 / np.pi) * alpha / stretch
        edges = self.edges(window, p)
        mean = pull * np.exp(inner - window.log_mass) + omega * sum(density for _, density in edges)
        square = 1 + pull / stretch * (at_start - at_end) + sum((y - xi) * density for y, density in edges)
        return xi + omega * mean, omega**2 * (square - mean**2)

    def draw(self, p: Values, rng: np.random.Generator, shape: Shape) -> Array:
        (xi, omega), alpha = _location_and_scale(p), p["alpha"].value
        folded, free = np.abs(rng.standard_normal(shape)), rng.standard_normal(shape)
        return xi + omega * (alpha * folded + free) / np.hypot(1, alpha)

    def start(self, outcome: Outcome) -> dict[str, float | Array]:
        # The likelihood is flat at alpha = 0, so start on the side of the sample's skew.
        mean = float(np.mean(outcome.y))
        return {
            "mu": mean,
            "sigma": spread(outcome.y),
            "alpha": 1.0 if np.mean((outcome.y - mean) ** 3) >= 0 else -1.0,
        }

    def stan_draw(self, row: ReadableRow, lines: Lines) -> Expr:
        offset, omega = _stan_offset_and_scale(row, lines)
        return call(
            "skew_normal_rng", row["mu"].value - row["sigma"].value * offset, omega, row["alpha"].value
        )

    def stan(self, run: StanRun) -> Lines:
        alpha, sigma = run["alpha"].value, run["sigma"].value
        lines: Lines = []
        offset, omega = _stan_offset_and_scale(run, lines)
        gap = run.local(lines, "y_minus_xi", run.y - run["mu"].value + sigma * offset)
        slant = run.total(call("log_Phi", alpha / omega * gap)) + run.total(Expr("log2()"))
        return lines + run.add(density("normal_lpdf", gap, 0, omega) + slant)

    def stan_log_cdf(self, y: Expr, p: Terms) -> Expr:
        return call("skew_normal_log_tail", y, p["mu"].value, p["sigma"].value, p["alpha"].value)

    def stan_log_survival(self, y: Expr, p: Terms) -> Expr:
        return call("skew_normal_log_tail", -y, -p["mu"].value, p["sigma"].value, -p["alpha"].value)


def _stan_offset_and_scale(run: StanRun, lines: Lines) -> tuple[Expr, Expr]:
    alpha = run["alpha"].value
    lines.append("// The location xi lies offset_sds SDs below the mean; omega is the scale.")
    spread = Expr("pi() / 2") + Expr("(pi() / 2 - 1)") * call("square", alpha)
    offset = run.local(lines, "offset_sds", alpha * call("inv_sqrt", spread))
    return offset, run.local(
        lines, "skew_omega", run["sigma"].value * call("sqrt", 1 + call("square", offset))
    )


def _location_and_scale(p: Values) -> tuple[Array, Array]:
    alpha, sigma = p["alpha"].value, p["sigma"].value
    offset = alpha / np.sqrt(np.pi / 2 + (np.pi / 2 - 1) * alpha**2)
    return p["mu"].value - sigma * offset, sigma * np.hypot(1, offset)


def _log_below(z: Array, alpha: Array) -> Array:
    """For z < 0 < alpha, the CDF integrates exp(-z^2 (1 + x^2) / 2) / (pi (1 + x^2)) over x > alpha."""
    z, alpha = np.broadcast_arrays(z, alpha)
    result = np.log(special.ndtr(z) - 2 * special.owens_t(z, alpha))
    short = (z < 0) & (alpha * z <= SHORT_TAIL)
    z2, alpha2 = z[short] ** 2, alpha[short] ** 2
    x2 = alpha2 + 2 * np.array(NODES)[:, None] / z2
    result[short] = np.log(WEIGHTS @ (1 / (np.sqrt(x2) * (1 + x2))) / (np.pi * z2)) - z2 * (1 + alpha2) / 2
    return result
