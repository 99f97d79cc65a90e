"""The summary of a fit. Parameters are taken in blocks, so that 30,000 group effects need little memory."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from bglm_cli.analysis import summarise as statistics
from bglm_cli.analysis.result import Result, Summary, record, rows_of, summaries, summaries_in
from bglm_cli.analysis.smooths import basis_warnings
from bglm_cli.analysis.summary.areas import AreaEffect, area_effects
from bglm_cli.analysis.summary.coefficients import Ratio, Rope, coefficients, exponentiate, ratio_notes, ropes
from bglm_cli.analysis.summary.conflict import prior_conflicts
from bglm_cli.analysis.summary.description import Description, describe_model
from bglm_cli.analysis.summary.diagnostics import (
    Diagnosis,
    extremes,
    group_effect_warnings,
    mixing_by_run,
    pooled,
    unused_settings,
)
from bglm_cli.analysis.summary.meta_analysis import MetaAnalysis, meta_analysis
from bglm_cli.analysis.summary.priors import ComponentWeight, component_weights
from bglm_cli.analysis.summary.r_squared import bayes_r2
from bglm_cli.arrays import Array
from bglm_cli.errors import listing
from bglm_cli.posterior.fit import Fit

BLOCK_CELLS = 2**18
MOST_TELLING = 4  # parameters that describe the modes
R2_VARIANT = "residual-based, var(fit) / (var(fit) + var(y - fit))"
T = TypeVar("T")


@dataclass(frozen=True)
class ParameterSummary:
    """One row of the summary. The ROPE's fields are NaN where there is none."""

    name: str
    estimate: Summary
    mad: float
    map: float
    p_direction: float
    rope_low: float
    rope_high: float
    rope_share: float
    rhat: float
    ess_bulk: float
    ess_tail: float
    mcse_mean: float
    kind: str  # that of its Quantity, or "r" for a group effect
    meaning: str | None  # what a coefficient measures


@dataclass(frozen=True)
class RSquared:
    """The Bayesian R2 of one response."""

    response: str
    estimate: Summary
    variant: str
    group_effects: str | None  # "included", in a model that has them
    draws: int


@dataclass(frozen=True)
class ModeSummary:
    """One mode of the posterior, or several that chains cross between, for one copy of the data."""

    mode: int  # from 1, heaviest first
    imputation: int
    weight: float  # its share of the fit; with imputed copies, those of all copies add up to 1
    weight_error: float
    draws: int  # of the fit's
    medians: dict[str, float]  # of the parameters that tell the modes apart best
    max_rhat: float
    min_ess_bulk: float
    min_ess_tail: float


@dataclass(frozen=True, eq=False)
class FitSummary(Result):
    """A fit's parameters with their diagnostics, and what the model made of its data."""

    fit: Fit
    description: Description
    parameters: tuple[ParameterSummary, ...]
    ratios: tuple[Ratio, ...]
    r2: tuple[RSquared, ...]
    prior_conflicts: tuple[str, ...]  # names of parameters
    diagnosis: Diagnosis
    modes: tuple[ModeSummary, ...]
    components: tuple[ComponentWeight, ...]  # of mixture priors

    @cached_property
    def pooling(self) -> MetaAnalysis | None:
        """The posterior read as a meta-analysis, if it is one."""
        return meta_analysis(self.fit) if self.fit.stage == "posterior" else None

    @cached_property
    def areas(self) -> tuple[AreaEffect, ...]:
        """The effect of each area, in a model with a spatial term."""
        return tuple(area_effects(self.fit))

    def records(self) -> list[dict[str, Any]]:
        """A row for each parameter."""
        return [record(row) for row in self.parameters]


def summarise_fit(fit: Fit, diagnosis: Diagnosis, group_effects: bool = False, cores: int = 1) -> FitSummary:
    """Summarise every reported parameter and, with `group_effects`, each group effect and imputed value."""
    model, names, mixing = fit.model, diagnosis.names, diagnosis.mixing
    effects = [*fit.effect_names, *(q.name for q in model.quantities if q.kind == "imputed")]
    effect_warnings: list[str] = []
    is_posterior = fit.stage == "posterior"  # draws from the prior have no chains to judge, and met no data
    if effects and (group_effects or is_posterior):
        of_effects = _mixing_of(fit, effects, cores)
        if is_posterior:
            effect_warnings += group_effect_warnings(fit, effects, of_effects)
        if group_effects:
            names, mixing = names + effects, np.concatenate([mixing, of_effects], axis=2)
    r2, conflicts = (tuple(_r_squared(fit)), prior_conflicts(fit)) if is_posterior else ((), {})
    modes = tuple(_modes(fit, diagnosis))
    return FitSummary(
        fit,
        describe_model(model),
        tuple(_parameters(fit, names, mixing, cores)),
        tuple(exponentiate(fit)),
        r2,
        tuple(conflicts),
        diagnosis,
        modes,
        tuple(component_weights(fit)) if is_posterior else (),
        notes=(*ratio_notes(model), *_r2_notes(fit, r2), *model.notes),
        warnings=(
            *_mode_warnings(fit, modes),
            *model.dataset.notes,
            *conflicts.values(),
            *basis_warnings(fit),
            *diagnosis.warnings,
            *(unused_settings(model.spec) if fit.approximations else ()),
            *effect_warnings,
        ),
        failures=diagnosis.failures,
    )


def _parameters(fit: Fit, names: Sequence[str], mixing: Array, cores: int) -> Iterator[ParameterSummary]:
    regions = ropes(fit.model)
    meanings = {name: each.meaning.text for name, each in coefficients(fit.model).items()}
    blocks = _in_blocks(lambda some: _summarise_block(fit, some, regions), fit, names, cores)
    columns = {key: np.concatenate([block[key] for block in blocks]) for key in blocks[0]} | pooled(
        fit, mixing
    )
    estimates = summaries_in(columns, fit.model.spec.summary)
    others = rows_of({key: column for key, column in columns.items() if key not in record(estimates[0])})
    for name, estimate, cells in zip(names, estimates, others, strict=True):
        kind = fit.quantities[name].kind if name in fit.quantities else "r"
        yield ParameterSummary(name, estimate, kind=kind, meaning=meanings.get(name), **cells)


def _mixing_of(fit: Fit, names: Sequence[str], cores: int) -> Array:
    blocks = _in_blocks(lambda some: mixing_by_run(fit, some), fit, names, cores)
    return np.concatenate(blocks, axis=2)


def _in_blocks(work: Callable[[Sequence[str]], T], fit: Fit, names: Sequence[str], cores: int) -> list[T]:
    """The blocks do not depend on the cores, so neither do the numbers."""
    step = max(1, BLOCK_CELLS // (fit.n_chains * fit.n_draws))
    with ThreadPoolExecutor(cores) as pool:
        try:
            return list(pool.map(work, (names[first : first + step] for first in range(0, len(names), step))))
        finally:
            pool.shutdown(cancel_futures=True)


def _summarise_block(fit: Fit, names: Sequence[str], regions: Mapping[str, Rope]) -> dict[str, Array]:
    settings = fit.model.spec.summary
    by_chain = fit.draws(names)
    draws = by_chain.reshape(len(names), -1)
    summary = statistics.summarise(draws, settings)
    low, high = np.array([regions.get(name, (np.nan, np.nan)) for name in names]).T
    return {
        **summary,
        "mad": statistics.median_absolute_deviation(draws, summary["median"]),
        "map": statistics.marginal_mode(draws, fit.mode_of_draw),
        "p_direction": statistics.probability_of_direction(draws),
        "rope_low": low,
        "rope_high": high,
        "rope_share": statistics.rope_share(draws, low, high, settings),
        "mcse_mean": fit.mcse_mean(by_chain),
    }


def _modes(fit: Fit, diagnosis: Diagnosis) -> Iterator[ModeSummary]:
    free = [index for index, name in enumerate(diagnosis.names) if not fit.is_constant(name)]
    mixing, copies = diagnosis.mixing[:, :, free], fit.n_imputations
    if not fit.is_pooled:
        yield ModeSummary(1, 1, 1.0, 0.0, len(fit.state), {}, *extremes(mixing).values())
        return
    names, by_run = _telling(fit, [diagnosis.names[index] for index in free]), iter(mixing.swapaxes(0, 1))
    for copy, (part, labels) in enumerate(zip(fit.parts, np.split(fit.mode_of_draw, copies), strict=True), 1):
        weights, errors = part.weights / copies, np.sqrt(np.diag(part.weight_covariance)) / copies
        for k, run in enumerate(part.runs):
            medians = dict(
                zip(names, np.median(fit.draws(names, run.own_draws), axis=(1, 2)).tolist(), strict=True)
            )
            weight, error, count = float(weights[k]), float(errors[k]), int((labels == k).sum())
            yield ModeSummary(k + 1, copy, weight, error, count, medians, **extremes(next(by_run)))


def _telling(fit: Fit, names: Sequence[str]) -> list[str]:
    """The parameters whose medians differ most between modes, against their spread within them."""
    names = [name for name in names if fit.quantities[name].kind != "centered"] or list(names)
    low, middle, high = np.stack(
        [np.quantile(fit.draws(names, run.own_draws), [0.25, 0.5, 0.75], axis=(1, 2)) for run in fit.runs], 1
    )
    gaps = np.ptp(middle, axis=0) / np.maximum((high - low).mean(axis=0), 1e-300)
    return [
        names[index]
        for index in sorted(np.argsort(-gaps)[:MOST_TELLING])
        if gaps[index] >= min(1, gaps.max())
    ]


def _mode_warnings(fit: Fit, modes: Sequence[ModeSummary]) -> Iterator[str]:
    if fit.is_pooled:
        yield (
            f"The posterior has separate modes, which differ in {listing(modes[0].medians)}. Each was "
            "sampled, and the draws are pooled by the modes' masses. A mean or an interval may therefore "
            "take in improbable values between the modes: look at the densities. The masses depend on the "
            "priors more than estimates usually do."
        )


def _r_squared(fit: Fit) -> Iterator[RSquared]:
    # The model in hand holds the first imputation's data, so only that one's draws go with it.
    state = fit.state.take(slice(len(fit.state) // fit.n_imputations))
    groups = "included" if fit.model.groupings else None
    for submodel in fit.model.submodels:
        shares = bayes_r2(fit.model, state, submodel)
        if shares is not None and shares.any():  # an intercept alone explains nothing, by definition
            (estimate,) = summaries(shares, fit.model.spec.summary)
            yield RSquared(submodel.name, estimate, R2_VARIANT, groups, len(shares))


def _r2_notes(fit: Fit, rows: Sequence[RSquared]) -> Iterator[str]:
    if rows and fit.n_imputations > 1:
        yield "R2 is that of the first imputed file."
    for row in rows:
        if row.draws < len(fit.state) // fit.n_imputations:
            yield f"R2 of {row.response} is from {row.draws:,} evenly spaced draws, on all the rows."
        if fit.model.rows.outcomes[row.response].weights is not None:
            yield f"R2 of {row.response} counts every row once, whatever its weight."
