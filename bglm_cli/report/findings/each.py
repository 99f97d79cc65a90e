"""The figures of `run --each`: one coefficient across all the models."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from bglm_cli.report.finding import ROWS_PER_PAGE, Figure, paged
from bglm_cli.report.prose.wording import percent
from bglm_cli.spec.schema import SummarySpec

MOST_TERMS = 12


def shared_terms(names: Sequence[Sequence[str]], values: Sequence[Mapping[str, str]]) -> list[list[str]]:
    """Each model's parameters, with `$NAME` back in those that the other models lack."""
    counts = Counter(name for own in names for name in own)

    def term(name: str, filled: Mapping[str, str]) -> str:
        for variable, value in filled.items() if counts[name] < sum(map(bool, names)) else ():
            name = re.sub(rf"(?<![^\W_]){re.escape(value)}", f"${variable}", name)
        return name

    return [[term(name, filled) for name in own] for own, filled in zip(names, values, strict=True)]


def _label(row: Mapping[str, Any]) -> str:
    remarks = ["approximate"] * bool(row.get("approximate")) + ["failed a check"] * bool(row["status"])
    return row["model"] + f" ({', '.join(remarks)})" * bool(remarks)


def each_figures(rows: Sequence[Mapping[str, Any]], settings: SummarySpec) -> Iterator[Figure]:
    """A figure for each slope that several models have, with a row for each model."""
    slopes = [row for row in rows if row.get("term", "").startswith("b_") and "Intercept" not in row["term"]]
    counts = Counter(row["term"] for row in slopes)
    for number, term in enumerate([term for term in counts if counts[term] > 1][:MOST_TERMS], 1):
        items = [
            {"label": _label(row), "median": row["median"]}
            | dict.fromkeys(("low", "inner_low"), row["ci_low"])
            | dict.fromkeys(("high", "inner_high"), row["ci_high"])
            for row in slopes
            if row["term"] == term
        ]
        kind = f"{percent(settings.level)} {settings.interval_name}"
        note = f"Medians with {kind} intervals, each in its own model's units."
        data = {"note": note, "axis": "Coefficient, on the scale of its linear predictor"}
        figure = Figure(f"each_term{number}", "coefficients.intervals", f"{term} in each model", data)
        yield from paged(figure, items, ROWS_PER_PAGE)
