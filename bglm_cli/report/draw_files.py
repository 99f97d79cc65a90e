"""Files too large to hold in memory, written a piece at a time: CSV, Parquet and netCDF."""

import io
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from bglm_cli.analysis.export import ExportedVariable
from bglm_cli.arrays import Array
from bglm_cli.posterior.fit import Fit
from bglm_cli.report.finding import TableColumns, columns_of
from bglm_cli.report.formats import arrow_table

CHUNK_ROWS = 125  # one block of predictions, at the default number of draws


def stream_csv(tables: Iterable[pa.Table], path: Path) -> None:
    """Write draws as CSV, block by block."""
    from pyarrow.csv import WriteOptions, write_csv

    with path.open("wb") as stream:
        for number, table in enumerate(tables):
            write_csv(table, stream, WriteOptions(include_header=not number))


def long_table(labels: TableColumns, picks: Array, lines: TableColumns) -> pa.Table:
    """Each line beside the row of labels that it picks."""
    left, right = arrow_table(labels).take(picks), arrow_table(lines)
    return pa.table([*left.columns, *right.columns], [*left.column_names, *right.column_names])


def named_draw_tables(
    named: Iterable[tuple[Mapping[str, Any], Array]], fit: Fit
) -> Iterator[tuple[TableColumns, Array, TableColumns]]:
    """The arguments of `long_table`, for quantities that each have labels and (S,) draws."""
    rows = list(named)
    # Effects may differ in their columns, and in the types of a column that they share.
    labels = columns_of(label for label, _ in rows)
    for name, cells in labels.items():
        if len({isinstance(cell, str) for cell in cells if cell is not None}) > 1:
            labels[name] = [None if cell is None else str(cell) for cell in cells]
    for first in range(0, len(rows), CHUNK_ROWS):
        draws = np.array([own for _, own in rows[first : first + CHUNK_ROWS]])
        picks, positions = np.divmod(np.arange(draws.size), draws.shape[1])
        yield labels, first + picks, fit.draw_labels(positions) | {"value": draws.ravel()}


def stream_parquet(tables: Iterable[TableColumns], path: Path) -> None:
    """Write draws as Parquet, block by block."""
    from pyarrow.parquet import ParquetWriter

    with ExitStack() as stack:
        stream, writer = stack.enter_context(path.open("wb")), None
        for table in map(pa.table, tables):
            # Draws neither repeat nor compress.
            options = {"use_dictionary": False, "compression": "none", "write_statistics": False}
            writer = writer or stack.enter_context(ParquetWriter(stream, table.schema, **options))
            writer.write_table(table)


class _PatientFile(io.FileIO):
    """A file that tells HDF5 of no failed write, since HDF5 crashes the process when it next closes one.

    After a failure it holds the writes in memory, where HDF5 can read them back, until the caller stops.
    """

    def __init__(self, path: Path) -> None:
        super().__init__(path, "w+")
        self.failure: OSError | None = None
        self._held: list[tuple[int, bytes]] = []

    def write(self, data: Any) -> int:
        start, content = self.tell(), memoryview(data).cast("B")
        try:
            while not self.failure and self.tell() < start + len(content):
                super().write(content[self.tell() - start :])
        except OSError as error:
            self.failure = error
        if self.failure:
            self._held.append((start, bytes(content)))
            self.seek(start + len(content))
        return len(content)

    def readinto(self, buffer: Any) -> int:
        start, into = self.tell(), memoryview(buffer).cast("B")
        count = super().readinto(into) or 0
        into[count:] = bytes(len(into) - count)
        for at, held in self._held:
            if (first := max(at, start)) < (last := min(at + len(held), start + len(into))):
                into[first - start : last - start] = held[first - at : last - at]
        return len(into)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.failure = self.failure or error
            return size or 0


def stream_netcdf(variables: Iterable[ExportedVariable], path: Path) -> None:
    """Write netCDF 4, in groups. Raises OSError if the disk fills."""
    import h5netcdf

    # Given Python's own file, HDF5 takes no lock, which network file systems refuse.
    with _PatientFile(path) as stream, h5netcdf.File(stream, "w") as file:
        for variable in takewhile(lambda _: not stream.failure, variables):
            group = file.groups.get(variable.group)
            if group is None:
                group = file.create_group(variable.group)
                group.attrs.update(variable.attributes)
            _write(group, replace(variable, pieces=takewhile(lambda _: not stream.failure, variable.pieces)))
    if stream.failure:
        raise stream.failure


def _write(group: Any, variable: ExportedVariable) -> None:
    import h5py

    variable = variable.with_legal_names()
    axes = {name: np.asarray(labels) for name, labels in variable.axes.items()}
    for name, labels in axes.items():
        if name not in group.dimensions:
            group.dimensions[name] = len(labels)
            is_text = labels.dtype.kind == "U"
            kind = h5py.string_dtype() if is_text else labels.dtype
            group.create_variable(name, (name,), kind, labels.astype(object) if is_text else labels)
    name, shape = variable.name, [len(labels) for labels in axes.values()]
    # The pieces are blocks of the third axis, so chunks of it are written once each.
    chunks = (1, min(shape[1], 10_000), min(shape[2], CHUNK_ROWS), *shape[3:]) if len(shape) > 2 else None
    dtype = np.int8 if variable.dtype is bool else variable.dtype
    stored = group.create_variable(name, tuple(axes), dtype, chunks=chunks)
    if variable.dtype is bool:
        stored.attrs["dtype"] = "bool"  # netCDF has no such type, and xarray restores it from this
    for index, values in variable.pieces:
        stored[index] = np.asarray(values, dtype)
