"""The type of a column: numbers as float64, logicals as "boolean", anything else as a Categorical."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bglm_cli.arrays import Array
from bglm_cli.data.columns.column import Column, Kind, first_index, quoted
from bglm_cli.data.columns.labels import apply_value_labels, encode, parse_labels, parse_logicals
from bglm_cli.data.columns.numbers import (
    FEW_LEVELS,
    PROBE_ROWS,
    parse_numbers,
    refuse_spoilt_numbers,
    without_codes,
)
from bglm_cli.data.files.table import Cells
from bglm_cli.data.times import Times, parse_iso

_TICKS = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}  # in a second
_PADDED = r"^\s*0\d+\s*$"
_LONG_DIGITS = r"^\s*\d{16,}\s*$"  # past 15 digits, neighbouring ids become one float


def typed_values(column: Column) -> Any:
    """An array with one value for each row of the table, or `Times` for dates that count as numbers."""
    kind = column.cells.values.type
    if pa.types.is_boolean(kind) and not column.must_be_numeric:
        return pd.array(column.cells.values.to_pandas(), "boolean")
    if any(test(kind) for test in (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean)):
        return _from_stored_numbers(column)
    if pa.types.is_decimal(kind) or pa.types.is_null(kind):  # by way of text, which rounds correctly
        return _from_text(column.holding(column.cells.values.cast(pa.string()), typed=False))
    if pa.types.is_temporal(kind):
        if column.must_be_numeric or not (column.is_label or column.as_written):
            return _as_fitted(column, _stored_times(column.cells.values))
    elif not (pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind)):
        raise column.refusal(0, "The column holds lists or other objects.", "Give it one value a row.")
    column = column.holding(column.cells.values.cast(pa.string()))
    return _from_text(apply_value_labels(column) if column.cells.value_labels else column)


def kind_of(values: pd.Series) -> Kind:
    """Which of the three types a typed column has."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        return "text"
    return "logical" if pd.api.types.is_bool_dtype(values.dtype) else "number"


def _stored_times(values: pa.ChunkedArray) -> Times:
    kind = values.type
    if pa.types.is_date(kind):
        return Times(values.cast(pa.date32()).cast(pa.int32()).cast(pa.float64()).to_numpy(), "days")
    ticks = values.cast(pa.int32() if kind.bit_width == 32 else pa.int64()).cast(pa.float64(), safe=False)
    return Times(ticks.to_numpy() / _TICKS[kind.unit], "seconds")


def _written_times(column: Column) -> Times | None:
    """Text such as 2024-03-01. A few distinct dates stay a factor, as in R, unless numbers are asked for."""
    cells, codes = encode(column.cells.values)
    present = np.array([cell.strip() not in column.missing_codes for cell in cells], dtype=bool)
    if present.sum() <= FEW_LEVELS and not column.must_be_numeric:
        return None
    times = parse_iso([cell.strip() for cell, kept in zip(cells, present, strict=True) if kept])
    if times is None:
        return None
    values = np.full(len(cells) + 1, np.nan)
    values[:-1][present] = times.values
    return Times(values[codes], times.unit)


def _as_fitted(column: Column, times: Times) -> Times:
    if column.fitted_kind == "number" and not column.fitted_unit:
        raise column.refusal(
            0, "The column holds dates or times, and the fitted one did not.", "Give numbers."
        )
    return times.counted_in(column.fitted_unit or times.unit)


def _from_stored_numbers(column: Column) -> Any:
    values = without_codes(column.cells.values.cast(pa.float64(), safe=False).to_numpy(), column)
    if column.cells.value_labels:
        labelled = apply_value_labels(column.holding(pa.chunked_array([pa.array(values, from_pandas=True)])))
        if labelled.cells.levels is not None:
            return parse_labels(labelled)
        values = labelled.cells.values.to_numpy()
    is_long_id = (
        column.is_label and pa.types.is_integer(column.cells.values.type) and (abs(values) >= 1e15).any()
    )
    if column.as_written or is_long_id or column.fitted_kind == "text":
        text = pc.if_else(np.isnan(values), None, column.cells.values.cast(pa.string()))
        return parse_labels(replace(column, cells=Cells(text, typed=True)))
    return values


def _from_text(column: Column) -> Any:
    if column.as_written or column.fitted_kind == "text":
        return parse_labels(column)
    if column.cells.levels is not None and not column.must_be_numeric:
        # R and pandas may already have made a factor of a column with one odd cell.
        if len(column.cells.levels) > 2 * FEW_LEVELS and not (column.is_label or column.declared_levels):
            refuse_spoilt_numbers(column)
        return parse_labels(column)
    numbers = parse_numbers(column)
    if numbers is not None:
        return numbers if column.must_be_numeric or _are_quantities(column, numbers) else parse_labels(column)
    if not column.must_be_numeric and (logicals := parse_logicals(column)) is not None:
        return logicals
    if column.must_be_numeric or not (column.is_label or column.declared_levels):
        if times := _written_times(column):
            return _as_fitted(column, times)
        refuse_spoilt_numbers(column)
    return parse_labels(column)


def _are_quantities(column: Column, numbers: Array) -> bool:
    """Whether cells that all read as numbers lose nothing as numbers, as the ids 01 and 1 would."""
    cells, present = column.cells.values, ~np.isnan(numbers)
    if not present.any():
        return "NA" in column.missing_codes or column.cells.typed
    if column.cells.typed:
        if column.is_label:
            return False
        remedy = (
            f"Set {column.listed_under('numeric')} for numbers, or {column.listed_under('text')} for labels."
        )
        raise column.refusal(int(present.argmax()), "The column holds numbers stored as text.", remedy)
    if not column.is_label and (_has_fractions(numbers[:PROBE_ROWS]) or _has_fractions(numbers)):
        return True
    written = cells.filter(present).unique()
    padded = pc.any(pc.match_substring_regex(written, _PADDED)).as_py()
    if column.is_label:
        declared = column.declared_levels or ()
        if padded or pc.any(pc.match_substring_regex(written, _LONG_DIGITS)).as_py() or "NA" in declared:
            return False
    elif not padded:
        return True
    twins = _same_number(written.to_pylist(), np.unique(numbers[present]), column)
    if twins is None:
        return True
    if padded and len(written) <= FEW_LEVELS or set(twins) <= set(column.declared_levels or ()):
        return False
    if column.declared_levels:
        return True
    problem = f"{quoted(twins[1])} and {quoted(twins[0])} are the same number, but could be different labels."
    remedy = (
        f"Set {column.listed_under('text')} to keep them apart, "
        f"or {column.listed_under('numeric')} to join them."
    )
    raise column.refusal(first_index(cells, twins[1]), problem, remedy)


def _has_fractions(numbers: Array) -> bool:
    return bool((numbers > np.floor(numbers)).any())


def _same_number(written: list[str], distinct: Array, column: Column) -> tuple[str, str] | None:
    """Two spellings of one number, other than 1 and 1.0."""
    if len(written) == len(distinct):
        return None
    values = parse_numbers(replace(column, cells=Cells(pa.chunked_array([written]))))
    seen: dict[float, str] = {}
    for cell, value in zip(written, () if values is None else values, strict=False):
        other = seen.setdefault(value, cell)
        if len({re.sub(r"^\+|[.,]0*$", "", text.strip()) for text in (other, cell)}) > 1:
            return other, cell
    return None
