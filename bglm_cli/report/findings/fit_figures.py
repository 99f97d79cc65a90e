"""Which figures a fit gets: a few with `fit`, and the rest with its report."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from bglm_cli.analysis.density import density_curve
from bglm_cli.analysis.result import record, rows_of
from bglm_cli.analysis.summary.diagnostics import run_labels
from bglm_cli.analysis.summary.fit import FitSummary, ParameterSummary
from bglm_cli.arrays import Array
from bglm_cli.posterior.fit import Fit
from bglm_cli.report.finding import PANELS_PER_PAGE, ROWS_PER_PAGE, Figure, paged
from bglm_cli.report.findings import chain_figures
from bglm_cli.report.findings.meta_analysis import meta_analysis_finding
from bglm_cli.report.findings.prior_curves import bounds_of, prior_curves
from bglm_cli.report.prose.wording import percent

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
    names, note = _least_precise(free, max(2, PANELS_PER_PAGE // (len(fit.runs) if fit.is_pooled else 1)))
    titles, draws, _ = _chains(fit, names)
    if names and draws.shape[1] > 1:
        yield chain_figures.rank_figure(titles, draws, note)
    if names:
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
    return names, f"The {most} of {len(rows)} parameters with the fewest effective draws." * (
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


def _spans(labels: Sequence[str], draws: Array, interval: float) -> list[dict[str, Any]]:
    inner, outer = _inner(interval) / 2, interval / 2
    steps = {"low": -outer, "inner_low": -inner, "median": 0, "inner_high": inner, "high": outer}
    shares = {name: 0.5 + step for name, step in steps.items()}
    ends = np.quantile(draws.reshape(len(labels), -1), list(shares.values()), axis=1)
    return rows_of({"label": labels, **dict(zip(shares, ends, strict=True))})


def _interval_note(interval: float) -> str:
    inner, outer = percent(_inner(interval)), percent(interval)
    return f"Medians with {inner} (thick) and {outer} (thin) equal-tailed intervals."


def _inner(interval: float) -> float:
    return 0.5 if interval > 0.6 else interval / 2


def _intervals(fit: Fit, rows: SummaryRows) -> Iterator[Figure]:
    interval, chosen = fit.model.spec.summary.interval, _coefficients(rows)
    names = [row.name for row in chosen[:MOST_COEFFICIENTS]]
    if not names:
        return iter(())
    cut = f" The first {len(names)} of {len(chosen)} coefficients." * (len(names) < len(chosen))
    data = {
        "note": _interval_note(interval) + cut,
        "axis": "Coefficient, on the scale of its linear predictor",
    }
    figure = Figure(
        "intervals", "coefficients.intervals", f"{fit.stage.title()} intervals of the coefficients", data
    )
    return paged(figure, _spans(names, fit.draws(names), interval), ROWS_PER_PAGE)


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
        "level": percent(summary.interval),
        "rope_of": summary.rope_of,
        "note": f"The first {len(items)} of {len(chosen)} coefficients." * (len(items) < len(chosen)),
        "caption": "The highest-density interval (HDI) holds the likeliest values. The region of practical "
        "equivalence (ROPE), where there is one, holds the values too small to matter."
        + " With separate modes, the HDI is the narrowest single interval, and may span a gap."
        * fit.is_pooled,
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
    interval = fit.model.spec.summary.interval
    for number, block in enumerate(fit.model.groupings, 1):
        levels = block.levels[:: -(-len(block.levels) // MOST_LEVELS)]
        columns = {
            varying.label: _spans(
                levels, fit.draws([varying.effect_name(level) for level in levels]), interval
            )
            for varying in block.coefficients[:MOST_VARYING]
        }
        cut = f" {len(levels)} of {len(block.levels):,} levels." * (len(levels) < len(block.levels))
        cut += f" {len(columns)} of {block.width} coefficients." * (len(columns) < block.width)
        data = {
            "columns": columns,
            "group": block.label,
            "note": _interval_note(interval) + cut,
            "caption": "How far each level lies from the typical one, on the scale of the linear predictor.",
        }
        name = f"group_effects_{number}" if number > 1 else "group_effects"
        yield Figure(name, "coefficients.group_effects", f"Group effects of {block.label}", data)


def _pairs(fit: Fit, names: list[str]) -> Iterator[Figure]:
    if len(names) > 1:
        positive = [bounds_of(fit.model, fit.quantities[name]) == (0, np.inf) for name in names]
        yield chain_figures.pairs_figure(names, fit.draws(names), _divergent(fit), positive)
