"""Directions in which coefficients can move without the likelihood falling."""

from collections.abc import Sequence

import numpy as np
from scipy.special import expit

from bglm_cli.arrays import Array

_SAMPLE_ROWS = 3000  # a sample that holds every coefficient proves that all the rows do
_RANK_TOLERANCE = 1e-10


def triangular_factor(matrix: Array) -> Array:
    """R of the QR decomposition, by blocks of rows that stay in the processor's cache."""
    step = max(2048, 4 * matrix.shape[1])
    factor = matrix[:0]
    for first in range(0, len(matrix), step):
        factor = np.asarray(np.linalg.qr(np.vstack([factor, matrix[first : first + step]]), mode="r"))
    return factor


def _sample(n_rows: int, n_columns: int) -> Array:
    size = max(_SAMPLE_ROWS, 20 * n_columns)
    return np.random.default_rng(0).choice(n_rows, size) if n_rows > 2 * size else np.arange(n_rows)


def _null_columns(matrix: Array) -> Array:
    if not matrix.size:
        return np.ones(matrix.shape[1], dtype=bool)
    factor = triangular_factor(matrix)
    lengths = np.linalg.norm(factor, axis=0)
    _, singular, rotation = np.linalg.svd(factor / np.where(lengths > 0, lengths, 1))
    null_space = rotation[(singular > _RANK_TOLERANCE).sum() :]
    return np.linalg.norm(null_space, axis=0) > 1e-6


def aliased_columns(matrix: Array) -> Array:
    """(K,) whether each column takes part in a linear dependence."""
    sample = _sample(*matrix.shape)
    aliased = _null_columns(matrix[sample])
    return _null_columns(matrix) if aliased.any() and len(sample) < len(matrix) else aliased


def _has_finite_optimum(matrix: Array, escapes: Array) -> bool:
    """Newton's method on a logistic loss, in which a row that escapes neither way counts as half a success.
    The loss has a minimum just when nothing separates the rows."""
    share, coefficients = (escapes + 1) / 2, np.zeros(matrix.shape[1])
    for _ in range(15):
        fitted = expit(matrix @ coefficients)
        curvature = (matrix.T * (fitted * (1 - fitted))) @ matrix
        if np.linalg.eigvalsh(curvature)[0] < 1e-5:
            return False
        step = np.linalg.solve(curvature, matrix.T @ (share - fitted))
        coefficients += step
        if np.abs(step).max() < 1e-6:
            return True
    return False


def separating_direction(matrix: Array, escapes: Array, signs: Sequence[tuple[bool, bool]]) -> Array:
    """(K,) a direction d with escapes * (X d) >= 0, X d = 0 where escapes is 0, and X d not all 0; or zeros.

    `signs` says whether each coefficient may fall, and rise, without bound.
    """
    if not len(matrix):
        return np.ones(matrix.shape[1])
    sizes = np.sqrt(np.einsum("nk,nk->k", matrix, matrix) / len(matrix))
    matrix = matrix / np.where(sizes > 0, sizes, 1)
    sample = _sample(*matrix.shape)
    if _has_finite_optimum(matrix[sample], escapes[sample]) or _has_finite_optimum(matrix, escapes):
        return np.zeros(matrix.shape[1])
    from scipy.optimize import linprog

    distinct = np.unique(np.column_stack([escapes, matrix]), axis=0)
    signed, level = (
        (distinct[:, :1] * distinct[:, 1:])[distinct[:, 0] != 0],
        distinct[distinct[:, 0] == 0, 1:],
    )
    # d = rise - fall. The smallest direction that moves the rows names the fewest columns.
    signed, level = np.hstack([signed, -signed]), np.hstack([level, -level])
    allowed = [rises for _, rises in signs] + [falls for falls, _ in signs]
    solution = linprog(
        np.ones(len(allowed)),
        A_ub=-np.vstack([signed, signed.sum(axis=0)]),
        b_ub=np.append(np.zeros(len(signed)), -1.0),
        A_eq=level,
        b_eq=np.zeros(len(level)),
        bounds=[(0, None if may else 0) for may in allowed],
    )
    if not solution.success:
        return np.zeros(matrix.shape[1])
    direction = np.subtract(*solution.x.reshape(2, -1))
    return np.where(np.abs(direction) > 1e-7 * np.abs(direction).max(), direction, 0)
