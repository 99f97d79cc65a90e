"""The means of all a response's categories as one matrix, so that the Stan text does not grow with them."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from bglm_cli.families.catalog.categorical import MEANS
from bglm_cli.families.values import StanValue
from bglm_cli.model.rows import Rows
from bglm_cli.model.submodel import Submodel
from bglm_cli.stan import Datum, Fragment, index_data
from bglm_cli.terms.columns import Columns
from bglm_cli.terms.stan_columns import has_rest, sparse_data, times


def stacked_keys(submodel: Submodel, rows: Rows) -> list[str]:
    """The keys of its categories' means, if all are linear in the same columns."""
    if not submodel.response.family.has_reference:
        return []
    means = [submodel.predicted[dpar.name] for dpar in submodel.response.dpars if dpar.is_mean]
    keys = [key for key in means if isinstance(key, str) and not rows.predictors[key].specials]
    matrices = [rows.predictors[key].matrix for key in keys]
    is_alike = all(np.array_equal(each, matrices[0]) and each.size for each in matrices)
    return keys if len(keys) == len(means) and is_alike else []


def stan_stacked(
    submodel: Submodel, means: Sequence[Columns], suffix: str, n_effects: int
) -> tuple[Fragment, dict[str, StanValue]]:
    """Declares the matrix of log odds, with a column for each category; or its parts, for a fused call."""
    matrix, s, reference = means[0].matrix, f"_means{suffix}", submodel.response.family.reference_index
    means = [*means[:reference], Columns(matrix, np.full(matrix.shape[1], -1)), *means[reference:]]
    indices = np.concatenate([each.coefficients for each in means]) + 1
    data = (
        Datum("int", f"n{s}", len(means), "categories"),
        Datum("int", f"K{s}", matrix.shape[1]),
        Datum(f"matrix[n_rows, K{s}]", f"X{s}", matrix, "the design matrix, centred"),
        index_data(f"b{s}_index", f"K{s} * n{s}", indices, "1 for the reference"),
    )
    coefficients = f"matrix[K{s}, n{s}] b{s} = to_matrix(append_row(0, value)[b{s}_index], K{s}, n{s});"
    fragment, terms = Fragment(data=data, statements=(coefficients,)), [f"X{s} * b{s}"]
    if not any(map(has_rest, means)) and submodel.response.fuses(submodel.predicted):
        return fragment, {MEANS: StanValue(f"eta{s}", glm=(f"X{s}", f"zeros_vector(n{s})", f"b{s}"))}
    if any(each.offset is not None for each in means):
        offsets = np.column_stack(
            [np.zeros(len(each)) if each.offset is None else each.offset for each in means]
        )
        fragment += Fragment(data=(Datum(f"matrix[n_rows, n{s}]", f"offset{s}", offsets),))
        terms.append(f"offset{s}")
    if any(each.effects for each in means):
        loadings = sparse.vstack([each.sparse_effects(n_effects) for each in means], format="csr")
        fragment += sparse_data(f"Z{s}", loadings, f"n_rows * n{s}", "loadings on effects")
        terms.append(f"to_matrix({times(f'Z{s}', 'effects')}, n_rows, n{s})")
    statement = f"matrix[n_rows, n{s}] eta{s} = {' + '.join(terms)};"
    return fragment + Fragment(statements=(statement,)), {MEANS: StanValue(f"eta{s}")}
