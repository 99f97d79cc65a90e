"""Where the data lie in a grid that a person made: under titles, among empty rows, above totals."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bglm_cli.arrays import Array
from bglm_cli.data.files.table import Cells, DataTable, cell_place, file_error, tidy
from bglm_cli.errors import InputError, Where, listing, setting
from bglm_cli.spec.data import DataSpec

HEAD_ROWS = 200
LineCells = Sequence[str]

_SAMPLE_ROWS, _SAMPLE_COLUMNS = 40, 200
NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
_IMPORT_ID = re.compile(r"""\{["']ImportId["']:""")
_QUALTRICS_LABELS = ("responseid", "startdate", "enddate", "recordeddate", "durationinseconds", "ipaddress")
_MONKEY_LABELS = ("Response", "Open-Ended Response")
_TOTAL = re.compile(r"((grand |sub)?totals?|sum|summe|gesamt|mean|average):?", re.IGNORECASE)
_COMMA_DECIMAL = r"^\s*[-+]?((0|\d{4,})?,\d+|\d+,(\d{1,2}|\d{4,})|\d{1,3}(\.\d{3})+,\d+)([eE][-+]?\d+)?\s*$"
_POINT_DECIMAL = r"^\s*[-+]?((0|\d{4,})?\.\d+|\d+\.(\d{1,2}|\d{4,})|\d{1,3}(,\d{3})+\.\d+)([eE][-+]?\d+)?\s*$"


def filled(row: LineCells) -> int:
    """The number of cells that are not blank."""
    return sum(bool(cell.strip()) for cell in row)


def has_header(options: DataSpec) -> bool:
    """Whether the file's names are in the file."""
    return options.header is None or not isinstance(options.header, tuple) and options.header > 0


def given_names(options: DataSpec, width: int, source: Path) -> list[str]:
    """The names of a file with no header: those of the spec, or V1, V2 and so on, as in R."""
    if not isinstance(options.header, tuple):
        return [f"V{n + 1}" for n in range(width)]
    if len(options.header) != width:
        problem = f"data.header lists {len(options.header)} names, but the first row has {width} cells."
        raise file_error(source, problem, "List a name for every column, in order.")
    return list(options.header)


def first_row(head: Sequence[LineCells], wanted: Collection[str], options: DataSpec) -> int:
    """Where the table starts in the top rows of a grid: at its header, if it has one."""
    if options.skip is not None:
        return next((n for n, row in enumerate(head) if filled(row)), 0)
    if has_header(options):
        return _find_header(head, wanted)
    # A first row of data may be mostly empty, so only comments and a lone title are passed over.
    is_wide = any(len(row) > 1 for row in head)
    return next(
        (
            n
            for n, row in enumerate(head)
            if filled(row) and len(row) > is_wide and not row[0].startswith("# ")
        ),
        0,
    )


def _find_header(head: Sequence[LineCells], wanted: Collection[str]) -> int:
    """The first row that is as wide as the table, or a later one that has more of the wanted names."""
    counts = [filled(row) for row in head]
    tally = Counter(count for count in counts if count > 1) or Counter([1])
    usual = tally.most_common(1)[0][0]
    names = {tidy(name) for name in wanted}
    candidates = []
    for index, row in enumerate(head):
        unnamed_first = len(row) > 1 and not row[0].strip()  # R's row names
        wide = counts[index] > 0 and counts[index] + unnamed_first > usual / 2
        wide = wide or any(_squashed(cell) == "respondentid" for cell in row)  # its matrices leave blanks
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
    """The decimal mark that the spec gives, or that its thousands separator leaves."""
    return options.decimal or {".": ",", ",": "."}.get(options.thousands or "")


def grid_table(
    source: Path,
    header: LineCells,
    columns: Sequence[pa.ChunkedArray],
    rows: Array,
    unit: str,
    options: DataSpec,
) -> DataTable:
    """A table of text cells, without empty rows, further header rows and the rows that `skip_end` names."""
    empty = _rows_like([""] * len(columns), columns)
    headers = _rows_like(header, columns) if filled(header) > 1 else empty  # where files were joined
    kept = np.delete(np.arange(len(rows)), np.union1d(empty, headers))
    sampled = kept[:_SAMPLE_ROWS]
    if len(kept) and len(headers):  # joined files repeat a second header row too
        copies = _rows_like([column[int(kept[0])].as_py() for column in columns], columns)
        sampled = np.setdiff1d(sampled, copies[1:])
    sample = [
        [cell.strip() for cell in column.take(sampled).to_pylist()] for column in columns[:_SAMPLE_COLUMNS]
    ]
    where = cell_place(source, unit, int(rows[kept[0]]) if len(kept) else 0)
    extra = _further_header_rows(header, sample, options, where) if len(kept) else 0
    notes: tuple[str, ...] = ()
    if extra:
        below = [[column[int(row)].as_py() for column in columns] for row in kept[:extra]]
        header = _joined_names(header, below[0])
        kept = np.setdiff1d(kept[extra:], np.concatenate([_rows_like(row, columns) for row in below]))
        if options.header is None:
            notes = (f"{source.name} was read as a survey's export, with {extra + 1} header rows.",)
    kept = kept[: max(len(kept) - (options.skip_end or 0), 0)]
    whole = len(kept) == len(rows)
    if options.skip_end is None and len(kept) > 2:
        _refuse_total(source, columns, int(kept[-1]), int(rows[kept[-1]]), unit)

    def cells(position: int) -> Cells:
        return Cells(columns[position] if whole else columns[position].take(kept))

    names = tuple(tidy(name) for name in header)
    lacks_header = options.header is None and _is_data(names, sample)
    return DataTable(
        source, names, rows[kept], cells, unit, stated_decimal(options) or ".", notes, lacks_header
    )


def _further_header_rows(header: LineCells, sample: list[list[str]], options: DataSpec, where: Where) -> int:
    """How many rows under the names are header too. `sample` has the top cells of each column."""
    if options.header is not None and has_header(options):
        return int(options.header) - 1  # type: ignore[arg-type]
    for row in (1, 0):  # Qualtrics ends its header with a row of JSON
        if any(_IMPORT_ID.match(cell) for column in sample for cell in column[row : row + 1]):
            return row + 1
    columns = list(zip(header, sample, strict=False))
    if _is_survey_row(columns):
        return int(has_header(options))
    tops = [column[0] for column in sample]
    recurs = any(top in rest for top, *rest in sample if top and top not in _MONKEY_LABELS)
    if recurs or any(map(NUMBER.fullmatch, tops)):
        return 0
    described = {
        _squashed(name): column[0]
        for name, column in columns
        if _is_description(column) and column[0] not in (options.missing_codes(tidy(name)) or ())
    }
    if options.header is None and described and all(re.fullmatch(r"q\d.*", name) for name in described):
        return 1  # Qualtrics again, without its own columns
    if len(set(described.values())) < 2 and tops.count(_MONKEY_LABELS[0]) < 2:
        return 0
    if options.header is None:
        problem = f"This row looks like a second header row: {listing((top[:30] for top in tops if top), 4)}."
        remedy = f"Set {setting('data.header', 2)} if it is, or {setting('data.header', 1)} if it is data."
        raise InputError(problem, where, remedy)
    if options.skip is None:
        without, kept = (setting("data.skip", lines) for lines in (where.line or 1, 0))
        remedy = f"Set {without} to leave it out, or {kept} to keep it."
        raise InputError(
            "data.header says that there is no header, but this row looks like one.", where, remedy
        )
    return 0


def _is_survey_row(columns: list[tuple[str, list[str]]]) -> bool:
    """Whether the top row has what Qualtrics or SurveyMonkey writes in its second header row."""
    tops = {_squashed(name): top for name, (top, *rest) in columns if top not in rest}
    labels = {name: _squashed(top) for name, top in tops.items() if _squashed(top) in _QUALTRICS_LABELS}
    if any(name == label or re.fullmatch(r"v\d+", name) for name, label in labels.items()):
        return True
    has_parts = _MONKEY_LABELS[0] in tops.values() or tops.get("collectorid") == "" or "" in tops
    return _MONKEY_LABELS[1] in tops.values() or tops.get("respondentid") == "" and has_parts


def _is_description(column: list[str]) -> bool:
    """Whether the top cell is a word above numbers, or a phrase above a few repeated labels."""
    top, rest = column[0], [cell for cell in column[1:] if cell not in ("", "NA")]
    if len(rest) < 2 or not re.search(r"[^\W\d]", top) or _squashed(top) in ("na", "nan", "null", "inf"):
        return False
    if all(map(NUMBER.fullmatch, rest)):
        return True
    return (len(top.split()) > 2 or top.endswith("?")) and len(set(rest)) <= len(rest) / 3


def _joined_names(header: LineCells, second: LineCells) -> LineCells:
    """SurveyMonkey writes a question once, above its first column, and each column's own part under it."""
    is_monkey = "respondentid" in map(_squashed, header) or set(_MONKEY_LABELS) & set(second)
    if not is_monkey and all(name.strip() for name in header[1:]):
        return header
    names, question = [], ""
    for name, part, following in zip(header, second, [*header[1:], "end"], strict=True):
        question = name.strip() or question
        is_shared = not (name.strip() and following.strip())
        is_part = is_shared and part.strip() not in ("", *_MONKEY_LABELS)
        names.append(" - ".join(filter(None, (question, part))) if is_part else name)
    return names


def _is_data(names: LineCells, sample: list[list[str]]) -> bool:
    """Whether the names are like the cells under them."""
    pairs = list(zip(names, sample, strict=False))
    above_numbers = [
        name
        for name, column in pairs
        if any(column) and all(NUMBER.fullmatch(c) for c in column if c not in ("", "NA"))
    ]
    numbers = [name for name in above_numbers if name not in ("", "NA")]
    if not numbers:
        return all(name in column for name, column in pairs)
    steps = np.diff([int(name) for name in numbers if name.isdecimal()])
    is_series = len(numbers) > 2 and len(steps) == len(numbers) - 1 and len(set(steps)) == 1 and steps[0] > 0
    are_names = is_series and not 0 < int(numbers[0]) < 1000  # years, or pandas's 0, 1, 2
    return all(map(NUMBER.fullmatch, numbers)) and not are_names


def _squashed(cell: str) -> str:
    return re.sub(r"[\W_]", "", cell).casefold()


def _rows_like(row: LineCells, columns: Sequence[pa.ChunkedArray]) -> Array:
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
            without, kept = (setting("data.skip_end", rows) for rows in (1, 0))
            remedy = f"Set {without} to leave it out, or {kept} to keep it."
            raise InputError(problem, cell_place(source, unit, row), remedy)
