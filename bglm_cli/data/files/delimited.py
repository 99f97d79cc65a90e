"""CSV, TSV and their relatives."""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from bglm_cli.arrays import Array
from bglm_cli.data.files import layout
from bglm_cli.data.files.records import Records, read_records, tokenize
from bglm_cli.data.files.table import Table
from bglm_cli.errors import InputError, Where
from bglm_cli.spec.data import DataSpec
from bglm_cli.spec.text import decode, shown

HEAD_BYTES = 1 << 18
DELIMITERS = ("\t", ";", ",", "|")  # a tie goes to the one that is rarer inside cells
SAMPLE_ROWS = 500

_LINE_END = re.compile(rb"\r\n|\r|\n")


def read_delimited(path: Path, options: DataSpec, wanted: Collection[str]) -> Table:
    raw, notes = _utf8_bytes(path, options.encoding)
    skipped = options.skip or 0
    start = _after_lines(raw, 0, skipped)
    head = raw[start : _after_lines(raw, max(start + HEAD_BYTES, _after_lines(raw, start, 20)), 1)].decode()
    if not head.strip():
        remedy = f"data.skip leaves out its first {skipped} lines." if skipped else ""
        raise InputError("The file has no header and no rows.", Where(shown(path)), remedy)
    delimiter = options.delimiter or _find_delimiter(head)
    numbered = list(islice(tokenize(head, delimiter), layout.HEAD_ROWS))
    rows = [row for _, _, row in numbered]
    if options.skip is None:
        index = layout.find_header(rows, wanted)
    else:
        index = next((n for n, row in enumerate(rows) if layout.filled(row)), 0)
    _, header_end, header = numbered[index]
    start, first_line = _after_lines(raw, start, header_end), skipped + header_end + 1
    records = _read_regular(raw, start, first_line, header, delimiter) or read_records(
        raw[start:].decode(), first_line, header, delimiter, path, options.skip_end or 0
    )
    table = layout.grid_table(path, records.header, records.columns, records.lines, "line", options)
    return replace(table, notes=notes, decimal=layout.stated_decimal(options) or _decimal(records, delimiter))


def _utf8_bytes(path: Path, encoding: str | None) -> tuple[bytes, tuple[str, ...]]:
    if path.suffix.lower() in (".gz", ".bz2", ".zst"):
        codec = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}[path.suffix.lower()]
        with pa.input_stream(str(path), compression=codec) as stream:
            raw = stream.read()
    else:
        raw = path.read_bytes()
    used = "utf-8"
    if encoding:
        try:
            raw = raw.decode(encoding).removeprefix("\ufeff").encode()
        except UnicodeError as error:
            line = raw.count(b"\n", 0, getattr(error, "start", 0)) + 1
            remedy = "Correct data.encoding, or remove it."
            raise InputError(f"This is not {encoding} text.", Where(shown(path), line), remedy) from None
    elif not raw.isascii():
        text, used = decode(raw)
        raw = text.encode()
    if b"\0" in raw:
        problem = "The file holds NUL bytes: it is not text, or it is UTF-16 with no byte-order mark."
        remedy = "Set data.encoding: utf-16-le, or give the file the extension of its format."
        raise InputError(problem, Where(shown(path)), remedy)
    note = f"{path.name} is not UTF-8 and was read as {used}. If labels look wrong, set data.encoding."
    return raw, () if used.startswith("utf") else (note,)


def _after_lines(raw: bytes, start: int, count: int) -> int:
    ends = [start, *(end.end() for end in islice(_LINE_END.finditer(raw, start), min(count, len(raw))))]
    return ends[-1] if len(ends) > count else len(raw)


def _find_delimiter(head: str) -> str:
    """The one that splits the most rows into the same number of cells."""

    def agreement(delimiter: str) -> float:
        rows = islice(tokenize(head, delimiter), layout.HEAD_ROWS)
        widths = [len(row) for _, _, row in rows if layout.filled(row)]
        tally = Counter(width for width in widths if width > 1)
        if not tally:
            return 0
        usual, count = max(tally.items(), key=lambda item: item[::-1])
        # A header with R's row names is one cell short. A mark that the top row lacks is likely inside cells.
        return (count + 0.5 * (widths[0] == usual - 1 > 1) + 0.25 * (widths[0] == usual)) / len(widths)

    scores = {delimiter: agreement(delimiter) for delimiter in DELIMITERS if delimiter in head}
    best = max(scores, key=lambda delimiter: scores[delimiter], default=",")
    return " " if scores.get(best, 0) < 0.5 and " " in head and agreement(" ") > 0.9 else best


def _read_regular(
    raw: bytes, start: int, first_line: int, header: list[str], delimiter: str
) -> Records | None:
    """Arrow's reader, many times faster, for the usual file: one row a line, each as wide as the header."""
    quoted = raw.find(b'"', start) >= 0
    if delimiter == " " or quoted and (raw.find(b' "', start) >= 0 and _spaced_quote(raw, start, delimiter)):
        return None
    names = [str(position) for position in range(len(header))]
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(pa.py_buffer(raw)[start:]),
            pyarrow.csv.ReadOptions(column_names=names, block_size=1 << 22),
            pyarrow.csv.ParseOptions(delimiter=delimiter, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
        )
    except pa.ArrowInvalid:
        return None
    if quoted and not _one_row_a_line(raw, start, table):
        return None
    lines: Array = np.arange(first_line, first_line + table.num_rows)
    return Records(header, table.columns, lines)


def _spaced_quote(raw: bytes, start: int, delimiter: str) -> bool:
    """Arrow would keep the quotes of `1, "a"` as part of the cell."""
    return (
        re.compile(rb'[\n%s] +"' % re.escape(delimiter.encode())).search(raw, max(start - 1, 0)) is not None
    )


def _one_row_a_line(raw: bytes, start: int, table: pa.Table) -> bool:
    last_line = raw[raw.rfind(b"\n", 0, len(raw) - 1) + 1 :]
    line_count = raw.count(b"\n", start) + (not raw.endswith(b"\n"))
    return bool(table.num_rows == line_count and last_line.count(b'"') % 2 == 0)


def _decimal(records: Records, delimiter: str) -> str | None:
    if delimiter == ",":
        return "."
    commas, points = layout.decimal_evidence([column[:SAMPLE_ROWS] for column in records.columns])
    if delimiter == ";":
        return None if commas == points else "," if commas > points else "."
    return "," if commas > 1 and not points else "."
