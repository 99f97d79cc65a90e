"""offset(x): a term whose coefficient is 1."""

from dataclasses import dataclass

import pandas as pd

from bglm_cli.data.expressions import numbers
from bglm_cli.formula.deparse import deparse
from bglm_cli.formula.syntax import Node
from bglm_cli.formula.walk import variables
from bglm_cli.stan.syntax import Expr, literal
from bglm_cli.terms.columns import Columns, Encoder, no_columns
from bglm_cli.terms.writer import ModelWriter


@dataclass(frozen=True)
class Offset:
    """An expression that is added to the linear predictor as it is."""

    expression: Node

    def columns(self, frame: pd.DataFrame, encoder: Encoder) -> Columns:
        return Columns(no_columns(frame), offset=numbers(self.expression, frame, encoder.learned))

    def readable(self, writer: ModelWriter, frame: pd.DataFrame, encoder: Encoder) -> list[Expr]:
        values = numbers(self.expression, frame, encoder.learned)
        return [
            writer.column(deparse(self.expression), values)
            if variables(self.expression)
            else literal(values[0])
        ]
