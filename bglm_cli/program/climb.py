"""Newton's method by differences, for a function of a few log-scale coordinates that takes batches."""

from collections.abc import Callable
from itertools import combinations

import numpy as np

from bglm_cli.arrays import Array

_STEP = 0.01
_LONGEST_MOVE = 2.0
_LEAST_CURVATURE = 0.25
_MOST_WITH_CROSS_TERMS = 16
_SHARES = np.array([1, 0.5, 0.2, 0.05])


def climb(heights: Callable[[Array], Array], size: int) -> tuple[Array, Array]:
    """From 0 to a maximum: its place, and a square root of the inverse curvature there."""
    steps = _STEP * np.eye(size)
    pairs = list(combinations(range(size), 2)) if size <= _MOST_WITH_CROSS_TERMS else []
    first, second = np.array(pairs, dtype=int).reshape(-1, 2).T
    stencil = np.vstack([np.zeros(size), steps, -steps, steps[first] + steps[second]])
    place = np.zeros(size)
    for _ in range(25):
        found = heights(place + stencil)
        if not np.isfinite(found).all():
            raise FloatingPointError("the density is not finite near the current point")
        up, down, both = np.split(found[1:] - found[0], [size, 2 * size])
        curvature = np.diag(-(up + down))
        curvature[first, second] = curvature[second, first] = up[first] + up[second] - both
        roots, directions = np.linalg.eigh(curvature / _STEP**2)
        root = (directions / np.sqrt(np.maximum(np.abs(roots), _LEAST_CURVATURE))) @ directions.T
        whitened = root @ (up - down) / (2 * _STEP)
        if whitened @ whitened < 0.02:
            break
        move = root @ whitened
        move /= max(1.0, np.abs(move).max() / _LONGEST_MOVE)
        trials = heights(place + _SHARES[:, None] * move)
        if trials.max() <= found[0]:
            break
        place = place + _SHARES[trials.argmax()] * move
    return place, root
