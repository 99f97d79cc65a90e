"""A linear predictor: the sum of the terms on a formula's right side."""

from dataclasses import dataclass

import pandas as pd

from bglm_cli.formula.terms import RightSide
from bglm_cli.terms.columns import Columns, Encoder, Term, no_columns
from bglm_cli.terms.groups import build_group
from bglm_cli.terms.ledger import Ledger, Site
from bglm_cli.terms.offset import Offset
from bglm_cli.terms.population import Population, build_population


@dataclass(frozen=True)
class Linear:
    terms: tuple[Term, ...]
    start: float | None = None  # a constant value that suits the data

    def columns(self, frame: pd.DataFrame, encoder: Encoder) -> Columns:
        return sum((term.columns(frame, encoder) for term in self.terms), Columns(no_columns(frame)))

    @property
    def population(self) -> Population | None:
        return next((term for term in self.terms if isinstance(term, Population)), None)


def build_linear(right: RightSide, site: Site, ledger: Ledger) -> Linear:
    terms: list[Term] = [build_population(right, site, ledger)]
    terms += [Offset(expression) for expression in right.offsets]
    terms += [build_group(group, site, ledger) for group in right.groups]
    return Linear(tuple(terms), None if site.has_thresholds else site.start)
