"""B-splines by the recurrence of de Boor (1972). SciPy's take longer to import than a small fit to sample."""

import numpy as np

from bglm_cli.arrays import Array


def b_splines(x: Array, breaks: Array, degree: int, derivative: int = 0) -> Array:
    """The len(breaks) + degree - 1 splines whose knots repeat at the two ends."""
    return b_splines_on(x, np.pad(breaks, degree, mode="edge"), degree, derivative)


def b_splines_on(x: Array, knots: Array, degree: int, derivative: int = 0) -> Array:
    """The (..., len(knots) - degree - 1) basis at (...) points. The end pieces go on beyond the boundary."""
    points, count = np.ravel(x), len(knots) - degree - 1
    span = np.clip(np.searchsorted(knots, points, side="right") - 1, degree, count - 1)
    near = knots[span + np.arange(1 - degree, degree + 1)[:, None]]  # (2 degree, N) about each point's span
    heights = np.ones((1, len(points)))  # of the splines that are not 0 there
    for order in range(1, degree + 1):
        low, high = near[degree - order : degree], near[degree : degree + order]
        widths = np.where(high > low, high - low, np.inf)
        if order > degree - derivative:
            rising = order * heights / widths
            falling = -rising
        else:
            scaled = heights / widths
            rising, falling = scaled * (points - low), scaled * (high - points)
        heights = np.concatenate([falling[:1], rising[:-1] + falling[1:], rising[-1:]])
    basis = np.zeros((len(points), count))
    basis[np.arange(len(points)), span + np.arange(-degree, 1)[:, None]] = heights * (derivative <= degree)
    basis[np.isnan(points)] = np.nan
    return basis.reshape(*np.shape(x), count)
