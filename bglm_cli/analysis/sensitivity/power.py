"""Power-scaling (Kallioinen, Paananen, Bürkner and Vehtari, 2024): the draws reweighted as if the prior, or
the likelihood, were raised to a power."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import xlogy

from bglm_cli.arrays import Array
from bglm_cli.model.model import Model
from bglm_cli.posterior.fit import Fit
from bglm_cli.posterior.importance import smooth_ratios, weights_are_sound
from bglm_cli.posterior.prediction import row_blocks
from bglm_cli.program.evaluation import collapse

THRESHOLD = 0.05
NEAR_POWERS = (0.99, 1.01)
_TURNS = 10
_MARGIN = 1.5  # errors. Noise takes about one simulated sensitivity in a hundred so far above its true value


@dataclass(frozen=True)
class Reweighting:
    """The draws' weights at one power, and whether they can be trusted."""

    weights: Array  # (S,)
    pareto_k: float
    is_sound: bool


def log_priors(model: Model, values: Array, blocks: Mapping[str, list[int]]) -> dict[str, Array]:
    """(S,) for each block, up to a constant."""
    densities = model.prior.natural_log_densities(values)  # a Jacobian must not be scaled
    return {label: densities[:, indices].sum(axis=1) for label, indices in blocks.items()}


def log_likelihood(fit: Fit) -> Array:
    """(S,) of all the data, given the group effects."""
    rows = (
        block.log_likelihood().sum(axis=1) for block in row_blocks(fit.model, fit.state, collapse(fit.model))
    )
    measurements = (each.log_density(fit.state) for each in fit.model.measurements)
    return sum(rows, sum(measurements, np.zeros(len(fit.state))))


def reweight(log_component: Array, power: float, copies: int = 1) -> Reweighting:
    """Imputed copies keep their equal shares."""
    smoothed = smooth_ratios((power - 1) * log_component.reshape(copies, -1))
    is_sound = bool(weights_are_sound(smoothed).all())
    return Reweighting(smoothed.weights.ravel() / copies, float(smoothed.pareto_k.max()), is_sound)


def sensitivities(draws: Array, near: Sequence[Reweighting]) -> Array:
    """(quantities,) how far each posterior moves per doubling of the power; `near` is at NEAR_POWERS."""
    order = np.argsort(draws, axis=1)
    gaps = np.diff(np.take_along_axis(draws, order, axis=1), axis=1)
    slopes = []
    for power, reweighting in zip(NEAR_POWERS, near, strict=True):
        weights = reweighting.weights[order]
        distance = np.maximum(_distance(gaps, weights), _distance(gaps[:, ::-1], weights[:, ::-1]))
        slopes.append(distance / abs(math.log2(power)))
    return np.mean(slopes, axis=0)


def monte_carlo_errors(draws: Array, near: Sequence[Reweighting], copies: int) -> Array:
    """(quantities,) the root mean square of the `sensitivities` that noise alone gives.

    Turning the draws round keeps their autocorrelation, and cuts their link to the weights.
    """
    by_copy = draws.reshape(len(draws), copies, -1)
    turns = np.arange(1, _TURNS + 1) * by_copy.shape[2] // (_TURNS + 1)
    noise = [sensitivities(np.roll(by_copy, turn, axis=2).reshape(draws.shape), near) for turn in turns]
    return np.sqrt(np.mean(np.square(noise), axis=0))


def _distance(gaps: Array, weights: Array) -> Array:
    """The cumulative Jensen-Shannon distance between sorted draws with equal weights and with these."""
    before, after = np.arange(1, weights.shape[1]) / weights.shape[1], np.cumsum(weights[:, :-1], axis=1)
    middle = (before + after) / 2
    terms = xlogy(before, before / middle) + xlogy(after, after / middle)
    divergence = (gaps * terms).sum(axis=1) / math.log(2)
    return np.sqrt(np.maximum(divergence, 0) / (2 * gaps * middle).sum(axis=1))


def diagnosis(prior: float, likelihood: float, prior_error: float, likelihood_error: float) -> str:
    """What a prior's sensitivity of THRESHOLD or more suggests, given the Monte Carlo errors."""
    if prior - THRESHOLD < _MARGIN * prior_error:
        return "borderline"
    if abs(likelihood - THRESHOLD) < _MARGIN * likelihood_error:
        return "sensitive to the prior"
    return "prior-data conflict" if likelihood >= THRESHOLD else "strong prior, weak likelihood"
