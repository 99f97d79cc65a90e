"""Merging rows that the model cannot tell apart, and sorting them into runs that Stan takes in one call."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from bglm_cli.arrays import Array
from bglm_cli.model.model import Model
from bglm_cli.model.rows import Rows

_WORTHWHILE = 0.8  # a larger share of distinct rows saves less than the extra runs cost


def row_classes(keys: Iterable[Array], n_rows: int, most: float) -> Array | None:
    """(N,) codes, equal just where all keys are; None as soon as there are more than `most` classes."""
    codes = np.zeros(n_rows, dtype=np.int64)
    for key in keys:
        own, distinct = pd.factorize(key, use_na_sentinel=False)
        codes, classes = pd.factorize(codes * len(distinct) + own)
        if len(classes) > most:
            return None
    return codes


def _keys(rows: Rows) -> Iterator[Array]:
    for outcome in rows.outcomes.values():
        for column in outcome.columns().values():
            yield from column.reshape(len(rows), -1).T
    for columns in rows.predictors.values():
        yield from columns.row_keys()


def collapse(model: Model) -> Rows:
    """Rows with the same total likelihood as the model's. Each outcome has weights."""
    rows = model.rows
    kept, counts = np.arange(len(rows)), np.ones(len(rows))
    if (codes := row_classes(_keys(rows), len(rows), _WORTHWHILE * len(rows))) is not None:
        counts = np.bincount(codes).astype(float)
        kept = np.empty(len(counts), dtype=int)
        kept[codes] = np.arange(len(rows))
    outcomes, order_by = {}, []
    for submodel in model.submodels:
        outcome = rows.outcomes[submodel.name].take(kept)
        weights = counts if outcome.weights is None else counts * outcome.weights
        outcomes[submodel.name] = replace(outcome, weights=weights)
        order_by += [weights, submodel.response.branches(outcome)]
    order = np.lexsort(order_by)
    return Rows(
        {key: columns.take(kept[order]) for key, columns in rows.predictors.items()},
        {name: outcome.take(order) for name, outcome in outcomes.items()},
    )
