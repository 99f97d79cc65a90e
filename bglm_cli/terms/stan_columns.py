"""A linear predictor in the fast path's Stan, and the sparse matrices that it takes as data."""

import numpy as np
from scipy.sparse import csr_array

from bglm_cli.arrays import Array
from bglm_cli.stan import Datum, Fragment, index_data, join
from bglm_cli.terms.columns import Columns

_TIMES = """\
// A sparse matrix, in compressed rows, times x.
vector sparse_times(data vector entries, data array[] int columns, data array[] int starts, vector x) {
  if (size(entries) == 0) return zeros_vector(size(starts) - 1);
  return csr_matrix_times_vector(size(starts) - 1, size(x), entries, columns, starts, x);
}"""


def sparse_data(name: str, matrix: csr_array, n_rows: str, comment: str) -> Fragment:
    """A matrix in compressed rows as Stan data, with the function that multiplies by it."""
    matrix = csr_array(matrix)
    data = (
        Datum("int", f"{name}_size", matrix.nnz, comment),
        Datum(f"vector[{name}_size]", f"{name}_entries", matrix.data),
        Datum(f"array[{name}_size] int", f"{name}_columns", matrix.indices + 1),
        Datum(f"array[{n_rows} + 1] int", f"{name}_starts", matrix.indptr + 1),
    )
    return Fragment((_TIMES,), data)


def parts(name: str) -> str:
    """The matrix's three data, as arguments."""
    return f"{name}_entries, {name}_columns, {name}_starts"


def times(name: str, vector: str) -> str:
    """The Stan expression for the matrix times a vector."""
    return f"sparse_times({parts(name)}, {vector})"


def has_rest(columns: Columns) -> bool:
    """Whether there is more to it than X b."""
    return columns.offset is not None or bool(columns.effects or columns.specials)


def _distinct_loadings(matrix: csr_array) -> tuple[csr_array, Array]:
    """The distinct rows, and the (N,) position of each row among them."""
    marks = matrix @ np.random.default_rng(0).standard_normal(matrix.shape[1])
    _, first, kinds = np.unique(marks, return_index=True, return_inverse=True)
    kept = np.sort(first)
    positions = np.searchsorted(kept, first[kinds])
    if (matrix[kept[positions]] != matrix).nnz:  # rounding gave unlike rows one mark
        return matrix, np.arange(matrix.shape[0])
    return matrix[kept], positions


def stan_predictor(columns: Columns, label: str, n_effects: int, is_fused: bool = False) -> Fragment:
    """Declares `eta_<label>`; or, for a fused call, `rest_<label>`, which is all of it but X b."""
    fragment, lines, terms = Fragment(), [], []
    if len(columns.coefficients):
        data = (
            Datum("int", f"K_{label}", len(columns.coefficients)),
            Datum(f"matrix[n_rows, K_{label}]", f"X_{label}", columns.matrix, "the design matrix, centred"),
            index_data(f"b_{label}_index", f"K_{label}", columns.coefficients),
        )
        fragment += Fragment(data=data)
        lines.append(f"vector[K_{label}] b_{label} = value[b_{label}_index];")
        terms += [] if is_fused else [f"X_{label} * b_{label}"]
    if columns.offset is not None:
        fragment += Fragment(data=(Datum("vector[n_rows]", f"offset_{label}", columns.offset),))
        terms.append(f"offset_{label}")
    if columns.effects:
        loadings, positions = _distinct_loadings(columns.sparse_effects(n_effects))
        count = Datum("int", f"Z_{label}_rows", loadings.shape[0], "rows of one group often share theirs")
        fragment += Fragment(data=(count, index_data(f"Z_{label}_row", "n_rows", positions)))
        fragment += sparse_data(f"Z_{label}", loadings, count.name, "loadings on effects")
        terms.append(f"{times(f'Z_{label}', 'effects')}[Z_{label}_row]")
    target = f"rest_{label}" if is_fused else f"eta_{label}"
    if not is_fused or has_rest(columns):
        lines.append(f"vector[n_rows] {target} = {' + '.join(terms) or 'zeros_vector(n_rows)'};")
    specials = (part.stan(target, "n_rows", f"_{label}_{n}") for n, part in enumerate(columns.specials, 1))
    return fragment + Fragment(statements=("\n".join(lines),)) + join(specials)
