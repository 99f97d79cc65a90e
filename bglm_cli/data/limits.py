"""The size past which a design matrix is refused before any of it is built."""

from bglm_cli.errors import InputError
from bglm_cli.formula.deparse import deparse
from bglm_cli.formula.syntax import Node

MAX_COLUMNS = 10_000
MAX_BYTES = 8 * 2**30


def refuse_large_matrix(rows: int, columns: int, *largest: Node) -> None:
    """`largest` is the term that takes most of the columns."""
    if columns > MAX_COLUMNS or 8 * rows * columns > MAX_BYTES:
        count = f"{columns:,}" if columns < 10**15 else "over 10^15"
        term = ":".join(map(deparse, largest))
        raise InputError(
            f"'{term}' takes the design matrix to {count} columns of {rows:,} rows; "
            f"the limits are {MAX_COLUMNS:,} columns and {MAX_BYTES // 2**30} GiB.",
            largest[0].where,
            "A factor with many levels belongs in a group term, as in (1 | g).",
        )
