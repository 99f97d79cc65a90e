"""Effects as tables, each with the estimand in words."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from bglm_cli.analysis.effects.contrasts import MEASURE_NAMES
from bglm_cli.analysis.effects.defaults import default_effects
from bglm_cli.analysis.effects.estimand import Estimand
from bglm_cli.analysis.effects.figures import effect_figures
from bglm_cli.analysis.effects.grid import short_label
from bglm_cli.analysis.effects.plan import Plan, declared_plans, plan_effect
from bglm_cli.analysis.finding import Figure, Finding, Row, Table, columns_of, file_stems, rows_of
from bglm_cli.analysis.summarise import SUMMARY_FIELDS, probability_of_direction, summarise, summary_headings
from bglm_cli.errors import InputError, listing
from bglm_cli.posterior.fit import Fit

MOST_DEFAULTS = 24
OPTIONS = ("average", "groups", "scale", "dpar")


@dataclass(frozen=True)
class Result:
    name: str
    plans: Sequence[Plan]
    rows: list[Row]
    contrasts: list[Row]


def effects_finding(fit: Fit) -> Finding:
    model, interval = fit.model, fit.model.spec.summary.interval
    notes: list[str] = []
    if model.spec.effects:
        results = [_result(fit, name, plans) for name, plans in declared_plans(model).items()]
    else:
        results = list(_default_results(fit, notes))
    stems = file_stems("effects", [result.name for result in results])
    plans = [plan for result in results for plan in result.plans]
    notes += [f"{plan.estimand.name}: {note}" for plan in plans for note in plan.estimand.grid.columns.notes]
    if fit.n_imputations > 1:
        notes.append(
            "The draws of all imputed copies are pooled. The grid's values are those of the first copy."
        )
    return Finding(
        "effects",
        "Effects under the prior" if fit.prior_only else "Effects",
        {"interval": interval, "effects": [_document(result) for result in results]},
        tuple(
            t for result, stem in zip(results, stems, strict=True) for t in _tables(result, stem, interval)
        ),
        facts=tuple(
            (result.name, "\n".join(_meaning(p.estimand) for p in result.plans)) for result in results
        ),
        notes=tuple(dict.fromkeys(notes)),
        warnings=tuple(warning for result in results for warning in _warnings(result)),
        figures=partial(_figures, fit, results, stems),
    )


def _default_results(fit: Fit, notes: list[str]) -> Iterator[Result]:
    effects = default_effects(fit.model)
    notes.append(
        "No effects are declared, so each term is shown with other factors at their first level. "
        "Declare `effects` to average over them, and for contrasts and slopes."
    )
    if len(effects) > MOST_DEFAULTS:
        notes.append(f"Only the first {MOST_DEFAULTS} of {len(effects)} terms are shown.")
    for name, effect in list(effects.items())[:MOST_DEFAULTS]:
        try:
            yield _result(fit, name, plan_effect(fit.model, name, effect))
        except InputError as error:  # nobody asked for this one, so it must not stop the others
            notes.append(f"{name} is not shown. {error.problem}")


def _result(fit: Fit, name: str, plans: Sequence[Plan]) -> Result:
    rows, contrasts = [], []
    for plan in plans:
        draws, count = plan.draws(fit.state), len(plan.rows)
        summaries = rows_of(summarise(draws, fit.model.spec.summary.interval))
        first = 0 if plan.estimand.effect.slopes else count  # the sign of a mean says little
        signs = draws[first:] - 0.0
        signs[count - first :] -= bool(plan.contrasts and plan.contrasts.is_ratio)
        for summary, share in zip(summaries[first:], probability_of_direction(signs).tolist(), strict=True):
            summary["pd"] = share
        both = [
            labels | summary
            for labels, summary in zip(plan.rows + plan.contrast_rows, summaries, strict=True)
        ]
        rows += both[:count]
        contrasts += both[count:]
    return Result(name, plans, rows, contrasts)


def _meaning(estimand: Estimand) -> str:
    effect, grid = estimand.effect, estimand.grid
    fixed = [name for name in effect.at if name in grid.cells and name not in grid.keys]
    values = ", ".join(f"{name} = {short_label(grid.cells[name].iloc[0])}" for name in fixed)
    parts = [estimand.label, f"at {values}" * bool(fixed), grid.averaged]
    if grid.columns.followers:
        parts.append(f"with {listing(grid.columns.followers)} derived afresh")
    if groupings := [block.label for block in estimand.model.blocks if block.is_grouping]:
        parts.append(
            {
                "typical": "for a typical group (group effects at zero)",
                "population": f"averaged over the population of {listing(groupings)}",
                "each": f"with the fitted effects of {listing(grid.given)}"
                + ("" if len(grid.given) == len(groupings) else ", and other group effects at zero"),
            }[effect.groups]
        )
    options = ", ".join(f"{key}: {value}" for key in OPTIONS if (value := getattr(effect, key)))
    return f"{'; '.join(filter(None, parts))} [{options}]"


def _document(result: Result) -> dict[str, Any]:
    effect = result.plans[0].estimand.effect
    document = {
        "name": result.name,
        "kind": "slopes" if effect.slopes else "means",
        "estimand": " | ".join(_meaning(plan.estimand) for plan in result.plans),
        **{key: getattr(effect, key) for key in OPTIONS},
        "rows": result.rows,
    }
    compared = {"contrast": effect.contrast, "measure": effect.measure, "contrasts": result.contrasts}
    return document | compared if effect.contrast else document


def _tables(result: Result, stem: str, interval: float) -> Iterator[Table]:
    effect = result.plans[0].estimand.effect
    measure = MEASURE_NAMES[effect.measure]
    parts = [
        (stem, result.name, result.rows),
        (f"{stem}-contrasts", f"{result.name}: {measure}", result.contrasts),
    ]
    for file, title, rows in parts:
        if rows:
            columns = columns_of(rows)
            labels = {name: name for name in columns if name not in (*SUMMARY_FIELDS, "name", "pd")}
            shown = (
                labels
                | {"median": "Median"}
                | summary_headings(interval)
                | ({"pd": "pd"} if "pd" in columns else {})
            )
            yield Table(file, title, {name: columns[name] for name in (*labels, *columns)}, shown)


def _warnings(result: Result) -> Iterator[str]:
    if undefined := [row["name"] for row in result.rows + result.contrasts if not np.isfinite(row["mean"])]:
        yield f"{listing(undefined, 4)}: infinite or undefined under some draws, so there is no mean."
    if any(plan.estimand.rests_on_prior() for plan in result.plans):
        yield (
            f"{result.name}: the data cannot identify some rows of the grid, as when a cell of the design is "
            "empty. Their values come from the prior."
        )


def _figures(fit: Fit, results: Sequence[Result], stems: Sequence[str]) -> Iterator[Figure]:
    for result, stem in zip(results, stems, strict=True):
        for number, plan in enumerate(result.plans, 1):
            own = f"{stem}-{number}" if len(result.plans) > 1 else stem
            yield from effect_figures(fit, plan, own, _meaning(plan.estimand).rpartition(" [")[0])
