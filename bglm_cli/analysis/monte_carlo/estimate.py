"""Logarithms estimated by simulation, each with its Monte Carlo error."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from bglm_cli.analysis.monte_carlo.psis import Smoothed, pareto_k_limit, smooth_ratios
from bglm_cli.arrays import Array
from bglm_cli.posterior.convergence import mcse_mean
from bglm_cli.posterior.fit import Fit

FINITE_VARIANCE = 0.5  # the Pareto k beyond which a mean has no standard error
_HEAVIEST_TAIL = 0.85  # towards a k of 1 there is no mean either
LARGEST_ERROR = 0.015  # of a reweighted mean, on the log scale; past it, sampling afresh is worth its cost
_EVEN = 2.0  # when no weight passes this multiple of the mean, the shape of their tail is of no account


class Unreliable(Exception):
    """A number that is withheld. The message says why."""


@dataclass(frozen=True)
class Estimate:
    """Sums and differences take the errors as independent."""

    value: float
    error: float = 0.0

    def __add__(self, other: "Estimate") -> "Estimate":
        return Estimate(self.value + other.value, math.hypot(self.error, other.error))

    def __neg__(self) -> "Estimate":
        return Estimate(-self.value, self.error)

    def __sub__(self, other: "Estimate") -> "Estimate":
        return self + -other


def log_mean_exp(log_values: Array, axis: int = 0) -> Array:
    largest = np.max(log_values, axis=axis, keepdims=True)
    largest[~np.isfinite(largest)] = 0
    with np.errstate(divide="ignore"):
        return np.log(np.exp(log_values - largest).mean(axis=axis)) + largest.squeeze(axis)


def mean_of(estimates: Sequence[Estimate]) -> Estimate:
    """The log of the mean of the quantities whose logs these are."""
    values, errors = np.array([(each.value, each.error) for each in estimates]).T
    return Estimate(float(log_mean_exp(values)), float(np.linalg.norm(softmax(values) * errors)))


def weights_are_sound(smoothed: Smoothed, limit: float = 0.7) -> Array:
    count = smoothed.weights.shape[1]
    is_even = smoothed.weights.max(axis=1) * count < _EVEN
    return is_even | (smoothed.pareto_k <= min(limit, pareto_k_limit(count)))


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


def relative_error(draws: Array) -> float:
    """Of the mean of (chains, draws) positive numbers. No credit is taken for antithetic draws."""
    scaled = draws / draws.mean()
    return float(np.fmax(mcse_mean(scaled[None])[0], scaled.std() / math.sqrt(scaled.size)))


def sampling_problems(refit: Fit) -> str:
    """What the sampler could not mend in a refit, unless the spec's limits allow it. Empty if nothing."""
    limits, record = refit.model.spec.checks.convergence, refit.record["parts"][0]
    is_allowed = record["divergences"] <= limits.divergences and record["rhat"] <= limits.rhat
    return "" if is_allowed and record["ess"] >= limits.ess else " and ".join(record["problems"])
