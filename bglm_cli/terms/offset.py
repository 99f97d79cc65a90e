"""offset(x): a term whose coefficient is 1."""

from dataclasses import dataclass

import pandas as pd

from bglm_cli.data.expressions import numbers
from bglm_cli.formula.syntax import Node
from bglm_cli.terms.columns import Columns, Encoder, no_columns


@dataclass(frozen=True)
class Offset:
    expression: Node

    def columns(self, frame: pd.DataFrame, encoder: Encoder) -> Columns:
        return Columns(no_columns(frame), offset=numbers(self.expression, frame, encoder.learned))
