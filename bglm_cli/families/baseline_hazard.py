"""The baseline hazard of a Cox model: M-splines, whose integrals are I-splines (Ramsay, 1988)."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from bglm_cli.arrays import Array
from bglm_cli.data.b_splines import b_splines
from bglm_cli.data.expressions import constant
from bglm_cli.errors import InputError
from bglm_cli.families.outcome import LEFT, Outcome
from bglm_cli.formula.deparse import deparse
from bglm_cli.formula.syntax import Node
from bglm_cli.formula.walk import variables

MOST_SPLINES = 100
_MARGIN = 1 / 50  # of the range of the times, by which brms sets the boundary knots beyond them


@dataclass(frozen=True)
class BaselineHazard:
    """Splines that each integrate to 1. They are 0 before the first knot, and unknown after the last."""

    knots: tuple[float, ...] = (0.0, np.inf)  # with the two at the boundaries
    degree: int = 3
    has_intercept: bool = True  # without it the first spline is left out, and the hazard starts at 0

    def __str__(self) -> str:
        knots = ", ".join(f"{knot:.4g}" for knot in self.knots)
        return f"a baseline of {self.size} M-splines of degree {self.degree} with knots at {knots}"

    @property
    def size(self) -> int:
        """K, the number of splines."""
        return len(self.knots) + self.degree - 2 + self.has_intercept

    def _splines(self, times: Array, degree: int) -> Array:
        within = np.where(times > self.knots[-1], np.nan, np.maximum(times, self.knots[0]))
        return b_splines(within, np.array(self.knots), degree)[..., -self.size :]

    def hazards(self, times: Array) -> Array:
        """(..., K) the M-splines at these times."""
        order, knots = self.degree + 1, np.pad(self.knots, self.degree, mode="edge")
        heights = (order / (knots[order:] - knots[:-order]))[-self.size :]
        return self._splines(times, self.degree) * heights * (times >= self.knots[0])[..., None]

    def cumulative(self, times: Array) -> Array:
        """(..., K) their integrals up to these times: sums of the later B-splines of one more degree."""
        return self._splines(times, self.degree + 1) @ np.tri(self.size)

    def grid(self, per_span: int) -> Array:
        """Times from the first knot to the last, with this many steps from each knot to the next."""
        places = np.arange((len(self.knots) - 1) * per_span + 1) / per_span
        return np.interp(places, np.arange(len(self.knots)), self.knots)


def place_knots(outcome: Outcome, options: Mapping[str, Node]) -> dict[str, Any]:
    """The fields of the hazard that bhaz() asks for. As in brms, knots lie at quantiles of all times."""
    degree, has_intercept = _whole(options, "degree", 3, 0, 5), _flag(options, "intercept")
    times = outcome.y if outcome.y_upper is None else np.append(outcome.y, outcome.y_upper)
    margin = _MARGIN * (np.ptp(times) or times.max() or 1)
    # A left-censored event may have come at any time since 0.
    is_open = outcome.censoring is not None and LEFT in outcome.censoring
    ends = np.array([0 if is_open else max(times.min() - margin, 0), times.max() + margin])
    if node := options.get("Boundary.knots"):
        ends = _numbers(node)
        if len(ends) != 2 or not 0 <= ends[0] <= times.min() or ends[1] < times.max() or ends[0] == ends[1]:
            remedy = f"Give two times from 0 up that enclose {times.min():g} and {times.max():g}."
            raise InputError(f"{deparse(node)} cannot be the boundary knots of bhaz().", node.where, remedy)
    if node := options.get("knots"):
        inner = np.unique(_numbers(node))
        if inner[0] <= ends[0] or inner[-1] >= ends[1] or len(inner) + degree >= MOST_SPLINES:
            remedy = f"Give up to {MOST_SPLINES - degree - 1} times between {ends[0]:g} and {ends[1]:g}."
            raise InputError(f"{deparse(node)} cannot be the knots of bhaz().", node.where, remedy)
    else:
        fewest = max(degree + has_intercept, 2)
        count = _whole(options, "df", max(5, fewest), fewest, MOST_SPLINES) - degree - has_intercept
        shares = np.arange(1, count + 1) / (count + 1)
        inner = np.quantile(outcome.y, shares)
        if (np.diff([ends[0], *inner, ends[1]]) <= 0).any():  # tied times: even steps, as in splines2
            inner = ends[0] + shares * np.ptp(ends)
    knots = [float(knot) for knot in (ends[0], *inner, ends[1])]
    return {"knots": knots, "degree": degree, "has_intercept": has_intercept}


def _numbers(node: Node) -> Array:
    given = np.atleast_1d(np.nan if variables(node) else constant(node))
    if given.dtype.kind != "f" or not len(given) or not np.isfinite(given).all():
        raise InputError(f"bhaz() needs numbers in place of {deparse(node)}.", node.where, "Write them out.")
    return given


def _whole(options: Mapping[str, Node], name: str, default: int, least: int, most: int) -> int:
    if (node := options.get(name)) is None:
        return default
    if len(given := _numbers(node)) != 1 or given[0] not in range(least, most + 1):
        remedy = f"Give a whole number from {least} to {most}."
        raise InputError(f"'{name}' in bhaz() is {deparse(node)}.", node.where, remedy)
    return int(given[0])


def _flag(options: Mapping[str, Node], name: str) -> bool:
    if (node := options.get(name)) is None:
        return True
    if not isinstance(given := constant(node), bool):
        raise InputError(f"'{name}' in bhaz() is {deparse(node)}.", node.where, "Write TRUE or FALSE.")
    return given
