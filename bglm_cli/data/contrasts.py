"""Contrasts: the numbers that stand for each level of a factor."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bglm_cli.arrays import Array
from bglm_cli.data.bases import MAX_DEGREE, learn_recurrence, orthogonal_polynomials
from bglm_cli.errors import InputError, Where, listing, setting, suggest

# A name; a matrix with a row for each level; or what an R file stored: its `levels`, with a `matrix` and its
# columns' `names`, or else with the name of a `function`.
ContrastChoice = str | Sequence[Sequence[float]] | Mapping[str, Any]


@dataclass(frozen=True)
class Coding:
    """A contrast matrix, and the names of its columns."""

    matrix: Array  # levels x columns
    suffixes: tuple[str, ...]  # what follows the factor's name in each column's


def indicators(levels: Sequence[str]) -> Coding:
    """A column for every level."""
    return Coding(np.eye(len(levels), dtype=bool), tuple(levels))


def _numbered(matrix: Array) -> Coding:
    return Coding(matrix, tuple(str(column + 1) for column in range(matrix.shape[1])))


def _treatment(levels: Sequence[str]) -> Coding:
    return Coding(indicators(levels).matrix[:, 1:], tuple(levels[1:]))


def _sum(levels: Sequence[str]) -> Coding:
    return _numbered(np.vstack([np.eye(len(levels) - 1), -np.ones(len(levels) - 1)]))


def _helmert(levels: Sequence[str]) -> Coding:
    row, column = np.ogrid[: len(levels), 1 : len(levels)]
    return _numbered((row == column) * column - 1.0 * (row < column))


def _successive_differences(levels: Sequence[str]) -> Coding:
    row, column = np.ogrid[: len(levels), 1 : len(levels)]
    return Coding(column / len(levels) - (row < column), tuple(f"{k + 1}-{k}" for k in range(1, len(levels))))


def _polynomial(levels: Sequence[str]) -> Coding:
    scores, degree = np.arange(float(len(levels))), len(levels) - 1
    suffixes = (".L", ".Q", ".C", *(f"^{power}" for power in range(4, degree + 1)))
    return Coding(orthogonal_polynomials(scores, learn_recurrence(scores, degree)), suffixes[:degree])


def _equal_prior(levels: Sequence[str]) -> Coding:
    """Orthonormal columns that sum to zero, so that one prior on all of them treats the levels alike."""
    matrix = _helmert(levels).matrix[::-1].copy()
    matrix[:, 0] *= -1  # the later level is the higher, as under the other contrasts
    return _numbered(matrix / np.linalg.norm(matrix, axis=0))


CONTRASTS: dict[str, Callable[[Sequence[str]], Coding]] = {
    "treatment": _treatment,
    "sum": _sum,
    "helmert": _helmert,
    "sdif": _successive_differences,
    "poly": _polynomial,
    "equalprior": _equal_prior,
}


def contrast_name(written: str, where: Where) -> str:
    """The key in CONTRASTS for `contr.sum`, `equal-prior`, `orthonormal` and the like."""
    name = (
        written.removeprefix("contr.").replace("-", "").replace("_", "").replace("orthonormal", "equalprior")
    )
    if name not in CONTRASTS:
        raise InputError(f"There are no '{written}' contrasts.", where, suggest(written, CONTRASTS))
    return name


def contrast_coding(choice: ContrastChoice, levels: Sequence[str], factor: str, where: Where) -> Coding:
    """The columns that R's function of the same name would give these levels."""
    if isinstance(choice, Mapping):
        return _stored(choice, levels, factor, where)
    if not isinstance(choice, str):
        return _custom(choice, levels, factor, where)
    name = contrast_name(choice, where)
    if name == "poly" and len(levels) > MAX_DEGREE + 1:
        raise InputError(
            f"'{factor}' has {len(levels)} levels; polynomial contrasts take at most {MAX_DEGREE + 1}.",
            where,
            "Choose other contrasts, or use mo() or a number.",
        )
    return CONTRASTS[name](levels)


def stored_choice(stored: Mapping[str, Any], used: Sequence[str]) -> ContrastChoice:
    """The contrasts of an R file, by their name if they are a usual kind and all their levels are in use."""
    levels = stored["levels"]
    if stored.get("function") == "contr.SAS":
        stored = {"levels": levels, "matrix": np.eye(len(levels))[:, :-1].tolist(), "names": levels[:-1]}
    if stored.get("function") == "contr.treatment":  # which R also gives a factor that has lost a level
        return "treatment"
    for name in ("treatment", "sum", "helmert", "sdif", "poly")[: 4 + (len(levels) <= MAX_DEGREE)]:
        coding = CONTRASTS[name](levels)
        has_its_columns = stored.get("names") == list(coding.suffixes) and np.allclose(
            stored["matrix"], coding.matrix
        )
        if (list(used) == levels or name == "treatment") and (
            has_its_columns or stored.get("function") == f"contr.{name}"
        ):
            return name
    return stored


def _stored(stored: Mapping[str, Any], levels: Sequence[str], factor: str, where: Where) -> Coding:
    if list(levels) == stored["levels"] and "matrix" in stored:
        return Coding(_custom(stored["matrix"], levels, factor, where).matrix, tuple(stored["names"]))
    if unused := [level for level in stored["levels"] if level not in levels]:
        problem = (
            f"The file stores contrasts for '{factor}' that include {listing(unused)}, which no row used has."
        )
    else:
        problem = (
            f"The file stores contrasts for '{factor}' as {stored.get('function')}, which cannot be read."
        )
    example = setting("data.factors", {factor: {"contrasts": "sum"}})
    raise InputError(
        problem, where, f"Choose them in the spec, as in {example}, or `treatment`, `helmert` or a matrix."
    )


def _custom(rows: Sequence[Sequence[float]], levels: Sequence[str], factor: str, where: Where) -> Coding:
    widths = {len(row) for row in rows}
    if len(rows) != len(levels) or len(widths) != 1 or not 0 < min(widths) < len(levels):
        raise InputError(
            f"The contrast matrix of '{factor}' does not fit the levels in use: {listing(levels)}.",
            where,
            f"Give a row for each level, all of one length, from 1 to {len(levels) - 1}.",
        )
    matrix = np.array(rows, dtype=float)
    with_constant = np.column_stack([np.ones(len(levels)), matrix])
    if not np.isfinite(matrix).all() or np.linalg.matrix_rank(with_constant) <= matrix.shape[1]:
        raise InputError(
            f"The columns of the contrast matrix of '{factor}' are not independent.",
            where,
            "No column may be constant, or a combination of the others and a constant.",
        )
    return _numbered(matrix)


def default_contrasts(ordered: bool) -> str:
    """R's, for a factor that is given none."""
    return "poly" if ordered else "treatment"
