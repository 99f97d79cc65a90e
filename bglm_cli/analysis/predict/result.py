"""Predictions: their draws in blocks of rows, and their summaries beside the input's own columns."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bglm_cli.analysis.predict.request import Query
from bglm_cli.analysis.result import Result, rows_of
from bglm_cli.analysis.summarise import SUMMARY_FIELDS, summarise
from bglm_cli.arrays import Array
from bglm_cli.engine.notices import Progress, silent
from bglm_cli.errors import InputError, listing
from bglm_cli.model.rows import Distinct, distinct_rows, every_row
from bglm_cli.posterior.fit import Fit
from bglm_cli.posterior.kept_terms import heavy_tail_notes
from bglm_cli.posterior.population import in_random_groups, population_average
from bglm_cli.posterior.prediction import Block, row_blocks, spaced_draws
from bglm_cli.posterior.targets import Target, end_of_follow_up
from bglm_cli.terms.columns import Groups

NamedArrays = dict[str, Array]
_OWN_FIELDS = (*SUMMARY_FIELDS, "response", "category", "value", ".chain", ".iteration", ".draw")


@dataclass(frozen=True, eq=False)
class PredictionSummary(Result):
    """A summary for each row predicted, and for each of its responses and categories."""

    predictor: "Predictor"  # which gives the draws
    columns: NamedArrays  # the input's own, then any response and category, then the summary

    def records(self) -> list[dict[str, Any]]:
        """The rows of predict.csv."""
        return rows_of(self.columns)


@dataclass(frozen=True, eq=False)
class Predicted:
    """The draws of one block of rows."""

    span: slice  # of the distinct rows
    draws: Array  # (rows, outputs, S)


def _outputs(query: Query) -> list[tuple[str, str | None]]:
    """The response and the category of each prediction that a row gets."""
    return [
        (target.submodel.name, category)
        for target in query.targets
        for category in (() if _draws_labels(query, target) else target.categories) or (None,)
    ]


def _draws_labels(query: Query, target: Target) -> bool:
    """Whether its draws are the numbers of categories, from 1."""
    return query.request.type == "new" and target.submodel.response.family.kind in ("ordinal", "categorical")


def _used_draws(copies: Sequence[Fit], query: Query) -> Array:
    """Positions within each copy's draws."""
    available, wanted = len(copies[0].state), query.request.ndraws
    return spaced_draws(available, -(-wanted // len(copies)) if wanted else available)


def predictions(
    copies: Sequence[Fit], queries: Sequence[Query], distinct: Distinct, shares: Sequence[Array] = ()
) -> Iterator[Predicted]:
    """The draws, block by block. Each fit predicts its own rows, and their draws are pooled.

    `shares` has the positions of the draws that each gives, if they do not count equally.
    """
    shares = shares or [_used_draws(copies, queries[0])] * len(copies)
    streams = [
        _stream(fit, query, distinct, used, copy)
        for copy, (fit, query, used) in enumerate(zip(copies, queries, shares, strict=True))
        if len(used)
    ]
    # A fit with fewer draws has longer blocks, so what is left of each is held.
    held: list[Array | None] = [None] * len(streams)
    start = 0
    while start < len(distinct.first):
        parts = [next(own).draws if rest is None else rest for own, rest in zip(streams, held, strict=True)]
        size = min(map(len, parts))
        yield Predicted(slice(start, start + size), np.concatenate([part[:size] for part in parts], axis=2))
        held, start = [part[size:] if len(part) > size else None for part in parts], start + size


def _stream(fit: Fit, query: Query, distinct: Distinct, used: Array, copy: int) -> Iterator[Predicted]:
    request, rng = query.request, np.random.default_rng([fit.seed, 13, copy])
    state = fit.state if len(used) == len(fit.state) else fit.state.take(used)
    is_population = request.groups == "population"
    readers = [
        population_average(fit.model, state, t, query.terms.of(fit.model.rows)) if is_population else t
        for t in query.targets
    ]
    groups = Groups("typical" if request.groups == "population" else request.groups, fit.seed + copy)
    for block in row_blocks(fit.model, state, distinct.of(query.rows), groups):
        with np.errstate(all="ignore"):
            if request.type == "new":
                parts = list(_new(in_random_groups(block, rng) if is_population else block, query, rng))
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


def _new(block: Block, query: Query, rng: np.random.Generator) -> Iterator[Array]:
    """(S, rows, outputs) new observations for each target."""
    drawn = block.simulate(rng)
    for submodel in (target.submodel for target in query.targets):
        decisions = block.decisions(submodel, own := drawn[submodel.name], rng)
        yield np.atleast_3d(own) if decisions is None else np.dstack([own, decisions])


@dataclass(frozen=True, eq=False)
class Predictor:
    """A fit with the rows to predict. Imputed data have a fit and a query for each copy."""

    copies: Sequence[Fit]
    queries: Sequence[Query]  # for each copy
    shares: Sequence[
        Array
    ] = ()  # if the fits are of different models: the draws that each gives their average

    @property
    def query(self) -> Query:
        """That of the first copy."""
        return self.queries[0]

    @property
    def category_column(self) -> str:
        """The column that tells a row's several predictions apart."""
        return "component" if self.query.request.type == "membership" else "category"

    @cached_property
    def _written(self) -> pd.DataFrame | InputError:
        try:
            return self.query.dataset.written()
        except InputError as error:  # a saved fit outlives its data file, and holds the model's columns
            return error

    @cached_property
    def inputs(self) -> dict[str, Array]:
        """Each row's line, and its cells as written. A column named like a result gives way to it."""
        dataset = self.query.dataset
        unit = dataset.row_unit
        own = dataset.frame.drop(columns=list(dataset.stand_ins))
        table = own if isinstance(self._written, InputError) else self._written
        taken: Collection[str] = (unit, self.category_column, *_OWN_FIELDS)
        cells = {
            f"{n} (data)" if n in taken else str(n): table[n].to_numpy(object, na_value=None) for n in table
        }
        return {unit: dataset.frame.index.to_numpy(), **cells}

    def _labelled(self, rows: Array, own: Array, kinds: Sequence[tuple[str, str | None]]) -> dict[str, Array]:
        """The input's `rows`, each with the response and category that `own` picks from `kinds`."""
        responses, categories = np.array(kinds, dtype=object).T
        columns = {name: cells[rows] for name, cells in self.inputs.items()}
        if len(self.copies[0].model.submodels) > 1:
            columns["response"] = responses[own]
        return columns | ({self.category_column: categories[own]} if any(categories) else {})

    def draw_tables(self) -> Iterator[tuple[NamedArrays, Array, NamedArrays]]:
        """The draws in long form: labels, the label of each line, and the lines' own columns."""
        fit, kinds, used = self.copies[0], _outputs(self.query), _used_draws(self.copies, self.query)
        positions = (used + len(fit.state) * np.arange(len(self.copies))[:, None]).ravel()
        numbers = fit.draw_labels(positions)
        for block in predictions(self.copies, self.queries, every_row(len(self.query.rows))):
            rows, own = np.divmod(np.arange(len(block.draws) * len(kinds)), len(kinds))
            lines = {name: np.tile(values, len(rows)) for name, values in numbers.items()}
            picks = np.repeat(np.arange(len(rows)), len(positions))
            yield (
                self._labelled(rows + block.span.start, own, kinds),
                picks,
                lines | {"value": block.draws.ravel()},
            )

    def summarise(self, progress: Progress = silent) -> PredictionSummary:
        """Summarise the draws block by block, so that they are never all in memory."""
        query, settings = self.query, self.copies[0].model.spec.summary
        kinds = [(t.submodel.name, category) for t in query.targets for category in t.categories or (None,)]
        blocks, distinct = [], self._distinct
        for block in predictions(self.copies, self.queries, distinct, self.shares):
            blocks.append(summarise(self._as_numbers(block).reshape(-1, block.draws.shape[2]), settings))
            progress("Predicting", block.span.stop, len(distinct.first))
        columns = self._labelled(*np.divmod(np.arange(len(query.rows) * len(kinds)), len(kinds)), kinds)
        for name in blocks[0]:
            by_kind = np.concatenate([block[name] for block in blocks]).reshape(-1, len(kinds))
            columns[name] = by_kind[distinct.kinds].ravel()
        return PredictionSummary(
            self, columns, notes=tuple(self._notes()), warnings=tuple(self._warnings(columns))
        )

    @property
    def _distinct(self) -> Distinct:
        """Like rows have the same prediction, but each has its own new observations."""
        if self.query.request.type == "new":
            return every_row(len(self.query.rows))
        return distinct_rows(*(query.rows for query in self.queries))

    def _as_numbers(self, block: Predicted) -> Array:
        """A drawn category has no mean, so each category is summarised as drawn or not."""
        parts, first = [], 0
        for target in self.query.targets:
            is_label = _draws_labels(self.query, target)
            own = block.draws[:, first : first + (1 if is_label else len(target.categories) or 1)]
            first += own.shape[1]
            parts.append(own == np.arange(1, len(target.categories) + 1)[:, None] if is_label else own)
        return np.concatenate(parts, axis=1) if len(parts) > 1 else parts[0]

    def _notes(self) -> Iterator[str]:
        query, model = self.query, self.copies[0].model
        if any(_draws_labels(query, target) for target in query.targets):
            yield "A category's mean is the share of the new observations that fall in it."
        for submodel in (target.submodel for target in query.targets if query.request.type == "new"):
            if "dec" in submodel.response.additions:
                yield "Each new observation is a time and a decision. The mean of 'upper' is its probability."
            if (last := submodel.response.family.last_time) is not None:
                yield f"The baseline hazard ends at {last:g}, and that value stands for any later time."
        for target in (each for each in query.targets if each.submodel.name in model.autocorrelations):
            yield from self._series_notes(target)
        if model.measurements and query.request.new_data:
            yield "The true value of each me() predictor is drawn, given the row's measurements and errors."
        if len(self.copies) > 1 and not (query.request.new_data or self.shares):
            yield "Each imputed copy has its own rows and draws. The first copy's columns are shown."

    def _series_notes(self, target: Target) -> Iterator[str]:
        query, name = self.query, target.submodel.name
        term, layout = self.copies[0].model.autocorrelations[name], query.rows.layouts.get(name)
        if term.latent and query.request.new_data and query.request.groups == "given":
            yield (
                f"With {term.name}, a fitted series and time keeps its latent residual. One that continues a "
                "fitted series is forecast from it, and any other is drawn afresh."
            )
        if term.latent or target.dpar not in (None, "mu"):
            return
        continued = 0 if layout is None or layout.origins is None else int((layout.origins >= 0).sum())
        if term.regression and query.request.uses_history:
            yield f"With {term.name}, each row is predicted one step ahead, from the observed rows before it."
        elif query.untimed:
            yield f"{term.name} adds nothing, since the rows have no place in a series. {query.untimed}"
        elif continued:
            rest = (
                " The others are in new series, or not after the end of their own, so nothing informs them."
            )
            yield (
                f"With {term.name}, {continued:,} row(s) are forecast from the fitted rows of their series."
                + rest * (continued < len(query.rows))
            )
        elif query.request.type == "new":
            yield f"With {term.name}, these are new series, which the observed residuals do not inform."
        else:
            yield f"No observed residual informs these means, so {term.name} adds nothing."

    def _warnings(self, columns: NamedArrays) -> Iterator[str]:
        query, dataset = self.query, self.query.dataset
        is_afresh = query.request.groups == "new" or (query.request.groups, query.request.type) == (
            "population",
            "new",
        )
        drawn = (
            query.terms.labels if is_afresh else query.unseen if query.request.new_levels == "draw" else ()
        )
        for target in query.targets if drawn else ():
            yield from heavy_tail_notes(self.copies[0].model, target, query.terms, drawn)
        if self.query.request.new_data:
            yield from dataset.notes
            if dataset.dropped:
                counts = listing(f"{name} {count:,}" for name, count in dataset.dropped.items())
                yield f"{dataset.rows_dropped:,} incomplete row(s) are left out. Missing: {counts}."
        if isinstance(error := self._written, InputError):
            yield f"{error.where}: {error.problem} Only the columns of the model are shown."
        for target in () if self.copies[0].stage == "prior" else self.query.targets:
            name, end = target.submodel.name, end_of_follow_up(self.copies[0].model, target.submodel)
            own = columns["response"] == name if "response" in columns else slice(None)
            has_tail = target.is_mean and target.submodel.response.family.last_time is None
            if has_tail and end is not None and (count := int((columns["median"][own] > end).sum())):
                yield (
                    f"{count:,} prediction(s) of {name} lie after the end of follow-up at {end:g}. They are "
                    "extrapolated by the family's tail, which the data cannot check."
                )
