"""Text files of any shape, row by row: cells over several lines, ragged rows, R's row names."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path

import numpy as np
import pyarrow as pa

from bglm_cli.arrays import Array
from bglm_cli.data.files.layout import filled
from bglm_cli.data.files.table import file_error
from bglm_cli.errors import InputError, Where, setting
from bglm_cli.spec.text import shown

BATCH_ROWS = 20_000
_END = "\uffff"  # a last line that only an unclosed quote can swallow
_WORD = re.compile(r""""((?:[^"\\]|\\.|"")*+)"(?!\S)|'((?:[^'\\\n]|\\.)*+)'(?!\S)|([^ \t\n]+)|(\n)""")


@dataclass(frozen=True)
class Records:
    """The columns of a text file, and the line on which each row starts."""

    header: Sequence[str]
    columns: Sequence[pa.ChunkedArray]
    lines: Array


def tokenize(text: str, delimiter: str) -> Iterator[tuple[int, int, list[str]]]:
    """Each row's first line, last line and cells."""
    if delimiter == " ":
        yield from _split_at_whitespace(text)
        return
    csv.field_size_limit(2**31 - 1)
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    previous = 0
    for row in reader:
        yield previous + 1, reader.line_num, row
        previous = reader.line_num


def _split_at_whitespace(text: str) -> Iterator[tuple[int, int, list[str]]]:
    """As R's read.table splits: at runs of spaces and tabs, outside quotes of either kind."""
    first = line = 1
    row: list[str] = []
    for double, single, bare, end in map(
        re.Match.groups, _WORD.finditer(re.sub(r"\r\n?", "\n", text) + "\n")
    ):
        if end:
            yield first, line, row
            first, line, row = line + 1, line + 1, []
        elif double is not None:
            row.append(double.replace('\\"', '"').replace('""', '"'))
            line += double.count("\n")
        elif single is not None:
            row.append(single.replace("\\'", "'"))
        else:
            row.append(_END + bare if bare.startswith('"') else bare)  # the quote is not closed


def without_comment(row: list[str], width: int) -> list[str]:
    """A whitespace table's row up to its comment. A cell such as #N/A is kept where it fills the row."""
    for position, cell in enumerate(row):
        if cell.startswith("#") and (
            cell.strip("#") == "" or position >= width or not position and len(row) != width
        ):
            return row[:position]
    return row


def read_records(
    body: str, first_line: int, header: list[str], delimiter: str, path: Path, skip_end: int
) -> Records:
    """The rows under a header. One that is too long or too short is an error."""
    width = len(header)
    batches: list[list[pa.Array]] = []
    batch: list[list[str]] = []
    shapes: list[tuple[int, int, int]] = []  # line, cells, cells up to the last that is filled
    has_comments = "#" in body
    for first, last, row in tokenize(f"{body}\n{_END}", delimiter):
        line = first_line + first - 1
        if delimiter == " " and has_comments:
            row = without_comment(row, width + (len(shapes) > 0 and shapes[0][1] > width))
        is_open = delimiter == " " and row != [_END] and _END in "".join(row)
        if is_open or row and last > first and (row[-1].endswith(_END) or _swallows_rows(row, delimiter)):
            remedy = 'Close it. Inside a quoted cell, write a quote twice: "5"" tall".'
            raise file_error(path, "A quote opens here and is not closed on its row.", remedy, line)
        if row == [_END] or not (row and row[0].strip() or filled(row)):
            continue
        used = len(row)
        while not row[used - 1].strip():
            used -= 1
        shapes.append((line, len(row), used))
        batch.append(row[: width + 1])
        if len(batch) == BATCH_ROWS:
            batches.append(_columns(batch, width + 1))
            batch = []
    batches.append(_columns(batch, width + 1))
    columns = [pa.chunked_array(chunks) for chunks in zip(*batches, strict=True)]
    lines, counts, used_counts = np.array(shapes, dtype=np.int64).reshape(-1, 3).T
    judged = slice(max(len(lines) - skip_end, 0))
    if _has_row_names(header, columns[0][judged], counts[judged], used_counts[judged], delimiter):
        return Records(["", *header], columns, lines)
    named = max((n + 1 for n, name in enumerate(header) if name.strip()), default=0)
    ragged = np.flatnonzero((counts[judged] < named) | (used_counts[judged] > width))
    if len(ragged):
        where = Where(shown(path), int(lines[ragged[0]]))
        raise _ragged(int(counts[ragged[0]]), width, len(lines) - int(ragged[0]), len(ragged), where)
    return Records(header, columns[:width], lines)


def _columns(batch: list[list[str]], width: int) -> list[pa.Array]:
    columns = [pa.array(cells, pa.string()) for cells in zip_longest(*batch, fillvalue="")]
    return columns + [pa.array([""] * len(batch), pa.string())] * (width - len(columns))


def _swallows_rows(row: list[str], delimiter: str) -> bool:
    """Whether two stray quotes joined whole rows into one cell: its lines then have a row's delimiters."""
    for position, cell in enumerate(row):
        counts = [line.count(delimiter) for line in cell.split("\n")]
        whole = [len(row) - 1 - position, *[len(row) - 1] * (len(counts) - 2), position]
        if len(row) > 1 and counts == whole:
            return True
    return False


def _has_row_names(
    header: list[str], first: pa.ChunkedArray, counts: Array, used: Array, delimiter: str
) -> bool:
    """R's write.table leaves the row names out of the header."""
    one_more = len(counts) > 0 and (counts == len(header) + 1).all() and (used > len(header)).any()
    return bool(one_more and (len(header) > 1 or delimiter != ",") and len(first.unique()) == len(first))


def _ragged(count: int, width: int, from_end: int, ragged: int, where: Where) -> InputError:
    if count > width:
        remedy = "Put quotes around a cell that holds the delimiter, such as a number with a decimal comma."
    else:
        remedy = "Write a missing value as an empty cell or NA."
    if from_end == ragged and from_end <= 20:
        remedy += f" If the data end above this line, set {setting('data.skip_end', from_end)}."
    else:
        remedy += " If the header or the delimiter was mistaken, set data.skip or data.delimiter."
    cells = "cell" if count == 1 else "cells"
    return InputError(f"This row has {count} {cells}, but the header has {width}.", where, remedy)
