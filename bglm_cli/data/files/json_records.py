"""JSON records and JSON Lines. Values are judged as the cells of a CSV file are."""

import json
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from bglm_cli.data.files.table import Cells, DataTable, file_error, only_table, tidy
from bglm_cli.errors import suggest
from bglm_cli.spec.data import DataSpec

_SPACE = re.compile(r"\s*")
_SHAPE = 'Save a list of records, as in [{"x": 1, "y": 2}, {"x": 3, "y": 4}], or one record a line.'


def read_json(path: Path, text: str, skipped: int, options: DataSpec, wanted: Collection[str]) -> DataTable:
    """Lists of records, or an object of columns. A nested key is named `outer.inner`, as in jsonlite."""
    documents = list(_documents(text, skipped, path))
    if len(documents) == 1 and isinstance(documents[0], dict):
        documents = _records_in(documents[0], path, options.object, wanted)
    records = [dict(_flattened(record)) for record in _records(documents, path)]
    names = list(dict.fromkeys(name for record in records for name in record))
    if not records:
        raise file_error(path, "The file holds no records.", _SHAPE)

    def cells(position: int) -> Cells:
        values = [record.get(names[position]) for record in records]
        if any(isinstance(value, list) for value in values):
            return Cells(pa.chunked_array([pa.nulls(len(values), pa.list_(pa.null()))]))
        texts = [str(value).upper() if isinstance(value, bool) else value or "" for value in values]
        return Cells(pa.chunked_array([texts], pa.string()))

    return DataTable(
        path, tuple(map(tidy, names)), np.arange(len(records)) + 1, cells, decimal=options.decimal or "."
    )


def _documents(text: str, skipped: int, path: Path) -> Iterator[Any]:
    """The values that follow one another in the text, with numbers kept as they are written."""

    def as_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        found = dict(pairs)
        if len(found) < len(pairs):
            keys = [key for key, _ in pairs]
            problem = f"A record has the key '{max(keys, key=keys.count)}' more than once."
            raise file_error(path, problem, "Rename one of them in the file.")
        return found

    decoder = json.JSONDecoder(
        parse_float=str, parse_int=str, parse_constant=str, object_pairs_hook=as_object
    )
    position = 0
    while (space := _SPACE.match(text, position)) and space.end() < len(text):
        try:
            value, position = decoder.raw_decode(text, space.end())
        except json.JSONDecodeError as error:
            problem = f"This is not valid JSON ({error.msg}, at character {error.colno})."
            raise file_error(path, problem, "Check that the file is whole.", skipped + error.lineno) from None
        yield value


def _records_in(
    document: dict[str, Any], path: Path, stated: str | None, wanted: Collection[str]
) -> list[Any]:
    """The table in a single object: under one of its keys, as its columns, or the object as one record."""
    # pandas's "split"
    if stated is None and isinstance(document.get("columns"), list) and "data" in document:
        return [dict(zip(document["columns"], row, strict=True)) for row in document["data"]]
    lists = {key: value for key, value in _flattened(document) if isinstance(value, list) and value}
    tables = {key: value for key, value in lists.items() if isinstance(value[0], dict)}
    if stated is not None and stated not in tables:
        problem = f"There is no list of records '{stated}', which data.object names."
        raise file_error(path, problem, suggest(stated, tables) if tables else _SHAPE)
    if tables:
        fitting = [
            key
            for key, rows in tables.items()
            if set(wanted) <= {name for row in _records(rows, path) for name, _ in _flattened(row)}
        ]
        candidates = [stated] if stated else fitting or list(tables)
        return tables[only_table(candidates, "any of these lists", "data.object", path)]
    if len({len(column) for column in lists.values()}) == 1 and len(lists) == len(document):
        return [dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True)]
    if document and all(isinstance(value, dict) for value in document.values()):
        if not set(wanted) <= set(document):  # records by their ids
            return list(document.values())
        rows = dict.fromkeys(row for column in document.values() for row in column)  # pandas's default
        return [{name: column.get(row) for name, column in document.items()} for row in rows]
    return [document]


def _records(values: list[Any], path: Path) -> Iterator[dict[str, Any]]:
    for value in values:
        if isinstance(value, list):
            yield from _records(value, path)
        elif isinstance(value, dict):
            yield value
        else:
            raise file_error(path, f"The value {str(value)[:60]} stands where a record should.", _SHAPE)


def _flattened(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
