"""Arithmetic on named quantities: its draws, and its weights where it is linear."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from bglm_cli.analysis.hypotheses.names import Vocabulary
from bglm_cli.arrays import Array
from bglm_cli.data.expressions import constant
from bglm_cli.errors import InputError, Where
from bglm_cli.formula.deparse import deparse, label
from bglm_cli.formula.syntax import Name, Node
from bglm_cli.formula.walk import unwrap, walk
from bglm_cli.terms.nonlinear import Expression, evaluate_expression, read_expression


@dataclass(frozen=True, eq=False)
class LinearForm:
    """weights @ parameters + offset"""

    weights: Array  # (P,)
    offset: float = 0.0

    def plus(self, other: "LinearForm") -> "LinearForm":
        """The sum of two forms."""
        total = self.weights + other.weights
        cancels = np.abs(total) <= 1e-12 * np.abs(self.weights)
        return LinearForm(np.where(cancels, 0.0, total), self.offset + other.offset)

    def times(self, factor: float) -> "LinearForm":
        """The form multiplied by a number."""
        return LinearForm(self.weights * factor, self.offset * factor)

    def evaluate(self, values: Array) -> Array:
        """(S,) at (S, P) values."""
        used = np.flatnonzero(self.weights)  # the others may be NaN, as under a flat prior
        return values[:, used] @ self.weights[used] + self.offset


@dataclass(frozen=True, eq=False)
class Operand:
    """An arithmetic expression in named quantities."""

    text: str
    tree: Expression
    names: tuple[str, ...]  # in full, as the fit has them
    constants: Mapping[str, float]  # by their keys in the tree

    @property
    def name(self) -> str | None:
        """If it is nothing but one name."""
        return self.names[0] if self.names and isinstance(self.tree, str) else None

    @property
    def number(self) -> float | None:
        """Its value, if it names no quantity."""
        return self.constants.get(self.tree) if isinstance(self.tree, str) else None

    def evaluate(self, draws: Mapping[str, Array]) -> Array:
        """Its draws, from those of its names."""
        numbers = {key: np.asarray(value) for key, value in self.constants.items()}
        return evaluate_expression(self.tree, {**draws, **numbers})

    def linear(self, form_of: Callable[[str], LinearForm | None], size: int) -> LinearForm | None:
        """The expression as a weighted sum of the parameters, if it is one."""

        def visit(tree: Expression) -> LinearForm | None:
            if isinstance(tree, str):
                return (
                    LinearForm(np.zeros(size), self.constants[tree])
                    if tree in self.constants
                    else form_of(tree)
                )
            operands = [form for operand in tree.operands if (form := visit(operand))]
            return _apply(tree.operation.numpy, operands) if len(operands) == len(tree.operands) else None

        with np.errstate(all="ignore"):
            form = visit(self.tree)
        return form if form and np.isfinite(form.weights).all() and math.isfinite(form.offset) else None


def _apply(function: Callable[..., Array], operands: list[LinearForm]) -> LinearForm | None:
    first, last = operands[0], operands[-1]
    if not any(form.weights.any() for form in operands):
        return LinearForm(first.weights, float(function(*(form.offset for form in operands))))
    if function in (np.positive, np.negative):
        return first.times(float(function(1.0)))
    if function in (np.add, np.subtract):
        return first.plus(last.times(float(function(0.0, 1.0))))
    if function in (np.multiply, np.divide) and not last.weights.any():
        return first.times(float(function(1.0, last.offset)))
    return last.times(first.offset) if function is np.multiply and not first.weights.any() else None


def read_operand(node: Node, vocabulary: Vocabulary, where: Where) -> Operand:
    """Check an expression's names and functions against the model."""
    meanings = {
        each.name: vocabulary.meaning(each.name, where) for each in walk(node) if isinstance(each, Name)
    }
    constants: dict[str, float] = {}

    def number(part: Node) -> str:
        value = constant(part)
        if not isinstance(value, float):
            raise InputError(
                f"'{deparse(part)}' is not a number.", where, "Put a name in backticks, not quotes."
            )
        constants[f"the number {value!r}"] = value
        return f"the number {value!r}"

    try:
        tree = read_expression(node, meanings, number)
    except InputError as error:
        raise InputError(error.problem.replace("non-linear ", ""), where, error.remedy) from None
    return Operand(label(unwrap(node)), tree, tuple(dict.fromkeys(meanings.values())), constants)


def parameters_in(forms: Iterable[LinearForm | None]) -> list[int]:
    """The indices of the parameters that any of these forms reads."""
    return sorted({int(index) for form in forms if form for index in np.flatnonzero(form.weights)})
