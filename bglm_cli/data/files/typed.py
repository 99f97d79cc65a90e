"""Formats that store types: Parquet, Feather, SPSS, Stata and SAS."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from bglm_cli.data.files.table import Cells, Table, tidy
from bglm_cli.spec.data import DataSpec


def read_arrow(path: Path, options: DataSpec, wanted: Collection[str]) -> Table:
    import pyarrow.feather
    import pyarrow.parquet

    if path.suffix.lower() in (".feather", ".arrow"):
        table = pyarrow.feather.read_table(path)
    else:
        table = pyarrow.parquet.ParquetFile(path).read()
    names = tuple(tidy(name) for name in table.column_names)
    return Table(path, names, np.arange(table.num_rows) + 1, lambda n: arrow_cells(table.column(n)))


def arrow_cells(values: pa.ChunkedArray) -> Cells:
    if not pa.types.is_dictionary(values.type):
        return Cells(values, typed=True)
    unified = values.unify_dictionaries()
    levels = (
        unified.chunk(0).dictionary.cast(pa.string()).drop_null().to_pylist() if unified.num_chunks else []
    )
    text = unified.cast(values.type.value_type).cast(pa.string())
    return Cells(text, True, tuple(levels), values.type.ordered)


def read_labelled(path: Path, options: DataSpec, wanted: Collection[str]) -> Table:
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
        return with_labels(arrow_cells(values), labels.get(frame.columns[position], {}))

    return Table(path, tuple(tidy(name) for name in frame.columns), np.arange(len(frame)) + 1, cells)


def sas_catalog(path: Path) -> Path | None:
    """SAS keeps value labels in a second file."""
    beside = (path.with_suffix(".sas7bcat"), path.with_name("formats.sas7bcat"))
    return next((file for file in beside if path.suffix.lower() == ".sas7bdat" and file.is_file()), None)


def with_labels(cells: Cells, labels: Mapping[Any, str]) -> Cells:
    # Stata also labels its missing codes, such as ".a", which no cell holds once read.
    is_text = pa.types.is_string(cells.values.type) or pa.types.is_large_string(cells.values.type)
    kept = {code: str(label) for code, label in labels.items() if isinstance(code, str) == is_text}
    return replace(cells, value_labels=kept)
