"""Censoring and truncation in NumPy. Both ask for the probability of a window (start, end].

An end at or beyond the edge of the support is made infinite, so no tail function is called there.
"""

import numpy as np

from bglm_cli.arrays import Array
from bglm_cli.families.base import Family, Shape, Window
from bglm_cli.families.log_space import LOG_HALF, log_diff_exp
from bglm_cli.families.outcome import INTERVAL, LEFT, RIGHT, Outcome
from bglm_cli.families.values import Values, values_at

REJECTION_ROUNDS = 30


def truncation_window(family: Family, outcome: Outcome) -> tuple[Array, Array]:
    lower = np.full(len(outcome), -np.inf) if outcome.lower is None else outcome.lower
    upper = np.full(len(outcome), np.inf) if outcome.upper is None else outcome.upper
    start = np.where(lower <= family.support.lower, -np.inf, np.ceil(lower) - 1 if family.discrete else lower)
    return start, _end(family, outcome, upper)


def censoring_window(family: Family, outcome: Outcome) -> tuple[Array, Array]:
    """Where a censored row may lie: on its side of y, and inside any truncation. Empty if impossible."""
    start, end = truncation_window(family, outcome)
    codes, y = outcome.censoring, outcome.y
    start = np.where((codes == RIGHT) | (codes == INTERVAL), np.maximum(start, y), start)
    end = np.where(codes == LEFT, np.minimum(end, _end(family, outcome, y)), end)
    if outcome.y_upper is not None:
        end = np.where(codes == INTERVAL, np.minimum(end, _end(family, outcome, outcome.y_upper)), end)
    return np.where(start >= _largest(family, outcome), np.inf, start), end


def _largest(family: Family, outcome: Outcome) -> Array | float:
    return family.support.upper if outcome.trials is None else outcome.trials


def _end(family: Family, outcome: Outcome, upper: Array) -> Array:
    return np.where(upper >= _largest(family, outcome), np.inf, np.floor(upper) if family.discrete else upper)


def log_mass(family: Family, start: Array, end: Array, p: Values, shape: Shape) -> Array:
    """log P(start < Y <= end), from whichever tail keeps its precision."""
    start, end = np.broadcast_to(start, shape), np.broadcast_to(end, shape)
    has_start, has_end = np.isfinite(start), np.isfinite(end)
    result = np.zeros(shape)
    if (cells := has_start & ~has_end).any():
        result[cells] = family.log_survival(start[cells], values_at(p, cells))
    if (cells := has_end & ~has_start).any():
        result[cells] = family.log_cdf(end[cells], values_at(p, cells))
    if (cells := has_start & has_end).any():
        result[cells] = family.log_cdf(start[cells], values_at(p, cells))
        low = cells & (result < LOG_HALF)
        high = cells & ~low
        result[low] = log_diff_exp(family.log_cdf(end[low], values_at(p, low)), result[low])
        above = values_at(p, high)
        result[high] = log_diff_exp(
            family.log_survival(start[high], above), family.log_survival(end[high], above)
        )
    return result


def window_of(family: Family, start: Array, end: Array, p: Values, shape: Shape) -> Window:
    return Window(start, end, log_mass(family, start, end, p, shape))


def draw_within(
    family: Family, start: Array, end: Array, p: Values, rng: np.random.Generator, shape: Shape
) -> Array:
    """Exact draws from the window: by rejection while that pays, then by inverting the CDF."""
    start, end = np.broadcast_to(start, shape), np.broadcast_to(end, shape)
    draws = np.array(family.draw(p, rng, shape), float)
    pending = (draws <= start) | (draws > end)
    for _ in range(REJECTION_ROUNDS):
        if not pending.any():
            return draws
        again = family.draw(values_at(p, pending), rng, (int(pending.sum()),))
        draws[pending] = again
        pending[pending] = (again <= start[pending]) | (again > end[pending])
    draws[pending] = _invert(family, start[pending], end[pending], values_at(p, pending), rng)
    return draws


def _invert(family: Family, start: Array, end: Array, p: Values, rng: np.random.Generator) -> Array:
    """Bisects on the bit patterns of floats: 64 steps find any quantile, whatever its scale."""
    shape = start.shape
    goal = log_mass(family, start, end, p, shape) + np.log1p(-rng.random(shape))
    support = family.support
    largest = p["trials"].value if "trials" in p else min(support.upper, 1e15 if family.discrete else 1e150)
    low = _ordinal_bits(np.maximum(start, max(support.lower, -1e150)))
    high = _ordinal_bits(np.minimum(end, largest))
    for _ in range(64):
        middle = (low >> 1) + (high >> 1) + (low & high & 1)
        y = _from_ordinal_bits(middle)
        y = np.floor(y) if family.discrete else y
        reached = log_mass(family, start, np.where(y >= largest, np.inf, y), p, shape) >= goal
        low, high = np.where(reached, low, middle), np.where(reached, middle, high)
    found = _from_ordinal_bits(high)
    return np.floor(found) if family.discrete else np.where(np.abs(found) < 1e-323, 0, found)


def _ordinal_bits(x: Array) -> Array:
    """Integers in the order of the floats."""
    return np.where(x < 0, -1, 1) * np.abs(x).view(np.int64)


def _from_ordinal_bits(bits: Array) -> Array:
    return np.where(bits < 0, -1, 1) * np.abs(bits).view(np.float64)
