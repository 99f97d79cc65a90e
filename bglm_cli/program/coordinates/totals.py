"""Coordinates for SDs of which the data know a total much better than the shares.

A random intercept and a slope on an uncentred predictor, or two nested factors, add up to one variance
V = tr(M Sigma). In the logarithms of the SDs the posterior is then a thin ridge, bent where one SD takes over
from another. So the SDs of such a set are multiplied by one factor, which makes log V linear in z. The factor
depends only on their ratios and correlations, and so the Jacobian is 1.

A set's (Q, Q) *places* hold the indices of its SDs on the diagonal and of their partial correlations below
it, and -1 elsewhere. Its (2, Q, Q) *shape* is a root of M, and the slopes of log V / 2 at the centre.
"""

import numpy as np

from bglm_cli.arrays import Array
from bglm_cli.stan import Datum, Fragment

_LEAST_SHARE = 0.002  # of V, for any direction of Sigma, so that V is positive

_STAN_TOTALS = """\
// Scales each set of SDs so that the log of their total variance is linear in `deviation`. The Jacobian is 1.
vector follow_totals(vector deviation, data vector centre, array[,,] int place, data array[,,,] real shape) {
  vector[size(deviation)] moved = deviation;
  for (t in 1:size(place)) {
    int q = 0;
    for (i in 1:size(place[t])) q += place[t, i, i] > 0;
    array[q] real left;
    real variance = 0;
    real shift = 0;
    for (i in 1:q) left[i] = exp(deviation[place[t, i, i]]);
    for (j in 1:q) {  // one column of Sigma's Cholesky factor at a time
      array[q] real column;
      for (i in j:q) {
        int at = place[t, i, j];
        column[i] = i == j ? left[i] : 0;
        if (at == 0) continue;
        shift += shape[t, 2, i, j] * deviation[at];
        if (i == j) continue;
        real half = 0.5 * (centre[at] + deviation[at]);
        column[i] = left[i] * tanh(half);
        left[i] /= cosh(half);
      }
      for (k in 1:q) {
        real weighted = 0;
        for (i in max(j, k):q) if (place[t, i, j] > 0) weighted += shape[t, 1, k, i] * column[i];
        variance += square(weighted);
      }
    }
    shift -= 0.5 * log(variance);
    for (i in 1:q) moved[place[t, i, i]] += shift;
  }
  return moved;
}"""


def stan_totals(places: Array, shapes: Array) -> Fragment:
    """`follow_totals` in Stan, for the vector `deviation`."""
    data = (
        Datum("int", "n_totals", len(places), "sets of SDs that add up to a well-known variance"),
        Datum("int", "n_shares", places.shape[1]),
        Datum("array[n_totals, n_shares, n_shares] int", "totalled", places + 1),
        Datum("array[n_totals, 2, n_shares, n_shares] real", "total_shape", shapes),
    )
    statement = "if (n_totals > 0) deviation = follow_totals(deviation, centre, totalled, total_shape);"
    return Fragment((_STAN_TOTALS,), data, (statement,))


def follow_totals(deviation: Array, centre: Array, places: Array, shapes: Array) -> None:
    """Moves the SDs among (S, P) theta - centre in place, for (T, Q, Q) places and (T, 2, Q, Q) shapes."""
    for own, (weights, slopes) in zip(places, shapes, strict=True):
        variance = ((weights @ _relative_root(deviation, centre, own)) ** 2).sum(axis=(1, 2))
        shift = deviation[:, own[own >= 0]] @ slopes[own >= 0] - 0.5 * np.log(variance)
        deviation[:, own.diagonal()[own.diagonal() >= 0]] += shift[:, None]


def _relative_root(deviation: Array, centre: Array, places: Array) -> Array:
    """(S, Q, Q) Cholesky factors of Sigma, with each SD as a multiple of its value at the centre."""
    halves = np.tril((centre[places] + deviation[:, places]) / 2 * (places >= 0), -1)
    left = np.ones_like(halves)
    left[..., 1:] = np.cumprod(1 / np.cosh(halves[..., :-1]), axis=2)
    sds = np.exp(deviation[:, places.diagonal()] * (places.diagonal() >= 0)) * (places.diagonal() >= 0)
    return sds[..., None] * left * (np.tanh(halves) + np.eye(len(places)))


def fit_total(centre: Array, places: Array, slopes: Array) -> Array:
    """The shape of the total whose logarithm has nearly these slopes, which are in the order of `places`."""
    is_used = places >= 0
    moves = np.zeros((len(slopes), len(centre)))
    moves[range(len(slopes)), places[is_used]] = 1e-5
    up, down = (_relative_root(each, centre, places) for each in (moves, -moves))
    changes = (up @ up.mT - down @ down.mT) / 4e-5  # of Sigma / 2
    weights: Array = np.zeros(places.shape)
    weights[is_used] = np.linalg.solve(changes[:, is_used], slopes)
    root = _relative_root(np.zeros((1, len(centre))), centre, places)[0]
    shares, directions = np.linalg.eigh(root.T @ (weights + weights.T) @ root)
    shares = np.maximum(shares / np.abs(shares).sum(), _LEAST_SHARE)
    weights = np.linalg.qr(np.linalg.solve(root.T, directions * np.sqrt(shares / shares.sum())).T).R
    shape = np.array([weights, np.zeros(places.shape)])
    shape[1, is_used] = (changes * (weights.T @ weights)).sum(axis=(1, 2))
    return shape
