"""What `bglm fit` shows."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from bglm_cli.analysis.finding import Columns, Figure, Finding, Row, Table, columns_of, rows_of
from bglm_cli.analysis.summarise import summarise, summary_headings
from bglm_cli.analysis.summary.conflict import prior_conflicts
from bglm_cli.analysis.summary.description import describe_model, model_facts
from bglm_cli.analysis.summary.diagnostics import Diagnosis, group_effect_warnings
from bglm_cli.analysis.summary.parameters import mixing_of, parameter_columns
from bglm_cli.analysis.summary.r_squared import bayes_r2
from bglm_cli.analysis.summary.ratios import gap_notes, ratio_table
from bglm_cli.posterior.fit import Fit
from bglm_cli.report.prose.wording import counted

SECTIONS = {
    "Regression coefficients": ("intercept", "b"),
    "Group-level SDs and correlations": ("sd", "cor"),
    "Parameters of special terms": ("term",),
    "Family parameters": ("family",),
    "Intercepts at centred predictors": ("centered",),
    "Group effects": ("r",),
    "Imputed values": ("imputed",),
}
R2_VARIANT = "residual-based, var(fit) / (var(fit) + var(y - fit))"


def summarise_fit(fit: Fit, diagnosis: Diagnosis, group_effects: bool = False, cores: int = 1) -> Finding:
    model, spec = fit.model, fit.model.spec
    names, mixing = diagnosis.names, diagnosis.mixing
    effects = [*fit.effect_names, *(q.name for q in model.quantities if q.kind == "imputed")]
    effect_warnings: list[str] = []
    if effects and (group_effects or not fit.prior_only):
        of_effects = mixing_of(fit, effects, cores)
        if not fit.prior_only:
            effect_warnings += group_effect_warnings(effects, of_effects, spec.checks.convergence)
        if group_effects:
            names, mixing = names + effects, np.concatenate([mixing, of_effects], axis=2)
    kinds = [fit.quantities[name].kind if name in fit.quantities else "r" for name in names]
    columns: Columns = {"name": names, **parameter_columns(fit, names, mixing, cores), "kind": kinds}
    rows = rows_of(columns)
    ratios, r2, conflicts = ratio_table(fit), list(_r2_rows(fit)), prior_conflicts(fit)
    description = describe_model(model)
    return Finding(
        "fit",
        spec.name,
        {
            "parameters": rows,
            "diagnostics": diagnosis.json(),
            "interval": spec.summary.interval,
            "rope_of": spec.summary.rope_of,
            "r2": r2,
            "ratios": rows_of(ratios.columns) if ratios else [],
            "prior_conflicts": list(conflicts),
            "model": description,
            "sampler": _sampler(fit),
        },
        tables=(
            Table("summary", "", columns),
            *_sections(rows, spec.summary.interval),
            *([ratios] if ratios else []),
            *_r2_table(fit, r2),
            *([diagnosis.table()] if diagnosis.checks else []),
        ),
        facts=(*model_facts(description), ("Draws", _draws_fact(fit))),
        notes=(*_legend(fit, rows), *gap_notes(model), *_r2_notes(fit, r2), *model.notes),
        warnings=(*model.dataset.notes, *conflicts.values(), *diagnosis.warnings, *effect_warnings),
        failures=diagnosis.failures,
        figures=partial(_figures, fit, rows),
    )


def _figures(fit: Fit, rows: list[Row]) -> Iterator[Figure]:
    from bglm_cli.report.findings.fit_figures import fit_figures

    yield from fit_figures(fit, rows)


def _sections(rows: list[Row], interval: float) -> Iterator[Table]:
    for title, kinds in SECTIONS.items():
        if members := [row for row in rows if row["kind"] in kinds]:
            shown = {"name": "", **summary_headings(interval)}
            if "b" in kinds:
                shown["p_direction"] = "pd"
            if any(not np.isnan(row["rope_share"]) for row in members):
                shown["rope_share"] = "In ROPE"
            shown |= {"rhat": "R-hat", "ess_bulk": "Bulk ESS", "ess_tail": "Tail ESS"}
            yield Table("", title, columns_of(members), shown)


def _legend(fit: Fit, rows: list[Row]) -> Iterator[str]:
    legend = "ETI: equal-tailed interval. pd: probability of direction."
    if any(not np.isnan(row["rope_share"]) for row in rows):
        whole = "the posterior" if fit.model.spec.summary.rope_of == "posterior" else "the interval"
        legend += f" In ROPE: the share of {whole} that is practically zero; its limits are in summary.csv."
    yield legend


def _r2_rows(fit: Fit) -> Iterator[Row]:
    if fit.prior_only:
        return
    # The model in hand holds the first imputation's data, so only that one's draws go with it.
    state = fit.state.take(slice(len(fit.state) // fit.n_imputations))
    for submodel in fit.model.submodels:
        if (shares := bayes_r2(fit.model, state, submodel)) is not None:
            (summary,) = rows_of(summarise(shares, fit.model.spec.summary.interval))
            groups = "included" if any(block.is_grouping for block in fit.model.blocks) else None
            labels = {"variant": R2_VARIANT, "group_effects": groups, "draws": len(shares)}
            yield {"response": submodel.name, **summary, **labels}


def _r2_table(fit: Fit, rows: list[Row]) -> Iterator[Table]:
    if rows:
        title = "Bayesian R2 (residual-based" + (
            ", group effects included)" if rows[0]["group_effects"] else ")"
        )
        shown = {"response": "", **summary_headings(fit.model.spec.summary.interval)}
        yield Table("r2", title, columns_of(rows), shown)


def _r2_notes(fit: Fit, rows: list[Row]) -> Iterator[str]:
    if rows and fit.n_imputations > 1:
        yield "R2 is that of the first imputed file."
    for row in rows:
        if row["draws"] < len(fit.state) // fit.n_imputations:
            yield f"R2 of {row['response']} is from {row['draws']:,} evenly spaced draws, on all the rows."
        if fit.model.rows.outcomes[row["response"]].weights is not None:
            yield f"R2 of {row['response']} counts every row once, whatever its weight."


def _sampler(fit: Fit) -> dict[str, Any]:
    runs = [{key: part[key] for key in ("path", "settings", "attempts")} for part in fit.record["parts"]]
    counts = {"chains": fit.n_chains, "draws": fit.n_draws, "seed": fit.seed}
    return {**counts, "prior_only": fit.prior_only, "runs": runs}


def _draws_fact(fit: Fit) -> str:
    if fit.prior_only:
        return f"{fit.n_chains * fit.n_draws:,} independent draws from the prior, seed {fit.seed}"
    part = fit.record["parts"][0]
    text = (
        f"{counted(fit.n_chains, 'chain')} of {fit.n_draws:,} after {part['settings']['warmup']:,} of warm-up"
    )
    if part["settings"]["thin"] > 1:
        text += f", thinned by {part['settings']['thin']}"
    tries = max(len(each["attempts"]) for each in fit.record["parts"])
    return f"{text}, seed {fit.seed}" + (
        f"; attempt {tries}, as earlier ones failed their checks" if tries > 1 else ""
    )
