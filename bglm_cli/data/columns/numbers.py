"""Text cells as numbers, rounded correctly, and why a column that looks numeric is not."""

import re
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bglm_cli.arrays import Array
from bglm_cli.data.columns.column import Column, first_index, quoted
from bglm_cli.data.files.layout import decimal_evidence
from bglm_cli.data.files.table import DataTable
from bglm_cli.data.times import DATE_LIKE, formatted_seconds, parse_iso
from bglm_cli.errors import setting
from bglm_cli.formula.deparse import quote_name

FEW_LEVELS = 10
PROBE_ROWS = 100
MISSING_LIKE = re.compile(
    r"n/a|n\.a\.?|nan|<na>|\\N|[-.?–—]+|#(n/a|nv|div/0!|value!|ref!|num!|null!|name\?)", re.IGNORECASE
)

_MOST_CATEGORIES = 15  # distinct values, numbers among them, that can make a factor unasked
_TOP_CODE = re.compile(r"(\d+) ?(\+|or more|and over)")
_WITH_UNIT = re.compile(r"[$€£¥]?(\d+\.?\d*) ?([^\W\d]{1,4}|[%*])?")
_NO_ANSWER = re.compile(
    r"^(na|nd|nr|ns|dk|null|nil|x+)$|miss|refus|unknown|know"
    r"|not |no answer|no resp|no data|unsure|declin|skip|blank",
    re.IGNORECASE,
)
_PUNCTUATED = re.compile(r"[-+−]?\d[\d.,'’\s]*|[-+−]?[.,]\d+")
_DECORATED = re.compile(r"[-+−(<>≤≥~=$€£¥'\s]*[.,]?\d[\d.,'’\s]*([-+)%*$€£¥]+|[^\W\d]{1,4}|°\w?)?")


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
        present.sum() > FEW_LEVELS and (_most(_DECORATED, sample) or _most(DATE_LIKE, sample))
    )
    all_gaps = is_number.any() and all(MISSING_LIKE.fullmatch(cell) or cell[0] in "<>≤≥" for cell in sample)
    if not (column.must_be_numeric or mostly_numbers or number_like or all_gaps):
        return
    are_few = present.sum() <= _MOST_CATEGORIES and counts[is_number].sum() >= 2 * is_number.sum() > 0
    if are_few and not column.must_be_numeric:
        numbers = standard.filter(is_number).cast(pa.float64()).to_numpy()
        least = max(2, counts[present].sum() / 100)
        odd = [
            cell
            for cell, n in zip(odd, counts[is_odd], strict=True)
            if not _is_category(cell.strip(), n >= least, numbers)
        ]
        if not odd:
            return
    cell = next((cell for cell in odd if parse_iso([cell.strip()]) is None), odd[0])
    problem, remedy = _explain(
        cell.strip(), odd, column, int(counts[is_odd].sum()), int(counts[present].sum())
    )
    if parse_iso([odd[0].strip()]) and cell != odd[0]:
        problem = f"{quoted(cell.strip())} is not a date or time like {quoted(odd[0].strip())}."
        remedy = f"Correct the cell or, if it means a missing value, set {column.missing_too(cell.strip())}."
    raise column.refusal(first_index(column.cells.values, cell), problem, remedy)


def _is_category(cell: str, is_repeated: bool, numbers: Array) -> bool:
    """Whether a label belongs among a few much-repeated numbers, as 3+ does among 0, 1 and 2."""
    if top := _TOP_CODE.fullmatch(cell):
        return is_repeated or float(top[1]) > numbers.max(initial=-np.inf)
    if MISSING_LIKE.fullmatch(cell) or _NO_ANSWER.search(cell) or _PUNCTUATED.fullmatch(cell):
        return False
    if cell[0] in "<>≤≥" and len(numbers) > FEW_LEVELS / 2:  # a limit of detection
        return False
    with_unit = _WITH_UNIT.fullmatch(cell)  # 5 kg beside 5 is one value written twice
    return is_repeated and not (with_unit and float(with_unit[1]) in numbers)


def _most(pattern: re.Pattern[str], cells: Iterable[str]) -> bool:
    return bool(np.mean([len(cell) < 60 and pattern.fullmatch(cell) is not None for cell in cells]) > 0.5)


def _explain(cell: str, odd: list[str], column: Column, odd_count: int, count: int) -> tuple[str, str]:
    others = f" ({odd_count:,} of {count:,} cells are not)" if odd_count > 1 else ""
    problem = f"{quoted(cell)} is not a number{others}."
    as_labels = (
        "" if column.must_be_numeric else f" If the cells are labels, set {column.listed_under('text')}."
    )
    missing = column.missing_too(*dict.fromkeys(map(str.strip, odd))) if len(odd) <= 5 else "data.missing"
    if DATE_LIKE.fullmatch(cell) and (conversion := _date_remedy(cell, column)):
        problem, remedy = f"{quoted(cell)} is a date or time in a form that needs its format.", conversion
    elif _PUNCTUATED.fullmatch(cell):
        if _decimal(column) is None:
            problem = f"{quoted(cell)} could have a decimal mark or a thousands separator."
        remedy = f"Correct the cell, or say how numbers are written: {_marks_remedy(cell, column.table)}."
    elif _DECORATED.fullmatch(cell):
        remedy = f"Write the number alone, with no unit or limit sign, or set {missing}."
    else:
        remedy = f"Correct the cell or, if it means a missing value, set {missing}."
    return problem, remedy + as_labels


def _marks_remedy(cell: str, table: DataTable) -> str:
    """The settings under which this cell is a number."""
    marks = re.findall(r"[.,' ]", cell.replace("’", "'").replace("\u00a0", " ").replace("\u202f", " ")) or [
        ","
    ]
    grouped, decimal = setting("data.thousands", marks[0]), setting("data.decimal", marks[0])
    others = (table.cells(position) for position in range(min(len(table.names), 50)))
    texts = [each.values[:PROBE_ROWS] for each in others if each.values.type == pa.string()]
    commas, points = decimal_evidence(texts)
    # Whether the other columns rule it out as a decimal mark
    is_ruled_out = (points if marks[0] == "," else commas) and re.search(r"\D\d{3}$", cell)
    if len(marks) > 1 or marks[0] in "' " or is_ruled_out:
        return grouped
    return (
        f"{decimal} for a fraction, or {grouped} for thousands" if re.search(r"\D\d{3}$", cell) else decimal
    )


def _date_remedy(cell: str, column: Column) -> str:
    """A `derive` line for each usual format that reads every cell of the column."""
    cells = [
        text
        for each in column.cells.values.unique().drop_null()[:1000].to_pylist()
        if (text := each.strip()) not in column.missing_codes
    ]
    mark = next((mark for mark in "/.-" if mark in cell.split()[0]), "")
    dates = [
        mark.join([*order, year])
        for order in (("%d", "%m"), ("%m", "%d"), ("%d", "%b"))
        for year in ("%Y", "%y")
    ]
    if not mark and re.search(r"\d{4}", cell):
        mark, dates = " ", ["%d %b %Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y"]
    clocks = ("%H:%M", "%H:%M:%OS", "%I:%M %p", "%I:%M:%S %p")
    patterns = (
        [*dates, *(f"{date} {clock}" for date in dates for clock in clocks)] if mark else [*clocks, "%M:%OS"]
    )
    fitting = [p for p in patterns if all(formatted_seconds(text, p) is not None for text in cells)]
    if not fitting or column.fitted_kind or column.name in column.options.derive:
        return ""
    calls = (
        f'{"as.POSIXct" if ":" in p else "as.Date"}({quote_name(column.name)}, format = "{p}")'
        for p in fitting
    )
    return f"Set {' or '.join(setting('data.derive', {column.name: call}) for call in calls)}."
