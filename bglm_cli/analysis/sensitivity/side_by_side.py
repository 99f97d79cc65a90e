"""Estimates and hypotheses under alternative priors, beside those of the fit."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain

from bglm_cli.analysis.finding import Figure, Finding, Row, Table, columns_of, rows_of
from bglm_cli.analysis.hypotheses.finding import bayes_factor_text
from bglm_cli.analysis.sensitivity.scaling import varying_names
from bglm_cli.analysis.summarise import summarise, summary_headings
from bglm_cli.errors import listing
from bglm_cli.posterior.fit import Fit

_ROWS_PER_FIGURE = 12
_CAPTION = (
    "Each parameter under each set of priors. Where the intervals agree, the conclusion owes little to them."
)


@dataclass(frozen=True)
class Variant:
    name: str
    changes: Mapping[str, str]
    fit: Fit
    hypotheses: Sequence[Row]
    failures: Sequence[str] = ()


def side_by_side(finding: Finding, variants: Sequence[Variant]) -> Finding:
    """Adds to the finding of power-scaling. The first variant is the fit itself."""
    names, interval = varying_names(variants[0].fit), variants[0].fit.model.spec.summary.interval
    own = [_estimates(variant, names, interval) for variant in variants]
    estimates = [
        {"priors": variant.name, **rows[name], "shift": (rows[name]["mean"] - base["mean"]) / base["sd"]}
        for name, base in own[0].items()
        for variant, rows in zip(variants, own, strict=True)
        if name in rows
    ]
    hypotheses = [
        {"priors": variant.name, **{key: cell for key, cell in row.items() if key != "parts"}}
        for rows in zip(*(variant.hypotheses for variant in variants), strict=True)
        for variant, row in zip(variants, rows, strict=True)
    ]
    printed = [
        row | {"label": row["name"] or row["hypothesis"], "factor": bayes_factor_text(row)}
        for row in hypotheses
    ]
    headings = {
        "name": "Parameter",
        "priors": "Priors",
        **summary_headings(interval),
        "shift": "Shift in SDs",
    }
    tested = {"label": "Hypothesis", "priors": "Priors", "mean": "Mean", "probability": "Probability"}
    tested |= {"factor": "BF10", "log_bf10_error": "MC error of log", "evidence": "Evidence"}
    tables = (
        Table("sensitivity_estimates", "Estimates under other priors", columns_of(estimates), headings),
        Table("sensitivity_hypotheses", "", columns_of(hypotheses)),
        Table("", "Hypotheses under other priors", columns_of(printed), tested),
    )
    alternatives = [
        {"name": v.name, "priors": v.changes, "parameters": list(rows.values()), "hypotheses": v.hypotheses}
        for v, rows in zip(variants, own, strict=True)
    ]
    changes = [
        f"{v.name}: {listing(f'{name} ~ {text}' for name, text in v.changes.items())}." for v in variants[1:]
    ]
    reasons = [f"{row['label']} ({row['priors']}): {row['note']}" for row in printed if not row["reliable"]]
    return replace(
        finding,
        json={**finding.json, "alternatives": alternatives},
        tables=(*finding.tables, *(table for table in tables if len(table))),
        notes=(*(note for note in finding.notes if "--refit" not in note), *changes),
        failures=(*(f"{v.name}: {failure}" for v in variants for failure in v.failures), *reasons),
        figures=lambda: chain(finding.figures(), _figures(list(own[0]), estimates, interval)),
    )


def _estimates(variant: Variant, names: Sequence[str], interval: float) -> dict[str, Row]:
    known = [name for name in names if name in variant.fit.quantities]
    draws = variant.fit.draws(known).reshape(len(known), len(variant.fit.state))
    return {row["name"]: row for row in rows_of({"name": known, **summarise(draws, interval)})}


def _figures(names: Sequence[str], estimates: Sequence[Row], interval: float) -> Iterator[Figure]:
    for page, first in enumerate(range(0, len(names), _ROWS_PER_FIGURE), 1):
        rows = [row for row in estimates if row["name"] in names[first : first + _ROWS_PER_FIGURE]]
        data = {"estimates": rows, "interval": interval, "caption": _CAPTION}
        name = "sensitivity_alternatives" + f"_{page}" * (page > 1)
        yield Figure(name, "alternatives", "Estimates under other priors", data)
