"""The checks' numbers as a table, with a warning for each surprise and a failure for each gate."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from bglm_cli.analysis.finding import Columns, Finding, Row, Table, rows_of
from bglm_cli.analysis.ppcheck.figures import check_figures
from bglm_cli.analysis.ppcheck.plan import Check
from bglm_cli.analysis.ppcheck.running import Progress, Result, run_checks
from bglm_cli.analysis.summarise import summarise, summary_headings
from bglm_cli.errors import listing
from bglm_cli.posterior.fit import Fit
from bglm_cli.posterior.targets import has_autoregression

SURPRISE = 0.01  # a tail probability below this, shared among a check's groups, is flagged
FIELDS = (
    "check", "type", "response", "stat", "group", "level", "statistic", "observed", "replicated",
    "replicated_low", "replicated_high", "interval", "p_greater", "tail_probability", "coverage",
    "replicates", "flagged", "min_tail", "min_coverage", "passed",
)  # fmt: skip
_ADVICE = {
    "dispersion": "For counts that vary too much, try negbinomial or beta_binomial, or add group effects.",
    "zeros": "For too many zeros, try a zero_inflated_ or hurdle_ family.",
    "skew": "Try a skewed family, such as lognormal, gamma or skew_normal.",
}


def ppcheck_finding(
    copies: Sequence[Fit], checks: Sequence[Check], progress: Progress = lambda *_: None
) -> Finding:
    """`copies` holds the fit, or the fit of each imputed copy of the data."""
    fit = copies[0]
    results = run_checks(copies, checks, progress)
    judged = {result: [_judged(result, row) for row in result.rows] for result in results}
    rows = [row for own in judged.values() for row in own]
    document, tables = {"prior": fit.prior_only, "checks": rows}, [_table(rows)]
    document["flagged"] = any(row["flagged"] for row in rows)
    if fit.prior_only:
        interval = fit.model.spec.summary.interval
        columns: Columns = {
            "name": fit.names,
            **summarise(fit.draws(fit.names).reshape(len(fit.names), -1), interval),
        }
        shown = {"name": "Parameter", "median": "Median", **summary_headings(interval)}
        tables.insert(0, Table("ppcheck_parameters", "Draws from the prior", columns, shown))
        document["parameters"] = rows_of(columns)
    return Finding(
        "ppcheck",
        f"{'Prior' if fit.prior_only else 'Posterior'} predictive checks",
        document,
        tuple(tables),
        notes=tuple(dict.fromkeys(_notes(results, len(copies)))),
        warnings=tuple(text for result, own in judged.items() for text in _warnings(result, own)),
        failures=tuple(text for result, own in judged.items() for text in _failures(result, own)),
        figures=partial(check_figures, results, fit.prior_only),
    )


def _judged(result: Result, numbers: Row) -> Row:
    check, spec = result.check, result.check.spec
    tail, coverage = numbers.get("tail_probability"), numbers.get("coverage")
    is_resolved = numbers["replicates"] * SURPRISE >= 1
    gates = [(tail, spec.min_tail), (coverage, spec.min_coverage)]
    verdicts = [value >= least for value, least in gates if least and value is not None]
    return dict.fromkeys(FIELDS) | numbers | {
        "check": check.label,
        "type": spec.type,
        "response": check.submodel.name,
        "stat": ", ".join(spec.stat) or None,
        "flagged": is_resolved and tail is not None and tail < SURPRISE / len(result.panels),
        "passed": all(verdicts) if verdicts else None,
        **spec.model_dump(include={"group", "interval", "min_tail", "min_coverage"}),
    }  # fmt: skip


def _table(rows: list[Row]) -> Table:
    columns = {name: [row[name] for row in rows] for name in FIELDS}
    shown = {
        "response": "Response" * (len(set(columns["response"])) > 1),
        "check": "Check",
        "level": "Group" * any(columns["level"]),
        "statistic": "Statistic",
        "observed": "Data",
        "replicated": "Replicates",
        "replicated_low": "low",
        "replicated_high": "high",
        "tail_probability": "Tail",
        "flagged": "Flagged",
        "passed": "Passed" * any(verdict is not None for verdict in columns["passed"]),
    }
    return Table("ppcheck", "Checks", columns, {name: heading for name, heading in shown.items() if heading})


def _described(result: Result, rows: Sequence[Row]) -> str:
    """The worst of some rows, in words."""
    worst = min(rows, key=lambda row: (row["tail_probability"], row["coverage"] or 0))
    where = f" in {listing(dict.fromkeys(row['level'] for row in rows), 5)}" if worst["group"] else ""
    within = f" for {worst['level']}" if worst["group"] else ""
    return (
        f"{result.check.label} of {worst['response']}{where}: the {worst['statistic']}{within} is "
        f"{worst['observed']:.3g} in the data and {worst['replicated']:.3g} under the model "
        f"(tail probability {worst['tail_probability']:.3g})."
    )


def _advice(result: Result) -> str:
    if result.sample.fit.prior_only:
        return "The priors make data like these unlikely: check their location and scale."
    general = "Look at its plot, and consider another family or more terms."
    return next((_ADVICE[name] for name in result.check.spec.stat if name in _ADVICE), general)


def _warnings(result: Result, rows: Sequence[Row]) -> Iterator[str]:
    if flagged := [row for row in rows if row["flagged"] and row["passed"] is not False]:
        yield f"{_described(result, flagged)} {_advice(result)}"
    if undefined := [row["level"] or "these data" for row in rows if row["tail_probability"] is None]:
        yield f"{result.check.label} is undefined for {listing(dict.fromkeys(undefined), 5)}."
    if unreliable := sum(row.get("high_pareto_k", 0) for row in rows):
        yield f"{result.check.label}: {unreliable:,} row(s) have a high Pareto k. `bglm compare` lists them."


def _failures(result: Result, rows: Sequence[Row]) -> Iterator[str]:
    gates = result.check.spec.model_dump(include={"min_tail", "min_coverage"}, exclude_none=True)
    limits = " and ".join(f"{key}: {value:g}" for key, value in gates.items())
    if failed := [row for row in rows if row["passed"] is False]:
        yield f"{_described(result, failed)} The gate is {limits}. {_advice(result)}"
    elif gates and all(row["passed"] is None for row in rows):
        yield f"{result.check.label} gives no number, so it cannot meet {limits}. Choose another statistic."


def _notes(results: Sequence[Result], copies: int) -> Iterator[str]:
    levels = listing(dict.fromkeys(f"{100 * result.check.spec.interval:g}%" for result in results))
    yield (
        f"Replicates: their median and {levels} equal-tailed interval. Tail: the share of them "
        f"at least as far out as the data. It is flagged below {SURPRISE}, divided by the number of groups."
    )
    for sample in dict.fromkeys(result.sample for result in results):
        name, outcome = sample.submodel.name, sample.fit.model.rows.outcomes[sample.submodel.name]
        if has_autoregression(sample.fit.model, sample.submodel):
            yield f"With ar(), each row of {name} is replicated from the observed rows before it."
        if sample.is_censored:
            yield f"Under each draw, the censored values of {name} are filled in within their known ranges."
        if outcome.weights is not None:
            is_whole = (outcome.weights % 1 == 0).all()
            yield f"A row of {name} " + (
                "of weight w is w observations." if is_whole else "counts by its weight."
            )
        if missing := int(np.isnan(outcome.y).sum()):
            yield f"The {missing:,} row(s) where {name} is missing are left out, also of the replicates."
    if copies > 1:
        yield f"Each of the {copies} imputed copies is compared with the replicates of its own draws."
