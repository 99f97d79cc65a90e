"""Slips that would silently change an analysis: a misspelt level, and a code such as 99 among ratings."""

import re
from collections.abc import Collection, Iterator, Sequence
from difflib import get_close_matches

import numpy as np
import pandas as pd

from bglm_cli.data.files.table import DataTable, tidy
from bglm_cli.data.levels import level_label
from bglm_cli.data.recipe import COMPARISONS, Recipe, literals
from bglm_cli.data.times import iso_seconds
from bglm_cli.errors import InputError, Where, listing
from bglm_cli.formula.deparse import deparse
from bglm_cli.formula.syntax import Binary, Call, Name, Node, Number, Text
from bglm_cli.formula.walk import unwrap, variables, walk
from bglm_cli.spec.data import DataSpec, FactorSpec

_NO_ANSWER_CODES = (
    *(sign * int(digit * length) for sign in (1, -1) for digit in "6789" for length in (2, 3, 4, 5)),
    *(-9, -8, -7, 97, 98, 997, 998, 9997, 9998, -97, -98),
)
_RECODING = ("factor", "as.factor", "cut", "pmin", "pmax", "is.na")


def check_comparisons(root: Node, frame: pd.DataFrame, options: DataSpec, where: Where) -> list[str]:
    """Refuse a near miss; return a note on each other value that its column never takes."""
    notes = []
    for name, literal in _compared(root):
        if name not in frame:  # T or F
            continue
        column, factor = frame[name], options.factors.get(name, FactorSpec())
        text = literal.value if isinstance(literal, Text) else deparse(literal)
        is_factor = isinstance(column.dtype, pd.CategoricalDtype)
        levels: list[str] = list(column.cat.categories) if is_factor else []
        if text in levels or text in (factor.levels or ()) or not (is_factor or isinstance(literal, Text)):
            continue
        if not is_factor and iso_seconds(text) is not None:
            continue
        problem = f"'{name}' is never {deparse(literal)}."
        if factor.levels and factor.labels and text in factor.labels:
            level = factor.levels[factor.labels.index(text)]
            raise InputError(
                problem, where, f"Labels are applied after filter and derive: compare with {level}."
            )
        if not is_factor:
            if pd.api.types.is_bool_dtype(column.dtype) and text not in ("TRUE", "FALSE"):
                raise InputError(
                    problem, where, "It holds logical values: write TRUE or FALSE without quotes."
                )
            if pd.api.types.is_float_dtype(column.dtype) and not re.fullmatch(
                r"-?(0|[1-9]\d*)(\.\d*[1-9])?", text
            ):
                raise InputError(
                    problem, where, "It holds numbers: write a number without quotes, or use is.na()."
                )
        elif near := _near_miss(text, levels):
            raise InputError(problem, where, f'Did you mean "{near}"?')
        elif isinstance(literal, Number) and not any(level[:1].isdigit() for level in levels):
            remedy = f"It holds the labels {listing(levels)}. "
            remedy += f"For a file's codes, set {options.adding('numeric', name)}."
            raise InputError(problem, where, remedy)
        else:
            notes.append(f"In {where.key}, {problem}")
    return notes


def refuse_stray_codes(
    frame: pd.DataFrame, names: Collection[str], recipe: Recipe, table: DataTable, options: DataSpec
) -> None:
    """Refuse a usual code for no answer, far outside a short scale, in these columns or their sources."""
    steps, sources = recipe.plan(names)
    handled = {name for step in steps for name in recoded_columns(recipe.derived[step])}
    for name in sources:
        is_settled = name in (*handled, *steps, *options.numeric, *options.factors)
        if is_settled or name not in frame or not pd.api.types.is_float_dtype(frame[name]):
            continue
        values = frame[name].to_numpy()
        if len(pd.unique(values[:200])) > 16:  # most columns need no closer look
            continue
        is_code = np.isin(values, _NO_ANSWER_CODES)
        rest = values[~is_code & ~np.isnan(values)]
        scale = np.unique(rest)
        if not 0 < is_code.sum() < len(rest) / 2 or len(scale) < 2 or len(rest) < 2 * len(scale):
            continue
        is_scale = (scale == np.round(scale)).all() and np.diff(scale).max() <= 2 and scale[-1] <= 11
        if is_scale and scale[0] >= (
            0 if (values[is_code] < 0).any() and values[is_code].max() > -90 else -5
        ):
            codes = [level_label(code) for code in np.unique(values[is_code])]
            problem = f"{listing(codes)} stands among values from {scale[0]:g} to {scale[-1]:g}, "
            problem += "like a code for no answer."
            remedy = f"Set {options.adding_missing(name, *codes)} if it is one, "
            remedy += f"or {options.adding('numeric', name)} if it is a true value."
            raise InputError(
                problem,
                table.where_row(frame.index[is_code.argmax()], name),
                remedy,
            )


def recoded_columns(root: Node) -> set[str]:
    """The columns that an expression compares, caps or takes as labels, where a code does no harm."""
    return {
        name
        for node in walk(root)
        if isinstance(node, Binary)
        and node.operator in COMPARISONS
        or isinstance(node, Call)
        and node.function in _RECODING
        for name in variables(node)
    }


def _compared(root: Node) -> Iterator[tuple[str, Text | Number]]:
    for node in walk(root):
        if isinstance(node, Binary) and node.operator in ("==", "!=", "%in%"):
            for one, other in ((unwrap(node.left), node.right), (unwrap(node.right), node.left)):
                if isinstance(one, Name):
                    yield from (
                        (one.name, item) for item in literals(other) if isinstance(item, Text | Number)
                    )


def _near_miss(text: str, levels: Sequence[str]) -> str | None:
    """A level spelt almost alike. Other digits make another level: site1 is no misspelling of site2."""

    def digits(label: str) -> list[str]:
        return [run.lstrip("0") for run in re.findall(r"\d+", label)]

    def folded(label: str) -> str:
        return re.sub(r"(?<!\d)0+(?=\d)", "", tidy(label).casefold())

    wanted = digits(text)
    candidates = {folded(level): level for level in levels if digits(level) == wanted}
    close = get_close_matches(folded(text), candidates, n=1, cutoff=0.8)
    return candidates[close[0]] if close else None
