"""Design matrices with the columns and names of R's model.matrix."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from math import prod

import numpy as np
import pandas as pd

from bglm_cli.arrays import Array
from bglm_cli.data.calls import refuse_large_matrix
from bglm_cli.data.contrasts import Coding, ContrastChoice, contrast_coding, default_contrasts, indicators
from bglm_cli.data.encoder_state import EncoderState, FactorLevels
from bglm_cli.data.evaluator import TableEvaluator
from bglm_cli.data.expressions import complete, quiet_arithmetic
from bglm_cli.data.levels import used_levels
from bglm_cli.data.vectors import Vector, row_words, to_factor, with_levels
from bglm_cli.errors import InputError, listing
from bglm_cli.formula.deparse import deparse, label
from bglm_cli.formula.syntax import Call, Node
from bglm_cli.formula.terms import Term, term_label


@dataclass(frozen=True)
class Design:
    """The columns that a formula's terms make of a table."""

    matrix: Array  # N x K, column by column in memory, with no intercept column
    names: tuple[str, ...]
    terms: tuple[Term, ...]  # the term of each column
    parts: tuple[tuple["TermVariable", ...], ...]  # of each term, in the order of their columns


@dataclass(frozen=True)
class TermVariable:
    """One variable within one term."""

    node: Node
    vector: Vector
    contrast: ContrastChoice | None  # None for numbers, and for a factor that takes a column for every level

    @property
    def width(self) -> int:
        """The number of its columns."""
        if self.vector.kind == "number":
            return self.vector.data.shape[1] if self.vector.data.ndim == 2 else 1
        if self.contrast is None or isinstance(self.contrast, str):
            return len(self.vector.levels) - (self.contrast is not None)
        return self.coding().matrix.shape[1]

    def coding(self) -> Coding:
        """The numbers that stand for a factor's levels."""
        if self.contrast is None:
            return indicators(self.vector.levels)
        return contrast_coding(self.contrast, self.vector.levels, label(self.node), self.node.where)


@quiet_arithmetic
def design_matrix(
    terms: Sequence[Term],
    intercept: bool,
    frame: pd.DataFrame,
    learned: EncoderState,
    contrasts: Mapping[str, ContrastChoice],
) -> Design:
    """Factors are coded as if an intercept column were present when `intercept`."""
    nodes = dict.fromkeys(node for term in terms for node in term)
    vectors: dict[Node, Vector] = {}
    held = 0
    for node in nodes:
        vectors[node] = _varying(node, predictor(node, frame, learned))
        held += prod(vectors[node].data.shape[1:])
        refuse_large_matrix(len(frame), held, node)
    plan = _plan(terms, intercept, vectors, contrasts)
    widths = [prod(part.width for part in parts) for parts in plan]
    if terms:
        refuse_large_matrix(len(frame), sum(widths), *terms[widths.index(max(widths))])
    matrix = np.empty((len(frame), sum(widths)), order="F")
    owners: dict[str, Term] = {}
    for term, parts in zip(terms, plan, strict=True):
        block = matrix[:, len(owners) : len(owners) + prod(part.width for part in parts)]
        for name in _fill(block, parts):
            _refuse_collision(name, term, owners, intercept)
            owners[name] = term
        if any(part.vector.data.ndim == 2 for part in parts) or len(term) > 1:
            _refuse_overflow(block, term, frame)
    return Design(matrix, tuple(owners), tuple(owners.values()), tuple(map(tuple, plan)))


def _varying(node: Node, vector: Vector) -> Vector:
    if vector.kind == "factor" and len(vector.levels) < 2:
        raise InputError(
            f"'{label(node)}' has only one level in the rows used: {listing(vector.levels)}.",
            node.where,
            "Remove it from the formula, or keep rows with other levels.",
        )
    return vector


def _plan(
    terms: Sequence[Term],
    intercept: bool,
    vectors: Mapping[Node, Vector],
    contrasts: Mapping[str, ContrastChoice],
) -> list[list[TermVariable]]:
    """R's marginality rule: a factor takes contrasts where an earlier term holds the rest of its term.

    Otherwise it takes a column for every level, as does the first factor of a model with no intercept.
    """
    bit = {node: 1 << index for index, node in enumerate(vectors)}
    earlier, plan = {0}, []
    has_constant = intercept
    for term in terms:
        whole, parts = sum(bit[node] for node in term), []
        for node in term:
            vector, rest, contrast = vectors[node], whole - bit[node], None
            if vector.kind == "factor":
                if has_constant and (rest in earlier or any(rest & other == rest for other in earlier)):
                    contrast = chosen_contrasts(node, contrasts) or default_contrasts(vector.ordered)
                has_constant = True
            parts.append(TermVariable(node, vector, contrast))
        earlier.add(whole)
        plan.append(parts)
    return plan


def chosen_contrasts(node: Node, contrasts: Mapping[str, ContrastChoice]) -> ContrastChoice | None:
    """Those of the column itself. As in R, as.factor() keeps them, and factor() makes a new factor."""
    if isinstance(node, Call) and node.function == "as.factor" and node.arguments:
        node = node.arguments[0]
    return contrasts.get(label(node))


def _fill(block: Array, parts: list[TermVariable]) -> list[str]:
    """Write a term's columns, the first variable's varying fastest, and return their names."""
    names, filled = [], 0
    for part in parts:
        data, stem = part.vector.data, label(part.node)
        coding = part.coding() if part.vector.kind == "factor" else None
        if coding:
            names.append([stem + suffix for suffix in coding.suffixes])
        else:
            names.append([f"{stem}{k + 1}" for k in range(part.width)] if part.width > 1 else [stem])
        for k in reversed(range(part.width)):  # the columns so far are overwritten last
            column = coding.matrix[:, k].take(data) if coding else data[:, k] if data.ndim == 2 else data
            if filled:
                np.multiply(block[:, :filled], column[:, None], out=block[:, k * filled : (k + 1) * filled])
            else:
                block[:, k] = column
        filled = max(filled, 1) * part.width
    return [":".join(reversed(pieces)) for pieces in product(*reversed(names))]


def _refuse_collision(name: str, term: Term, owners: Mapping[str, Term], intercept: bool) -> None:
    if name in owners or (intercept and name == "Intercept"):
        other = f"'{term_label(owners[name])}'" if name in owners else "the intercept"
        raise InputError(
            f"Two coefficients would be named '{name}': one of {other} and one of '{term_label(term)}'.",
            term[0].where,
            "Rename a column under `derive`, or relabel the levels under `factors`.",
        )


def _refuse_overflow(block: Array, term: Term, frame: pd.DataFrame) -> None:
    for column in block.T:
        if not np.isfinite(column).all():
            line = row_words(frame, int(np.argmin(np.isfinite(column))))
            problem = f"'{term_label(term)}' is too large to compute on {line} of the data."
            raise InputError(problem, term[0].where, "Rescale its columns.")


def predictor(node: Node, frame: pd.DataFrame, learned: EncoderState) -> Vector:
    """Numbers, or a factor. Logicals are factors, as in R; unused levels are dropped, as in brms."""
    vector = complete(node, frame, learned)

    def learn() -> FactorLevels | None:
        if vector.kind == "number":
            return None
        factor = to_factor(vector)
        return {"levels": used_levels(factor.data, factor.levels), "ordered": factor.ordered}

    fitted = learned.factors.recall(deparse(node), learn)
    if fitted is None:
        if vector.kind == "factor":
            problem = f"'{deparse(node)}' held numbers in the fitted data, and here holds text"
            raise InputError(f"{problem}: {listing(vector.levels, 4)}.", node.where)
        return Vector("number", vector.data)
    if vector.data.ndim == 2:
        raise InputError(f"'{deparse(node)}' was a factor in the fitted data.", node.where)
    factor = with_levels(to_factor(vector), fitted["levels"])
    if np.any(factor.missing):
        place = TableEvaluator(frame, learned).locate(factor.missing, node)
        raise InputError(
            f"'{deparse(node)}' has a level that the model was not fitted to{place}.",
            node.where,
            f"The fitted levels are: {listing(factor.levels)}.",
        )
    return Vector("factor", factor.data, factor.levels, fitted["ordered"])
