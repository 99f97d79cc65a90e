"""Unpenalised regression splines, bs() and ns(), with the knots and columns of R's splines package."""

from typing import Any

import numpy as np

from bglm_cli.arrays import Array
from bglm_cli.data.calls import Arguments, Function
from bglm_cli.data.limits import refuse_large_matrix
from bglm_cli.data.vectors import Vector, number

MAX_DF = 500
MAX_DEGREE = 10


def b_splines(x: Array, breaks: Array, degree: int, derivative: int = 0) -> Array:
    """The B-spline basis, N x (len(breaks) + degree - 1). The end pieces go on beyond the boundary."""
    from scipy.interpolate import BSpline  # slow to import

    return BSpline(np.pad(breaks, degree, mode="edge"), np.eye(len(breaks) + degree - 1), degree)(
        x, derivative
    )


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
    x, degree = arguments.column(), arguments.whole("degree", 3, 1, MAX_DEGREE)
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


SPLINES = {
    "bs": Function(("x", "df", "knots", "degree", "intercept", "Boundary.knots"), _bs),
    "ns": Function(("x", "df", "knots", "intercept", "Boundary.knots"), _ns),
}
