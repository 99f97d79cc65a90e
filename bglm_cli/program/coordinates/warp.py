"""A rising map of one coordinate that draws out its tails: t = a + b z - c softplus(-z)^2 + d softplus(z)^2.

The logarithm of an SD that may be near zero has a long exponential tail on the left and a wall on the right.
NUTS crawls along the one and diverges at the other; in z both are nearly normal.

A *bend* then shifts and scales one coordinate by smooth functions of another, to follow a curved ridge.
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


_KNOTS = (-6.0, -3.0, -1.0, 1.0, 3.0)

STAN_BEND = f"""\
// Shifts and scales each pair's first coordinate by its second; with the log Jacobian.
tuple(vector, real) bend(vector t, array[,] int pairs, data array[,,] real shape) {{
  vector[size(t)] bent = t;
  real log_jacobian = 0;
  array[{len(_KNOTS)}] real knots = {{{", ".join(map(str, _KNOTS))}}};
  for (k in 1:size(pairs)) {{
    real x = bent[pairs[k, 2]];
    real shift = shape[k, 1, 1] + shape[k, 1, 2] * x;
    real log_scale = shape[k, 2, 1] + shape[k, 2, 2] * tanh(x / 4);
    for (i in 1:size(knots)) {{
      shift += shape[k, 1, i + 2] * log1p_exp(x - knots[i]);
      log_scale += shape[k, 2, i + 2] * inv_logit(x - knots[i]);
    }}
    bent[pairs[k, 1]] = bent[pairs[k, 1]] * exp(log_scale) + shift;
    log_jacobian += log_scale;
  }}
  return (bent, log_jacobian);
}}"""


def _bend_basis(x: Array) -> Array:
    """(2, S, K) functions for the shift, straight in both tails; and for the log scale, level in both."""
    ones, gaps = np.ones_like(x), x[:, None] - _KNOTS
    ramps = np.column_stack([ones, x, np.logaddexp(0, gaps)])
    return np.array([ramps, np.column_stack([ones, np.tanh(x / 4), expit(gaps)])])


def bend(t: Array, pairs: Array, shapes: Array) -> Array:
    """Bends (S, n) coordinates in place, by (B, 2) pairs with (B, 2, K) shapes. Gives the log Jacobian."""
    log_jacobian = np.zeros(len(t))
    for (moved, guide), shape in zip(pairs, shapes, strict=True):
        shift, log_scale = (_bend_basis(t[:, guide]) @ shape[..., None])[..., 0]
        t[:, moved] = t[:, moved] * np.exp(log_scale) + shift
        log_jacobian += log_scale
    return log_jacobian


def fit_bend(x: Array, shifts: Array, log_scales: Array, weights: Array) -> Array:
    """(2, K) the shape that passes near these values, and is as straight as they allow."""
    basis, penalty = _bend_basis(x), np.diag([1e-9, 1e-9, *[0.01] * len(_KNOTS)])
    weighted, targets = basis.mT * weights, np.array([shifts, log_scales])[..., None]
    return np.linalg.solve(weighted @ basis + penalty, weighted @ targets)[..., 0]


def _basis(z: Array) -> Array:
    return np.stack([np.ones_like(z), z, -(np.logaddexp(0, -z) ** 2), np.logaddexp(0, z) ** 2], axis=-1)


def warp(z: Array, shapes: Array) -> tuple[Array, Array]:
    """(S, W) warped coordinates and the (S,) log Jacobian; `shapes` is (W, 4)."""
    _, slope, left, right = shapes.T
    slopes = slope + 2 * (left * np.logaddexp(0, -z) * expit(-z) + right * np.logaddexp(0, z) * expit(z))
    return (_basis(z) * shapes).sum(axis=-1), np.log(slopes).sum(axis=1)


def unwarp(t: Array, shapes: Array) -> Array:
    """Nearly the inverse of `warp`, by interpolation."""
    z = np.linspace(-8, 8, 801)
    found = [np.interp(own, _basis(z) @ shape, z) for own, shape in zip(t.T, shapes, strict=True)]
    return np.reshape(found, t.T.shape).T


def fit_warp(grid: Array, log_density: Array) -> Array:
    """(4,) the shape that best carries a standard normal's quantiles to those of this density."""
    fine = np.linspace(grid[0], grid[-1], 4000)
    mass = np.exp(np.interp(fine, grid, np.maximum(log_density - log_density.max(), -700))).cumsum()
    return warp_through(fine, mass / mass[-1])


def warp_through(points: Array, chances: Array, rarest: float = 0) -> Array:
    """The same for a distribution that has these cumulative chances at these rising points.

    Tails that are less likely than `rarest` are not fitted.
    """
    quantiles, weights = np.interp(ndtr(_Z), chances, points), np.exp(-(_Z**2) / 8)
    weights *= ndtr(-np.abs(_Z)) >= rarest
    best, least = np.array([0.0, 1.0, 0.0, 0.0]), np.inf
    design, floor = _basis(_Z) * weights[:, None], np.array([0, _LEAST_SLOPE, 0, 0])
    # Least squares within bounds, by trying each set of terms that are left at theirs.
    for used in ([0, 1], [0, 1, 2], [0, 1, 3], [0, 1, 2, 3], [0, 2], [0, 3], [0, 2, 3]):
        shape = floor.copy()
        added, misfit, *_ = np.linalg.lstsq(design[:, used], quantiles * weights - design @ floor)
        shape[used] += added
        if added[1:].min() >= 0 and misfit.sum() < least:
            best, least = shape, misfit.sum()
    return best
