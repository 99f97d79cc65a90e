"""A map of z that follows how the posterior of each small cluster changes with the SDs.

A cluster of a few binary rows or small counts has a skewed effect, whose mean, width and skew all move with
the SD in ways that no normal likelihood describes. Every such cluster then holds the SD back a little. Here

    effect = exp(log scale) (z + skew hypot(z, 2) + shift + response to all that was placed earlier),

where the log scale, the skew and the shift are linear in a few features of the SDs, as in a triangular
transport map (Parno and Marzouk 2018). The coefficients and the earlier effects are shifted and scaled by
those features too, since they all grow with the SD. `clusters.py` fits the map.
"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from bglm_cli.arrays import Array
from bglm_cli.stan import Datum, Fragment, index_data
from bglm_cli.terms.stan_columns import sparse_data, times

_BEND = 2.0  # the range of z over which one tail's slope gives way to the other's

_FEATURES = """\
// The factor of a typical cluster's effects, with a last column of unit scale; and what the map is linear in.
tuple(matrix, vector) cluster_features(matrix precision, data matrix axes, data vector typical,
                                       vector moved) {
  int q = rows(precision);
  matrix[q, q] total;
  matrix[q, q] inverse;
  matrix[q, q] factor;
  vector[2 + entry(q, q) + size(moved)] features;
  for (i in 1:q) for (j in 1:q) {
    total[i, j] = i == j ? typical[i] : 0;
    for (k in 1:q) for (m in 1:q) total[i, j] += axes[k, i] * axes[m, j] * precision[k, m];
  }
  matrix[q, q] root = upper_root(total);
  for (j in 1:q) for (i in 1:j) {
    real rest = i == j;
    for (k in i:(j - 1)) rest -= inverse[i, k] * root[k, j];
    inverse[i, j] = rest / root[j, j];
    features[2 + entry(j, i)] = inverse[i, j] * sqrt(typical[i]);
  }
  for (i in 1:q) for (j in 1:q) {
    factor[i, j] = 0;
    for (k in 1:j) factor[i, j] += axes[i, k] * inverse[k, j] * (j == q ? root[q, q] : 1);
  }
  features[1] = 1;
  features[2] = square(features[2 + entry(q, q)]);
  features[2 + entry(q, q)] = log(features[2 + entry(q, q)]);
  for (k in 1:size(moved)) features[2 + entry(q, q) + k] = tanh(moved[k]);
  return (factor, features);
}"""

_EARLIER = """\
tuple(matrix[n_axes, n_axes], vector[n_features]) followed;
if (n_axes > 0) {  // the last block has small clusters, and all else is shifted and scaled by their SDs
  vector[n_guides] moved;
  for (k in 1:n_guides) moved[k] = theta[guides[k]] - guide_origin[k];
  matrix[n_axes, n_axes] own_precision = precision[B, 1:n_axes, 1:n_axes];
  followed = cluster_features(own_precision, cluster_axes, typical_curvature, moved);
  vector[n_earlier] shift = earlier_shift * followed.2;
  vector[n_earlier] log_scale = earlier_log_scale * followed.2;
  for (k in 1:n_following) {
    int i = following[k];
    x[i] = exp(log_scale[k]) * (x[i] + shift[k]);
    value[i] = centre[i] + x[i];
  }
  for (k in (n_following + 1):n_earlier) {
    latent[k - n_following] = exp(log_scale[k]) * (latent[k - n_following] + shift[k]);
  }
  target += sum(log_scale);
}"""

_CLUSTERS = f"""\
if (n_axes > 0) {{  // the clusters' own effects
  int n = n_levels[B];
  int q = n_axes;
  vector[q * n] placed = tail(latent, q * n);
  vector[n_features + P] inputs = append_row(followed.2, head(x, P));
  if (n_skewed > 0) {{
    vector[n_skewed] own = tail(placed, n_skewed);
    vector[n_skewed] bowl = sqrt(fma(own, own, {_BEND**2}));
    vector[2] ends = head(inputs, 2);
    vector[n_skewed] skew = cluster_skew * ends;
    placed[(q * n - n_skewed + 1):(q * n)] = fma(skew, bowl, own);
    target += sum(log(fma(skew, own ./ bowl, 1.0)));
  }}
  placed += cluster_shift * inputs;
  if (cluster_response_size > 0) placed += {times("cluster_response", "x")};
  vector[q * n] log_scale = cluster_log_scale * followed.2;
  placed .*= exp(log_scale);
  target += sum(log_scale);
  for (i in 1:(q - 1)) target += n * log(inputs[2 + entry(i, i)] / sqrt(typical_curvature[i]));
  array[q] vector[n] turned;
  for (i in 1:q) {{
    turned[i] = tail(placed, n);
    if (q > 1) turned[i] *= followed.1[i, q];
    for (k in 1:(q - 1)) turned[i] = fma(followed.1[i, k], segment(placed, (k - 1) * n + 1, n), turned[i]);
    effects[(before[B] + (i - 1) * n + 1):(before[B] + i * n)] = turned[i];
    for (j in 1:i) target += (i == j ? -0.5 : -1) * precision[B, i, j] * dot_product(turned[i], turned[j]);
  }}
}}"""


def skewed(z: Array, skew: Array) -> tuple[Array, Array]:
    """z + skew hypot(z, 2), which rises with z while the skew is between -1 and 1; and its log slope."""
    bowl = np.sqrt(z**2 + _BEND**2)
    return z + skew * bowl, np.log(1 + skew * z / bowl)


@dataclass(frozen=True, eq=False)
class Features:
    """What the map follows: a typical cluster's posterior, and a few of the family's parameters.

    A cluster's q effects are placed along `axes`. The last is the sum that the data know best, and so the
    most skewed. It depends on just one entry of z, whatever the correlations are.
    """

    axes: Array  # (q, q), with a determinant of 1 or -1
    typical: Array  # (q,) a cluster's curvature along them
    guides: Array  # (G,) indices of the family's parameters
    origins: Array  # (G,) their usual theta

    def at(self, theta: Array, precision: Array) -> tuple[Array, Array]:
        """(S, F) features and (S, q, q) factors, from (S, P) theta and the block's (S, q, q) precision.

        The first feature is 1. The second, between 0 and 1, is the share of a typical cluster's precision
        along the last axis that its data give. A factor's last column has unit scale.
        """
        root = np.linalg.cholesky(self.axes.T @ precision @ self.axes + np.diag(self.typical))
        inverse = np.linalg.inv(root)
        *entries, last = (inverse * np.sqrt(self.typical))[:, *np.tril_indices(len(self.axes))].T
        moved = np.tanh(theta[:, self.guides] - self.origins)
        inverse[:, -1] *= root[:, -1, -1:]
        features = np.column_stack([np.ones(len(theta)), last**2, *entries, np.log(last), moved])
        return features, self.axes @ inverse.mT


@dataclass(frozen=True, eq=False)
class Transport(Features):
    """The map. Its tables have a column for each of the F features."""

    following: Array  # (C,) indices of the coefficients that it moves
    earlier: Array  # (2, C + the latent entries before the last block, F): shifts and log scales
    shift: Array  # (q J, F + P), by the features and then by the parameters' deviations
    response: csr_array  # (q J, P + U) to the earlier effects
    log_scale: Array  # (q J, F)
    skew: Array  # (n, 2) of the last n entries of z, by the first two features

    def move_earlier(self, x: Array, latent: Array, features: Array) -> tuple[Array, Array]:
        """Moves the (S, P + U) x in place. Gives the moved (S, L + U) latent, and the (S,) log Jacobian."""
        count, (shift, log_scale) = len(self.following), features @ self.earlier.mT
        kept = shift.shape[1] - count
        moved = np.exp(log_scale) * (np.hstack([x[:, self.following], latent[:, :kept]]) + shift)
        x[:, self.following] = moved[:, :count]
        return np.hstack([moved[:, count:], latent[:, kept:]]), log_scale.sum(axis=1)

    def place(self, x: Array, latent: Array, features: Array, factor: Array) -> tuple[Array, Array]:
        """The last block's (S, q J) effects from its share of z, and the (S,) log Jacobian."""
        plain, own = np.hsplit(latent, [latent.shape[1] - len(self.skew)])
        own, log_slopes = skewed(own, features[:, :2] @ self.skew.T)
        inputs = np.hstack([features, x[:, : self.shift.shape[1] - features.shape[1]]])
        log_scale = features @ self.log_scale.T
        placed = np.exp(log_scale) * (
            np.hstack([plain, own]) + inputs @ self.shift.T + (self.response @ x.T).T
        )
        placed = placed.reshape(len(x), len(self.axes), -1)
        log_volume = placed.shape[2] * np.linalg.slogdet(factor)[1]
        return (factor @ placed).reshape(len(x), -1), log_slopes.sum(axis=1) + log_scale.sum(
            axis=1
        ) + log_volume


def stan_transport(transport: Transport | None, n_parameters: int) -> tuple[Fragment, Fragment]:
    """`move_earlier` and `place` in Stan. Without a map the text is the same, and does nothing."""
    none, table = np.zeros(0, int), np.zeros((0, 0))
    own = transport or Transport(
        *(table, none, none, none, none),
        *(np.zeros((2, 0, 0)), np.zeros((0, n_parameters)), csr_array((0, 0)), table, np.zeros((0, 2))),
    )
    data = (
        Datum("int", "n_axes", len(own.axes), "the effects of a cluster; 0 if the last block has none"),
        Datum("matrix[n_axes, n_axes]", "cluster_axes", own.axes),
        Datum("vector[n_axes]", "typical_curvature", own.typical),
        Datum("int", "n_guides", len(own.guides), "the family's parameters among the features"),
        index_data("guides", "n_guides", own.guides),
        Datum("vector[n_guides]", "guide_origin", own.origins),
        Datum("int", "n_features", own.log_scale.shape[1]),
        Datum("int", "n_following", len(own.following), "coefficients that follow the features"),
        index_data("following", "n_following", own.following),
        Datum("int", "n_earlier", own.earlier.shape[1], "those, and the entries of z before the clusters'"),
        Datum("matrix[n_earlier, n_features]", "earlier_shift", own.earlier[0]),
        Datum("matrix[n_earlier, n_features]", "earlier_log_scale", own.earlier[1]),
        Datum("int", "n_clustered", len(own.shift)),
        Datum("matrix[n_clustered, n_features + P]", "cluster_shift", own.shift),
        Datum("matrix[n_clustered, n_features]", "cluster_log_scale", own.log_scale),
        Datum("int", "n_skewed", len(own.skew)),
        Datum("matrix[n_skewed, 2]", "cluster_skew", own.skew),
    )
    response = sparse_data("cluster_response", own.response, "n_clustered", "to earlier effects")
    return Fragment((_FEATURES,), data, (_EARLIER,)), response + Fragment(statements=(_CLUSTERS,))
