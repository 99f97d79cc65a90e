"""The bases of poly(), bs() and ns(), with the knots and columns that R gives them."""

from typing import Any

import numpy as np

from bglm_cli.arrays import Array
from bglm_cli.data.b_splines import b_splines
from bglm_cli.data.calls import Arguments, Function, refuse_large_matrix
from bglm_cli.data.vectors import Vector, number

MAX_DEGREE = 25
MAX_DF = 500
_MAX_SPLINE_DEGREE = 10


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


def _breaks(arguments: Arguments, x: Array, least_df: int) -> list[float]:
    """The boundary knots with the inner ones between them: as given, or at quantiles to make up `df`."""
    seen = arguments.observed(x)
    has_boundary = "Boundary.knots" in arguments
    low, high = sorted(arguments.interval("Boundary.knots")) if has_boundary else (seen.min(), seen.max())
    if "knots" in arguments:
        inner = np.sort(arguments.numbers("knots"))
    else:
        count = arguments.whole("df", least_df, least_df, MAX_DF) - least_df
        inside = seen[(seen >= low) & (seen <= high)]
        if not len(inside):
            raise arguments.error("no value lies between the boundary knots")
        inner = np.quantile(inside, np.linspace(0, 1, count + 2)[1:-1])
    if len(inner) > MAX_DF:
        raise arguments.error(f"there are more than {MAX_DF} knots")
    if not (low < high and np.all((inner > low) & (inner < high))):
        raise arguments.error(
            f"the knots must lie strictly between the boundary knots, {low:g} and {high:g}",
            "With many tied values, lower `df` or give `knots`.",
        )
    return [float(knot) for knot in (low, *inner, high)]


def _bs(arguments: Arguments) -> Vector:
    x, degree = arguments.column(), arguments.whole("degree", 3, 1, _MAX_SPLINE_DEGREE)
    intercept = arguments.flag("intercept", False)
    breaks = np.array(arguments.recall(lambda: _breaks(arguments, x, degree + intercept)))
    refuse_large_matrix(len(x), len(breaks) + degree, arguments.call)
    return number(b_splines(x, breaks, degree)[:, int(not intercept) :])


def _ns(arguments: Arguments) -> Vector:
    x, intercept = arguments.column(), arguments.flag("intercept", False)
    first = int(not intercept)

    def learn() -> dict[str, Any]:
        # The combinations of cubic B-splines whose curvature is zero at both ends.
        breaks = np.array(_breaks(arguments, x, 1 + intercept))
        curvature = b_splines(breaks[[0, -1]], breaks, 3, derivative=2)[:, first:]
        natural = np.linalg.qr(curvature.T, mode="complete").Q[:, 2:]
        if not np.isfinite(natural).all():
            raise arguments.error("the values are too extreme for a spline", "Rescale them.")
        return {"breaks": breaks.tolist(), "natural": natural.tolist()}

    learned = arguments.recall(learn)
    breaks = np.array(learned["breaks"])
    refuse_large_matrix(len(x), len(breaks) + 2, arguments.call)
    nearest = np.clip(x, breaks[0], breaks[-1])
    basis, outside = b_splines(nearest, breaks, 3), x != nearest
    basis[outside] += (x - nearest)[outside, None] * b_splines(nearest[outside], breaks, 3, derivative=1)
    return number(basis[:, first:] @ np.array(learned["natural"]))


BASES = {
    "poly": Function(("x", "degree", "*", "raw"), _poly),
    "bs": Function(("x", "df", "knots", "degree", "intercept", "Boundary.knots"), _bs),
    "ns": Function(("x", "df", "knots", "intercept", "Boundary.knots"), _ns),
}
