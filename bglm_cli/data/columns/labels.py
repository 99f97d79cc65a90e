"""Text cells and value labels as a factor, and the spellings that would split one level in two."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bglm_cli.data.columns.column import Column, first_index, quoted
from bglm_cli.data.columns.numbers import MISSING_LIKE
from bglm_cli.data.files.table import Cells, tidy
from bglm_cli.data.levels import sort_levels
from bglm_cli.errors import InputError, listing

_LOGICALS = {"TRUE": True, "True": True, "true": True, "FALSE": False, "False": False, "false": False}


def parse_logicals(column: Column) -> pd.api.extensions.ExtensionArray | None:
    """TRUE and FALSE, or None for any other column. F without a T is a label: it is usually a sex."""
    words = _LOGICALS | {"T": True, "F": False}
    if any(
        cell.strip() not in {*words, *column.missing_codes} for cell in column.cells.values[:20].to_pylist()
    ):
        return None
    cells, codes = encode(column.cells.values)
    stripped = [cell.strip() for cell in cells]
    present = set(stripped) - column.missing_codes
    if not present <= words.keys() or present in ({"T"}, {"F"}) and column.fitted_kind != "logical":
        return None
    return pd.array([*(words[cell] if cell in present else None for cell in stripped), None], "boolean")[
        codes
    ]


def encode(values: pa.ChunkedArray) -> tuple[list[str], np.ndarray]:
    """The distinct cells, and each row's index among them: -1 where it has none."""
    encoded = values.dictionary_encode().combine_chunks()
    return encoded.dictionary.to_pylist(), encoded.indices.fill_null(-1).to_numpy()


def parse_labels(column: Column) -> pd.Categorical:
    """The column as a factor, with the file's levels if it has them, and sorted ones if not."""
    cells, codes = encode(column.cells.values)
    settled = column.declared_levels is not None
    labels = [_label(cell, settled) for cell in cells]
    present = {
        cell: label for cell, label in zip(cells, labels, strict=True) if label not in column.missing_codes
    }
    if column.declared_levels is None and not column.as_written:
        _refuse_gaps(column, present)
        if column.fitted_kind is None:
            _refuse_twins(column, present)
            _refuse_spoilt_logicals(column, present)
    in_file = column.cells.levels
    if in_file is None:
        levels = sort_levels(set(present.values()))
    else:
        ordered_labels = dict.fromkeys(_label(level, settled) for level in in_file)
        levels = [label for label in ordered_labels if label not in column.missing_codes]
    position = {level: n for n, level in enumerate(levels)}
    recoded = np.array([*(position.get(label, -1) for label in labels), -1])[codes]
    return pd.Categorical.from_codes(recoded, pd.Index(levels), ordered=column.cells.ordered)


def _label(cell: str, single_spaces: bool) -> str:
    return tidy(cell) if single_spaces else unicodedata.normalize("NFC", cell.strip())


def _refuse_gaps(column: Column, present: dict[str, str]) -> None:
    signs: Sequence[str] = ("-",) if "+" in present.values() else ()
    for cell, label in present.items():
        if MISSING_LIKE.fullmatch(label) and label not in signs and column.cells.levels is None:
            problem = f"{quoted(label)} could be a missing value or a level."
            remedy = (
                f"Set {column.missing_too(label)}, or keep it as a level with {column.listed_under('text')}."
            )
            raise column.refusal(first_index(column.cells.values, cell), problem, remedy)


def _refuse_spoilt_logicals(column: Column, present: dict[str, str]) -> None:
    if {"TRUE", "FALSE"} < set(present.values()) and column.cells.levels is None and not column.is_label:
        cell = next(cell for cell, label in present.items() if label not in ("TRUE", "FALSE"))
        problem = f"{quoted(cell)} stands in a column of TRUE and FALSE."
        remedy = (
            f"Correct it, set {column.missing_too(present[cell])}, "
            f"or keep it as a level with {column.listed_under('text')}."
        )
        raise column.refusal(first_index(column.cells.values, cell), problem, remedy)


def _refuse_twins(column: Column, present: dict[str, str]) -> None:
    seen: dict[str, str] = {}
    for cell, label in present.items():
        other = seen.setdefault(_skeleton(label), cell)
        if label != present[other]:
            raise _twins(column, other, cell)


def _skeleton(label: str) -> str:
    """What is left of a label without its case, spaces, letters' widths and a full stop after a word."""
    return re.sub(
        r"(?<=[^\W\d]{2})\.$", "", "".join(unicodedata.normalize("NFKC", tidy(label)).split()).casefold()
    )


def _twins(column: Column, first: str, second: str) -> InputError:
    values, table = column.cells.values, column.table
    earlier = f"{table.unit} {table.rows[first_index(values, first)]}"
    one, other = tidy(first), tidy(second)
    if one.replace(" ", "") == other.replace(" ", ""):
        difference = "spaces"
    elif one.lower() == other.lower():
        difference = "case"
    elif one.lower().replace(" ", "") == other.lower().replace(" ", ""):
        difference = "case and spaces"
    else:
        difference = "a full stop or the form of a character"
    remedy = f"Correct the file or, if they are different levels, set {column.listed_under('text')}."
    problem = f"{quoted(second)} and {quoted(first)} ({earlier}) differ only in {difference}."
    return column.refusal(first_index(values, second), problem, remedy)


def apply_value_labels(column: Column) -> Column:
    """The value labels of SPSS, Stata or SAS in the order of their codes, or the codes if none applies."""
    values = column.cells.values
    codes = sorted(code for code in values.unique().to_pylist() if code is not None)
    codes = [code for code in codes if _text(code) not in column.missing_codes]
    labels = {code: column.cells.value_labels[code] for code in codes if code in column.cells.value_labels}
    declared = set(column.declared_levels or ())
    by_code = declared & {_text(code) for code in codes} and not declared & set(labels.values())
    remedy = f"Set {column.listed_under('numeric')} to use the codes as numbers"
    kept = {code: label for code, label in labels.items() if label.strip() not in column.missing_codes}
    if not kept or by_code or column.must_be_numeric:
        gone = pc.is_in(values, pa.array([code for code in labels if code not in kept], values.type))
        return replace(column, cells=Cells(pc.if_else(gone, None, values), typed=True))
    if len(labels) < len(codes) and not (
        column.is_label or column.as_written or pa.types.is_string(values.type)
    ):
        shown = listing((f"{_text(code)} = {label}" for code, label in kept.items()), 5)
        remedy += f", {column.listed_under('text')} for a factor, "
        remedy += f"or {column.missing_too(*map(_text, kept))} if these codes mean no answer."
        raise column.refusal(
            first_index(values, next(iter(kept))), f"Only some values have labels: {shown}.", remedy
        )
    names = [labels.get(code, _text(code)) for code in codes]
    if len(set(names)) < len(names):
        code, name = next(
            (code, name) for code, name in zip(codes, names, strict=True) if names.count(name) > 1
        )
        raise column.refusal(
            first_index(values, code), f"Several codes have the label '{name}'.", f"{remedy}."
        )
    text = pa.array(names, pa.string()).take(pc.index_in(values, pa.array(codes, values.type)))
    return replace(
        column,
        cells=Cells(
            text if isinstance(text, pa.ChunkedArray) else pa.chunked_array([text]), True, tuple(names)
        ),
    )


def _text(code: float | str) -> str:
    return code.strip() if isinstance(code, str) else f"{code:.15g}"
