"""Text cells as numbers, rounded correctly, and why a column that looks numeric is not."""

import re
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bglm_cli.arrays import Array
from bglm_cli.data.columns.column import Column, first_index, quoted
from bglm_cli.data.files.layout import decimal_evidence

FEW_LEVELS = 10
PROBE_ROWS = 100
MISSING_LIKE = re.compile(
    r"n/a|n\.a\.?|nan|<na>|\\N|[-.?–—]+|#(n/a|nv|div/0!|value!|ref!|num!|null!|name\?)", re.IGNORECASE
)

_PUNCTUATED = re.compile(r"[-+−]?\d[\d.,'’\s]*|[-+−]?[.,]\d+")
_DECORATED = re.compile(r"[-+−(<>≤≥~=$€£¥'\s]*[.,]?\d[\d.,'’\s]*([-+)%*$€£¥]+|[^\W\d]{1,4}|°\w?)?")
_DATE = re.compile(r"\d{1,4}[-/.](\d{1,2}|[^\W\d]{3})[-/.]\d{1,4}([ T].*)?|\d{1,2}:\d\d(:[\d.]+)?( ?[AP]M)?")


def parse_numbers(column: Column) -> Array | None:
    """The column as floats, or None unless every cell is a number or missing."""
    cells, decimal = column.cells.values, _decimal(column)
    if _floats(cells[:PROBE_ROWS], column, decimal) is None:  # Arrow is slow to fail on a long column
        return None
    values = _floats(cells, column, decimal)
    return None if values is None else without_codes(values, column)


def without_codes(values: Array, column: Column) -> Array:
    """A code of -99 also means -99.0."""
    codes = [code.replace(",", ".") for code in column.missing_codes]
    numeric = [float(code) for code in codes if re.fullmatch(r"[-+]?(\d+\.?\d*([eE][-+]?\d+)?|[iI]nf)", code)]
    return np.where(np.isin(values, numeric), np.nan, values) if numeric else values


def _decimal(column: Column) -> str | None:
    if column.table.decimal:
        return column.table.decimal
    commas, points = decimal_evidence([column.cells.values])
    return None if commas == points else "," if commas > points else "."


def _floats(cells: pa.ChunkedArray, column: Column, decimal: str | None) -> Array | None:
    if decimal == "." and not column.options.thousands and _cast(cells[:PROBE_ROWS]) is not None:
        values = _cast(cells)
        if values is not None:
            return values
    return _cast(_standard(cells, column, decimal))


def _cast(cells: pa.ChunkedArray) -> Array | None:
    try:
        values: Array = cells.cast(pa.float64()).to_numpy()
    except pa.ArrowInvalid:
        return None
    return values


def _standard(cells: pa.ChunkedArray, column: Column, decimal: str | None) -> pa.ChunkedArray:
    """Numbers spelt as Arrow reads them. A cell with the wrong marks is left unreadable."""
    cells = pc.utf8_trim_whitespace(cells)
    cells = pc.if_else(pc.is_in(cells, pa.array([*column.missing_codes, "NA"])), None, cells)
    if not pc.all(pc.string_is_ascii(cells)).as_py():
        cells = pc.replace_substring(cells, "−", "-")
    if thousands := column.options.thousands:
        mark = {" ": "[ \u00a0\u202f]", "'": "['’]"}.get(thousands, f"[{thousands}]")
        grouped = pc.match_substring_regex(
            cells, rf"^[-+]?[1-9]\d{{0,2}}({mark}\d{{3}})+([{decimal or '.'}]\d*)?$"
        )
        cells = pc.if_else(grouped, pc.replace_substring_regex(cells, mark, ""), cells)
    if decimal != ".":
        cells = pc.replace_substring(cells, ".", "?")
    return pc.replace_substring(cells, ",", ".") if decimal == "," else cells


def refuse_spoilt_numbers(column: Column) -> None:
    """Stop a few odd cells, or a way of writing numbers, from turning quantities into a factor."""
    tally = pc.value_counts(column.cells.values)
    written = pa.chunked_array([tally.field("values")])
    standard = _standard(written, column, _decimal(column))
    present = standard.is_valid().to_numpy()
    readable = pc.match_substring_regex(
        standard, r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity|nan)$"
    )
    is_number = readable.fill_null(False).to_numpy()
    is_odd = present & ~is_number
    odd: list[str] = written.filter(is_odd).to_pylist()
    if not odd:
        return
    counts, sample = tally.field("counts").to_numpy(), [cell.strip() for cell in odd[:1000]]
    mostly_numbers = counts[is_number].sum() >= counts[is_odd].sum() or is_number.sum() > max(len(odd), 2)
    number_like = _most(_PUNCTUATED, sample) or (
        present.sum() > FEW_LEVELS and (_most(_DECORATED, sample) or _most(_DATE, sample))
    )
    all_gaps = is_number.any() and all(MISSING_LIKE.fullmatch(cell) or cell[0] in "<>≤≥" for cell in sample)
    if column.must_be_numeric or mostly_numbers or number_like or all_gaps:
        problem, remedy = _explain(
            odd[0].strip(), column, int(counts[is_odd].sum()), int(counts[present].sum())
        )
        raise column.refusal(first_index(column.cells.values, odd[0]), problem, remedy)


def _most(pattern: re.Pattern[str], cells: Iterable[str]) -> bool:
    return bool(np.mean([len(cell) < 60 and pattern.fullmatch(cell) is not None for cell in cells]) > 0.5)


def _explain(cell: str, column: Column, odd_count: int, count: int) -> tuple[str, str]:
    others = f" ({odd_count:,} of {count:,} cells are not)" if odd_count > 1 else ""
    problem = f"{quoted(cell)} is not a number{others}."
    as_labels = "" if column.must_be_numeric else f" If the cells are labels, set data.text: [{column.name}]."
    if _DATE.fullmatch(cell):
        remedy = "Dates and times are not read as numbers: add a column of days or seconds to the file."
    elif _PUNCTUATED.fullmatch(cell):
        if _decimal(column) is None:
            problem = f"{quoted(cell)} could have a decimal mark or a thousands separator."
        remedy = (
            "Correct the cell, or say how numbers are written with data.decimal or data.thousands, such as "
        )
        remedy += 'decimal: "," for 1,5 and thousands: "," for 1,500.'
    elif _DECORATED.fullmatch(cell):
        remedy = "Write the number alone, with no unit or limit sign, or list the cell under data.missing."
    else:
        remedy = f'Correct the cell or, if it means a missing value, set data.missing: ["{cell[:60]}"].'
    return problem, remedy + as_labels
