"""A call's arguments, matched by name and position as R matches them, and checked as they are read."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeVar

import numpy as np

from bglm_cli.arrays import Array
from bglm_cli.data.vectors import Vector
from bglm_cli.errors import InputError, listing, suggest
from bglm_cli.formula.deparse import deparse
from bglm_cli.formula.syntax import Call, Node

T = TypeVar("T")


class Evaluator(Protocol):
    def vector(self, node: Node, *, basis: bool = False) -> Vector: ...
    def numeric(self, node: Node, *, basis: bool = False) -> Vector: ...
    def items(self, node: Node) -> list[Vector]: ...
    def require_finite(self, vector: Vector, node: Node) -> Vector: ...
    def recall(self, node: Node, learn: Callable[[], T]) -> T: ...


@dataclass(frozen=True)
class Arguments:
    call: Call
    nodes: dict[str, Node]
    rest: tuple[Node, ...]  # what `...` took
    evaluator: Evaluator

    def __contains__(self, name: str) -> bool:
        return name in self.nodes

    def error(self, problem: str, remedy: str = "") -> InputError:
        return call_error(self.call, problem, remedy)

    def vector(self, name: str = "x") -> Vector:
        return self.evaluator.vector(self.nodes[name])

    def numeric(self, name: str = "x") -> Vector:
        return self.evaluator.numeric(self.nodes[name])

    def column(self, name: str = "x", *, basis: bool = False) -> Array:
        """A finite or missing number for each row."""
        node = self.nodes[name]
        data = self.evaluator.require_finite(self.evaluator.numeric(node, basis=basis), node).data
        if data.ndim == 0:
            raise self.error(f"'{deparse(node)}' must be a column, not one value")
        return data

    def observed(self, column: Array) -> Array:
        """The rows to learn from."""
        kept = column[~np.isnan(column if column.ndim == 1 else column[:, 0])]
        if not len(kept):
            raise self.error("every value is missing")
        return kept

    def items(self, name: str) -> list[Vector]:
        return self.evaluator.items(self.nodes[name])

    def numbers(self, name: str, *, finite: bool = True) -> Array:
        items = self.items(name)
        if any(item.kind != "number" or item.missing or (finite and np.isinf(item.data)) for item in items):
            raise self.error(f"'{name}' must hold {'finite ' * finite}numbers")
        return np.array([item.data for item in items], dtype=float)

    def scalar(self, name: str, default: float) -> float:
        values = self.numbers(name) if name in self else [default]
        if len(values) != 1:
            raise self.error(f"'{name}' must be one number")
        return float(values[0])

    def whole(self, name: str, default: int, lowest: int, highest: int) -> int:
        value = self.scalar(name, default)
        if not (value.is_integer() and lowest <= value <= highest):
            raise self.error(f"'{name}' must be a whole number from {lowest} to {highest}, not {value:g}")
        return int(value)

    def interval(self, name: str) -> list[float]:
        ends = self.numbers(name)
        if len(ends) != 2 or ends[0] == ends[1]:
            raise self.error(f"'{name}' must be two different numbers, as in c(0, 1)")
        return [float(end) for end in ends]

    def flag(self, name: str, default: bool) -> bool:
        if name not in self:
            return default
        value = self.vector(name)
        if value.kind != "logical" or value.data.ndim or value.missing:
            raise self.error(f"'{name}' must be TRUE or FALSE")
        return bool(value.data)

    def recall(self, learn: Callable[[], T]) -> T:
        """What this call learned from the fitted rows."""
        return self.evaluator.recall(self.call, learn)


@dataclass(frozen=True)
class Function:
    parameters: Sequence[str]  # R's, in order; those after "..." or "*" need their names
    apply: Callable[[Arguments], Vector]
    required: int = 1


def bind(call: Call, parameters: Sequence[str], required: int, evaluator: Evaluator) -> Arguments:
    return Arguments(call, *match_arguments(call, parameters, required), evaluator)


def call_error(call: Call, problem: str, remedy: str = "") -> InputError:
    return InputError(f"In '{deparse(call)}', {problem}.", call.where, remedy)


def match_arguments(
    call: Call, parameters: Sequence[str], required: int
) -> tuple[dict[str, Node], tuple[Node, ...]]:
    """The arguments by name, and those that `...` takes."""
    named = [name for name in parameters if name not in ("...", "*")]
    nodes = dict(call.keywords)
    for keyword in nodes:
        if keyword not in named:
            remedy = suggest(keyword, named) if named else ""
            raise InputError(f"{call.function}() takes no argument '{keyword}'.", call.where, remedy)
    rest = list(call.arguments)
    for name in parameters:
        if name in ("...", "*") or not rest:
            break
        if name not in nodes:
            nodes[name] = rest.pop(0)
    if rest and "..." not in parameters:
        raise call_error(call, "there are too many unnamed arguments", f"It takes: {listing(named)}.")
    for name in parameters[:required]:
        if not (rest if name == "..." else name in nodes):
            raise call_error(call, "an argument is missing" if name == "..." else f"'{name}' is missing")
    return nodes, tuple(rest)
