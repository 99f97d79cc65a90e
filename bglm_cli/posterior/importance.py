"""Importance sampling: Pareto smoothing, means of ratios, and whether they can be trusted.

The smoothing is that of Vehtari, Simpson, Gelman, Yao and Gabry (2024), for many rows at once.
"""

import math
from dataclasses import dataclass

import numpy as np

from bglm_cli.arrays import Array
from bglm_cli.posterior.bridge import Proposal
from bglm_cli.posterior.estimate import Estimate, relative_error
from bglm_cli.program.program import Program

FINITE_VARIANCE = 0.5  # the Pareto k beyond which a mean has no standard error
_HEAVIEST_TAIL = 0.85  # towards a k of 1 there is no mean either
LARGEST_ERROR = 0.015  # of a reweighted mean, on the log scale; past it, sampling afresh is worth its cost
_EVEN = 2.0  # when no weight passes this multiple of the mean, the shape of their tail is of no account
_PAIRS = 500
_LARGEST_ERROR = 0.003  # of a marginal likelihood; only weights within a few per cent of each other pass
SHORTEST_TAIL = 5
_FACTORS_PER_LOG = 8  # a product of this many overflows only if the tail spans 38 orders of magnitude


@dataclass(frozen=True)
class Smoothed:
    """Importance weights after Pareto smoothing, with the shape of their tail."""

    weights: Array  # (rows, S), each row summing to 1
    pareto_k: Array  # (rows,); infinite where no tail could be fitted
    log_mean: Array  # (rows,) log of the mean smoothed ratio: the ratio of normalising constants
    log_gain: Array  # (rows,) log of the mean of smoothed over raw ratios

    @property
    def effective_draws(self) -> Array:
        """How many equally weighted draws each row is worth."""
        return 1 / np.einsum("rs,rs->r", self.weights, self.weights)


def pareto_k_limit(draws: int) -> float:
    """Above this, so many draws do not give a reliable estimate."""
    return min(0.7, 1 - 1 / math.log10(max(draws, 2)))


def smooth_ratios(log_ratios: Array) -> Smoothed:
    """`log_ratios` are (rows, S); for leave-one-out, minus the log-likelihood, transposed."""
    shifted = np.array(log_ratios, dtype=float, order="C", ndmin=2)
    rows, count = shifted.shape
    length = math.ceil(min(0.2 * count, 3 * math.sqrt(count)))
    pareto_k, gain = np.full(rows, np.inf), np.zeros(rows)
    largest = shifted.max(axis=1)
    with np.errstate(all="ignore"):
        shifted -= largest[:, None]
        if length < SHORTEST_TAIL:
            weights = np.exp(shifted)
        else:
            row = np.arange(rows)[:, None]
            top = np.argpartition(shifted, count - length - 1, axis=1)[:, -length - 1 :]
            top = top[row, np.argsort(shifted[row, top], axis=1)]
            raw = shifted[row, top]
            pareto_k, tail = _smooth_tail(raw[:, :1], raw[:, 1:])
            gain = np.expm1(tail - raw[:, 1:]).sum(axis=1)
            shifted[row, top[:, 1:]] = tail
            weights = np.exp(shifted, out=shifted)
        total = weights.sum(axis=1)
        weights /= total[:, None]
        return Smoothed(weights, pareto_k, np.log(total / count) + largest, np.log1p(gain / count))


def _smooth_tail(cutoff: Array, tail: Array) -> tuple[Array, Array]:
    """Sorted log ratios, the largest 0, replaced by the quantiles of a fitted generalised Pareto."""
    length = tail.shape[1]
    shape, scale = _fit_pareto(-np.exp(tail) * np.expm1(cutoff - tail))
    log_survival = np.log1p(-(np.arange(length) + 0.5) / length)
    excess = (scale / shape)[:, None] * np.expm1(-shape[:, None] * log_survival)
    is_fitted = np.isfinite(shape * scale)
    smoothed = np.where(is_fitted[:, None], np.minimum(np.log(excess + np.exp(cutoff)), 0), tail)
    # Ratios tied at their largest have no tail to fit, and no tail to fear.
    return np.where(is_fitted, shape, np.where(cutoff[:, 0] > -1e-8, 0.0, np.inf)), smoothed


def _fit_pareto(excess: Array) -> tuple[Array, Array]:
    """Shape and scale by Zhang and Stephens (2009), the shape drawn towards 0.5 as if by ten more draws."""
    length = excess.shape[1]
    points = 30 + math.isqrt(length)
    quartile = excess[:, int(length / 4 + 0.5) - 1, None]
    grid = 1 / excess[:, -1:] + (1 - np.sqrt(points / (np.arange(points) + 0.5))) / (3 * quartile)
    shapes = _sum_of_logs(grid, excess) / length
    profile = length * (np.log(-grid / shapes) - shapes - 1)
    profile[np.isnan(profile)] = -np.inf
    posterior = np.exp(profile - profile.max(axis=1, keepdims=True))
    theta = (grid * posterior).sum(axis=1) / posterior.sum(axis=1)
    shape = np.log1p(-theta[:, None] * excess).mean(axis=1)
    return (shape * length + 5) / (length + 10), -shape / theta


def _sum_of_logs(grid: Array, excess: Array) -> Array:
    """The sum over the tail of log(1 - grid * excess). Logs are most of the cost, so products come first."""
    total = np.zeros(grid.shape)
    for first in range(0, excess.shape[1], _FACTORS_PER_LOG):
        factors = excess.T[first : first + _FACTORS_PER_LOG, :, None] * grid
        total += np.log(np.subtract(1, factors, out=factors).prod(axis=0))
    return total


def weights_are_sound(smoothed: Smoothed, limit: float = 0.7) -> Array:
    """For each row of weights, whether its Pareto k passes or the weights are all but equal."""
    count = smoothed.weights.shape[1]
    is_even = smoothed.weights.max(axis=1) * count < _EVEN
    return is_even | (smoothed.pareto_k <= min(limit, pareto_k_limit(count)))


def resample(weights: Array, rng: np.random.Generator) -> Array:
    """As many indices as weights, by systematic resampling (Kitagawa, 1996). Copies stand side by side."""
    count = len(weights)
    return np.minimum(np.cumsum(weights).searchsorted((rng.random() + np.arange(count)) / count), count - 1)


def reweighted_mean(log_ratios: Array, chains: int, tolerance: float = LARGEST_ERROR) -> Estimate | None:
    """The log of the mean of (S,) ratios, or None if their tail or their error forbids trusting it."""
    smoothed = smooth_ratios(log_ratios)
    if not np.isfinite(smoothed.log_mean[0]):
        return None
    error, shape = relative_error(smoothed.weights.reshape(chains, -1)), float(smoothed.pareto_k[0])
    if not weights_are_sound(smoothed, FINITE_VARIANCE)[0]:
        if shape > _HEAVIEST_TAIL or smoothed.effective_draws[0] < len(log_ratios) / 2:
            return None
        # A heavy tail that holds little weight: what lies beyond the largest ratio counts as error.
        error = math.hypot(error, smoothed.weights.max() * shape / (1 - shape))
    return Estimate(float(smoothed.log_mean[0]), error) if error <= tolerance else None


def importance_evidence(program: Program, rng: np.random.Generator) -> Estimate | None:
    """The log marginal likelihood, from mirrored pairs of standard normal z; None if weights are uneven."""
    size = program.geometry.size
    proposal = Proposal(np.zeros(size), np.ones(size), None)
    ratios = proposal.log_ratio(program.log_density, rng.standard_normal((_PAIRS, size)))
    return reweighted_mean(ratios, 1, _LARGEST_ERROR)
