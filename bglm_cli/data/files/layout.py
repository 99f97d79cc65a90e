"""Where the data lie in a grid that a person made: under titles, among empty rows, above totals."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bglm_cli.arrays import Array
from bglm_cli.data.files.table import Cells, Table, cell_place, tidy
from bglm_cli.errors import InputError
from bglm_cli.spec.data import DataSpec

HEAD_ROWS = 200
Row = Sequence[str]

_TOTAL = re.compile(r"((grand |sub)?totals?|sum|summe|gesamt|mean|average):?", re.IGNORECASE)
_COMMA_DECIMAL = r"^\s*[-+]?((0|\d{4,})?,\d+|\d+,(\d{1,2}|\d{4,})|\d{1,3}(\.\d{3})+,\d+)([eE][-+]?\d+)?\s*$"
_POINT_DECIMAL = r"^\s*[-+]?((0|\d{4,})?\.\d+|\d+\.(\d{1,2}|\d{4,})|\d{1,3}(,\d{3})+\.\d+)([eE][-+]?\d+)?\s*$"


def filled(row: Row) -> int:
    return sum(bool(cell.strip()) for cell in row)


def find_header(head: Sequence[Row], wanted: Collection[str]) -> int:
    """The first row that is as wide as the table, or a later one that has more of the wanted names."""
    counts = [filled(row) for row in head]
    tally = Counter(count for count in counts if count > 1) or Counter([1])
    usual = tally.most_common(1)[0][0]
    names = {tidy(name) for name in wanted}
    candidates = []
    for index, row in enumerate(head):
        unnamed_first = len(row) > 1 and not row[0].strip()  # R's row names
        wide = counts[index] > 0 and counts[index] + unnamed_first > usual / 2
        hits = len(names & {tidy(cell) for cell in row})
        if hits > 1 or wide and (hits or not row[0].startswith("# ")):
            if hits == len(names):
                return index
            candidates.append((-hits, index))
    return min(candidates, default=(0, 0))[1]


def decimal_evidence(columns: Sequence[pa.ChunkedArray]) -> tuple[int, int]:
    """How many cells can only have a decimal comma, and how many only a point. `1,234` is neither."""
    cells = pa.chunked_array([chunk for column in columns for chunk in column.chunks], pa.string())
    commas, points = (pc.sum(pc.match_substring_regex(cells, p)) for p in (_COMMA_DECIMAL, _POINT_DECIMAL))
    return commas.as_py() or 0, points.as_py() or 0


def stated_decimal(options: DataSpec) -> str | None:
    return options.decimal or {".": ",", ",": "."}.get(options.thousands or "")


def grid_table(
    source: Path, header: Row, columns: Sequence[pa.ChunkedArray], rows: Array, unit: str, options: DataSpec
) -> Table:
    """A table of text cells, without empty rows, repeated headers and the rows that `skip_end` names."""
    empty = _rows_like([""] * len(columns), columns)
    headers = _rows_like(header, columns) if filled(header) > 1 else empty  # where files were joined
    kept = np.delete(np.arange(len(rows)), np.union1d(empty, headers))
    kept = kept[: max(len(kept) - (options.skip_end or 0), 0)]
    whole = len(kept) == len(rows)
    if options.skip_end is None and len(kept) > 2:
        _refuse_total(source, columns, int(kept[-1]), int(rows[kept[-1]]), unit)

    def cells(position: int) -> Cells:
        return Cells(columns[position] if whole else columns[position].take(kept))

    names = tuple(tidy(name) for name in header)
    return Table(source, names, rows[kept], cells, unit, stated_decimal(options) or ".")


def _rows_like(row: Row, columns: Sequence[pa.ChunkedArray]) -> Array:
    alike = np.arange(len(columns[0]))
    for cell, column in zip(row, columns, strict=True):
        if not len(alike):
            break
        cells = column if len(alike) == len(column) else column.take(alike)
        alike = alike[pc.equal(pc.utf8_trim_whitespace(cells), cell.strip()).to_numpy()]
    return alike


def _refuse_total(source: Path, columns: Sequence[pa.ChunkedArray], last: int, row: int, unit: str) -> None:
    for column in columns:
        cell = column[last].as_py()
        if _TOTAL.fullmatch(cell.strip()) and pc.sum(pc.equal(column, cell)).as_py() == 1:
            problem = f"The last row, marked '{cell.strip()}', looks like a summary of the others."
            remedy = "Set data.skip_end: 1 to leave it out, or data.skip_end: 0 to keep it."
            raise InputError(problem, cell_place(source, unit, row), remedy)
