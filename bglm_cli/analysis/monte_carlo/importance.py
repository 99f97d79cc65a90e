"""Importance sampling: means of ratios, marginal likelihoods, and whether they can be trusted."""

import math

import numpy as np

from bglm_cli.analysis.monte_carlo.psis import Smoothed, pareto_k_limit, smooth_ratios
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


def weights_are_sound(smoothed: Smoothed, limit: float = 0.7) -> Array:
    """For each row of weights, whether its Pareto k passes or the weights are all but equal."""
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


def importance_evidence(program: Program, rng: np.random.Generator) -> Estimate | None:
    """The log marginal likelihood, from mirrored pairs of standard normal z; None if weights are uneven."""
    size = program.geometry.size
    proposal = Proposal(np.zeros(size), np.ones(size), None)
    ratios = proposal.log_ratio(program.log_density, rng.standard_normal((_PAIRS, size)))
    return reweighted_mean(ratios, 1, _LARGEST_ERROR)
