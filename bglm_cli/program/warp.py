"""A rising map of one coordinate that draws out its tails: t = a + b z - c softplus(-z)^2 + d softplus(z)^2.

The logarithm of an SD that may be near zero has a long exponential tail on the left and a wall on the right.
NUTS crawls along the one and diverges at the other; in z both are nearly normal.
"""

import numpy as np
from scipy.special import expit, ndtr

from bglm_cli.arrays import Array

_Z = np.linspace(-3, 3, 25)
_LEAST_SLOPE = 0.05

STAN_WARP = """\
// Draws out the tails of the coordinates that need it; with the log Jacobian.
tuple(vector, real) warp(vector z, array[] int which, data array[,] real shape) {
  vector[size(z)] warped = z;
  real log_jacobian = 0;
  for (k in 1:size(which)) {
    real x = z[which[k]];
    real left = log1p_exp(-x);
    real right = log1p_exp(x);
    array[4] real c = shape[k];
    warped[which[k]] = c[1] + c[2] * x - c[3] * square(left) + c[4] * square(right);
    log_jacobian += log(c[2] + 2 * (c[3] * left * inv_logit(-x) + c[4] * right * inv_logit(x)));
  }
  return (warped, log_jacobian);
}"""


def _basis(z: Array) -> Array:
    return np.stack([np.ones_like(z), z, -(np.logaddexp(0, -z) ** 2), np.logaddexp(0, z) ** 2], axis=-1)


def warp(z: Array, shapes: Array) -> tuple[Array, Array]:
    """(S, W) warped coordinates and the (S,) log Jacobian; `shapes` is (W, 4)."""
    _, slope, left, right = shapes.T
    slopes = slope + 2 * (left * np.logaddexp(0, -z) * expit(-z) + right * np.logaddexp(0, z) * expit(z))
    return (_basis(z) * shapes).sum(axis=-1), np.log(slopes).sum(axis=1)


def fit_warp(grid: Array, log_density: Array) -> Array:
    """(4,) the shape that best carries a standard normal's quantiles to those of this density."""
    fine = np.linspace(grid[0], grid[-1], 4000)
    mass = np.exp(np.interp(fine, grid, np.maximum(log_density - log_density.max(), -700))).cumsum()
    quantiles, weights = np.interp(ndtr(_Z), mass / mass[-1], fine), np.exp(-(_Z**2) / 8)
    best, least = np.array([0.0, 1.0, 0.0, 0.0]), np.inf
    for used in ([0, 1], [0, 1, 2], [0, 1, 3], [0, 1, 2, 3]):
        shape = np.zeros(4)
        shape[used], misfit, *_ = np.linalg.lstsq(_basis(_Z)[:, used] * weights[:, None], quantiles * weights)
        if shape[1] > _LEAST_SLOPE and shape[2:].min() >= 0 and misfit.sum() < least:
            best, least = shape, misfit.sum()
    return best
