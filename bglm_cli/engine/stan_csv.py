"""Read CmdStan's output in blocks of rows, at a cost per number that does not grow with the width."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from bglm_cli.arrays import Array

FULL_PRECISION = "sig_figs=17"  # enough to bring back every double exactly

_BLOCK_BYTES = 8 * 2**20
_WORTH_ARROW_BYTES = 2**18


def read_blocks(path: Path) -> Iterator[tuple[list[str], Array]]:
    """The column names with each block. A last line that was cut short is left out."""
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
