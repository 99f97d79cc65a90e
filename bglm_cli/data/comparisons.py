"""A misspelt level in `filter` or `derive` matches no row, and would silently change the analysis."""

import re
from collections.abc import Iterator, Sequence
from difflib import get_close_matches

import pandas as pd

from bglm_cli.data.files.table import tidy
from bglm_cli.data.recipe import literals
from bglm_cli.errors import InputError, Where, listing
from bglm_cli.formula.deparse import deparse
from bglm_cli.formula.syntax import Binary, Name, Node, Number, Text
from bglm_cli.formula.walk import unwrap, walk
from bglm_cli.spec.data import DataSpec, FactorSpec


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
            remedy = f"It holds the labels {listing(levels)}. For a file's codes, set data.numeric: [{name}]."
            raise InputError(problem, where, remedy)
        else:
            notes.append(f"In {where.key}, {problem}")
    return notes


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
