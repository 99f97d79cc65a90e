"""Which figures a fit gets: a few with `fit`, and the rest with its report."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from bglm_cli.analysis.density import density_curve
from bglm_cli.analysis.result import record, rows_of
from bglm_cli.analysis.summarise import interval_ends
from bglm_cli.analysis.summary.diagnostics import run_labels
from bglm_cli.analysis.summary.fit import FitSummary, ParameterSummary
from bglm_cli.arrays import Array
from bglm_cli.formula.deparse import deparse
from bglm_cli.posterior.fit import Fit
from bglm_cli.report.finding import PANELS_PER_PAGE, ROWS_PER_PAGE, Figure, paged
from bglm_cli.report.findings import chain_figures
from bglm_cli.report.findings.meta_analysis import meta_analysis_finding
from bglm_cli.report.findings.prior_curves import bounds_of, prior_curves
from bglm_cli.report.prose.wording import percent
from bglm_cli.spec.schema import SummarySpec

MOST_PANELS = 60
MOST_PRIORS = 120
MOST_COEFFICIENTS = 200
MOST_LEVELS = 400
MOST_VARYING = 4
MOST_CHAIN_CURVES = 8

SummaryRows = Sequence[ParameterSummary]


def fit_figures(summary: FitSummary) -> Iterator[Figure]:
    """Traces, densities and intervals; a forest plot and a plot of divergences where they apply."""
    fit, free = summary.fit, _free(summary)
    names, note = _least_precise(free, MOST_PANELS)
    if fit.runs:
        yield from chain_figures.trace_figures(*_chains(fit, names), note)
    yield from _densities(fit, names, note)
    yield from _intervals(fit, free)
    if summary.pooling:
        yield from meta_analysis_finding(summary.pooling).figures()
    if _divergent(fit).any():
        yield from _pairs(fit, names)


def further_figures(summary: FitSummary) -> Iterator[Figure]:
    """What the report adds: ROPEs, priors, group effects, ranks, autocorrelations and pairs."""
    fit, free = summary.fit, _free(summary)
    yield from _posteriors(fit, free)
    if fit.stage == "prior":
        return
    yield from _priors(fit)
    yield from _group_effects(fit)
    yield from _area_effects(fit)
    names, note = _least_precise(free, max(2, PANELS_PER_PAGE // (len(fit.runs) if fit.is_pooled else 1)))
    if names and fit.runs:
        titles, draws, _ = _chains(fit, names)
        if draws.shape[1] > 1:
            yield chain_figures.rank_figure(titles, draws, note)
        yield chain_figures.autocorrelation_figure(titles, draws, note)
    if not _divergent(fit).any():
        yield from _pairs(fit, names)


def _free(summary: FitSummary) -> SummaryRows:
    """Constants have nothing to show, a centred intercept repeats its twin, and imputed values are data."""
    rows = (row for row in summary.parameters if row.kind not in ("centered", "imputed", "r"))
    return [row for row in rows if not summary.fit.is_constant(row.name)]


def _least_precise(rows: SummaryRows, most: int) -> tuple[list[str], str]:
    """Names in the model's order, and a note if some were left out."""
    sizes = np.nan_to_num([row.ess_bulk for row in rows])
    names = [rows[index].name for index in np.sort(np.argsort(sizes, kind="stable")[:most])]
    note = f"The {most} of {len(rows)} parameters with the fewest effective draws."
    return names, (note if sizes.any() else f"The first {most} of {len(rows)} parameters.") * (
        len(rows) > most
    )


def _divergent(fit: Fit) -> Array:
    transitions = fit.sample.transitions
    return np.asarray(
        transitions.divergent if transitions else np.zeros((fit.n_chains, fit.n_draws)), dtype=bool
    )


def _chains(fit: Fit, names: list[str]) -> tuple[list[str], Array, Array]:
    """Titles, draws and divergences of real chains: pooled draws are shuffled, so each mode gets a panel."""
    if not fit.is_pooled:
        return names, fit.draws(names), _divergent(fit)
    length = min(run.own_draws.values.shape[1] for run in fit.runs)
    samples = [run.own_draws.take(slice(None), slice(length)) for run in fit.runs]
    draws = np.stack([fit.draws(names, sample) for sample in samples], axis=1)
    divergent = np.concatenate([sample.transitions.divergent for sample in samples if sample.transitions])
    titles = [name + label for name in names for label in run_labels(fit)]
    return titles, draws.reshape(len(titles), *draws.shape[2:]), divergent


def _densities(fit: Fit, names: list[str], note: str) -> Iterator[Figure]:
    by_chain = 1 < fit.n_chains <= MOST_CHAIN_CURVES and bool(fit.runs) and not fit.is_pooled
    items = []
    for name, draws in zip(names, fit.draws(names), strict=True):
        bounds = bounds_of(fit.model, fit.quantities[name])
        chains = [density_curve(chain, *bounds) for chain in draws] if by_chain else []
        items.append((name, density_curve(draws, *bounds, fit.mode_of_draw), chains))
    caption = "The shaded shape pools all draws. Each chain's line should follow it." * by_chain
    figure = Figure(
        "density", "densities.by_chain", f"{fit.stage.title()} densities", {"note": note, "caption": caption}
    )
    return paged(figure, items)


def _coefficients(rows: SummaryRows) -> SummaryRows:
    """Or, in a model that has none, the intercepts."""
    slopes, intercepts = ([r for r in rows if r.kind == k] for k in ("b", "intercept"))
    return slopes or intercepts


def _spans(labels: Sequence[str], draws: Array, settings: SummarySpec) -> list[dict[str, Any]]:
    draws = draws.reshape(len(labels), -1)
    (inner_low, low), (inner_high, high) = interval_ends(draws, _levels(settings), settings.interval_type)
    ends = {"low": low, "inner_low": inner_low, "inner_high": inner_high, "high": high}
    return rows_of({"label": labels, "median": np.median(draws, axis=1), **ends})


def _interval_note(settings: SummarySpec) -> str:
    inner, outer = map(percent, _levels(settings))
    return f"Medians with {inner} (thick) and {outer} (thin) {settings.interval_name} intervals."


def _levels(settings: SummarySpec) -> tuple[float, float]:
    """The main interval, and a narrower one inside it."""
    narrower = [level for level in settings.interval if level < settings.level]
    return min(narrower, default=0.5 if settings.level > 0.6 else settings.level / 2), settings.level


def _intervals(fit: Fit, rows: SummaryRows) -> Iterator[Figure]:
    settings, chosen = fit.model.spec.summary, _coefficients(rows)
    names = [row.name for row in chosen[:MOST_COEFFICIENTS]]
    if not names:
        return iter(())
    cut = f" The first {len(names)} of {len(chosen)} coefficients." * (len(names) < len(chosen))
    data = {
        "note": _interval_note(settings) + cut,
        "axis": "Coefficient, on the scale of its linear predictor",
    }
    figure = Figure(
        "intervals", "coefficients.intervals", f"{fit.stage.title()} intervals of the coefficients", data
    )
    return paged(figure, _spans(names, fit.draws(names), settings), ROWS_PER_PAGE)


def _posteriors(fit: Fit, rows: SummaryRows) -> Iterator[Figure]:
    summary = fit.model.spec.summary
    wanted = {row.name for row in _coefficients(rows)}
    chosen = [row for row in rows if row.name in wanted or np.isfinite(row.rope_low)]
    items = [
        {
            **record(row),
            "curve": density_curve(
                fit.draws([row.name]), *bounds_of(fit.model, fit.quantities[row.name]), fit.mode_of_draw
            ),
        }
        for row in chosen[:MOST_PANELS]
    ]
    data = {
        "level": f"{percent(summary.level)} {summary.interval_type.upper()}",
        "rope_of": summary.rope_of,
        "note": f"The first {len(items)} of {len(chosen)} coefficients." * (len(items) < len(chosen)),
        "caption": f"The shaded part is the {summary.interval_name} interval. The region of practical "
        "equivalence (ROPE), where there is one, holds the values too small to matter."
        + " With separate modes, the HDI is the narrowest single interval, and may span a gap."
        * (fit.is_pooled and summary.interval_type == "hdi"),
    }
    return paged(
        Figure("posterior", "densities.with_rope", f"{fit.stage.title()}s of the coefficients", data), items
    )


def _priors(fit: Fit) -> Iterator[Figure]:
    curves = list(prior_curves(fit))
    data = {
        "note": f"The first {MOST_PRIORS} of {len(curves)} priors." * (len(curves) > MOST_PRIORS),
        "caption": "Both are on one scale, so a wide prior lies low and level. Where the two are alike, "
        "the data said little; where the posterior lies in a steep tail of the prior, they conflict.",
    }
    return paged(
        Figure("priors", "densities.against_prior", "Priors and posteriors", data), curves[:MOST_PRIORS]
    )


def _group_effects(fit: Fit) -> Iterator[Figure]:
    settings = fit.model.spec.summary
    for number, block in enumerate(fit.model.groupings, 1):
        count = len(block.levels) - block.covariance.n_ancestors
        levels = block.levels[: count : -(-count // MOST_LEVELS)]
        columns = {
            varying.label: _spans(
                levels, fit.draws([varying.effect_name(level) for level in levels]), settings
            )
            for varying in block.coefficients[:MOST_VARYING]
        }
        cut = f" {len(levels)} of {count:,} levels." * (len(levels) < count)
        cut += f" {len(columns)} of {block.width} coefficients." * (len(columns) < block.width)
        data = {
            "columns": columns,
            "group": block.label,
            "note": _interval_note(settings) + cut,
            "caption": "How far each level lies from the typical one, on the scale of the linear predictor.",
        }
        name = f"group_effects_{number}" if number > 1 else "group_effects"
        yield Figure(name, "coefficients.group_effects", f"Group effects of {block.label}", data)


def _area_effects(fit: Fit) -> Iterator[Figure]:
    settings = fit.model.spec.summary
    for number, term in enumerate(fit.model.spatial_terms, 1):
        count, area = len(term.areas), deparse(term.area)
        codes = np.arange(0, count, -(-count // MOST_LEVELS))
        draws = term.on_areas(codes, fit.model.encoder).evaluate(fit.state).T
        data = {
            "columns": {term.name: _spans([term.areas[code] for code in codes], draws, settings)},
            "group": area,
            "note": _interval_note(settings) + f" {len(codes)} of {count:,} areas." * (len(codes) < count),
            "caption": "What each area adds to the other terms, on the scale of the linear predictor.",
        }
        name = f"area_effects_{number}" if number > 1 else "area_effects"
        yield Figure(name, "coefficients.group_effects", f"Spatial effects of {area}", data)


def _pairs(fit: Fit, names: list[str]) -> Iterator[Figure]:
    if len(names) > 1:
        positive = [bounds_of(fit.model, fit.quantities[name]) == (0, np.inf) for name in names]
        yield chain_figures.pairs_figure(names, fit.draws(names), _divergent(fit), positive)
