"""Merging rows that the model cannot tell apart, and sorting them into runs that Stan takes in one call."""

from dataclasses import replace

import numpy as np

from bglm_cli.model.model import Model
from bglm_cli.model.rows import Rows, distinct_rows


def collapse(model: Model) -> Rows:
    """Rows with the same total likelihood as the model's. Each outcome has weights."""
    rows = model.rows
    distinct = distinct_rows(rows)
    kept, counts = distinct.first, distinct.counts
    outcomes, order_by = {}, []
    for submodel in model.submodels:
        outcome = rows.outcomes[submodel.name].take(kept)
        weights = counts if outcome.weights is None else counts * outcome.weights
        outcomes[submodel.name] = replace(outcome, weights=weights)
        order_by += [weights, submodel.response.branches(outcome)]
    order = np.lexsort(order_by)
    return replace(rows.take(kept[order]), outcomes={name: own.take(order) for name, own in outcomes.items()})
