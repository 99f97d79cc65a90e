"""Orthogonal polynomials, for poly() and for polynomial contrasts."""

import numpy as np

from bglm_cli.arrays import Array
from bglm_cli.data.calls import Arguments, Function
from bglm_cli.data.limits import refuse_large_matrix
from bglm_cli.data.vectors import Vector, number

MAX_DEGREE = 25


def learn_recurrence(x: Array, degree: int) -> list[list[float]]:
    """Arnoldi's method: row k writes (x - mean) p_k in terms of p_0 ... p_{k+1}, orthonormal over `x`."""
    basis = np.empty((degree + 1, len(x)))
    basis[0] = len(x) ** -0.5
    centred, steps = x - x.mean(), []
    for k in range(degree):
        remainder, weights = centred * basis[k], np.zeros(k + 1)
        for _ in range(2):  # the second pass removes what rounding left
            overlap = np.einsum("kn,n->k", basis[: k + 1], remainder)
            remainder -= np.einsum("k,kn->n", overlap, basis[: k + 1])
            weights += overlap
        length = float(np.sqrt(np.sum(remainder**2)))
        basis[k + 1] = remainder / length
        steps.append([*weights.tolist(), length])
    return [[float(x.mean()), len(x) ** -0.5], *steps]


def orthogonal_polynomials(x: Array, recurrence: list[list[float]]) -> Array:
    """N x degree, without the constant."""
    (mean, constant), *steps = recurrence
    basis = np.full((len(steps) + 1, len(x)), constant)
    for k, (*weights, length) in enumerate(steps):
        basis[k + 1] = ((x - mean) * basis[k] - np.einsum("k,kn->n", weights, basis[: k + 1])) / length
    return basis[1:].T


def _poly(arguments: Arguments) -> Vector:
    x, degree = arguments.column(), arguments.whole("degree", 1, 1, MAX_DEGREE)
    refuse_large_matrix(len(x), degree, arguments.call)
    if arguments.flag("raw", False):
        return number(x[:, None] ** np.arange(1, degree + 1))

    def learn() -> list[list[float]]:
        seen = arguments.observed(x)
        distinct = len(np.unique(seen))
        if degree >= distinct:
            raise arguments.error(f"the degree must be below the number of distinct values, {distinct}")
        recurrence = learn_recurrence(seen, degree)
        if not all(np.isfinite(step).all() for step in recurrence):
            raise arguments.error("the values are too extreme for a polynomial", "Rescale them.")
        return recurrence

    return number(orthogonal_polynomials(x, arguments.recall(learn)))


POLYNOMIALS = {"poly": Function(("x", "degree", "*", "raw"), _poly)}
