"""Formats that store types: Parquet, Feather, SPSS, Stata, SAS, and data frames in memory."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from bglm_cli.data.files.table import Cells, DataTable, tidy
from bglm_cli.data.levels import level_label
from bglm_cli.errors import InputError
from bglm_cli.spec.data import DataSpec


def read_arrow(path: Path) -> DataTable:
    """A Parquet or Feather file."""
    import pyarrow.feather
    import pyarrow.parquet

    if path.suffix.lower() in (".feather", ".arrow"):
        return arrow_table(path, pyarrow.feather.read_table(path))
    return arrow_table(path, pyarrow.parquet.ParquetFile(path).read())


def arrow_table(source: Path, table: pa.Table) -> DataTable:
    """An Arrow table, from a file or from memory."""
    table = _without_views(table)

    def cells(position: int) -> Cells:
        found, marks = _arrow_cells(table.column(position)), table.field(position).metadata or {}
        # A Polars Categorical lists its values as they came. Only an Enum has an order.
        return (
            replace(found, levels=None) if any(key.startswith(b"_PL_CATEGORICAL") for key in marks) else found
        )

    return DataTable(source, tuple(map(tidy, table.column_names)), np.arange(table.num_rows) + 1, cells)


def _without_views(table: pa.Table) -> pa.Table:
    """Polars holds text as views, from which Arrow cannot take rows."""

    def plain(kind: pa.DataType) -> pa.DataType:
        if pa.types.is_dictionary(kind):
            return pa.dictionary(kind.index_type, plain(kind.value_type), kind.ordered)
        if pa.types.is_large_list(kind):
            return pa.large_list(plain(kind.value_type))
        if pa.types.is_struct(kind):
            return pa.struct([field.with_type(plain(field.type)) for field in kind])
        if pa.types.is_binary_view(kind):
            return pa.large_binary()
        return pa.large_string() if pa.types.is_string_view(kind) else kind

    schema = pa.schema([field.with_type(plain(field.type)) for field in table.schema], table.schema.metadata)
    return table if schema == table.schema else table.cast(schema)


def frame_to_arrow(frame: Any) -> pa.Table:
    """A copy of a pandas DataFrame, a mapping of columns, or any table that exports Arrow, as Polars does."""
    try:
        if isinstance(frame, Mapping):
            frame = pd.DataFrame(frame)
        if not isinstance(frame, pd.DataFrame):
            shared = _without_views(pa.table(frame.collect() if hasattr(frame, "collect") else frame))
            return shared.take(np.arange(len(shared)))
    except (TypeError, ValueError) as error:
        problem = f"The data, of type {type(frame).__name__}, cannot be read as a table ({error})."
        raise InputError(
            problem, remedy="Give a pandas or Polars DataFrame, or the path of a file."
        ) from error
    named = [name for name in frame.index.names if name is not None and name not in frame.columns]
    frame = (frame.reset_index(named) if named else frame).copy()  # Arrow would share the caller's memory
    names = [
        "_".join(filter(None, map(str, name))) if isinstance(name, tuple) else str(name) for name in frame
    ]
    return pa.table([_from_pandas(column) for _, column in frame.items()], names=names)


def _from_pandas(column: pd.Series) -> pa.Array:
    if isinstance(column.dtype, pd.CategoricalDtype):
        levels = pa.array(
            [level_label(v) if isinstance(v, Real) else _text(v) for v in column.cat.categories], pa.string()
        )
        codes = column.cat.codes.to_numpy()
        return pa.DictionaryArray.from_arrays(codes, levels, mask=codes < 0, ordered=column.cat.ordered)
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.start_time
    elif isinstance(column.dtype, pd.SparseDtype):
        column = column.sparse.to_dense()
    if not isinstance(column.dtype, pd.IntervalDtype):
        with suppress(pa.ArrowException, OverflowError):
            return pa.array(column, from_pandas=True)
    # Mixed objects become text, which is judged only if the column is used.
    return pa.array(
        [None if absent else str(v) for v, absent in zip(column, column.isna(), strict=True)], pa.string()
    )


def _text(level: Any) -> str:
    return str(level).removesuffix(" 00:00:00") if isinstance(level, pd.Timestamp) else str(level)


def _arrow_cells(values: pa.ChunkedArray) -> Cells:
    if not pa.types.is_dictionary(values.type):
        return Cells(values, typed=True)
    chunks = values.unify_dictionaries().chunks
    levels = chunks[0].dictionary.cast(pa.string()) if chunks else pa.array([], pa.string())
    text = pa.chunked_array([levels.take(chunk.indices) for chunk in chunks], pa.string())
    return Cells(text, True, tuple(levels.drop_null().to_pylist()), values.type.ordered)


def read_labelled(path: Path, options: DataSpec) -> DataTable:
    """The codes that SPSS, Stata or SAS declare as missing are missing."""
    import pyreadstat

    suffix = path.suffix.lower()
    settings: dict[str, Any] = {"encoding": options.encoding} if options.encoding and suffix != ".por" else {}
    readers: dict[str, Any] = {
        ".sav": pyreadstat.read_sav,
        ".zsav": pyreadstat.read_sav,
        ".por": pyreadstat.read_por,
        ".dta": pyreadstat.read_dta,
        ".xpt": pyreadstat.read_xport,
        ".sas7bdat": pyreadstat.read_sas7bdat,
    }
    frame, meta = readers[suffix](str(path), **settings)
    labels = dict(meta.variable_value_labels)
    if catalog := sas_catalog(path):
        formats = pyreadstat.read_sas7bcat(str(catalog), **settings)[1].value_labels
        labels |= {name: formats[key] for name, key in meta.variable_to_label.items() if key in formats}

    def cells(position: int) -> Cells:
        values = pa.chunked_array([pa.array(frame.iloc[:, position], from_pandas=True)])
        return with_labels(_arrow_cells(values), labels.get(frame.columns[position], {}))

    return DataTable(path, tuple(tidy(name) for name in frame.columns), np.arange(len(frame)) + 1, cells)


def sas_catalog(path: Path) -> Path | None:
    """SAS keeps value labels in a second file."""
    beside = (path.with_suffix(".sas7bcat"), path.with_name("formats.sas7bcat"))
    return next((file for file in beside if path.suffix.lower() == ".sas7bdat" and file.is_file()), None)


def with_labels(cells: Cells, labels: Mapping[Any, str]) -> Cells:
    """The cells with those value labels that can apply to them."""
    # Stata also labels its missing codes, such as ".a", which no cell holds once read.
    is_text = pa.types.is_string(cells.values.type) or pa.types.is_large_string(cells.values.type)
    kept = {code: str(label) for code, label in labels.items() if isinstance(code, str) == is_text}
    return replace(cells, value_labels=kept)
