"""Censoring and truncation in NumPy. Both ask for the probability of a window (start, end].

An end at or beyond the edge of the support is made infinite, so no tail function is called there.
"""

import numpy as np

from bglm_cli.arrays import Array
from bglm_cli.families.base import Family, Shape, Window
from bglm_cli.families.log_space import log_diff_exp
from bglm_cli.families.outcome import INTERVAL, LEFT, RIGHT, Outcome
from bglm_cli.families.values import Values, values_at


def truncation_window(family: Family, outcome: Outcome) -> tuple[Array, Array]:
    """(N,) starts and ends of the windows to which trunc() confines the rows."""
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
    """log P(start < Y <= end). The ends may vary by row, or by draw too."""
    start, end, _ = np.broadcast_arrays(start, end, np.empty(shape[-1]))
    has_start, has_end = np.isfinite(start), np.isfinite(end)
    result = np.zeros(shape)
    if (where := has_start & ~has_end).any():
        result[..., where] = family.log_survival(start[where], values_at(p, where))
    if (where := has_end & ~has_start).any():
        result[..., where] = family.log_cdf(end[where], values_at(p, where))
    if (where := has_start & has_end).any():
        result[..., where] = _log_between(family, start[where], end[where], values_at(p, where))
    return result


def _log_between(family: Family, start: Array, end: Array, p: Values) -> Array:
    """From the lower tail, unless the window is so high that only the upper one keeps its precision."""
    below = family.log_cdf(start, p)
    result = log_diff_exp(family.log_cdf(end, p), below)
    if (high := below > np.log(0.9)).any():
        start, end = (np.broadcast_to(y, high.shape)[high] for y in (start, end))
        p = values_at(p, high)
        result[high] = log_diff_exp(family.log_survival(start, p), family.log_survival(end, p))
    return result


def window_of(family: Family, start: Array, end: Array, p: Values, shape: Shape) -> Window:
    """The window with its log probability."""
    return Window(start, end, log_mass(family, start, end, p, shape))
