"""The rows at which an effect is evaluated: its cells, and for each cell the rows that are averaged over."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from functools import reduce
from math import prod
from typing import Any

import numpy as np
import pandas as pd

from bglm_cli.analysis.effects.columns import (
    GridColumns,
    grid_columns,
    grouping_columns,
    is_factor,
    label_columns,
    predictor_columns,
)
from bglm_cli.arrays import Array
from bglm_cli.data.levels import level_label
from bglm_cli.errors import InputError, Where, listing, suggest
from bglm_cli.model.model import Model
from bglm_cli.model.submodel import Submodel
from bglm_cli.spec.effects import EffectSpec

FEW_VALUES = 11  # up to this many, a numeric focal column takes its own values: a rating from 0 to 10
MOST_CELLS = 50_000
MOST_GRID_ROWS = 2_000_000


@dataclass(frozen=True, eq=False)
class Grid:
    columns: GridColumns
    keys: tuple[str, ...]  # the columns that tell cells apart, the fastest first
    cells: pd.DataFrame  # the keys, then whatever else a cell fixes
    background: pd.DataFrame  # the rows that each cell averages over
    weights: Array  # of those rows; they sum to 1
    factors: Set[str]  # keys that are not measurements
    given: tuple[str, ...]  # the grouping factors whose own effects are used
    group_keys: tuple[str, ...]
    averaged: str  # in words

    def frame(self, cells: slice) -> pd.DataFrame:
        return crossed(self.cells.iloc[cells], self.background)


def make_grid(model: Model, submodel: Submodel, effect: EffectSpec, name: str) -> Grid:
    def where(*keys: str) -> Where:
        return model.spec.where("effects", name, *keys)

    frame = model.dataset.frame
    named = {column: where("means") for column in effect.focal} | {
        column: where("by") for column in effect.by
    }
    named |= {column: where("at", column) for column in effect.at if column not in named}
    keys, group_keys, given = _keys(submodel, effect, named, where("groups"))
    columns = grid_columns(
        model, submodel, ({effect.slopes: where("slopes")} if effect.slopes else {}) | named
    )
    labels = label_columns(model) | (set(group_keys) - set(predictor_columns(submodel)))
    factors = {c for c in (*columns.free, *keys) if is_factor(frame[c], labels)}
    if effect.slopes in labels:
        remedy = f"Compare its levels: {{means: {effect.slopes}, contrast: consecutive}}."
        raise InputError(f"'{effect.slopes}' is a factor, so it has no slope.", where("slopes"), remedy)

    def values(column: str) -> pd.DataFrame:
        if column in effect.at:
            is_label = column in labels or column in group_keys
            return _chosen(frame[column], effect.at[column], is_label, where("at", column)).to_frame()
        role = "focal" if (column,) == effect.focal[:1] else "moderator" if column in keys else "other"
        return _default(
            frame[column], "factor" if column in factors or column in group_keys else role
        ).to_frame()

    others = [column for column in columns.free if column not in keys]
    fixed = [column for column in others if len(effect.at.get(column, ())) == 1]
    own = [column for column in others if column not in effect.at and _is_set_by(frame, group_keys, column)]
    cells = _cells([values(key) for key in keys], frame, group_keys, own, where())
    cells = reduce(crossed, map(values, fixed), cells)
    others = [column for column in others if column not in fixed and column not in own]
    axes = [values(column) for column in others if effect.average == "grid" or column in effect.at]
    _require_small(len(cells) * prod(map(len, axes)), MOST_GRID_ROWS, where())
    background, weights = reduce(crossed, axes, pd.DataFrame(index=[0])), np.ones(1)
    words = _in_words(axes, own)
    if effect.average == "observed":
        kept = [column for column in others if column not in effect.at]
        kept += [c for label in given for c in grouping_columns(submodel)[label] if c not in (*keys, *fixed)]
        rows, weights = _observed(model, submodel, list(dict.fromkeys(kept)), where("average"))
        background = crossed(background, rows)
        words.insert(0, f"over the {len(frame):,} fitted rows")
    weights = np.resize(weights, len(background))
    cells, factors = cells[[*keys, *fixed, *own]], factors | set(group_keys)
    averaged = "; ".join(words)
    return Grid(
        columns, keys, cells, background, weights / weights.sum(), factors, given, group_keys, averaged
    )


def _keys(
    submodel: Submodel, effect: EffectSpec, named: Mapping[str, Where], where: Where
) -> tuple[tuple[str, ...], tuple[str, ...], tuple[str, ...]]:
    """The cells' keys, those of them that pick groups, and the grouping factors then known."""
    keys, groupings = (*effect.focal, *effect.by), grouping_columns(submodel)
    all_columns = dict.fromkeys(column for columns in groupings.values() for column in columns)
    asked = [
        column for column in named if column in all_columns and column not in predictor_columns(submodel)
    ]
    if effect.groups != "each":
        if asked:
            problem = f"'{asked[0]}' labels groups, which `groups: {effect.groups}` does not tell apart."
            raise InputError(problem, named[asked[0]], "Add `groups: each`.")
        return keys, (), ()
    if not groupings:
        raise InputError(f"{submodel.name} has no group effects.", where, "Leave out `groups: each`.")
    given = tuple(label for label, columns in groupings.items() if set(columns) <= named.keys())
    picked = dict.fromkeys(column for label in given for column in groupings[label])
    if lone := [column for column in asked if column not in picked]:
        partners = next(columns for columns in groupings.values() if lone[0] in columns)
        raise InputError(
            f"'{lone[0]}' alone is no group.", named[lone[0]], f"Name all of {listing(partners)}."
        )
    if not given:
        given, picked = tuple(groupings), {} if effect.average == "observed" else all_columns
    return tuple(dict.fromkeys((*keys, *picked))), tuple(picked), given


def _default(column: pd.Series, role: str) -> pd.Series:
    distinct = column.dropna().drop_duplicates().sort_values().reset_index(drop=True)
    if role == "factor" or len(distinct) <= {"focal": FEW_VALUES, "moderator": 4, "other": 1}[role]:
        return distinct
    if role == "other":
        return pd.Series([column.mean()], name=column.name)
    low, high, sd = column.min(), column.max(), column.std()
    points = np.linspace(low, high, 5) if role == "focal" else column.mean() + sd * np.array([-1, 0, 1])
    rounded = np.round(points, 2 - int(np.floor(np.log10(sd))))
    return pd.Series(np.unique(np.clip(rounded, low, high)), name=column.name)


def _chosen(column: pd.Series, values: Sequence[Any], is_label: bool, where: Where) -> pd.Series:
    if len(set(map(level_label, values))) < len(values):
        raise InputError(f"A value of '{column.name}' is given twice.", where, "Keep one.")
    if not is_label:
        if wrong := [value for value in values if not isinstance(value, float)]:
            raise InputError(f"'{column.name}' holds numbers, and '{wrong[0]}' is not one.", where)
        return pd.Series(values, dtype=float, name=column.name)
    distinct = _default(column, "factor")
    position = {level_label(level): index for index, level in enumerate(distinct.tolist())}
    for text in map(level_label, values):
        if text not in position:
            problem = f"'{column.name}' has no level '{text}' in the fitted rows."
            raise InputError(problem, where, suggest(text, position))
    return distinct.iloc[[position[level_label(value)] for value in values]].reset_index(drop=True)


def _is_set_by(frame: pd.DataFrame, group_keys: Sequence[str], column: str) -> bool:
    """A predictor that never varies within a group, such as a subject's sex, keeps each group's own value."""
    if not group_keys or frame[column].isna().any():
        return False
    return bool(frame.groupby(list(group_keys), observed=True)[column].nunique().max() == 1)


def _cells(
    axes: Sequence[pd.DataFrame],
    frame: pd.DataFrame,
    group_keys: Sequence[str],
    own: Sequence[str],
    where: Where,
) -> pd.DataFrame:
    """Every combination, the first axis varying fastest. Of groups, only the combinations that occur."""
    cells = pd.DataFrame(index=[0])
    if group_keys:
        cells = frame[[*group_keys, *own]].drop_duplicates()
    for axis in axes:
        name = axis.columns[0]
        if name in group_keys:
            cells = cells[cells[name].isin(axis[name])]
        else:
            _require_small(len(cells) * len(axis), MOST_CELLS, where)
            cells = crossed(cells, axis)
    if not len(cells):
        raise InputError("No fitted group has these values together.", where, "Change `at`.")
    places = [pd.Index(axis.iloc[:, 0]).get_indexer(cells[axis.columns[0]]) for axis in axes]
    return cells.iloc[np.lexsort(places)].reset_index(drop=True) if axes else cells


def _observed(
    model: Model, submodel: Submodel, columns: list[str], where: Where
) -> tuple[pd.DataFrame, Array]:
    """The distinct fitted rows, and how much each counts."""
    frame = model.dataset.frame
    if len(model.spec.data.paths) > 1:
        raise InputError("Each imputed copy has observed rows of its own.", where, "Use `average: grid`.")
    if gaps := [c for c in columns if c in predictor_columns(submodel) and frame[c].isna().any()]:
        remedy = f"Set it with `at: {{{gaps[0]}: ...}}`, or use `average: grid`."
        raise InputError(f"'{gaps[0]}' is missing on some of the rows to average over.", where, remedy)
    codes = np.zeros(len(frame), int)
    if columns:
        codes = frame.groupby(columns, observed=True, dropna=False, sort=False).ngroup().to_numpy()
    rows = frame[columns].iloc[np.unique(codes, return_index=True)[1]]
    return rows, np.bincount(codes, model.rows.outcomes[submodel.name].weights)


def crossed(slow: pd.DataFrame, fast: pd.DataFrame) -> pd.DataFrame:
    first, second = np.divmod(np.arange(len(slow) * len(fast)), len(fast))
    columns = {name: slow[name].array.take(first) for name in slow}
    columns |= {name: fast[name].array.take(second) for name in fast}
    # Negative, so that no term takes one of these rows for the fitted row of the same number.
    return pd.DataFrame(columns, index=pd.RangeIndex(-len(first), 0))


def _require_small(count: int, most: int, where: Where) -> None:
    if count > most:
        remedy = "Fix some columns with `at`, or use `average: observed`."
        raise InputError(f"The grid would have {count:,} rows, and the limit is {most:,}.", where, remedy)


def _in_words(axes: Sequence[pd.DataFrame], own: Sequence[str]) -> list[str]:
    spread = [axis.columns[0] for axis in axes if len(axis) > 1]
    held = [f"{axis.columns[0]} = {short_label(axis.iloc[0, 0])}" for axis in axes if len(axis) == 1]
    parts = {"equally over {}": spread, "at the mean {}": held, "at each group's own {}": own}
    return [text.format(listing(items)) for text, items in parts.items() if items]


def short_label(value: Any) -> str:
    return f"{value:.6g}" if isinstance(value, float) and not value.is_integer() else level_label(value)
