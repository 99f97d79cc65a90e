"""Newton's method by differences, for a function of a few log-scale coordinates that takes batches."""

from collections.abc import Callable
from itertools import combinations

import numpy as np

from bglm_cli.arrays import Array

Heights = Callable[[Array], Array]

_STEP = 0.01
_LONGEST_MOVE = 2.0
_LEAST_CURVATURE = 0.25
_MOST_WITH_CROSS_TERMS = 16
_SHARES = np.array([1, 0.5, 0.2, 0.05])


def differences(heights: Heights, place: Array, step: float, cross_terms: bool) -> tuple[float, Array, Array]:
    """The height, the gradient and minus the Hessian."""
    size, steps = len(place), step * np.eye(len(place))
    first, second = np.array(list(combinations(range(size * cross_terms), 2)), dtype=int).reshape(-1, 2).T
    found = heights(place + np.vstack([np.zeros(size), steps, -steps, steps[first] + steps[second]]))
    if not np.isfinite(found).all():
        raise FloatingPointError("the density is not finite near the current point")
    up, down, both = np.split(found[1:] - found[0], [size, 2 * size])
    curvature = np.diag(-(up + down))
    curvature[first, second] = curvature[second, first] = up[first] + up[second] - both
    return found[0], (up - down) / (2 * step), curvature / step**2


def climb(heights: Heights, size: int, step: float = _STEP) -> tuple[Array, Array]:
    """From 0 to a maximum: its place, and a square root of the inverse curvature there."""
    place = np.zeros(size)
    for _ in range(25):
        height, gradient, curvature = differences(heights, place, step, size <= _MOST_WITH_CROSS_TERMS)
        roots, directions = np.linalg.eigh(curvature)
        root = (directions / np.sqrt(np.maximum(np.abs(roots), _LEAST_CURVATURE))) @ directions.T
        whitened = root @ gradient
        if whitened @ whitened < 0.02:
            break
        move = root @ whitened
        move /= max(1.0, np.abs(move).max() / _LONGEST_MOVE)
        trials = heights(place + _SHARES[:, None] * move)
        if trials.max() <= height:
            break
        place = place + _SHARES[trials.argmax()] * move
    return place, root
