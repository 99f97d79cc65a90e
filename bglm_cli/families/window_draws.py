"""Exact draws from a truncated distribution: by rejection while that pays, then by inverting the CDF."""

from collections.abc import Callable

import numpy as np

from bglm_cli.arrays import Array
from bglm_cli.families.base import Family, Shape
from bglm_cli.families.values import Values, values_at
from bglm_cli.families.windows import log_mass

LEAST_ACCEPTANCE = 0.03  # one inversion costs about as much as 30 rejected draws
FARTHEST = 1e150  # of continuous draws, so that their squares are finite
LARGEST_COUNT = 2.0**52

Reached = Callable[[Array], Array]  # whether each y is at or above the quantile sought


def draw_within(
    family: Family, start: Array, end: Array, p: Values, rng: np.random.Generator, shape: Shape
) -> Array:
    draws = np.array(family.draw(p, rng, shape), float)
    outside = (draws <= start) | (draws > end)
    cells = np.flatnonzero(outside)
    start, end = (np.broadcast_to(y, shape)[outside] for y in (start, end))
    p, acceptance = values_at(p, outside), 1 - outside.mean()
    while len(cells) and acceptance > LEAST_ACCEPTANCE:
        draws.flat[cells] = again = family.draw(p, rng, cells.shape)
        outside = (again <= start) | (again > end)
        cells, start, end, p = cells[outside], start[outside], end[outside], values_at(p, outside)
        acceptance = 1 - outside.mean()
    if len(cells):
        draws.flat[cells] = _invert(family, start, end, p, rng)
    return draws


def _invert(family: Family, start: Array, end: Array, p: Values, rng: np.random.Generator) -> Array:
    goal = log_mass(family, start, end, p, start.shape) + np.log1p(-rng.random(start.shape))
    support = family.support
    top = (
        p["trials"].value
        if "trials" in p
        else min(support.upper, LARGEST_COUNT if support.whole else FARTHEST)
    )
    high = np.minimum(end, top)

    def reached(y: Array) -> Array:
        return (y >= high) | (log_mass(family, start, np.where(y >= high, np.inf, y), p, start.shape) >= goal)

    if support.whole:
        found = _first_count(np.maximum(start, support.lower - 1), reached)
    else:
        found = _first_float(np.maximum(start, max(support.lower, -FARTHEST)), high, reached)
    return np.where(np.isfinite(goal), found, np.nan)


def _first_count(low: Array, reached: Reached) -> Array:
    """Doubles the stride from `low` until it overshoots, then halves it."""
    stride = np.ones(low.shape)
    while not (done := reached(low + stride)).all():
        low, stride = np.where(done, low, low + stride), np.where(done, stride, 2 * stride)
    while (stride > 1).any():
        stride = np.ceil(stride / 2)
        low = np.where(reached(low + stride), low, low + stride)
    return low + 1


def _first_float(low: Array, high: Array, reached: Reached) -> Array:
    """Bisects on the bit patterns of floats: 64 steps find any quantile, whatever its scale."""
    at_low = reached(low)  # a point mass at the edge of the support
    below, above = _ordinal_bits(low), _ordinal_bits(high)
    for _ in range(64):
        middle = (below >> 1) + (above >> 1) + (below & above & 1)
        done = reached(_from_ordinal_bits(middle))
        below, above = np.where(done, below, middle), np.where(done, middle, above)
    return np.where(at_low, low, _from_ordinal_bits(above))


def _ordinal_bits(x: Array) -> Array:
    """Integers in the order of the floats."""
    return np.where(x < 0, -1, 1) * np.abs(x).view(np.int64)


def _from_ordinal_bits(bits: Array) -> Array:
    return np.where(bits < 0, -1, 1) * np.abs(bits).view(np.float64)
