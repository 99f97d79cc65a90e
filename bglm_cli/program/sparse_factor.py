"""The exact factor of a sparse precision, by stages of levels that are not tied to one another.

Each stage is a few products of sparse matrices, so that thousands of levels go at once. What is left when
the ties have grown dense, the core, gets an ordinary Cholesky factor. A tree leaves next to none.
Where a rough solution will do, conjugate gradients need no factor at all.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.sparse import csr_array

from bglm_cli.arrays import Array

_LEAST_CORE = 30
_MOST_ITERATIONS = 200
_RESIDUAL = 1e-5


def independent_set(first: Array, second: Array, rank: Array, is_open: Array) -> Array:
    """A mask of open levels of which no two are tied, with those of low rank preferred (Luby 1986)."""
    is_open, is_taken = is_open.copy(), np.zeros(len(rank), dtype=bool)
    for _ in range(4):
        wins = is_open.copy()
        wins[first[is_open[second] & (rank[second] < rank[first])]] = False
        is_taken |= wins
        is_open &= ~wins
        is_open[first[wins[second]]] = False
    return is_taken


def elimination_stages(matrix: csr_array) -> tuple[Array, Array]:
    """An order for the levels of a symmetric matrix, and where in it each stage starts, and then the core."""
    ties, left, rng = csr_array(matrix != 0), np.arange(matrix.shape[0]), np.random.default_rng(0)
    stages: list[Array] = []
    while len(left) > _LEAST_CORE:
        degree, (first, second) = np.diff(ties.indptr), ties.nonzero()
        is_open = degree <= min(np.median(degree), 2 * np.quantile(degree, 0.1))
        is_taken = independent_set(first, second, degree + rng.random(len(left)), is_open)
        if 3 * is_taken.sum() * len(left) < ties.nnz or is_taken.all():  # dense algebra is now the cheaper
            break
        across = ties[is_taken][:, ~is_taken]
        stages.append(left[is_taken])
        ties, left = csr_array(ties[~is_taken][:, ~is_taken] + across.T @ across), left[~is_taken]
    return np.concatenate([*stages, left]), np.cumsum([0, *map(len, stages)])


@dataclass(frozen=True, eq=False)
class SparseFactor:
    """L D L' of a matrix whose levels are in the order of `elimination_stages`."""

    starts: Array
    pivots: Array  # D, up to the core
    ahead: tuple[csr_array, ...]  # for each stage, its rows of L before the diagonal; and the core's
    behind: tuple[csr_array, ...]  # for each stage, its rows of L' beyond the diagonal
    core: Array  # lower triangular

    @classmethod
    def of(cls, matrix: csr_array, starts: Array) -> "SparseFactor":
        """Raises LinAlgError unless the matrix is positive definite."""
        from scipy import linalg, sparse

        size, pivots, behind, rows = matrix.shape[0], [np.zeros(0)], [], []
        for start, stop in pairwise(starts):
            count = stop - start
            pivots.append(matrix[:count, :count].diagonal())
            across = matrix[:count, count:]
            behind.append(own := csr_array(sparse.diags_array(1 / pivots[-1]) @ across))
            rows.append(csr_array((own.data, own.indices + stop, own.indptr), (count, size)))
            matrix = matrix[count:, count:] - csr_array(across.T) @ own
        if not (np.concatenate(pivots) > 0).all():
            raise np.linalg.LinAlgError("the matrix is not positive definite")
        lower = csr_array(sparse.vstack([csr_array((0, size)), *rows], format="csr").T)
        ahead = tuple(lower[start:stop, :start] for start, stop in pairwise([*starts, size]))
        core = linalg.cholesky(matrix.toarray().T, lower=True, overwrite_a=True, check_finite=False)
        return cls(starts, np.concatenate(pivots), ahead, tuple(behind), core)

    @property
    def log_determinant(self) -> float:
        """Of the matrix."""
        return float(np.log(self.pivots).sum() + 2 * np.log(self.core.diagonal()).sum())

    def solve(self, x: Array) -> Array:
        """The matrix's inverse times a (J, K) matrix, in place."""
        from scipy import linalg

        spans, first = list(pairwise([*self.starts, len(x)])), self.starts[-1]
        for (start, stop), rows in zip(spans[1:], self.ahead[1:], strict=True):
            x[start:stop] -= rows @ x[:start]
        x[:first] /= self.pivots[:, None]
        x[first:] = linalg.cho_solve((self.core, True), x[first:], check_finite=False)
        for (start, stop), rows in zip(reversed(spans[:-1]), reversed(self.behind), strict=True):
            x[start:stop] -= rows @ x[stop:]
        return x


def conjugate_gradients(times: Callable[[Array], Array], guess: csr_array, right: Array) -> Array:
    """(J, K) x with times(x) near `right`, for a positive definite map and a `guess` at its inverse."""
    is_used = right.any(axis=0)
    residual = np.ascontiguousarray(right[:, is_used])
    solved, direction = np.zeros_like(residual), guess @ residual
    size = first = np.einsum("jk,jk->k", residual, direction)
    for _ in range(_MOST_ITERATIONS):
        if (size <= _RESIDUAL**2 * first).all():
            break
        pushed = times(direction)
        step = size / (np.einsum("jk,jk->k", direction, pushed) + 1e-300)
        solved += step * direction
        residual -= step * pushed
        scaled, before = guess @ residual, size
        size = np.einsum("jk,jk->k", residual, scaled)
        direction = scaled + size / (before + 1e-300) * direction
    whole = np.zeros_like(right)
    whole[:, is_used] = solved
    return whole
