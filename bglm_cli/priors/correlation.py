"""Correlation matrices as partial correlations, under which an LKJ prior is a product of betas.

Lewandowski, Kurowicka and Joe (2009). Pairs run (1, 0), (2, 0), (2, 1), ...: the lower triangle by rows.
"""

import numpy as np

from bglm_cli.arrays import Array
from bglm_cli.errors import InputError, Where
from bglm_cli.priors.distributions import numeric_arguments, prior_call
from bglm_cli.priors.kernels import BETA
from bglm_cli.priors.prior import Prior

STAN_CORRELATION_ROOT = """\
// The Cholesky factor of a correlation matrix. `partial` locates its partial correlations in `value`,
// for the lower triangle by rows; 0 stands for an uncorrelated pair.
matrix correlation_root(vector value, array[] int partial, int n) {
  matrix[n, n] root = rep_matrix(0, n, n);
  int pair = 0;
  for (i in 1:n) {
    real left = 1;
    for (j in 1:(i - 1)) {
      pair += 1;
      if (partial[pair] > 0) {
        root[i, j] = value[partial[pair]] * left;
        left *= sqrt(1 - square(value[partial[pair]]));
      }
    }
    root[i, i] = left;
  }
  return root;
}"""


def pairs(size: int) -> list[tuple[int, int]]:
    """The (row, column) of each entry below the diagonal, row by row."""
    return [(row, column) for row in range(size) for column in range(row)]


def correlation_root(values: Array, partials: tuple[int, ...], size: int) -> Array:
    """(S, size, size) Cholesky factors; `partials` index the columns of `values`, -1 for no correlation."""
    root = np.tile(np.eye(size), (len(values), 1, 1))
    for (row, column), index in zip(pairs(size), partials, strict=True):
        if index >= 0:
            root[:, row, column] = values[:, index] * root[:, row, row]
            root[:, row, row] *= np.sqrt(1 - values[:, index] ** 2)
    return root


def lkj_shape(text: str, where: Where) -> float:
    """The eta of a prior written lkj(eta)."""
    call = prior_call(text, where)
    if call.function != "lkj":
        raise InputError(f"'{text}' is not a prior for correlations", where, "Write lkj(eta), as in lkj(2).")
    return numeric_arguments(call, ("eta",), text, where)[0]


def lkj_partial(text: str, eta: float, size: int, column: int) -> Prior:
    """The prior of a partial correlation in `column`. Column 0 gives that of any correlation by itself."""
    shape = eta + (size - 2 - column) / 2
    return Prior(text, BETA, (shape, shape, -1.0, 1.0), -1.0, 1.0)
