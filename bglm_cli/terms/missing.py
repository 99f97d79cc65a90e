"""`x | mi()` makes each missing value of x a parameter; `mi(x)` uses the completed x as a predictor."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from bglm_cli.arrays import Array
from bglm_cli.data.encoder_state import EncoderState
from bglm_cli.data.expressions import numbers
from bglm_cli.errors import InputError
from bglm_cli.families.response import Response
from bglm_cli.formula.deparse import deparse, label
from bglm_cli.formula.syntax import Call, Node
from bglm_cli.priors.prior import Prior
from bglm_cli.stan import Datum, Fragment, index_data
from bglm_cli.stan.syntax import Expr
from bglm_cli.terms.builder import ModelBuilder, Site
from bglm_cli.terms.calls import CallArguments
from bglm_cli.terms.columns import Columns, Encoder, no_columns
from bglm_cli.terms.parameters import Parameter, Quantity, State
from bglm_cli.terms.products import FactorKind, Lookup, Product
from bglm_cli.terms.variables import Variable
from bglm_cli.terms.writer import ModelWriter


@dataclass(frozen=True, eq=False)
class Completed:
    """A variable under mi(): its observed values, and a parameter for each missing one."""

    variable: Node
    missing_rows: pd.Index  # the identities of the rows where it is missing
    parameters: tuple[int, ...]
    learned: EncoderState
    first_effect: None = None

    def _observed(self, frame: pd.DataFrame) -> Array:
        return numbers(self.variable, frame, self.learned, allow_missing=True)

    def plug_in(self, frame: pd.DataFrame) -> Array:
        """(N,) the observed values, with their mean in the gaps."""
        observed = self._observed(frame)
        return np.nan_to_num(observed, nan=float(np.nanmean(observed)))

    def lookup(self, frame: pd.DataFrame, encoder: Encoder) -> Lookup:
        """Each row's observed value, or else its parameter."""
        observed = self._observed(frame)
        indices = np.where(np.isnan(observed), self.missing_rows.get_indexer(frame.index), -1)
        if (np.isnan(observed) & (indices < 0)).any():
            problem = f"{label(self.variable)} is missing in a row that the model did not impute"
            raise InputError(problem, self.variable.where, "Give it a value in every new row.")
        return Lookup(self, indices, np.nan_to_num(observed))

    def columns(self, frame: pd.DataFrame, encoder: Encoder) -> Columns:
        """The completed variable itself, for its own likelihood."""
        completed = Product(None, np.ones(len(frame)), (self.lookup(frame, encoder),))
        return Columns(no_columns(frame), specials=(completed,))

    def readable(self, writer: ModelWriter, frame: pd.DataFrame, encoder: Encoder) -> list[Expr]:
        """The completed variable in the readable program."""
        return [writer.once(self, lambda: self._complete(writer, frame))]

    def _complete(self, writer: ModelWriter, frame: pd.DataFrame) -> Expr:
        name, observed = label(self.variable), self._observed(frame)
        if not self.parameters:
            return writer.column(name, observed)
        given = writer.column(name, np.nan_to_num(observed), "0 where it is missing")
        count = writer.datum("int<lower=0>", f"N_{name}_missing", len(self.parameters))
        stan_type = f"array[{count}] int<lower=1, upper={writer.n_rows}>"
        rows = writer.datum(
            stan_type, f"{name}_missing", np.flatnonzero(np.isnan(observed)) + 1, "those rows"
        )
        imputed = writer.vector(writer.kept_name(f"Ymi_{name}"), self.parameters, count)
        completed = writer.define_by_row(
            f"{name}_completed", given, f"{name}, with its missing values imputed"
        )
        writer.transformed.append(f"{completed}[{rows}] = {imputed};")
        return completed

    def entries(self, state: State, indices: Array) -> Array:
        """(S, indices) imputed values."""
        return state.values[:, np.array(self.parameters, dtype=int)[indices]]

    def stan(self, suffix: str) -> tuple[Fragment, str]:
        """The fast path's data, and its expression for all imputed values."""
        data = (
            Datum("int", f"n_missing{suffix}", len(self.parameters)),
            index_data(f"missing{suffix}", f"n_missing{suffix}", self.parameters),
        )
        return Fragment(data=data), f"value[missing{suffix}]"


def add_missing_values(response: Response, builder: ModelBuilder) -> Completed:
    """Their priors are flat over the family's support: the response's own likelihood is their density."""
    y, support = response.read(builder.frame, builder.learned).y, response.family.support
    prior = Prior("flat", lower=support.lower, upper=support.upper, origin="its own likelihood")
    start, unit = float(np.nanmedian(y)), float(np.nanstd(y)) or 1.0
    name = f"Ymi_{label(response.node)}"
    values = (
        Parameter(f"{name}[{row + 1}]", prior, start, unit, is_datum=True)
        for row in np.flatnonzero(np.isnan(y))
    )
    indices = builder.add_variable(
        Variable(name=name, parameters=tuple(values)), Quantity("", "imputed")
    ).indices
    completed = Completed(response.node, builder.frame.index[np.isnan(y)], indices, builder.learned)
    builder.shared["mi", response.node] = completed
    return completed


def _build(call: Call, use: str, site: Site, builder: ModelBuilder) -> Completed:
    settings = CallArguments(call, ("x",), 1)
    x = settings.nodes["x"]
    completed: Completed | None = builder.shared.get(("mi", x))
    if completed is None:
        remedy = f"Add a formula such as {deparse(x)} | mi() ~ 1."
        raise settings.error(f"{label(x)} has no model of its own", remedy)
    if site.scope.response in (label(x), ""):
        raise settings.error(f"{label(x)} would predict itself", "Remove the term.")
    return completed


MISSING = FactorKind(lambda call: "mi" + label(CallArguments(call, ("x",), 1).nodes["x"]), _build)
