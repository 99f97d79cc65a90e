"""Predictions as tables, beside the input's own columns."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bglm_cli.analysis.finding import Columns, Finding, Table, rows_of
from bglm_cli.analysis.predict.draws import Predicted, draws_labels, outputs, predictions, used_draws
from bglm_cli.analysis.predict.request import Query
from bglm_cli.analysis.summarise import SUMMARY_FIELDS, summarise, summary_headings
from bglm_cli.arrays import Array
from bglm_cli.errors import InputError, listing
from bglm_cli.model.rows import Distinct, distinct_rows, every_row
from bglm_cli.posterior.fit import Fit
from bglm_cli.posterior.targets import has_autoregression
from bglm_cli.spec.text import shown

MOST_JSON_ROWS, PRINTED_ROWS, PRINTED_COLUMNS = 100_000, 20, 6
_OWN_FIELDS = (*SUMMARY_FIELDS, "response", "category", "value", ".chain", ".iteration", ".draw")
_GROUPS = {
    "given": "each row's own group",
    "typical": "a typical group, with its effects at zero",
    "population": "the average over the population of groups",
    "new": "every level drawn afresh from the fitted distribution of groups",
}
_UNSEEN = {
    "draw": "each is drawn from the fitted distribution of groups, and its rows share the draw",
    "typical": "their effects are set to zero",
}


@dataclass(frozen=True, eq=False)
class Prediction:
    copies: Sequence[Fit]
    queries: Sequence[Query]  # for each copy

    @property
    def query(self) -> Query:
        return self.queries[0]

    @cached_property
    def inputs(self) -> dict[str, Array]:
        """Each row's line, and its cells as written. A column named like a result gives way to it."""
        dataset = self.query.dataset
        unit, table = str(dataset.frame.index.name or "line"), dataset.frame
        if self.query.request.new_data or dataset.source.exists():
            try:
                table = dataset.written()
            except InputError:  # a saved fit outlives its data file, and holds the model's columns
                table = dataset.frame
        taken: Collection[str] = (unit, *_OWN_FIELDS)
        cells = {
            f"{n} (data)" if n in taken else str(n): table[n].to_numpy(object, na_value=None) for n in table
        }
        return {unit: dataset.frame.index.to_numpy(), **cells}

    def labelled(self, rows: Array, own: Array, kinds: Sequence[tuple[str, str | None]]) -> dict[str, Array]:
        """The input's `rows`, each with the response and category that `own` picks from `kinds`."""
        responses, categories = np.array(kinds, dtype=object).T
        columns = {name: cells[rows] for name, cells in self.inputs.items()}
        if len(self.copies[0].model.submodels) > 1:
            columns["response"] = responses[own]
        return columns | ({"category": categories[own]} if any(categories) else {})

    def draw_tables(self) -> Iterator[tuple[Columns, Array, Columns]]:
        """The draws in long form: labels, the label of each line, and the lines' own columns."""
        fit, kinds, used = self.copies[0], outputs(self.query), used_draws(self.copies, self.query)
        positions = (used + len(fit.state) * np.arange(len(self.copies))[:, None]).ravel()
        chain, iteration = np.divmod(positions, fit.n_draws)
        for block in predictions(self.copies, self.queries, every_row(len(self.query.rows))):
            rows, own = np.divmod(np.arange(len(block.draws) * len(kinds)), len(kinds))
            numbers = {".chain": chain + 1, ".iteration": iteration + 1, ".draw": positions + 1}
            lines = {name: np.tile(values, len(rows)) for name, values in numbers.items()}
            picks = np.repeat(np.arange(len(rows)), len(positions))
            yield (
                self.labelled(rows + block.span.start, own, kinds),
                picks,
                lines | {"value": block.draws.ravel()},
            )

    def finding(self, progress: Callable[[str, int, int], None] = lambda *_: None) -> Finding:
        query, interval = self.query, self.copies[0].model.spec.summary.interval
        kinds = [(t.submodel.name, category) for t in query.targets for category in t.categories or (None,)]
        blocks, distinct = [], self._distinct
        for block in predictions(self.copies, self.queries, distinct):
            blocks.append(summarise(self._as_numbers(block).reshape(-1, block.draws.shape[2]), interval))
            progress("Predicting", block.span.stop, len(distinct.first))
        columns = self.labelled(*np.divmod(np.arange(len(query.rows) * len(kinds)), len(kinds)), kinds)
        printed = [*list(self.inputs)[:1], *self._printed_inputs(), *list(columns)[len(self.inputs) :]]
        for name in SUMMARY_FIELDS:
            by_kind = np.concatenate([block[name] for block in blocks]).reshape(-1, len(kinds))
            columns[name] = by_kind[distinct.kinds].ravel()
        count, facts = len(columns["mean"]), tuple(self._facts())
        head = {name: values[:PRINTED_ROWS] for name, values in columns.items()}
        title = (
            f"The first {PRINTED_ROWS} of {count:,} rows of predict.csv" if count > PRINTED_ROWS else "Rows"
        )
        document = {
            **{key: getattr(query.request, key) for key in ("type", "groups", "new_levels", "dpar")},
            "estimand": facts[0][1],
            "interval": interval,
            "unseen_levels": query.unseen,
            "n_rows": count,
            "rows": rows_of(columns) if count <= MOST_JSON_ROWS else None,
        }
        tables = (
            Table("predict", "", columns),
            Table("", title, head, {n: n for n in printed} | summary_headings(interval)),
        )
        heading = "Predictions from the prior" if self.copies[0].prior_only else "Predictions"
        return Finding(
            "predict", heading, document, tables, facts, tuple(self._notes()), tuple(self._warnings())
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
            is_label = draws_labels(self.query, target)
            own = block.draws[:, first : first + (1 if is_label else len(target.categories) or 1)]
            first += own.shape[1]
            parts.append(own == np.arange(1, len(target.categories) + 1)[:, None] if is_label else own)
        return np.concatenate(parts, axis=1) if len(parts) > 1 else parts[0]

    def _printed_inputs(self) -> list[str]:
        return [name for name in list(self.inputs)[1:] if name in self.query.dataset.frame][:PRINTED_COLUMNS]

    def _facts(self) -> Iterator[tuple[str, str]]:
        query, request, model = self.query, self.query.request, self.copies[0].model
        is_new = request.type == "new"
        yield (
            "Quantity",
            "; ".join(
                f"a new observation of {t.submodel.name}" if is_new else t.label() for t in query.targets
            ),
        )
        yield "Rows", f"{len(query.rows):,} of {shown(query.dataset.source)}"
        if any(block.is_grouping for block in model.blocks):
            is_random = is_new and request.groups == "population"
            yield (
                "Groups",
                "each observation in a new group of its own" if is_random else _GROUPS[request.groups],
            )
        for label, levels in query.unseen.items():
            yield "Unseen levels", f"{label} {listing(levels, 6)}: {_UNSEEN[request.new_levels]}"

    def _notes(self) -> Iterator[str]:
        query, model = self.query, self.copies[0].model
        if any(draws_labels(query, target) for target in query.targets):
            yield "A category's mean is the share of the new observations that fall in it."
        if any(has_autoregression(model, target.submodel) for target in query.targets):
            yield (
                "With ar(), each row is predicted one step ahead, from the observed rows before it."
                if query.request.uses_history
                else "These rows have no residuals before them, so ar() adds nothing."
            )
        if len(self.copies) > 1 and not query.request.new_data:
            yield "Each imputed copy has its own rows and draws. The first copy's columns are shown."

    def _warnings(self) -> Iterator[str]:
        dataset = self.query.dataset
        if self.query.request.new_data:
            yield from dataset.notes
            if dataset.dropped:
                counts = listing(f"{name} {count:,}" for name, count in dataset.dropped.items())
                yield f"{dataset.rows_dropped:,} incomplete row(s) are left out. Missing: {counts}."
