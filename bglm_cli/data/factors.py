"""Declared factors: their levels, labels and order."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from bglm_cli.data.columns.column import Kind, quoted
from bglm_cli.data.columns.inference import kind_of
from bglm_cli.data.encoder_state import EncoderState
from bglm_cli.data.files.table import tidy
from bglm_cli.data.levels import as_factor
from bglm_cli.errors import InputError, Where, listing, setting, suggest
from bglm_cli.spec.data import FactorSpec

_LOGICALS = {"true": True, "t": True, "false": False, "f": False}


def has_stated_order(name: str, learned: EncoderState) -> bool:
    """Whether the spec or the file orders a factor's levels. If not, they are merely alphabetical."""
    return name in learned.stated_orders


def declare(
    values: pd.Series, factor: FactorSpec, place: Callable[[Any], Where], declared_at: Where
) -> pd.Series:
    """The column as its declaration makes it. `place` locates a row by its identity."""
    kind, found = kind_of(values), as_factor(values)
    ordered = found.cat.ordered if factor.ordered is None else factor.ordered
    if factor.levels is None:
        return found.cat.as_ordered() if ordered else found.cat.as_unordered()
    names = factor.labels or [_name(level, kind) for level in factor.levels]
    position = {_key(level, kind): n for n, level in enumerate(factor.levels)}
    if len(position) < len(factor.levels):
        raise InputError(f"Two of the levels {listing(factor.levels)} are the same value.", declared_at)
    codes = found.cat.codes.to_numpy()
    recoded = np.array([*(position.get(_key(level, kind), -2) for level in found.cat.categories), -1])[codes]
    if (recoded == -2).any():
        index = int((recoded == -2).argmax())
        value = str(found.iloc[index])
        problem = f"{quoted(value)} is not among the levels declared for '{values.name}'"
        as_missing = setting("data.missing", {values.name: [value]})
        remedy = f"{suggest(value, factor.levels)} Add it, filter it out, or set {as_missing}."
        at = f" ({Where(declared_at.file, declared_at.line)})" if declared_at.file else ""
        raise InputError(f"{problem}{at}.", place(values.index[index]), remedy)
    return pd.Series(
        pd.Categorical.from_codes(recoded, pd.Index(names), ordered), values.index, name=values.name
    )


def undeclare(values: pd.Series, factor: FactorSpec, kind: Kind) -> pd.Series:
    """A declared factor as the file held it, which is how `derive` sees it."""
    if kind != "text" and kind_of(values) == kind and not pd.api.types.is_string_dtype(values.dtype):
        return values
    found = as_factor(values)
    level_of = dict(zip(factor.labels or (), factor.levels or (), strict=False))
    levels = [level_of.get(label, label) for label in found.cat.categories]
    if kind == "text":
        return as_factor(
            pd.Series(np.array([*levels, None], object)[found.cat.codes], values.index, name=values.name)
        )
    keys = [None if isinstance(key := _key(level, kind), str) else key for level in levels]
    restored = pd.Series(np.array([*keys, None], object)[found.cat.codes], values.index, name=values.name)
    return restored.astype("boolean" if kind == "logical" else float)


def _key(level: str, kind: Kind) -> str | float | bool:
    """What a level means: in a column of numbers, 1 and 1.0 are the same."""
    if kind == "logical":
        return _LOGICALS.get(level.casefold(), level)
    if kind == "number":
        try:
            return float(f"{float(level):.15g}") if math.isfinite(float(level)) else level
        except ValueError:
            return level
    return tidy(level)


def _name(level: str, kind: Kind) -> str:
    return str(_key(level, kind)).upper() if kind == "logical" else level
