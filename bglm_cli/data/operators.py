"""R's arithmetic, comparisons and three-valued logic."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from bglm_cli.arrays import Array
from bglm_cli.data.vectors import Vector, logical, number, on_common_levels, to_factor, with_levels
from bglm_cli.errors import InputError, suggest
from bglm_cli.formula.deparse import deparse
from bglm_cli.formula.syntax import Binary

ARITHMETIC: dict[str, Callable[..., Any]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "^": np.power,
    "%%": np.mod,
    "%/%": np.floor_divide,
}
COMPARISONS: dict[str, Callable[..., Any]] = {
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "==": np.equal,
    "!=": np.not_equal,
}


def calculate(function: Callable[..., Any], *operands: Vector) -> Vector:
    """Apply a numeric function, marking the rows where it made NaN out of numbers."""
    result = np.asarray(function(*(operand.data for operand in operands)), dtype=float)
    lost = np.isnan(result)
    if not lost.any():
        return number(result)
    was_missing = reduce(np.logical_or, (operand.missing for operand in operands))
    return number(result, lost & (~was_missing | undefined_in(*operands)))


def undefined_in(*operands: Vector) -> Array | bool:
    """The rows where a calculation left any operand undefined."""
    return reduce(lambda rows, operand: rows | operand.undefined, operands, np.asarray(False))


def conjoin(operator: str, left: Vector, right: Vector) -> Vector:
    """`FALSE & NA` is FALSE and `TRUE | NA` is TRUE: one side can settle the answer."""
    if operator == "&":
        settled = (left.data == 0) | (right.data == 0)
    else:
        settled = (np.abs(left.data) > 0) | (np.abs(right.data) > 0)
    missing = ~settled & (left.missing | right.missing)
    return logical(settled == (operator == "|"), missing, missing & undefined_in(left, right))


def compare(node: Binary, left: Vector, right: Vector) -> Vector:
    """Compare numbers by value, text by equality, and ordered factors by rank."""
    missing = left.missing | right.missing
    if "factor" in (left.kind, right.kind):
        if node.operator in ("==", "!="):
            left, right = on_common_levels(left, right)
        else:
            left, right = _ranks(node, left, right)
    return logical(COMPARISONS[node.operator](left.data, right.data), missing, undefined_in(left, right))


def _ranks(node: Binary, left: Vector, right: Vector) -> list[Vector]:
    scale = left if left.ordered else right
    if not scale.ordered:
        raise InputError(
            f"In '{deparse(node)}', '{node.operator}' needs numbers or an ordered factor, not text.",
            node.where,
            "Use == or %in%, or declare the factor's levels with `ordered: true`.",
        )
    sides = [to_factor(left), to_factor(right)]
    for level in (level for side in sides for level in side.levels):
        if level not in scale.levels:
            problem = f"In '{deparse(node)}', '{level}' is not a level of the ordered factor."
            raise InputError(problem, node.where, suggest(level, scale.levels))
    return [with_levels(side, scale.levels) for side in sides]


def member(left: Vector, choices: list[Vector]) -> Vector:
    """Never missing, as in R, unless `left` is undefined."""
    present = [choice for choice in choices if not choice.missing]
    if any(vector.kind == "factor" for vector in (left, *present)):
        factor = to_factor(left)
        labels = {choice.levels[int(choice.data)] for choice in map(to_factor, present)}
        found = np.array([*(level in labels for level in factor.levels), False])[factor.data]
    else:
        found = np.isin(left.data, [choice.data for choice in present])
    found = found | (left.missing & (len(present) < len(choices)))
    return logical(found, left.missing & left.undefined, left.undefined)


def refuse_near_miss(node: Binary, column: Vector, wanted: list[Vector]) -> None:
    """`status == "yes"` where the level is `Yes` would be FALSE in every row, unnoticed."""
    folded = {level.strip().casefold(): level for level in column.levels}
    known = set(column.levels)
    for level in (level for vector in wanted for level in vector.levels):
        if level not in known and (near := folded.get(level.strip().casefold())) is not None:
            problem = f"In '{deparse(node)}', no row has the level '{level}'."
            raise InputError(problem, node.where, f"Did you mean '{near}'?")
