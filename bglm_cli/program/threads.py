"""Splitting a large likelihood into chunks of rows, which spare cores evaluate side by side.

The chunks depend on the data alone, and `reduce_sum_static` adds them in a fixed order, so that the draws
are the same on any number of cores.
"""

from collections.abc import Sequence
from textwrap import fill, indent

import numpy as np

from bglm_cli.stan import Datum, Fragment

_LEAST_ROWS = 50_000  # below this, threads cost more than they save
_LEAST_CHUNK_ROWS = 8_000
_MOST_CHUNKS = 64


def chunk_count(n_rows: int, n_effects: int) -> int:
    """Each chunk takes its own copy of all the effects, so it must hold more rows than that."""
    if n_rows < _LEAST_ROWS:
        return 1
    most = min(_MOST_CHUNKS, n_rows // max(_LEAST_CHUNK_ROWS, 1.5 * n_effects))
    return 2 ** int(np.log2(max(1, most)))


def _unsized(datum: Datum) -> str:
    if datum.type.startswith("array"):
        return f"array[{',' * (np.ndim(datum.value) - 1)}] {datum.type.rpartition(' ')[2]}"
    return datum.type.partition("[")[0]


def _listed(items: Sequence[str]) -> str:
    joined = ", ".join(item.replace(" ", "\0") for item in items)  # lines break between items only
    return "\n" + indent(fill(joined, 100, break_long_words=False), "    ").replace("\0", " ")


def _arguments(first: Sequence[str], vectors: Sequence[str], data: Sequence[Datum]) -> str:
    return _listed(
        [*first, *(f"vector {v}" for v in vectors), *(f"data {_unsized(d)} {d.name}" for d in data)]
    )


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
        at, kind = f"at[{len(starts)}, ", _unsized(datum)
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
    own = chunks[0].data
    shared = [layout[1], *(datum for datum in data if any(datum.name == each.name for each in own))]
    variables = ["value", "effects"] if has_effects else ["value"]
    body = indent("\n".join(chunks[0].statements).replace("target +=", "log_likelihood +="), "  ")
    chunk = f"""\
// The log likelihood of one chunk of rows.
real chunk_lpmf({_arguments(["int chunk"], variables, own)}) {{
  real log_likelihood = 0;
{body}
  return log_likelihood;
}}"""
    several = f"""\
real chunks_lpmf({_arguments(["array[] int chunks", "int start", "int end"], variables, shared)}) {{
  real log_likelihood = 0;
  for (c in chunks) log_likelihood += chunk_lupmf(c |{_listed([*variables, *passed])});
  return log_likelihood;
}}"""
    arguments = ["linspaced_int_array(n_chunks, 1, n_chunks)", "1", *variables, *(d.name for d in shared)]
    statement = f"target += reduce_sum_static(chunks_lupmf,{_listed(arguments)});"
    return Fragment((*chunks[0].functions, chunk, several), (*layout, *data), (statement,))
