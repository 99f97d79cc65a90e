"""What `bglm fit`, `bglm validate` and `bglm priors` show."""

from collections.abc import Iterator
from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np

from bglm_cli.analysis.result import Row, record
from bglm_cli.analysis.summary.description import (
    CensoringCounts,
    Description,
    FactorCoding,
    ResponseDescription,
    RowCounts,
)
from bglm_cli.analysis.summary.diagnostics import Diagnosis
from bglm_cli.analysis.summary.fit import FitSummary
from bglm_cli.analysis.summary.priors import PriorSummary
from bglm_cli.errors import listing
from bglm_cli.posterior.fit import Fit
from bglm_cli.report.finding import Figure, Finding, Table, columns_of, summary_headings
from bglm_cli.report.prose.wording import counted, in_words
from bglm_cli.spec.schema import SummarySpec

SECTIONS = {
    "Regression coefficients": ("intercept", "b"),
    "Group-level SDs and correlations": ("sd", "cor"),
    "Parameters of special terms": ("term",),
    "Family parameters": ("family",),
    "Intercepts at centred predictors": ("centered",),
    "Group effects": ("r",),
    "Imputed values": ("imputed",),
}
AREAS_SHOWN = 5
LabelledLines = Iterator[tuple[str, str]]


def summary_finding(summary: FitSummary) -> Finding:
    """The tables, JSON and figures of a fit's summary."""
    fit, settings, diagnosis = summary.fit, summary.fit.model.spec.summary, summary.diagnosis
    rows, ratios, r2 = summary.records(), list(map(record, summary.ratios)), list(map(record, summary.r2))
    areas = list(map(record, summary.areas))
    return Finding.of(
        summary,
        "fit",
        fit.model.spec.name,
        {
            "parameters": rows,
            "diagnostics": diagnosis.json(),
            **settings.json_fields(),
            "rope_of": settings.rope_of,
            "r2": r2,
            "ratios": ratios,
            "prior_conflicts": list(summary.prior_conflicts),
            "model": asdict(summary.description),
            "modes": [asdict(mode) for mode in summary.modes],
            "prior_components": list(map(record, summary.components)),
            "areas": areas,
            "sampler": _sampler(fit),
        },
        tables=(
            Table("summary", "", columns_of(rows)),
            *_modes_table(summary),
            *_sections(rows, settings, bool(fit.approximations)),
            *_components_table(summary),
            *_ratio_table(ratios, settings),
            *_area_tables(areas, settings),
            *_r2_table(r2, settings),
            *_diagnostics_table(diagnosis),
        ),
        facts=(*model_facts(summary.description), ("Draws", _draws_fact(fit))),
        legend=(_legend(summary),),
        figures=partial(_figures, summary),
    )


def _figures(summary: FitSummary) -> Iterator[Figure]:
    from bglm_cli.report.findings.fit_figures import fit_figures

    yield from fit_figures(summary)


def _modes_table(summary: FitSummary) -> Iterator[Table]:
    if summary.fit.is_pooled:
        medians = {f"median_{name}": name for name in summary.modes[0].medians}
        rows = [
            {key: value for key, value in asdict(mode).items() if key != "medians"}
            | dict(zip(medians, mode.medians.values(), strict=True))
            for mode in summary.modes
        ]
        shown = {"imputation": "Imputation"} if summary.fit.n_imputations > 1 else {}
        shown |= {"mode": "Mode", "weight": "Weight", "weight_error": "MC error", **medians}
        yield Table("modes", "Modes of the posterior, with medians in each", columns_of(rows), shown)


def _components_table(summary: FitSummary) -> Iterator[Table]:
    if rows := list(map(record, summary.components)):
        shown = {"name": "", "component": "Component", "prior_weight": "Prior weight"}
        shown |= {"posterior_weight": "Posterior weight", "weight_error": "MC error"}
        yield Table("prior_components", "Components of mixture priors", columns_of(rows), shown)


def _sections(rows: list[Row], settings: SummarySpec, is_approximate: bool) -> Iterator[Table]:
    for title, kinds in SECTIONS.items():
        if members := [row for row in rows if row["kind"] in kinds]:
            shown = {"name": "", **summary_headings(settings)}
            if "b" in kinds:
                shown["p_direction"] = "pd"
            if any(not np.isnan(row["rope_share"]) for row in members):
                shown["rope_share"] = "In ROPE"
            mixing = {"rhat": "R-hat", "ess_bulk": "Bulk ESS", "ess_tail": "Tail ESS"}
            shown |= {"mcse_mean": "MC error"} if is_approximate else mixing
            yield Table("", title, columns_of(members), shown)


def _legend(summary: FitSummary) -> str:
    settings = summary.fit.model.spec.summary
    legend = (
        f"{settings.interval_type.upper()}: {settings.interval_name} interval. pd: probability of direction."
    )
    if any(not np.isnan(row.rope_share) for row in summary.parameters):
        whole = settings.rope_of
        legend += f" In ROPE: the share of the {whole} that is practically zero; summary.csv has its limits."
    return legend


def _ratio_table(rows: list[Row], settings: SummarySpec) -> Iterator[Table]:
    if rows:
        ends = {key: heading for key, heading in summary_headings(settings).items() if key.startswith("ci_")}
        shown = {"name": "", "kind": "Kind", "median": "Median", **ends, "of": "Of", "meaning": "Meaning"}
        yield Table("ratios", "Exponentiated coefficients", columns_of(rows), shown)


def _area_tables(rows: list[Row], settings: SummarySpec) -> Iterator[Table]:
    """All the areas as a file, and for each term those at either end to show."""
    if rows:
        yield Table("areas", "", columns_of(rows))
    for term in dict.fromkeys(row["term"] for row in rows):
        own = sorted((row for row in rows if row["term"] == term), key=lambda row: -row["median"])
        kind, headings = own[0]["ratio_kind"], summary_headings(settings)
        stem = "ratio_" * bool(kind)
        shown = {"area": "", f"{stem}median": "Median"} | {
            stem + key: headings[key] for key in ("ci_low", "ci_high")
        }
        shown["p_above"] = f"P(> {int(bool(kind))})"
        title = f"Each area's {kind or 'effect'} beyond the other terms ({term})"
        if len(own) > 2 * AREAS_SHOWN:
            title += f": the {AREAS_SHOWN} highest and lowest of {len(own):,} in areas.csv"
            own = own[:AREAS_SHOWN] + own[-AREAS_SHOWN:]
        yield Table("", title, columns_of(own), shown)


def _diagnostics_table(diagnosis: Diagnosis) -> Iterator[Table]:
    def text(value: float | None) -> str:
        return "" if value is None or np.isnan(value) else f"{value:.3f}" if value % 1 else f"{value:.0f}"

    if rows := [vars(c) | {"value": text(c.value), "limit": f"{c.limit:g}"} for c in diagnosis.checks]:
        shown = {"check": "Check", "value": "Value", "limit": "Limit", "status": "Status"}
        yield Table("diagnostics", "Diagnostics", columns_of(rows), shown)


def _r2_table(rows: list[Row], settings: SummarySpec) -> Iterator[Table]:
    if rows:
        title = f"Bayesian R2 (residual-based{', group effects included' * bool(rows[0]['group_effects'])})"
        yield Table("r2", title, columns_of(rows), {"response": "", **summary_headings(settings)})


def _sampler(fit: Fit) -> dict[str, Any]:
    runs = [
        {"path": run.attempt.path, "settings": asdict(run.attempt.settings)}
        | {"attempts": [asdict(attempt) for attempt in run.attempts]}
        for run in fit.runs
    ]
    counts = {"algorithm": fit.algorithm, "chains": fit.n_chains, "draws": fit.n_draws, "seed": fit.seed}
    return {**counts, "prior_only": fit.stage == "prior", "runs": runs}


def _draws_fact(fit: Fit) -> str:
    if fit.approximations:
        return f"{len(fit.state):,}, resampled by their importance weights, seed {fit.seed}"
    if not fit.runs:
        return f"{fit.n_chains * fit.n_draws:,} independent draws from the prior, seed {fit.seed}"
    settings = fit.runs[0].attempt.settings
    text = f"{counted(fit.n_chains, 'chain')} of {fit.n_draws:,} after {settings.warmup:,} of warm-up"
    if settings.thin > 1:
        text += f", thinned by {settings.thin}"
    if fit.is_pooled:
        text += ", for each mode and then pooled"
    tries = max(len(run.attempts) for run in fit.runs)
    return f"{text}, seed {fit.seed}" + (
        f"; attempt {tries}, as earlier ones failed their checks" if tries > 1 else ""
    )


def model_facts(description: Description) -> LabelledLines:
    """A model's description as labelled lines."""
    yield "Formula", "\n".join(description.formula)
    for response in description.responses:
        links = ", ".join(f"{dpar} = {link}" for dpar, link in response.links.items())
        owner = f" for {response.name}" * (len(description.responses) > 1)
        yield "Family", f"{response.family} (link: {links}){owner}"
        yield from _response_facts(response)
    yield "Data", _rows(description.data)
    for name, factor in description.factors.items():
        yield "Factor", f"{name}: {listing(factor.levels, 8)} ({coding_words(factor)})"
    for term, levels in description.monotonic.items():
        yield "Order", f"{term}: {' < '.join(f'{x:g}' if isinstance(x, float) else str(x) for x in levels)}"
    if description.groups:
        sizes = ", ".join(f"{name} ({count:,} levels)" for name, count in description.groups.items())
        yield "Groups", "; ".join([sizes, *description.nesting])


def coding_words(factor: FactorCoding) -> str:
    """As in `reference a` or `sum contrasts`."""
    special = {"treatment": f"reference {factor.levels[0]}", "none": "a coefficient for each level"}
    return special.get(factor.contrasts, f"{factor.contrasts} contrasts")


def _response_facts(response: ResponseDescription) -> LabelledLines:
    name, categories = response.name, response.categories
    if response.kind == "binary" and categories:
        yield "Response", f"the probability that {name} is {categories[1]}, not {categories[0]}"
    elif response.kind == "ordinal":
        yield "Response", f"{name}: {' < '.join(categories)}"
    elif categories:
        yield "Response", f"{name}: {listing(categories)} (reference {response.reference or categories[0]})"
    if response.censoring:
        yield "Censoring", f"{name}: {censoring_words(response.censoring)}"
    if response.weighted:
        meaning = f"each row's likelihood of {name} is raised to the power of its weight"
        yield "Weights", f"they sum to {response.sum_of_weights:,.8g}; {meaning}"


def censoring_words(counts: CensoringCounts) -> str:
    """As in `58 events and 18 right-censored rows`."""
    kinds = [counted(n, f"{kind}-censored row") for kind, n in vars(counts).items() if n and kind != "events"]
    return in_words([counted(counts.events, "event"), *(kinds or ["no censored rows"])])


def _rows(data: RowCounts) -> str:
    parts = [f"{data.rows_used:,} rows of {data.file}"]
    if data.imputations > 1:
        parts[0] += f" and of {data.imputations - 1} more imputed file(s)"
    if data.rows_filtered:
        parts.append(f"{data.rows_filtered:,} filtered out")
    if data.rows_dropped:
        counts = ", ".join(f"{name} {count:,}" for name, count in data.missing.items())
        parts.append(f"{data.rows_dropped:,} dropped for missing values ({counts})")
    return "; ".join(parts)


def priors_finding(priors: PriorSummary) -> Finding:
    """The table and JSON of a model's priors."""
    rows, spec = priors.records(), priors.model.spec
    shown = {"name": "Parameter", "prior": "Prior", "lower": "Lower", "upper": "Upper", "scale": "Over"}
    shown |= {"ci_low": summary_headings(spec.summary)["ci_low"], "ci_high": "high"}
    shown |= {"origin": "From", "from_data": "Taken from the data", "stated": "Solved from"}
    shown = {key: heading for key, heading in shown.items() if any(row[key] is not None for row in rows)}
    table = Table("", f"Priors of {spec.name}", columns_of(rows), shown)
    return Finding.of(priors, "priors", "", {"priors": rows, "spec": {"priors": priors.as_spec()}}, (table,))
