"""Coordinates in which the levels of a sparse block are nearly independent, for a few operations a level.

The levels are eliminated in stages, as by a sparse Cholesky factor. Each stage takes levels that are not
strongly tied to one another, and writes each as a weighted sum of the levels that remain, plus a coordinate
of its own. Weak ties are dropped, which keeps this sparse: it is a hierarchical basis (Yserentant 1986), with
the Galerkin products of algebraic multigrid. The last few levels, the core, are diagonalised exactly.
The map is invertible with a known Jacobian whatever is dropped, so a poor basis costs only time.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np
from scipy import sparse
from scipy.sparse import csr_array

from bglm_cli.arrays import Array
from bglm_cli.program.sparse_factor import independent_set
from bglm_cli.stan import Datum, Fragment, index_data
from bglm_cli.terms.stan_columns import parts, sparse_data, times

_WHOLE = 150  # up to this many levels, all are in the core
_CORE_CELLS = 8  # beyond that, the core's matrix may have this many entries for each level
_MOST_STAGES = 60
# As partial correlations: ties that keep two levels out of one stage, that enter a sum, and that are kept.
_STRONG, _WEIGHED, _KEPT = 0.1, 0.025, 0.001

_FROM_BASIS = """\
// Effects from their coordinates: the core at once, and then each stage from all that came before.
vector from_basis(vector u, data matrix core, data vector entries, data array[] int columns,
                  data array[] int starts, array[] int ends, array[] int position) {
  vector[size(u)] x = u;
  if (rows(core) > 0) x[1:rows(core)] = core * head(u, rows(core));
  for (k in 2:size(ends)) {
    int done = ends[k - 1];
    x[(done + 1):ends[k]] = u[(done + 1):ends[k]]
      + sparse_rows_times(entries, columns, starts, head(x, done), done, ends[k] - done);
  }
  return x[position];
}"""


@dataclass(frozen=True, eq=False)
class LevelBasis:
    """A linear map M from J coordinates to the effects of J levels.

    Under C constraints the effects fill a subspace. A reflection (Householder 1958) then turns all but C of
    the coordinates into it, and those C are spare: they move nothing.
    """

    position: Array  # (J,) of each level among the coordinates
    ends: Array  # of the levels that no stage took, and then of each stage
    core: Array  # square, over the first coordinates
    weights: csr_array  # (J, J) of each stage's levels on those before
    spare: Array  # (C,) coordinates
    spread: csr_array  # (J, C), and
    gather: csr_array  # (C, J): the reflection is I - spread gather
    log_determinant: float

    @cached_property
    def _stages(self) -> list[tuple[slice, csr_array]]:
        return [(slice(a, b), self.weights[a:b, :a]) for a, b in pairwise(self.ends)]

    def times(self, coordinates: Array) -> Array:
        """M times a (J, K) matrix."""
        x = coordinates - self.spread @ (self.gather @ coordinates)
        x[self.spare] -= coordinates[self.spare]
        x[: len(self.core)] = self.core @ x[: len(self.core)]
        for own, weights in self._stages:
            x[own] += weights @ x[: own.start]
        return x[self.position]

    def transposed_times(self, matrix: Array) -> Array:
        """M' times a (J, K) matrix."""
        x = np.empty_like(matrix)
        x[self.position] = matrix
        for own, weights in reversed(self._stages):
            x[: own.start] += weights.T @ x[own]
        x[: len(self.core)] = self.core.T @ x[: len(self.core)]
        x -= self.gather.T @ (self.spread.T @ x)
        x[self.spare] = 0
        return x

    def coordinates(self, effects: Array) -> Array:
        """The inverse of `times`, with zeros for the spare coordinates."""
        x = np.empty_like(effects)
        x[self.position] = effects
        x -= self.weights @ x
        x[: len(self.core)] = np.linalg.solve(self.core, x[: len(self.core)])
        return x - self.spread @ np.linalg.solve(self.spread[self.spare].toarray(), x[self.spare])

    def stan(self, s: str) -> tuple[Fragment, str]:
        """Its data, under the suffix `s`; and statements that turn the vector `u` into its effects."""
        data = (
            index_data(f"position{s}", f"n{s}", self.position, "of each level among its coordinates"),
            Datum("int", f"n_stages{s}", len(self.ends)),
            Datum(f"array[n_stages{s}] int", f"ends{s}", self.ends),
            Datum("int", f"n_core{s}", len(self.core)),
            Datum(f"matrix[n_core{s}, n_core{s}]", f"core{s}", self.core),
            Datum("int", f"n_spare{s}", len(self.spare), "coordinates that constraints leave unused"),
            index_data(f"spare{s}", f"n_spare{s}", self.spare),
        )
        fragment = (
            Fragment((_FROM_BASIS,), data)
            + sparse_data(f"stages{s}", self.weights, f"n{s}", "weights of levels on those before")
            + sparse_data(f"spread{s}", self.spread, f"n{s}", "a reflection that keeps the constraints")
            + sparse_data(f"gather{s}", self.gather, f"n_spare{s}", "")
        )
        statements = f"""\
if (n_spare{s} > 0) {{
  vector[n_spare{s}] along = {times(f"gather{s}", "u")};
  u[spare{s}] = zeros_vector(n_spare{s});
  u -= {times(f"spread{s}", "along")};
}}
u = from_basis(u, core{s}, {parts(f"stages{s}")}, ends{s}, position{s});"""
        return fragment, statements


def level_basis(
    prior: csr_array, curvature: csr_array, others: Sequence[csr_array], constraints: csr_array
) -> tuple[LevelBasis, Array]:
    """A basis that suits the precision prior + curvature, and the (others, J) diagonals of each M' other M.

    `constraints` is (J, C). The prior may be singular, if they make up for it.
    """
    size = prior.shape[0]
    ridge = sparse.diags_array(prior.diagonal() * (1e-6 if constraints.shape[1] else 1e-12))
    matrices = [csr_array(each) for each in (prior + curvature + ridge, prior, *others)]
    most_core = size if size <= _WHOLE else max(_WHOLE // 2, int(np.sqrt(_CORE_CELLS * size)))
    left, diagonals = np.arange(size), np.zeros((len(matrices), size))
    stages: list[tuple[Array, Array, sparse.coo_array]] = []
    while len(left) > most_core and len(stages) < _MOST_STAGES:
        is_taken, weights = _stage(matrices[0], len(left) - most_core)
        diagonals[:, left[is_taken]] = [each.diagonal()[is_taken] for each in matrices]
        stages.append((left[is_taken], left[~is_taken], weights.tocoo()))
        matrices, left = _coarsened(matrices, is_taken, weights), left[~is_taken]
    core = np.zeros((0, 0))
    diagonals[:, left] = [each.diagonal() for each in matrices]
    if len(left) <= 4 * most_core:
        scale = diagonals[0, left] ** -0.5
        total, own = (each.toarray() * np.outer(scale, scale) for each in matrices[:2])
        roots, directions = np.linalg.eigh(total)  # what was dropped may have left it indefinite
        whiten = directions / np.sqrt(np.maximum(np.abs(roots), 1e-13))
        core = scale[:, None] * whiten @ np.linalg.eigh(whiten.T @ own @ whiten)[1]
        diagonals[:, left] = [np.einsum("jk,jk->k", core, each @ core) for each in matrices]
    order = np.concatenate([left, *(taken for taken, _, _ in reversed(stages))])
    position, weights = np.argsort(order), csr_array((size, size))
    for taken, kept, own in stages:
        weights += csr_array((own.data, (position[taken[own.row]], position[kept[own.col]])), (size, size))
    ends = np.cumsum([len(left), *(len(taken) for taken, _, _ in reversed(stages))])
    none = csr_array((size, 0))
    basis = LevelBasis(
        position, ends, core, weights, np.zeros(0, int), none, csr_array(none.T), np.linalg.slogdet(core)[1]
    )
    diagonals = diagonals[:, order]
    if not constraints.shape[1]:
        return basis, diagonals[2:]
    reflected = _reflected(basis, constraints.toarray(), np.abs(diagonals[0]) ** -0.5)
    spread, gather = basis.times(reflected.spread.toarray()), reflected.gather.toarray().T
    for diagonal, other in zip(diagonals[2:], others, strict=True):
        pushed = other @ spread
        diagonal += np.vecdot(gather, gather @ (spread.T @ pushed) - 2 * basis.transposed_times(pushed))
        diagonal[reflected.spare] = 0
    return reflected, diagonals[2:]


def _correlations(matrix: csr_array, diagonal: Array) -> tuple[Array, Array]:
    """Each entry's row, and its size against the diagonal of a precision."""
    rows = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))
    return rows, np.abs(matrix.data) / np.sqrt(diagonal[rows] * diagonal[matrix.indices])


def _stage(total: csr_array, most: int) -> tuple[Array, csr_array]:
    """A mask of the levels to eliminate next, and their weights on the others.

    They are an independent set, in which levels with few ties come first.
    """
    size, diagonal = total.shape[0], np.abs(total.diagonal())
    rows, strength = _correlations(total, diagonal)
    columns = total.indices
    strength = np.maximum(strength, np.abs(total.data) / np.minimum(diagonal[rows], diagonal[columns]))
    is_tie = (strength > _STRONG) & (rows != columns)
    first, second = rows[is_tie], columns[is_tie]
    degree = np.bincount(rows[strength > _WEIGHED], minlength=size)
    rank = np.argsort(np.argsort(degree + np.random.default_rng(size).random(size)))
    is_taken = independent_set(first, second, rank, degree <= np.quantile(degree, 0.7))
    is_taken[np.flatnonzero(is_taken)[np.argsort(rank[is_taken])[most:]]] = False
    is_used = is_taken[rows] & ~is_taken[columns] & (strength > _WEIGHED)
    # The weights of dropped ties are shared among the others, so that a constant stays a constant.
    shares = np.where(rows == columns, 0, -total.data / diagonal[rows])
    dropped, used = (np.bincount(rows, each, size) for each in (shares * ~is_used, np.abs(shares) * is_used))
    shares += np.abs(shares) * np.clip(dropped / np.maximum(used, 1e-300), -0.5, 0.5)[rows]
    weights = csr_array((shares[is_used], (rows[is_used], columns[is_used])), (size, size))
    return is_taken, weights[is_taken][:, ~is_taken]


def _coarsened(matrices: list[csr_array], is_taken: Array, weights: csr_array) -> list[csr_array]:
    """The quadratic forms on the levels that remain, with those taken set to their weighted sums."""
    order = np.argsort(np.argsort(is_taken, kind="stable"))
    extend = sparse.vstack([sparse.eye_array(weights.shape[1]), weights], format="csr")[order]
    restrict = csr_array(extend.T)
    coarse = [restrict @ (each @ extend) for each in matrices]
    for each in coarse:
        rows, strength = _correlations(each, np.abs(each.diagonal()) + 1e-300)
        is_weak = strength < _KEPT
        lumped = np.bincount(rows, each.data * is_weak, each.shape[0])
        each.data = np.where(is_weak, 0, each.data + lumped[rows] * (rows == each.indices))
        each.eliminate_zeros()
    return coarse


def _reflected(basis: LevelBasis, constraints: Array, scale: Array) -> LevelBasis:
    """The basis under (J, C) constraints. Its coordinates have the (J,) SDs `scale`, which it keeps."""
    from scipy import linalg

    count, sums = constraints.shape[1], basis.transposed_times(constraints)
    normals = np.linalg.qr(sums * scale[:, None])[0]
    spare = linalg.qr(normals.T, mode="r", pivoting=True)[1][:count]
    normals = normals @ linalg.polar(normals[spare])[0].T
    normals[np.abs(normals) < 1e-15] = 0
    spread, gather = normals.copy(), normals.T.copy()
    spread[spare] += np.eye(count)
    gather[:, spare] = 0
    gather = np.linalg.solve(normals.T @ spread, gather)
    gather[np.abs(gather) < 1e-15] = 0
    log_determinant = (
        basis.log_determinant
        + np.linalg.slogdet(np.eye(count) - gather @ spread)[1]
        + np.linalg.slogdet(constraints.T @ constraints)[1] / 2
        - np.linalg.slogdet(sums[spare])[1]
    )
    return replace(
        basis,
        spare=spare,
        spread=csr_array(spread * scale[:, None]),
        gather=csr_array(gather / scale),
        log_determinant=float(log_determinant),
    )
