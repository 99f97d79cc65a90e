"""Separation among categories, as that of a binary response: each row gives margins that are linear in the
parameters, and its likelihood never falls in a direction along which none of them does."""

import numpy as np

from bglm_cli.arrays import Array
from bglm_cli.model.rows import Rows
from bglm_cli.model.submodel import Submodel

_MOST_CELLS = 5e7

Margins = tuple[Array, Array, Array]  # the matrix; its columns' parameters; which of those are intercepts


def is_ones(matrix: Array) -> Array:
    return (matrix.min(axis=0, initial=1) == 1) & (matrix.max(axis=0, initial=1) == 1)


def category_margins(submodel: Submodel, rows: Rows) -> Margins | None:
    """None for other responses, for non-linear formulas, and for tables too large to search."""
    response, y = submodel.response, rows.outcomes[submodel.name].y
    keys = [submodel.predicted[dpar.name] for dpar in response.dpars if dpar.is_mean]
    means = [rows.predictors[key] for key in keys if isinstance(key, str)]
    n_categories, width = len(response.categories), sum(len(mean.coefficients) for mean in means)
    if (
        len(means) < len(keys)
        or len(rows) * (2 if response.thresholds else n_categories) * width > _MOST_CELLS
    ):
        return None
    if response.thresholds:
        return _ordinal(
            means[0].matrix, means[0].coefficients, submodel.vectors["thresholds"], y.astype(int) - 1
        )
    if response.family.kind not in ("categorical", "multinomial"):
        return None
    # The log odds of each chosen category against each other one. The reference has no columns.
    row, chosen = np.nonzero(y if y.ndim == 2 else np.eye(n_categories)[y.astype(int) - 1])
    row, chosen = np.repeat(row, n_categories - 1), np.repeat(chosen, n_categories - 1)
    other = (chosen + 1 + np.arange(len(row)) % (n_categories - 1)) % n_categories
    own = [k for k in range(n_categories) if k != response.family.reference_index]
    signs = [(chosen == k).astype(float) - (other == k) for k in own]
    return (
        np.hstack([sign[:, None] * mean.matrix[row] for sign, mean in zip(signs, means, strict=True)]),
        np.concatenate([mean.coefficients for mean in means]),
        np.concatenate([is_ones(mean.matrix) for mean in means]),
    )


def _ordinal(matrix: Array, coefficients: Array, thresholds: tuple[int, ...], category: Array) -> Margins:
    """A row lies below the threshold above it and above the one below it, and thresholds stay in order."""
    unit, below, above = np.eye(len(thresholds)), category < len(thresholds), category > 0
    margins = [
        np.hstack([-matrix[below], unit[category[below]]]),
        np.hstack([matrix[above], -unit[category[above] - 1]]),
        np.hstack([np.zeros((len(unit) - 1, matrix.shape[1])), np.diff(unit, axis=0)]),
    ]
    indices = np.append(coefficients, thresholds).astype(int)
    return np.vstack(margins), indices, np.arange(len(indices)) >= len(coefficients)
