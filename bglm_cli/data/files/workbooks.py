"""Excel and OpenDocument workbooks."""

from collections.abc import Collection
from datetime import datetime, time, timedelta
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from python_calamine import CalamineWorkbook

from bglm_cli.data.files import layout
from bglm_cli.data.files.table import DataTable, file_error, only_table, tidy
from bglm_cli.errors import suggest
from bglm_cli.spec.data import DataSpec


def read_workbook(path: Path, options: DataSpec, wanted: Collection[str]) -> DataTable:
    """The sheet that `options` names, or the one that has the wanted columns."""
    with CalamineWorkbook.from_path(path) as book:
        has_merges = path.suffix.lower() != ".ods"  # calamine does not report those of OpenDocument
        sheet = book.get_sheet_by_name(_sheet_name(book, path, options, wanted), load_merged_cells=has_merges)
        grid = _grid(sheet, options)
        _fill_merged(grid, sheet.merged_cell_ranges if has_merges else ())
    index = _header_index(grid, options, wanted)
    if index >= len(grid):
        remedy = "Check data.sheet and data.skip."
        raise file_error(path, f"The sheet '{sheet.name}' has no header and no rows.", remedy)
    start = index + layout.has_header(options)
    body = grid[start:]
    columns = [pa.chunked_array([[row[n] for row in body]], pa.string()) for n in range(len(grid[index]))]
    header = grid[index]
    if not layout.has_header(options):  # the table starts at its first column that is not empty
        first = min(next((n for n, cell in enumerate(row) if cell.strip()), len(row)) for row in body)
        columns, header = columns[first:], layout.given_names(options, len(header) - first, path)
    return layout.grid_table(path, header, columns, np.arange(len(body)) + start + 1, "row", options)


def _sheet_name(book: Any, path: Path, options: DataSpec, wanted: Collection[str]) -> str:
    names: list[str] = book.sheet_names
    if options.sheet is not None:
        choices = {str(n): name for n, name in enumerate(names, 1)} | {name: name for name in names}
        if options.sheet not in choices:
            problem = f"There is no sheet '{options.sheet}', which data.sheet names."
            raise file_error(path, problem, suggest(options.sheet, names))
        return choices[options.sheet]
    if len(names) == 1:
        return names[0]
    headers = {}
    for name in names:
        head = _grid(
            book.get_sheet_by_name(name, load_merged_cells=False),
            options,
            (options.skip or 0) + layout.HEAD_ROWS,
        )
        if (index := _header_index(head, options, wanted)) < len(head):
            headers[name] = {tidy(cell) for cell in head[index]}
    fitting = [name for name, header in headers.items() if {tidy(column) for column in wanted} <= header]
    return only_table(fitting or list(headers) or names[:1], "on any of these sheets", "data.sheet", path)


def _header_index(grid: list[list[str]], options: DataSpec, wanted: Collection[str]) -> int:
    top = next((n for n in range(options.skip or 0, len(grid)) if layout.filled(grid[n])), len(grid))
    return top + layout.first_row(grid[top : top + layout.HEAD_ROWS], wanted, options)


def _grid(sheet: Any, options: DataSpec, most: int | None = None) -> list[list[str]]:
    if sheet.start is None:
        return []
    decimal = layout.stated_decimal(options) or "."
    return [[_text(cell, decimal) for cell in row] for row in sheet.to_python(False, most)]


def _fill_merged(grid: list[list[str]], ranges: Any) -> None:
    """A label merged down a column belongs to each row beside it, though only the top cell holds it."""
    for (top, column), (bottom, last_column) in ranges or ():
        for row in grid[top + 1 : bottom + 1]:
            if column == last_column < len(row) and layout.filled(row):
                row[column] = grid[top][column]


def _text(cell: Any, decimal: str) -> str:
    """A cell as a CSV would hold it, so that both are judged alike. A float keeps every bit."""
    if isinstance(cell, bool):
        return str(cell).upper()
    if isinstance(cell, timedelta):  # a duration is a number of seconds
        cell = cell.total_seconds()
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0").replace(".", decimal)
    return str(cell.date() if isinstance(cell, datetime) and cell.time() == time() else cell)
