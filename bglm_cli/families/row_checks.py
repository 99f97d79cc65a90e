"""Refusing a row of the data by its line and value."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bglm_cli.arrays import Array
from bglm_cli.data.encoder_state import EncoderState
from bglm_cli.data.expressions import evaluate, numbers
from bglm_cli.errors import InputError
from bglm_cli.formula.deparse import deparse
from bglm_cli.formula.syntax import Node


@dataclass(frozen=True, eq=False)
class Rows:
    """A table whose index holds each row's line in the data file."""

    frame: pd.DataFrame
    learned: EncoderState

    def numbers(self, node: Node, allow_missing: bool = False) -> Array:
        return numbers(node, self.frame, self.learned, allow_missing=allow_missing)

    def series(self, node: Node) -> pd.Series:
        found = evaluate(node, self.frame, self.learned)
        if not isinstance(found, pd.Series):
            raise InputError(f"'{deparse(node)}' gives several columns.", node.where, "One is needed here.")
        return found

    def require(
        self, good: Array, node: Node, values: Array, rule: str, remedy: str | Callable[[], str] = ""
    ) -> None:
        """`rule` completes "y is 3 on line 7 of the data, but ..."."""
        bad = np.flatnonzero(~good)
        if not len(bad):
            return
        value = values[bad[0]]
        shown = f"'{value}'" if isinstance(value, str) else "missing" if pd.isna(value) else f"{value:.15g}"
        others = f" {len(bad)} rows are like this." if len(bad) > 1 else ""
        place = f"{self.frame.index.name or 'line'} {self.frame.index[bad[0]]}"
        problem = f"{deparse(node)} is {shown} on {place} of the data, but {rule}."
        advice = remedy if isinstance(remedy, str) else remedy()
        raise InputError(problem + others, node.where, advice or "Correct it, or drop it with data.filter.")
