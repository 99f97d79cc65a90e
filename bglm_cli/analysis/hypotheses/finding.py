"""The tables, messages and plots of tested hypotheses."""

import math
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from bglm_cli.analysis.density import density_curve
from bglm_cli.analysis.finding import Figure, Finding, Row, Table, columns_of
from bglm_cli.analysis.hypotheses.coding import unevenly_coded
from bglm_cli.analysis.hypotheses.equality import SCALES
from bglm_cli.analysis.hypotheses.expression import Operand
from bglm_cli.analysis.hypotheses.factors import factor_text
from bglm_cli.analysis.hypotheses.prior_sums import exact_prior
from bglm_cli.analysis.hypotheses.statement import Statement
from bglm_cli.analysis.hypotheses.testing import FIELDS, Tester
from bglm_cli.analysis.summarise import summary_headings

_PANELS_PER_FIGURE = 12
_CAPTION = (
    "What the data did to each tested quantity. Where the posterior is lower than the prior at a point null, "
    "the data speak against that null; the ratio of the two heights is the Bayes factor."
)


def hypothesis_finding(statements: Sequence[Statement], tester: Tester) -> Finding:
    rows, spec = [tester.row(statement) for statement in statements], tester.quantities.fit.model.spec
    labelled = [row | {"label": statement.label} for statement, row in zip(statements, rows, strict=True)]
    saved = Table("hypothesis", "", {field: [row[field] for row in rows] for field in FIELDS})
    failures = [
        f"{row['label']}: {row['note']} More draws may mend it." for row in labelled if not row["reliable"]
    ]
    return Finding(
        "hypothesis",
        "Hypotheses",
        {"interval": spec.summary.interval, "hypotheses": rows},
        (saved, _estimates(labelled, spec.summary.interval), _inequalities(labelled), _points(labelled)),
        notes=tuple(_notes(labelled)),
        warnings=tuple(_coding_warnings(statements, rows, tester)),
        failures=tuple(failures),
        figures=partial(_figures, statements, rows, tester),
    )


def bayes_factor_text(row: Row) -> str | None:
    return _bounded(*(factor_text(row[f"log_bf10{side}"]) for side in ("", "_above", "_below")))


def _bounded(exact: str | None, above: str | None, below: str | None) -> str | None:
    return exact or (above and f"> {above}") or (below and f"< {below}")


def _printed(title: str, rows: Sequence[Row], headings: dict[str, str]) -> Table:
    """Columns that no row fills are left out."""
    columns = columns_of(rows)
    shown = {key: text for key, text in headings.items() if any(c is not None for c in columns.get(key, ()))}
    return Table("", title, {key: columns[key] for key in shown}, shown)


def _estimates(rows: Sequence[Row], interval: float) -> Table:
    lines = []
    for row in rows:
        rope = None if row["rope_low"] is None else f"[{row['rope_low']:.3g}, {row['rope_high']:.3g}]"
        lines.append(row | row["parts"][0] | {"rope": rope})
        lines += [part | {"label": ""} for part in row["parts"][1:]]
    headings = {"label": "Hypothesis", "estimand": "Estimate of", **summary_headings(interval)}
    rope_headings = {"rope": "ROPE", "rope_share": "In ROPE", "rope_decision": "HDI and ROPE"}
    return _printed("Estimates", lines, headings | rope_headings)


def _inequalities(rows: Sequence[Row]) -> Table:
    lines = []
    for row in (row for row in rows if row["probability"] is not None):
        odds = (row[f"posterior_odds{side}"] for side in ("", "_above", "_below"))
        text = _bounded(*(each and factor_text(math.log(each)) for each in odds))
        lines.append(row | {"odds": text, "factor": bayes_factor_text(row)})
    headings = {
        "label": "H1",
        "probability": "Probability",
        "odds": "Posterior odds",
        "prior_odds": "Prior odds",
    }
    headings |= {"factor": "BF10", "log_bf10_error": "MC error of log", "evidence": "Evidence"}
    return _printed("Inequalities, each against its complement", lines, headings)


def _points(rows: Sequence[Row]) -> Table:
    lines = [
        row
        | {"factor": bayes_factor_text(row)}
        | {name: factor_text(row[f"log_bf10_{name}"]) for name in SCALES}
        for row in rows
        if row["kind"] == "point" and row["log_bf10"] is not None
    ]
    headings = {"label": "H0", "factor": "BF10", "log_bf10": "log BF10", "log_bf10_error": "MC error"}
    headings |= {name: f"Prior x{factor:g}" for name, factor in SCALES.items()}
    return _printed("Point nulls, each against the fitted model", lines, headings | {"evidence": "Evidence"})


def _notes(rows: Sequence[Row]) -> Iterator[str]:
    for row in rows:
        is_weighed = row["kind"] == "point" and row["log_bf10"] is not None
        facts = [f"Prior: {row['prior']}." if row["prior"] else "", f"Method: {row['method']}."] * is_weighed
        if text := " ".join(filter(None, (*facts, row["note"]))):
            yield f"{row['label']}: {text}"
    if any(row["log_bf10_half"] is not None for row in rows):
        yield (
            "Prior x0.5, x2, x10: BF10 with the tested prior's scale so multiplied. A vaguer prior favours "
            "H0."
        )


def _coding_warnings(statements: Sequence[Statement], rows: Sequence[Row], tester: Tester) -> Iterator[str]:
    weighed = [statement for statement, row in zip(statements, rows, strict=True) if row["method"]]
    tested = {index for statement in weighed for index in tester.parameters(statement)}
    for factor in unevenly_coded(tester.quantities.fit.model, tested):
        yield (
            f"{factor} is treatment-coded, so its pairs of levels have unequal priors, and Bayes factors "
            "depend "
            f"on which level is the reference. Set data.factors.{factor}.contrasts to equal-prior to avoid "
            "that."
        )


def _figures(statements: Sequence[Statement], rows: Sequence[Row], tester: Tester) -> Iterator[Figure]:
    panels = [
        panel | {"title": statement.label, "factor": bayes_factor_text(row)}
        for statement, row in zip(statements, rows, strict=True)
        for subject, null in _subjects(statement)
        if (panel := _panel(statement, subject, null, row, tester))
    ]
    for page, first in enumerate(range(0, len(panels), _PANELS_PER_FIGURE), 1):
        data = {"panels": panels[first : first + _PANELS_PER_FIGURE], "caption": _CAPTION}
        yield Figure("hypothesis" + f"_{page}" * (page > 1), "hypotheses", "Prior and posterior", data)


def _subjects(statement: Statement) -> list[tuple[Operand, float]]:
    """What to draw, and where its estimand is 0: `sd > 2` reads better on the axis of sd than of sd - 2."""
    if statement.kind in ("estimate", "interval"):
        return [(statement.estimands[0], 0.0)]
    return [
        (each.left, each.right.number)
        if each.right.number and math.isfinite(each.right.number)
        else (each.difference, 0.0)
        for each in statement.comparisons
    ]


def _panel(statement: Statement, estimand: Operand, null: float, row: Row, tester: Tester) -> Row | None:
    quantities, draws = tester.quantities, tester.draws(estimand)
    exact = exact_prior(quantities.fit.model, quantities.linear(estimand))
    bounds = sorted(end * exact[1] + exact[2] for end in (exact[0].lower, exact[0].upper)) if exact else ()
    posterior = density_curve(draws, *bounds)
    if not len(posterior[0]):
        return None
    limits = [null + end for end in statement.limits or ()]
    marks = [] if statement.kind == "estimate" else [x for x in limits or [null] if math.isfinite(x)]
    low, high = min([posterior[0][0], *marks]), max([posterior[0][-1], *marks])
    x = np.linspace(low - 0.15 * (high - low), high + 0.15 * (high - low), 300)
    if exact:
        prior = x, np.exp(exact[0].log_density((x - exact[2]) / exact[1])) / abs(exact[1])
    else:
        prior = density_curve(estimand.evaluate(quantities.prior(estimand.names)))
    rope = None if row["rope_low"] is None else (null + row["rope_low"], null + row["rope_high"])
    found = {"posterior": posterior, "prior": prior, "marks": marks, "rope": rope, "limits": limits}
    return found | {"label": estimand.text, "range": (x[0], x[-1])}
