"""The part of a geometry for horseshoe and R2D2 priors: their scales, and the coefficients given those.

Each prior has a coordinate for the logarithm of each local scale, and then one or two global ones. All are
warped to be nearly normal, and the local ones shift with the global one as far as the data fix their product.

Given the scales s, the coefficients are placed by the normal of precision H + diag(1 / s^2), as effects are
given their SDs. That leaves no funnel, and in a Gaussian regression it is their exact distribution. Collinear
coefficients share a Cholesky factor. The others are placed singly, at a few operations each.

R2D2's shares are gamma variables over their sum. That sum is a spare coordinate, which keeps its gamma
distribution and moves nothing.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import lgamma

import numpy as np
from scipy.sparse import csr_array

from bglm_cli.arrays import Array
from bglm_cli.model.joint_prior import JointPrior
from bglm_cli.program.coordinates.warp import warp
from bglm_cli.stan import Datum, Fragment, index_data, join
from bglm_cli.terms.shrinkage import R2D2
from bglm_cli.terms.stan_columns import sparse_data, times
from bglm_cli.terms.variables import Shrinkage

_COORDINATES = """\
// The logarithms of the shrinkage priors' local and global scales.
tuple(vector[n_logs], real) warped_logs
  = warp(segment(z, before_logs + 1, n_logs), linspaced_int_array(n_logs, 1, n_logs), log_shape);
vector[n_logs] logs = warped_logs.1 + shear .* warped_logs.1[guide];
target += warped_logs.2;"""

_SHARES = """\
{{  // R2D2's shares are gamma variables over their sum
  int n = n_hyper{s};
  vector[n] rests = log(reverse(cumulative_sum(exp(reverse(segment(logs, first_log{s}, n))))));
  theta[hyper{s}[1:(n - 1)]] = segment(logs, first_log{s}, n - 1) - tail(rests, n - 1);
  theta[hyper{s}[n]] = logs[first_log{s} + n] + rests[1];
  target += concentration{s} * rests[1] - exp(rests[1]) - lgamma(concentration{s});
}}"""

_COEFFICIENTS = f"""\
{{  // shrunken coefficients are placed at their approximate mean and scale, given their prior scales
  vector[P] scale_of;@SCALES@
  real unit = placed_noise > 0 ? value[placed_noise] / placed_reference : 1;
  vector[n_placed] own_scale = scale_of[placed_index];
  vector[n_placed] added = square(unit ./ own_scale);
  vector[n_placed] own_pull = placed_pull - {times("placed_coupling", "deviation")};
  vector[n_placed] white = unit * segment(z, before_logs + n_logs + 1, n_placed);
  int n = n_placed - n_dense;
  vector[n] roots = sqrt(single_curvature + tail(added, n));
  vector[n_placed] b;
  b[(n_dense + 1):n_placed] = (tail(own_pull, n) ./ roots + tail(white, n)) ./ roots;
  if (n_dense > 0) {{
    matrix[n_dense, n_dense] root = cholesky_decompose(add_diag(dense_curvature, head(added, n_dense)));
    vector[n_dense] whitened = mdivide_left_tri_low(root, head(own_pull, n_dense)) + head(white, n_dense);
    b[1:n_dense] = mdivide_right_tri_low(whitened', root)';
    target += -sum(log(diagonal(root)));
  }}
  target += n_placed * log(unit) - sum(log(roots)) - sum(log(own_scale));
  value[placed_index] = b ./ own_scale;
  deviation[placed_index] = b - centre[placed_index];
}}"""


def _spans(shrinkages: Sequence[Shrinkage]) -> Iterator[tuple[Shrinkage, slice]]:
    """Each prior with its coordinates."""
    first = 0
    for each in shrinkages:
        count = len(each.hyperparameters) + isinstance(each, R2D2)
        yield each, slice(first, first + count)
        first += count


@dataclass(frozen=True, eq=False)
class ShrunkenPlacing:
    """A map from some entries of z: first to C coordinates of scales, and then to K coefficients."""

    warps: Array  # (C, 4)
    guides: Array  # (C,) the coordinate of each one's global scale
    shears: Array  # (C,) how far it moves with that
    placed: Array  # (K,) parameter indices; those of the dense factor come first
    dense_curvature: Array  # square
    single_curvature: Array
    linear_term: Array  # (K,) g, about coefficients of zero
    coupling: csr_array  # (K, P): H against the other scalars' deviations
    # Signals that a collinear coefficient may replace, across a valley that chains seldom cross
    exchanged: Array  # (E, 2) parameter indices: the signal and its substitute
    exchanges: Array  # (E, 2) the signal's estimate, and the rough chance that it is replaced

    @property
    def size(self) -> int:
        """C + K."""
        return len(self.warps) + len(self.placed)

    def set_scales(self, theta: Array, z: Array, prior: JointPrior) -> Array:
        """Fills in the hyperparameters of (S, P) theta from its own (S, C + K) z. Gives the log Jacobian."""
        logs, log_jacobian = warp(z[:, : len(self.warps)], self.warps)
        logs += self.shears * logs[:, self.guides]
        for shrinkage, span in _spans(prior.shrinkages):
            own = logs[:, span]
            if isinstance(shrinkage, R2D2):
                rests = np.log(np.exp(own[:, -2::-1]).cumsum(axis=1))[:, ::-1]
                own = np.column_stack([own[:, :-2] - rests[:, 1:], own[:, -1] + rests[:, 0]])
                total = sum(shrinkage.shares.concentrations)
                log_jacobian += total * rests[:, 0] - np.exp(rests[:, 0]) - lgamma(total)
            theta[:, list(shrinkage.hyperparameters)] = own
        return log_jacobian

    def coefficients(self, scales: Array, x: Array, z: Array, noise: Array) -> tuple[Array, Array]:
        """The (S, K) coefficients, given (S, P) prior scales and deviations and the (S, 1) relative noise;
        and the log Jacobian of their ratios to those scales."""
        n_dense, scales = len(self.dense_curvature), scales[:, self.placed]
        added, white = (noise / scales) ** 2, noise * z[:, len(self.warps) :]
        pull = self.linear_term - (self.coupling @ x.T).T
        total = np.tile(self.dense_curvature, (len(z), 1, 1))
        total[:, range(n_dense), range(n_dense)] += added[:, :n_dense]
        root, singly = np.linalg.cholesky(total), np.sqrt(self.single_curvature + added[:, n_dense:])
        roots = np.hstack([np.diagonal(root, axis1=1, axis2=2), singly])
        found = np.hstack([pull[:, :n_dense], (pull[:, n_dense:] / singly + white[:, n_dense:]) / singly])
        # Substitution keeps each coefficient's own precision, however unlike the scales are.
        for i in range(n_dense):
            found[:, i] = (found[:, i] - np.vecdot(root[:, i, :i], found[:, :i])) / roots[:, i]
        for i in reversed(range(n_dense)):
            later = np.vecdot(root[:, i + 1 :, i], found[:, i + 1 : n_dense])
            found[:, i] = (found[:, i] + white[:, i] - later) / roots[:, i]
        return found, np.log(noise / (roots * scales)).sum(axis=1)

    def stan_scales(self, prior: JointPrior, before: int) -> Fragment:
        """`set_scales` in Stan, for a z that has so many entries `before` its own."""
        data = (
            Datum("int", "before_logs", before),
            Datum("int", "n_logs", len(self.warps), "coordinates of the shrinkage priors' scales"),
            Datum("array[n_logs, 4] real", "log_shape", self.warps),
            index_data("guide", "n_logs", self.guides),
            Datum("vector[n_logs]", "shear", self.shears),
        )
        each = (_stan_theta(*pair, f"_{n}") for n, pair in enumerate(_spans(prior.shrinkages), 1))
        return Fragment((), data, (_COORDINATES,)) + join(each)

    def stan_coefficients(self, prior: JointPrior, noise: int, reference: float) -> Fragment:
        """`coefficients` in Stan. It leaves their ratios to their scales in `value`."""
        data = (
            Datum("int", "n_placed", len(self.placed), "shrunken coefficients"),
            Datum("int", "n_dense", len(self.dense_curvature), "the collinear ones, which come first"),
            index_data("placed_index", "n_placed", self.placed),
            Datum("matrix[n_dense, n_dense]", "dense_curvature", self.dense_curvature),
            Datum("vector[n_placed - n_dense]", "single_curvature", self.single_curvature),
            Datum("vector[n_placed]", "placed_pull", self.linear_term),
            Datum("int", "placed_noise", noise + 1, "a Gaussian sigma, which scales the curvatures"),
            Datum("real", "placed_reference", reference),
        )
        scales = "".join(
            f"\n  scale_of[shrunk_{n}] = scales_{n};" for n in range(1, len(prior.shrinkages) + 1)
        )
        return (
            Fragment(data=data)
            + sparse_data("placed_coupling", self.coupling, "n_placed", "how other scalars shift the pull")
            + Fragment(statements=(_COEFFICIENTS.replace("@SCALES@", scales),))
        )


def _stan_theta(shrinkage: Shrinkage, span: slice, s: str) -> Fragment:
    data = (
        Datum("int", f"first_log{s}", span.start + 1),
        Datum("int", f"n_hyper{s}", len(shrinkage.hyperparameters)),
        index_data(f"hyper{s}", f"n_hyper{s}", shrinkage.hyperparameters),
    )
    if not isinstance(shrinkage, R2D2):
        return Fragment((), data, (f"theta[hyper{s}] = segment(logs, first_log{s}, n_hyper{s});",))
    total = Datum("real", f"concentration{s}", sum(shrinkage.shares.concentrations))
    return Fragment((), (*data, total), (_SHARES.format(s=s),))
