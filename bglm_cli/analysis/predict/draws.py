"""Draws of predictions, in blocks of rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from bglm_cli.analysis.predict.request import Query
from bglm_cli.arrays import Array
from bglm_cli.errors import InputError
from bglm_cli.model.rows import Distinct
from bglm_cli.posterior.fit import Fit
from bglm_cli.posterior.population import in_random_groups, population_average
from bglm_cli.posterior.prediction import row_blocks, spaced_draws
from bglm_cli.posterior.targets import Target
from bglm_cli.terms.columns import Groups


@dataclass(frozen=True, eq=False)
class Predicted:
    span: slice  # of the distinct rows
    draws: Array  # (rows, outputs, S)


def outputs(query: Query) -> list[tuple[str, str | None]]:
    """The response and the category of each prediction that a row gets."""
    return [
        (target.submodel.name, category)
        for target in query.targets
        for category in (() if draws_labels(query, target) else target.categories) or (None,)
    ]


def draws_labels(query: Query, target: Target) -> bool:
    """Whether its draws are the numbers of categories, from 1."""
    return query.request.type == "new" and target.submodel.response.family.kind in ("ordinal", "categorical")


def used_draws(copies: Sequence[Fit], query: Query) -> Array:
    """Positions within each copy's draws."""
    available, wanted = len(copies[0].state), query.request.ndraws
    return spaced_draws(available, -(-wanted // len(copies)) if wanted else available)


def predictions(copies: Sequence[Fit], queries: Sequence[Query], distinct: Distinct) -> Iterator[Predicted]:
    """Each imputed copy predicts its own rows from its own draws, and the draws are pooled."""
    used = used_draws(copies, queries[0])
    streams = (
        _stream(fit, query, distinct, used, copy)
        for copy, (fit, query) in enumerate(zip(copies, queries, strict=True))
    )
    for parts in zip(*streams, strict=True):
        yield Predicted(parts[0].span, np.concatenate([part.draws for part in parts], axis=2))


def _stream(fit: Fit, query: Query, distinct: Distinct, used: Array, copy: int) -> Iterator[Predicted]:
    request, rng = query.request, np.random.default_rng([fit.seed, 13, copy])
    state = fit.state if len(used) == len(fit.state) else fit.state.take(used)
    is_population = request.groups == "population"
    readers = [population_average(fit.model, state, t) if is_population else t for t in query.targets]
    groups = Groups("typical" if request.groups == "population" else request.groups, fit.seed + copy)
    for block in row_blocks(fit.model, state, distinct.of(query.rows), groups):
        with np.errstate(all="ignore"):
            if request.type == "new":
                drawn = (in_random_groups(block, rng) if is_population else block).simulate(rng)
                parts = [np.atleast_3d(drawn[target.submodel.name]) for target in query.targets]
            else:
                parts = [reader.read(block) for reader in readers]
        draws = np.concatenate([part.transpose(1, 2, 0) for part in parts], axis=1)
        if (undefined := np.isnan(draws).any(axis=(1, 2))).any():
            raise InputError(
                "Under some draws this row has no prediction: a parameter of the family is out of range.",
                query.dataset.where(int(distinct.first[block.span][undefined.argmax()])),
                "Use a link that keeps it in range, or predict nearer to the fitted data.",
            )
        yield Predicted(block.span, draws)
