"""Each fitted row's residual, its randomised quantile residual, and its prediction when it is left out.

Quantile residuals are Dunn and Smyth's (1996). Rows are left out by Pareto smoothed importance sampling, and
by moment matching where that fails.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from bglm_cli.analysis.comparison.matching import has_several_modes
from bglm_cli.analysis.comparison.moment_matching import mended_rows
from bglm_cli.analysis.ppcheck.loo_pit import randomised_pit
from bglm_cli.analysis.predict.request import Request, make_query
from bglm_cli.analysis.predict.result import NamedArrays, PredictionSummary, Predictor
from bglm_cli.analysis.summarise import summarise
from bglm_cli.arrays import Array
from bglm_cli.engine.notices import Progress, silent
from bglm_cli.errors import InputError, listing, numbered
from bglm_cli.model.model import Model
from bglm_cli.model.submodel import Submodel
from bglm_cli.posterior.fit import Fit
from bglm_cli.posterior.importance import pareto_k_limit, smooth_ratios
from bglm_cli.posterior.prediction import Block, leave_one_out_given, row_blocks

_EXTREME = 1e-15  # a distribution function this near 0 or 1 has no digits left: 7.9 on the normal scale
_LEFT_OUT = ("median", "sd", "ci_low", "ci_high")


@dataclass(frozen=True, eq=False)
class Residuals(PredictionSummary):
    """A row for each fitted row and response. The summary's own fields are those of the residual."""

    responses: tuple[Submodel, ...]


def residual_responses(model: Model) -> list[Submodel]:
    """The responses that have residuals. Raises if there is none."""
    found = [each for each in model.submodels if not each.response.family.has_reference]
    if not found:
        raise InputError(
            f"The categories of {model.submodels[0].name} have no order, so it has no residuals.",
            model.spec.where("family"),
            "Check it with `bglm ppcheck`, or score its rows with `bglm compare`.",
        )
    return found


def find_residuals(copies: Sequence[Fit], progress: Progress = silent) -> Residuals:
    """`copies` holds the fit, or the fit of each imputed copy of the data."""
    model, rng = copies[0].model, np.random.default_rng([copies[0].seed, 15])
    responses, count = residual_responses(model), len(model.rows)
    luck = rng.random((len(responses), count))
    parts: list[list[NamedArrays]] = [[] for _ in responses]
    pareto_k = np.empty((len(copies), count))
    streams = (row_blocks(fit.model, fit.state) for fit in copies)
    left_out = (row_blocks(fit.model, fit.state, given=leave_one_out_given(model)) for fit in copies)
    for blocks, others in zip(zip(*streams, strict=True), zip(*left_out, strict=True), strict=True):
        others, span = blocks if model.rows.series is None else others, blocks[0].span
        smoothed = [smooth_ratios(-block.log_likelihood().T) for block in others]
        pareto_k[:, span] = [each.pareto_k for each in smoothed]
        for own, submodel, chance in zip(parts, responses, luck[:, span], strict=True):
            weighted = [(block, each.weights) for block, each in zip(others, smoothed, strict=True)]
            own.append(_within(blocks, submodel, chance) | _without(weighted, submodel, chance, rng))
        progress("Residuals", span.stop, count)
    tables = [{key: np.concatenate([part[key] for part in own]) for key in own[0]} for own in parts]
    limit, mended = pareto_k_limit(len(copies[0].state)), np.zeros(count, bool)
    for position, k, weighted in mended_rows(copies, pareto_k.max(axis=0)):
        pareto_k[:, position], mended[position] = k, True
        for table, submodel, chance in zip(tables, responses, luck[:, [position]], strict=True):
            for key, cells in _without(weighted, submodel, chance, rng).items():
                table[key][position] = cells[0]
    worst = pareto_k.max(axis=0)
    predictor = Predictor(copies, [make_query(model, Request())])
    numbers = {key: np.column_stack([table[key] for table in tables]).ravel() for key in tables[0]}
    rows, kinds = np.divmod(np.arange(count * len(responses)), len(responses))
    numbers |= {"pareto_k": worst[rows], "moment_matched": mended[rows]}
    columns = {f"{n} (data)" if n in numbers else n: cells[rows] for n, cells in predictor.inputs.items()}
    if len(model.submodels) > 1:
        columns["response"] = np.array([each.name for each in responses], object)[kinds]
    notes, warnings = _notes(model, responses, int(mended.sum())), _warnings(copies, worst, limit)
    return Residuals(
        predictor, columns | numbers, tuple(responses), notes=tuple(notes), warnings=tuple(warnings)
    )


def _own(block: Block, submodel: Submodel) -> Submodel:
    return next(each for each in block.model.submodels if each.name == submodel.name)


def _mean(block: Block, submodel: Submodel) -> Array:
    means = block.predicted(_own(block, submodel))
    return means @ np.arange(1, means.shape[2] + 1) if means.ndim == 3 else means  # of an ordinal's ranks


def _normal_scores(places: Array) -> Array:
    return special.ndtri(np.clip(places, _EXTREME, 1 - _EXTREME))


@np.errstate(all="ignore")
def _within(blocks: Sequence[Block], submodel: Submodel, luck: Array) -> NamedArrays:
    """What the posterior says of some rows, from a block of them in each copy."""
    outcomes = [block.rows.outcomes[submodel.name] for block in blocks]
    means = [_mean(block, submodel) for block in blocks]
    errors = np.vstack([outcome.y - own for outcome, own in zip(outcomes, means, strict=True)]).T
    errors[outcomes[0].is_censored] = np.nan
    places = np.mean(
        [randomised_pit(block, _own(block, submodel), luck).mean(axis=0) for block in blocks], axis=0
    )
    return {
        "observed": np.mean([outcome.y for outcome in outcomes], axis=0),
        "fitted": np.vstack(means).mean(axis=0),
        **summarise(errors, blocks[0].model.spec.summary),
        "quantile_residual": _normal_scores(places),
    }


@np.errstate(all="ignore")
def _without(
    weighted: Sequence[tuple[Block, Array]], submodel: Submodel, luck: Array, rng: np.random.Generator
) -> NamedArrays:
    """Predictions of some rows from each copy's block, with the (rows, S) weights that leave each row out."""
    blocks = [block for block, _ in weighted]
    weights = np.hstack([own for _, own in weighted]) / len(weighted)
    means = np.vstack([_mean(block, submodel) for block in blocks]).T
    places = np.vstack([randomised_pit(block, _own(block, submodel), luck) for block in blocks]).T
    new = np.vstack(
        [submodel.response.simulate(*block.conditional(_own(block, submodel)), rng) for block in blocks]
    ).T
    # Evenly spaced quantiles of the weighted draws are summarised as draws are.
    order, shares = new.argsort(axis=1), (np.arange(new.shape[1]) + 0.5) / new.shape[1]
    totals = np.take_along_axis(weights, order, axis=1).cumsum(axis=1)[:, :-1]
    picks = np.take_along_axis(order, np.array([own.searchsorted(shares) for own in totals]), axis=1)
    summary = summarise(np.take_along_axis(new, picks, axis=1), blocks[0].model.spec.summary)
    return {
        "loo_mean": (weights * means).sum(axis=1),
        **{f"loo_{key}": cells for key, cells in summary.items() if key.startswith(_LEFT_OUT)},
        "loo_quantile_residual": _normal_scores((weights * places).sum(axis=1)),
    }


def _notes(model: Model, responses: Sequence[Submodel], mended: int) -> Iterator[str]:
    if mended:
        yield f"Moment matching mended {mended:,} row(s) with a high Pareto k."
    if skipped := [each.name for each in model.submodels if each.name not in [own.name for own in responses]]:
        yield f"The categories of {listing(skipped)} have no order, and so no residuals."
    for each in responses:
        if each.response.family.kind == "ordinal":
            yield f"The values of {each.name} are the ranks of its categories, from 1."
        if model.rows.outcomes[each.name].is_censored.any():
            yield (
                f"A censored value of {each.name} has no residual. Its quantile residual is drawn from where "
                "the model says that it may lie, so heavy censoring hides a misfit."
            )
    if model.rows.series is not None:
        yield "A fitted value is given the earlier rows of its series, as are the residuals."


def _warnings(copies: Sequence[Fit], pareto_k: Array, limit: float) -> Iterator[str]:
    dataset = copies[0].model.dataset
    if lines := dataset.frame.index[~(pareto_k <= limit)].tolist():
        yield (
            f"Pareto k is above {limit:.2f} for {len(lines):,} row(s) ({dataset.source.name}, "
            f"{numbered(dataset.row_unit, lines)}), so their leave-one-out predictions lean towards the rows."
        )
    if has_several_modes(copies):
        yield "The posterior has several modes. Leaving a row out may favour one that has few of the draws."
