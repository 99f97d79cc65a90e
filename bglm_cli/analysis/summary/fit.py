"""The summary of a fit. Parameters are taken in blocks, so that 30,000 group effects need little memory."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from bglm_cli.analysis import summarise as statistics
from bglm_cli.analysis.result import Result, Summary, record, summaries
from bglm_cli.analysis.summary.coefficients import Ratio, Rope, coefficients, exponentiate, ratio_notes, ropes
from bglm_cli.analysis.summary.conflict import prior_conflicts
from bglm_cli.analysis.summary.description import Description, describe_model
from bglm_cli.analysis.summary.diagnostics import (
    Diagnosis,
    group_effect_warnings,
    mixing_by_imputation,
    pooled,
)
from bglm_cli.analysis.summary.r_squared import bayes_r2
from bglm_cli.arrays import Array
from bglm_cli.posterior.convergence import mcse_mean
from bglm_cli.posterior.fit import Fit

BLOCK_CELLS = 2**18
R2_VARIANT = "residual-based, var(fit) / (var(fit) + var(y - fit))"
Block = TypeVar("Block")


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

    def records(self) -> list[dict[str, Any]]:
        """A row for each parameter."""
        return [record(row) for row in self.parameters]


def summarise_fit(fit: Fit, diagnosis: Diagnosis, group_effects: bool = False, cores: int = 1) -> FitSummary:
    """Summarise every reported parameter and, with `group_effects`, each group effect and imputed value."""
    model, names, mixing = fit.model, diagnosis.names, diagnosis.mixing
    effects = [*fit.effect_names, *(q.name for q in model.quantities if q.kind == "imputed")]
    effect_warnings: list[str] = []
    if effects and (group_effects or not fit.prior_only):
        of_effects = _mixing_of(fit, effects, cores)
        if not fit.prior_only:
            effect_warnings += group_effect_warnings(effects, of_effects, model.spec.checks.convergence)
        if group_effects:
            names, mixing = names + effects, np.concatenate([mixing, of_effects], axis=2)
    r2, conflicts = tuple(_r_squared(fit)), prior_conflicts(fit)
    return FitSummary(
        fit,
        describe_model(model),
        tuple(_parameters(fit, names, mixing, cores)),
        tuple(exponentiate(fit)),
        r2,
        tuple(conflicts),
        diagnosis,
        notes=(*ratio_notes(model), *_r2_notes(fit, r2), *model.notes),
        warnings=(*model.dataset.notes, *conflicts.values(), *diagnosis.warnings, *effect_warnings),
        failures=diagnosis.failures,
    )


def _parameters(fit: Fit, names: Sequence[str], mixing: Array, cores: int) -> Iterator[ParameterSummary]:
    regions = ropes(fit.model)
    meanings = {name: each.meaning.text for name, each in coefficients(fit.model).items()}
    blocks = _in_blocks(lambda some: _summarise_block(fit, some, regions), fit, names, cores)
    columns = {key: np.concatenate([block[key] for block in blocks]) for key in blocks[0]} | pooled(mixing)
    for name, *numbers in zip(names, *(column.tolist() for column in columns.values()), strict=True):
        cells = dict(zip(columns, numbers, strict=True))
        estimate = Summary(*(cells.pop(key) for key in statistics.SUMMARY_FIELDS))
        kind = fit.quantities[name].kind if name in fit.quantities else "r"
        yield ParameterSummary(name, estimate, kind=kind, meaning=meanings.get(name), **cells)


def _mixing_of(fit: Fit, names: Sequence[str], cores: int) -> Array:
    blocks = _in_blocks(
        lambda some: mixing_by_imputation(fit.draws(some), fit.n_imputations), fit, names, cores
    )
    return np.concatenate(blocks, axis=2)


def _in_blocks(
    work: Callable[[Sequence[str]], Block], fit: Fit, names: Sequence[str], cores: int
) -> list[Block]:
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
    summary = statistics.summarise(draws, settings.interval)
    low, high = np.array([regions.get(name, (np.nan, np.nan)) for name in names]).T
    # The pooled mean is the average of each imputation's, and the sampler's errors in those are independent.
    errors = [mcse_mean(part) for part in np.split(by_chain, fit.n_imputations, axis=1)]
    return {
        **summary,
        "mad": statistics.median_absolute_deviation(draws, summary["median"]),
        "map": statistics.marginal_mode(draws),
        "p_direction": statistics.probability_of_direction(draws),
        "rope_low": low,
        "rope_high": high,
        "rope_share": statistics.rope_share(draws, low, high, settings.rope_of, settings.interval),
        "mcse_mean": np.linalg.norm(errors, axis=0) / len(errors),
    }


def _r_squared(fit: Fit) -> Iterator[RSquared]:
    if fit.prior_only:
        return
    # The model in hand holds the first imputation's data, so only that one's draws go with it.
    state = fit.state.take(slice(len(fit.state) // fit.n_imputations))
    groups = "included" if any(block.is_grouping for block in fit.model.blocks) else None
    for submodel in fit.model.submodels:
        if (shares := bayes_r2(fit.model, state, submodel)) is not None:
            (estimate,) = summaries(shares, fit.model.spec.summary.interval)
            yield RSquared(submodel.name, estimate, R2_VARIANT, groups, len(shares))


def _r2_notes(fit: Fit, rows: Sequence[RSquared]) -> Iterator[str]:
    if rows and fit.n_imputations > 1:
        yield "R2 is that of the first imputed file."
    for row in rows:
        if row.draws < len(fit.state) // fit.n_imputations:
            yield f"R2 of {row.response} is from {row.draws:,} evenly spaced draws, on all the rows."
        if fit.model.rows.outcomes[row.response].weights is not None:
            yield f"R2 of {row.response} counts every row once, whatever its weight."
