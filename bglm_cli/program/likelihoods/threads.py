"""Splitting a large likelihood into chunks of rows, which spare cores evaluate side by side.

The chunks depend on the data alone, and `reduce_sum_static` adds them in a fixed order, so that the draws
are the same on any number of cores.
"""

from collections.abc import Sequence

import numpy as np

from bglm_cli.model.rows import Rows
from bglm_cli.stan import Datum, Fragment, listed, summing_function

_LEAST_ROWS = 50_000  # below this, threads cost more than they save
_LEAST_CHUNK_ROWS = 8_000
_MOST_CHUNKS = 64


def chunk_count(n_rows: int, n_effects: int) -> int:
    """Each chunk takes its own copy of all the effects, so it must hold more rows than that."""
    if n_rows < _LEAST_ROWS:
        return 1
    most = min(_MOST_CHUNKS, n_rows // max(_LEAST_CHUNK_ROWS, 1.5 * n_effects))
    return 2 ** int(np.log2(max(1, most)))


def deal_rows(rows: Rows, n_effects: int) -> list[Rows]:
    """The chunks. Whole units are dealt in turn, so that each has its share of every run, and of the work."""
    units, count = rows.units, chunk_count(len(rows), n_effects)
    count = min(count, units.max() + 1)
    return [rows.take(np.flatnonzero(units % count == k)) for k in range(count)] if count > 1 else [rows]


def in_chunks(chunks: Sequence[Fragment], has_effects: bool) -> Fragment:
    """One fragment for the sum of several that differ only in their data, which are laid end to end."""
    data, passed, starts = [], [], []
    for alike in zip(*(chunk.data for chunk in chunks), strict=True):
        datum, values = alike[0], [np.asarray(each.value) for each in alike]
        if values[0].ndim == 0:
            data.append(Datum(f"array[n_chunks] {datum.type}", datum.name, np.array(values), datum.comment))
            passed.append(f"{datum.name}[c]")
            continue
        starts.append(np.cumsum([0, *map(len, values)]))
        at, kind = f"at[{len(starts)}, ", datum.unsized
        sizes = f"{at}n_chunks + 1]"
        if values[0].ndim == 2:
            data.append(Datum("int", f"{datum.name}_width", values[0].shape[1]))
            sizes += f", {datum.name}_width"
        declared = f"array[{sizes}] {kind.rpartition(' ')[2]}" if "array" in kind else f"{kind}[{sizes}]"
        data.append(Datum(declared, datum.name, np.concatenate(values), datum.comment))
        passed.append(f"{datum.name}[({at}c] + 1):{at}c + 1]]")
    layout = (
        Datum("int", "n_chunks", len(chunks), "of rows; each datum below holds one chunk's after another's"),
        Datum(f"array[{len(starts)}, n_chunks + 1] int", "at", np.array(starts), "where each chunk's begin"),
    )
    own = {datum.name for datum in chunks[0].data}
    shared = (layout[1], *(datum for datum in data if datum.name in own))
    variables = ["value", "effects"] if has_effects else ["value"]
    vectors = [f"vector {name}" for name in variables]
    chunk = summing_function("chunk_lpmf", ["int chunk", *vectors], chunks[0], "log_likelihood")
    loop = f"for (c in chunks) target += chunk_lupmf(c |{listed([*variables, *passed])});"
    sliced = ["array[] int chunks", "int start", "int end", *vectors]
    several = summing_function("chunks_lpmf", sliced, Fragment((), shared, (loop,)), "log_likelihood")
    arguments = ["linspaced_int_array(n_chunks, 1, n_chunks)", "1", *variables, *(d.name for d in shared)]
    statement = f"target += reduce_sum_static(chunks_lupmf,{listed(arguments)});"
    functions = (*chunks[0].functions, f"// The log likelihood of one chunk of rows.\n{chunk}", several)
    return Fragment(functions, (*layout, *data), (statement,))
