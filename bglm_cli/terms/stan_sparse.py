"""Sparse matrices as Stan data."""

from scipy.sparse import csr_array

from bglm_cli.stan import Datum, Fragment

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
