"""Plots of results whose commands draw none: predictions, and the priors alone."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from bglm_cli.report.finding import Figure, paged

if TYPE_CHECKING:
    from bglm_cli.analysis.predict.result import Predictions
    from bglm_cli.analysis.summary.priors import PriorSummary

MOST_ROWS = 40


def prediction_figures(found: "Predictions") -> Iterator[Figure]:
    """The intervals of the first rows, for each response."""
    columns, query = found.columns, found.predictor.query
    unit, *inputs = found.predictor.inputs
    named = [name for name in inputs if name in query.dataset.frame][:3] + ["category"] * (
        "category" in columns
    )
    for number, target in enumerate(query.targets):
        name = target.submodel.name
        own = np.flatnonzero(columns.get("response", np.full(len(columns[unit]), name)) == name)
        rows = own[:MOST_ROWS]
        data = {
            "labels": [
                ", ".join(
                    f"{key} {_brief(columns[key][row])}"
                    for key in (unit, *named)
                    if columns[key][row] is not None
                )
                for row in rows
            ],
            "median": columns["median"][rows],
            "lows": columns["ci_low"][None, rows],
            "highs": columns["ci_high"][None, rows],
            "levels": [found.predictor.copies[0].model.spec.summary.interval],
            "reference": None,
            "label": f"a new observation of {name}" if query.request.type == "new" else target.label(),
            "omitted": f"The first {MOST_ROWS} of {len(own):,} rows." * (len(own) > MOST_ROWS),
        }
        yield Figure(
            f"predict_{number + 1}" if number else "predict", "effects.intervals", "Predictions", data
        )


def _brief(cell: object) -> str:
    try:
        return f"{float(str(cell)):.4g}" if "." in str(cell) else str(cell)
    except ValueError:
        return str(cell)


def prior_figures(found: "PriorSummary") -> Iterator[Figure]:
    """A panel for each prior, with its density as stated: before any ordering."""
    priors = {parameter.name: parameter.prior for parameter in found.model.parameters}
    priors |= {each.name: each.marginal_prior for each in found.model.quantities if each.marginal_prior}
    items = []
    for row in found.priors[:MOST_ROWS]:
        prior, curve = priors[row.name], None
        if row.ci_low is not None and prior.constant is None:
            low, high = prior.quantile(np.array([0.002, 0.995]))
            grid = np.linspace(low, high, 400)
            curve = grid, np.exp(prior.log_density(grid))
        items.append((row.name, row.prior, curve))
    note = f"The first {MOST_ROWS} of {len(found.priors)} priors." * (len(found.priors) > MOST_ROWS)
    return paged(Figure("priors", "densities.priors", "Priors", {"note": note}), items)
