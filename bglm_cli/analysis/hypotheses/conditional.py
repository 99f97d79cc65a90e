"""The posterior density of linear quantities at a point, from conditional densities (Chen, 1994).

Each draw slides to the point along the regression of all other parameters on the tested ones. Its term is
p(landing) / p(draw) * w(draw), which is unbiased for any density w along the slide, and exact for the true
conditional one. Here w is that conditional's Laplace approximation, cut to its bulk and the bounds.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import log_ndtr

from bglm_cli.arrays import Array
from bglm_cli.posterior.fit import Fit
from bglm_cli.terms.parameters import State

_STEP = 0.5  # posterior SDs
_LEAST_CURVATURE = 0.25
_REACH = 2.5  # SDs; further out a true conditional may fall much faster, which would make huge terms
_TOWARDS_BOUND = 0.5  # of the way to a bound, likewise: many densities vanish there
_BATCH_CELLS = 2_000_000


@dataclass(frozen=True)
class Ordinates:
    """The conditional density of a null at each draw used, and where that draw lands on the null."""

    log_densities: Array  # (draws,) whose mean, off the log scale, is the posterior density
    landings: Array  # (draws, P)


def conditional_densities(
    fit: Fit, weights: Array, target: Callable[[Array], Array], thinning: int = 1
) -> Ordinates | None:
    """Of `weights @ parameters` at `target(values)`, which may not depend on the tested parameters.

    None if the bounds do not make a box along the slide.
    """
    values, effects = fit.state.values, fit.state.effects[:, : fit.program.n_sampled_effects]
    priors = [parameter.prior for parameter in fit.model.parameters]
    lower, upper = np.array([(prior.lower, prior.upper) for prior in priors]).T
    is_tested, is_bounded = weights.any(axis=0), np.isfinite(lower) | np.isfinite(upper)
    moves = (is_tested | ~is_bounded) & np.array([prior.constant is None for prior in priors])
    moves[fit.model.prior.ordered] = False

    tested = values @ weights.T
    centre, covariance = tested.mean(axis=0), np.atleast_2d(np.cov(tested.T))
    edged = np.flatnonzero(is_tested & is_bounded)
    root = np.diag(np.sqrt(np.diag(covariance))) if len(edged) else np.linalg.cholesky(covariance)
    places = np.linalg.solve(root, (tested - centre).T).T
    regression = np.linalg.pinv(places)
    slide, slide_effects = regression @ (values - values.mean(axis=0)) * moves, regression @ effects
    slide[np.abs(slide) < 1e-9 * np.abs(slide).max(axis=0)] = 0
    if (np.count_nonzero(slide[:, edged], axis=0) > 1).any():
        return None

    def terms(draws: Array) -> tuple[Array, Array]:
        place = places[draws]
        base = State(values[draws] - place @ slide, effects[draws] - place @ slide_effects)

        def values_at(shift: Array) -> Array:
            return base.values + shift @ slide

        def density(own: Array, shift: Array) -> Array:
            return fit.program.log_joint(State(own, base.effects + shift @ slide_effects))

        middle = fit.program.log_joint(base)
        total = -density(values[draws], place) - np.log(np.diag(root)).sum()
        for axis, step in enumerate(_STEP * np.eye(len(root))):
            left, right = density(values_at(-step), -step), density(values_at(step), step)
            cuts = edged[slide[axis, edged] != 0]
            ends = (np.array([lower[cuts], upper[cuts]])[:, None] - base.values[:, cuts]) / slide[axis, cuts]
            low, high = (
                ends.min(axis=0).max(axis=1, initial=-np.inf),
                ends.max(axis=0).min(axis=1, initial=np.inf),
            )
            total += _log_laplace(place[:, axis], left, middle, right, low, high)
        goal = np.broadcast_to(target(values[draws]), place.shape)
        shift = np.linalg.solve(root, (goal - centre).T).T
        landing = values_at(shift)
        for row, at in zip(weights, goal.T, strict=True):
            if np.count_nonzero(row) == 1:  # rounding must not carry a null on a bound past it
                landing[:, row != 0] = at[:, None] / row[row != 0]
        return total + density(landing, shift), landing

    chosen = np.arange(len(values)).reshape(fit.n_chains, -1)[:, ::thinning].ravel()
    count = min(len(chosen), 1 + len(chosen) * (values.shape[1] + effects.shape[1]) // _BATCH_CELLS)
    with np.errstate(all="ignore"):
        parts = [terms(draws) for draws in np.array_split(chosen, count)]
    return Ordinates(*(np.concatenate(each) for each in zip(*parts, strict=True)))


def _log_laplace(x: Array, left: Array, middle: Array, right: Array, low: Array, high: Array) -> Array:
    """At x, the normal through three log densities, cut to its bulk and to (low, high)."""
    curvature, slope = (2 * middle - left - right) / _STEP**2, (right - left) / (2 * _STEP)
    is_known = np.isfinite(curvature)
    curvature = np.where(is_known, np.maximum(curvature, _LEAST_CURVATURE), 1.0)
    mean, sharpness = np.where(is_known, slope / curvature, 0.0), np.sqrt(curvature)
    peak = np.clip(mean, low, high)
    low = peak - np.minimum(_REACH / sharpness, _TOWARDS_BOUND * (peak - low))
    high = peak + np.minimum(_REACH / sharpness, _TOWARDS_BOUND * (high - peak))
    start, end = (low - mean) * sharpness, (high - mean) * sharpness
    start, end = np.where(start > 0, -end, start), np.where(start > 0, -start, end)  # keeps a tail's digits
    log_mass = log_ndtr(end) + np.log1p(-np.exp(log_ndtr(start) - log_ndtr(end)))
    inside = np.log(sharpness) - 0.5 * (((x - mean) * sharpness) ** 2 + math.log(2 * math.pi)) - log_mass
    return np.where((x >= low) & (x <= high), inside, -np.inf)
