"""The data that a model sees: for fitting, for new rows and for grids."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from bglm_cli.data.columns.column import Column
from bglm_cli.data.columns.inference import kind_of, typed_values
from bglm_cli.data.dataset import Dataset
from bglm_cli.data.encoder_state import EncoderState
from bglm_cli.data.expressions import learn_before_dropping
from bglm_cli.data.factors import undeclare
from bglm_cli.data.files.read import read_table
from bglm_cli.data.files.table import Table
from bglm_cli.data.pipeline import (
    build_frame,
    declare_factors,
    derive,
    file_columns,
    fitted_kind,
    refuse_infinite,
    typed_frame,
    without_constants,
)
from bglm_cli.data.recipe import read_recipe
from bglm_cli.errors import InputError, Where, listing
from bglm_cli.formula.syntax import Node
from bglm_cli.formula.walk import SHORT_LOGICALS, variables
from bglm_cli.spec.schema import Spec
from bglm_cli.spec.text import shown

__all__ = ["Dataset", "prepare", "prepare_new", "rederive", "source_columns"]


def prepare(
    spec: Spec,
    needed: Mapping[str, Where],
    learned: EncoderState,
    *,
    may_be_missing: Collection[str] = (),
    copy: int = 0,
    formulas: Iterable[Node] = (),
) -> Dataset:
    """`needed` maps each column to where it was named. `copy` picks one of several imputed files.

    Calls in `formulas`, such as scale(x), learn from the rows as they are before incomplete ones go.
    """
    recipe = read_recipe(spec)
    wanted = file_columns(spec, recipe, needed)
    table = read_table(spec.data.paths[copy], spec.data, wanted, spec.where("data", "path", copy))
    _require_declared_columns(spec, table)
    built = build_frame(spec, recipe, table, needed, learned)
    frame, dropped = _complete_rows(
        built.frame, [name for name in needed if name not in may_be_missing], table
    )
    if dropped:
        learn_before_dropping(formulas, built.frame, learned)
    for name in frame:
        if kind_of(frame[name]) != "text":
            continue
        if name in built.stated_order:
            learned.stated_orders.recall(name, lambda: True)
        else:
            frame[name] = frame[name].cat.remove_unused_categories()
    count = len(table.rows)
    del table
    pa.default_memory_pool().release_unused()  # the file's text, several times the size of the frame
    return Dataset(frame, dropped, count, count - len(built.frame), spec.data.paths[copy], spec, built.notes)


def prepare_new(
    spec: Spec,
    path: str | Path,
    needed: Mapping[str, Where],
    learned: EncoderState,
    *,
    may_be_missing: Collection[str] = (),
    ids: Collection[str] = (),
) -> Dataset:
    """New rows, typed and derived as the fitted ones were. No filter applies; incomplete rows are dropped.

    `ids` only label groups, so a new group may have a name even where the fitted ones have numbers.
    """
    layout = dict.fromkeys(("sheet", "object", "delimiter", "skip", "skip_end", "filter"))
    options = spec.data.model_copy(update={**layout, "path": (str(Path(path).absolute()),)})
    spec = spec.model_copy(update={"data": options})
    recipe = read_recipe(spec)
    table = read_table(options.paths[0], options, file_columns(spec, recipe, needed))
    given = [  # a derived column may stand in for the columns it comes from
        name
        for name in recipe.derived
        if table.has(name)
        and not all(table.has(source) for source in without_constants(recipe.plan([name])[1], table))
    ]
    steps, planned = recipe.plan(needed, given)
    sources = without_constants(planned, table)
    columns = []
    for name in sources:
        cells = table.cells(table.position(name, Where(shown(table.source))))
        kind = None if name in given else fitted_kind(name, learned)
        if name in options.factors and options.factors[name].labels:
            kind = "text" if kind == "text" else None  # either the levels or their labels may be written
        column = Column(name, cells, table, options, kind != "number", kind)
        is_id = name in ids and not any(name in variables(recipe.derived[step]) for step in steps)
        columns.append(_numbered_or_named(column) if is_id and kind == "number" else column)
    frame = typed_frame(table, columns)
    refuse_infinite(frame, sources, table)
    for name in frame.columns.intersection(list(options.factors)):
        frame[name] = _as_levels(frame[name], spec)
    for name in steps:
        frame[name] = derive(name, recipe.derived[name], _undeclared(frame, spec, learned, False), learned)
    frame = declare_factors(frame, spec, frame.columns, table)
    frame, dropped = _complete_rows(frame, [name for name in needed if name not in may_be_missing], table)
    return Dataset(frame, dropped, len(table.rows), 0, table.source, spec, table.notes)


def rederive(
    spec: Spec, frame: pd.DataFrame, learned: EncoderState, keep: Collection[str] = ()
) -> pd.DataFrame:
    """The frame with the model's derived columns computed afresh, but for those in `keep`."""
    recipe = read_recipe(spec)
    working, changed = _undeclared(frame, spec, learned, True), []
    for name, node in recipe.derived.items():
        inputs = {column for column in variables(node) if not _is_constant(column, learned)}
        is_due = name in learned.derived and name not in keep and not recipe.replaces(name)
        if is_due and inputs <= set(working):
            working[name] = derive(name, node, working, learned)
            changed.append(name)
    frame = frame.copy(deep=False)
    for name in changed:
        frame[name] = working[name]
    return declare_factors(frame, spec, changed, None)


def source_columns(spec: Spec, names: Iterable[str]) -> tuple[str, ...]:
    """The columns from which `rederive` makes these. One that is not derived stands for itself.

    T and F are listed like any name, though they may be constants: look for each in the frame.
    """
    recipe = read_recipe(spec)
    replacing = [name for name in recipe.derived if recipe.replaces(name)]
    return tuple(dict.fromkeys(source for name in names for source in recipe.plan([name], replacing)[1]))


def _is_constant(name: str, learned: EncoderState) -> bool:
    return name in SHORT_LOGICALS and fitted_kind(name, learned) is None


def _numbered_or_named(column: Column) -> Column:
    try:
        typed_values(column)
    except InputError:
        return replace(column, is_label=True, fitted_kind="text")
    return column


def _as_levels(values: pd.Series, spec: Spec) -> pd.Series:
    factor = spec.data.factors[str(values.name)]
    written = set(values.cat.categories) if kind_of(values) == "text" else set()
    uses_labels = written & set(factor.labels or ()) and not written <= set(factor.levels or ())
    return undeclare(values, factor, "text") if uses_labels else values


def _undeclared(frame: pd.DataFrame, spec: Spec, learned: EncoderState, labelled: bool) -> pd.DataFrame:
    """The frame as `derive` saw it in the fit, before its factors were declared."""
    frame = frame.copy(deep=False)
    for name, factor in spec.data.factors.items():
        if name in frame and (kind := learned.undeclared_kinds.get(name)):
            frame[name] = undeclare(
                frame[name], factor if labelled else factor.model_copy(update={"labels": None}), kind
            )
    return frame


def _require_declared_columns(spec: Spec, table: Table) -> None:
    """A declaration for a misspelt column would silently do nothing."""
    data = spec.data
    places = {name: spec.where("data", "factors", name) for name in data.factors if name not in data.derive}
    for key in ("text", "numeric"):
        places |= dict.fromkeys(getattr(data, key), spec.where("data", key))
    if isinstance(data.missing, dict):
        places |= {name: spec.where("data", "missing", name) for name in data.missing}
    for name, where in places.items():
        if not table.has(name):
            table.position(name, where, tuple(data.derive))


def _complete_rows(
    frame: pd.DataFrame, required: list[str], table: Table
) -> tuple[pd.DataFrame, dict[str, int]]:
    incomplete, dropped = np.zeros(len(frame), bool), {}
    for name in without_constants(required, table):
        if (missing := frame[name].isna().to_numpy()).any():
            incomplete |= missing
            dropped[name] = int(missing.sum())
    if incomplete.all():
        counts = listing(
            f"{name} {count:,}" for name, count in sorted(dropped.items(), key=lambda item: -item[1])
        )
        problem = f"None of the {len(frame):,} rows is complete. Missing values: {counts}."
        raise InputError(
            problem, Where(shown(table.source)), "Leave out the emptiest column, or check data.missing."
        )
    return (frame[~incomplete].copy() if dropped else frame), dropped
