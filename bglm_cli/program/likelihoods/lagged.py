"""A Gaussian autoregression in Stan from sufficient statistics, so that a gradient costs nothing per row.

The residuals are A x, with A = (-X, -Z, r) and x = (b - estimate, effects, 1). An innovation is a weighted
sum of a few successive residuals, with weights that all the rows of one *kind* share. So the sum of their
squares needs only the quadratic forms of the cross-products of A's lags, within each kind.
"""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from bglm_cli.arrays import Array
from bglm_cli.families.log_space import LOG_ROOT_TWO_PI
from bglm_cli.model.likelihood import Independent
from bglm_cli.model.model import Model
from bglm_cli.model.rows import Rows
from bglm_cli.model.series import InSeries
from bglm_cli.program.levels import triangle
from bglm_cli.stan import Datum, Fragment, index_data
from bglm_cli.terms.autoregression import Lags, rows_before
from bglm_cli.terms.columns import Columns
from bglm_cli.terms.residual_covariance import ARMA_MOMENTS, BANDED_FACTOR, Banded, integer_data
from bglm_cli.terms.series import Layout
from bglm_cli.terms.stan_columns import sparse_data, times

_MOST_PER_ROW, _CHEAP = 5, 2000  # rows of the stacked cross-products

_REGRESSION = """\
matrix[1, n_lags] lag_weight = to_matrix(append_row(1, -value[ar_index])');
vector[1] innovation_sd = rep_vector(value[sigma_index], 1);"""
_COVARIANCE = """\
matrix[n_kinds, 3] series_factor = banded_factor(zeros_vector(n_kinds), {moments}, gap);
matrix[n_kinds, 2] lag_weight = append_col(ones_vector(n_kinds), -series_factor[:, 1]);
vector[n_kinds] innovation_sd = value[sigma_index] * series_factor[:, 3];"""
_LIKELIHOOD = f"""\
// The normal likelihood, from the cross-products of lagged rows.
vector[n_columns] lagged_x = append_row(value[b_index] - estimate, {{rest}});
vector[n_forms * n_columns] products = {times("lagged", "lagged_x")};
int form = 0;
for (k in 1:n_kinds) {{{{
  real squares = 0;
  for (i in 1:n_lags) for (j in 1:i) {{{{
    squares += lag_weight[k, i] * lag_weight[k, j]
      * dot_product(lagged_x, segment(products, form * n_columns + 1, n_columns));
    form += 1;
  }}}}
  target += -kind_count[k] * (log(innovation_sd[k]) + {LOG_ROOT_TWO_PI})
    - 0.5 * squares / square(innovation_sd[k]);
}}}}"""


def stan_lagged(model: Model, rows: Rows) -> Fragment | None:
    """For one normal response with a linear mean, one sigma and ar(); unless its rows are the cheaper."""
    likelihood, *others = model.likelihoods
    if others or not isinstance(likelihood, Independent | InSeries) or len(rows.predictors) > 1:
        return None
    submodel, (columns,) = likelihood.submodel, rows.predictors.values()
    outcome = rows.outcomes[submodel.name]
    form = submodel.response.gaussian_form(outcome)
    is_normal = form and form.se is None and submodel.response.family.has_residuals
    if not (form and is_normal and isinstance(submodel.predicted["mu"], str)):
        return None
    weights = np.ones(len(rows)) if outcome.weights is None else outcome.weights
    if isinstance(likelihood, InSeries):
        structure, layout = likelihood.structure, rows.layouts[submodel.name]
        if columns.specials or not (isinstance(structure, Banded) and structure.is_markov):
            return None
        (kinds, gaps), (needed, moments) = structure.kinds(layout, False), structure.stan_shape("")
        statement, n_lags = _COVARIANCE.format(moments=moments), 2
        opening = needed + Fragment((ARMA_MOMENTS, BANDED_FACTOR), integer_data("gap", gaps), (statement,))
    elif len(columns.specials) == 1 and isinstance(lags := columns.specials[0], Lags) and not lags.term.ma:
        layout, kinds, n_lags = lags.layout, np.zeros(len(rows), dtype=int), len(lags.term.ar) + 1
        opening = Fragment((), (index_data("ar_index", "n_lags - 1", lags.term.ar),), (_REGRESSION,))
    else:
        return None
    n_columns, n_kinds = len(columns.coefficients) + model.n_effects + 1, kinds.max() + 1
    n_forms = n_kinds * len(triangle(n_lags))
    if n_forms * n_columns > _MOST_PER_ROW * len(rows) + _CHEAP:
        return None
    estimate, table = _table(columns, form.y, model.n_effects)
    by_kind = [weights * (kinds[layout.ranks] == kind) for kind in range(n_kinds)]
    shares = np.ones(len(rows)) if layout.shares is None else layout.shares
    data = (
        Datum("int", "K", len(estimate), "coefficients"),
        index_data("b_index", "K", columns.coefficients),
        Datum("int", "sigma_index", submodel.scalars["sigma"] + 1),
        Datum("vector[K]", "estimate", estimate, "by least squares"),
        Datum("int", "n_columns", n_columns),
        Datum("int", "n_lags", n_lags, "with the row itself"),
        Datum("int", "n_kinds", n_kinds, "of rows, by the gap before them"),
        Datum("int", "n_forms", n_forms),
        Datum("vector[n_kinds]", "kind_count", np.array(by_kind) @ shares),
    )
    products = _cross_products(table, layout, by_kind, n_lags)
    closing = _LIKELIHOOD.format(rest="append_row(effects, 1)" if model.blocks else "1")
    return (
        Fragment(data=data)
        + sparse_data("lagged", products, "n_forms * n_columns", "the cross-products, stacked")
        + opening
        + Fragment(statements=(closing,))
    )


def _table(columns: Columns, y: Array, n_effects: int) -> tuple[Array, sparse.csr_array]:
    """The estimate, which is taken off so that a large mean costs no precision; and A."""
    y = y if columns.offset is None else y - columns.offset
    lengths = np.linalg.norm(columns.matrix, axis=0) + 1e-300
    estimate = np.linalg.lstsq(columns.matrix / lengths, y, rcond=1e-10)[0] / lengths
    parts = -columns.matrix, -columns.sparse_effects(n_effects), (y - columns.matrix @ estimate)[:, None]
    return estimate, sparse.hstack([sparse.csr_array(part) for part in parts], format="csr")


def _cross_products(
    table: sparse.csr_array, layout: Layout, by_kind: Sequence[Array], n_lags: int
) -> sparse.csr_array:
    """For each kind's (N,) weights and each pair of lags. Before its series starts, a row is 0."""
    before, nothing, lagged = rows_before(layout), sparse.csr_array((1, table.shape[1])), [table]
    while len(lagged) < n_lags:
        lagged.append(sparse.vstack([lagged[-1], nothing], format="csr")[before])
    products = [
        lagged[i].T @ sparse.diags_array(weights * (1 if i == j else 2)) @ lagged[j]
        for weights in by_kind
        for i, j in triangle(n_lags)
    ]
    return sparse.vstack(products, format="csr")
