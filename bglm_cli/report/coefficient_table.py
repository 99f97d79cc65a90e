"""Several models' parameters side by side."""

from collections.abc import Mapping
from typing import Any

from bglm_cli.report.document import Cell, TableElement
from bglm_cli.report.finding import TableColumns
from bglm_cli.report.prose.wording import percent, with_interval
from bglm_cli.terms.parameters import KINDS

Fits = Mapping[str, Mapping[str, Any]]  # by label, as `bglm fit --json` prints each
FIELDS = ("median", "mean", "sd", "ci_low", "ci_high")


def _rows_by_name(fits: Fits) -> dict[str, dict[str, Mapping[str, Any]]]:
    """Parameter, then model. Parameters run in the order of a summary."""
    rows: dict[str, dict[str, Mapping[str, Any]]] = {}
    for kind in (kind for kind in KINDS if kind != "centered"):
        for label, fit in fits.items():
            for row in (row for row in fit["parameters"] if row["kind"] == kind):
                rows.setdefault(row["name"], {})[label] = row
    return rows


def coefficient_columns(fits: Fits) -> TableColumns:
    """At full precision, for CSV."""
    rows = _rows_by_name(fits)
    return {"name": list(rows)} | {
        f"{label}: {field}": [by_model.get(label, {}).get(field) for by_model in rows.values()]
        for label in fits
        for field in FIELDS
    }


def coefficient_grid(fits: Fits) -> TableElement:
    """Rounded medians and intervals, a column for each model."""
    texts = [
        [name, *(_estimate(by_model.get(label)) for label in fits)]
        for name, by_model in _rows_by_name(fits).items()
    ]
    models = [fit["model"] for fit in fits.values()]
    texts += [
        ["Response", *(", ".join(each["name"] for each in model["responses"]) for model in models)],
        [
            "Family",
            *(", ".join(f"{r['family']} ({r['links']['mu']})" for r in m["responses"]) for m in models),
        ],
        ["Rows", *(f"{model['data']['rows_used']:,}" for model in models)],
    ]
    if not all(fit["diagnostics"]["passed"] for fit in fits.values()):
        texts.append(
            ["Converged", *("yes" if fit["diagnostics"]["passed"] else "NO" for fit in fits.values())]
        )
    levels = [percent(fit["interval"]) for fit in fits.values()]
    if len(set(levels)) > 1:
        texts.append(["Interval", *levels])
    stage = "Prior" if all(fit["sampler"]["prior_only"] for fit in fits.values()) else "Posterior"
    note = f"{stage} medians, with {' or '.join(dict.fromkeys(levels))} equal-tailed intervals."
    cells = [[Cell(text) for text in row] for row in texts]
    return TableElement("", ["", *fits], [False, *[True] * len(fits)], cells, note)


def _estimate(row: Mapping[str, Any] | None) -> str:
    if row is None or None in (ends := (row["median"], row["ci_low"], row["ci_high"])):
        return ""
    return with_interval(*ends)
