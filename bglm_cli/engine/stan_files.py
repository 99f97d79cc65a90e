"""CmdStan's files: the JSON that it reads, and the CSV that it writes."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from bglm_cli.arrays import Array

FULL_PRECISION = "sig_figs=17"  # enough to bring back every double exactly

_BLOCK_BYTES = 8 * 2**20
_WORTH_ARROW_BYTES = 2**18


def stan_json(values: Mapping[str, Any]) -> bytes:
    """A Stan data file. cmdstanpy's own writer is too slow for large tables."""
    plain = {name: _serialisable(value) for name, value in values.items()}
    return orjson.dumps(plain, option=orjson.OPT_SERIALIZE_NUMPY)


def _serialisable(value: Any) -> Any:
    array = np.asarray(value)
    if array.size == 0:
        return []  # stands for any shape with a zero in it
    array = array.astype(np.int64 if array.dtype.kind in "biu" else np.float64, order="C", copy=False)
    if np.isfinite(array).all():
        return array if array.ndim else array.item()
    named = array.astype(object)  # orjson would write null
    named[np.isposinf(array)] = "Inf"
    named[np.isneginf(array)] = "-Inf"
    named[np.isnan(array)] = "NaN"
    return named.tolist()


def read_blocks(path: Path) -> Iterator[tuple[list[str], Array]]:
    """Blocks of rows with the column names, at a cost per number that does not grow with the width.

    A last line that was cut short is left out.
    """
    with path.open("rb", buffering=2**20) as file:
        header = next((line for line in file if not line.startswith(b"#")), b"")
        names = header.decode().strip().split(",")
        while lines := file.readlines(_BLOCK_BYTES):
            rows = [line for line in lines if line.endswith(b"\n") and not line.startswith((b"#", b"\n"))]
            if rows:
                yield names, _numbers(b"".join(rows).replace(b",", b"\n")).reshape(len(rows), len(names))


def _numbers(column: bytes) -> Array:
    if len(column) < _WORTH_ARROW_BYTES:
        return np.array(column.split(), dtype=np.float64)
    # As one long column: Arrow is slow on wide tables, but parses fast and lets other threads run.
    import pyarrow
    from pyarrow import csv

    table = csv.read_csv(
        pyarrow.BufferReader(column),
        csv.ReadOptions(column_names=["value"], use_threads=False),
        convert_options=csv.ConvertOptions(column_types={"value": pyarrow.float64()}, null_values=[]),
    )
    return np.concatenate([np.from_dlpack(chunk) for chunk in table["value"].chunks])
