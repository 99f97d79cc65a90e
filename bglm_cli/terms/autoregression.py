"""ar(time, gr, p): each row's mean moves by a multiple of the residuals of the p rows before it.

This is brms's default form: the likelihood is conditional on the earlier rows, and a series starts with no
residuals behind it. Gaps in `time` are not counted.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from bglm_cli.arrays import Array
from bglm_cli.data.expressions import evaluate, numbers
from bglm_cli.data.grouping import group_codes
from bglm_cli.data.vectors import row_words
from bglm_cli.formula.deparse import label
from bglm_cli.formula.syntax import Call, Node
from bglm_cli.formula.walk import operands
from bglm_cli.priors.keys import Key
from bglm_cli.stan import Datum, Fragment
from bglm_cli.stan.syntax import Expr, loop
from bglm_cli.terms.builder import ModelBuilder, Site
from bglm_cli.terms.calls import CallArguments
from bglm_cli.terms.columns import Columns, Encoder, Groups, Selection, Slopes, no_columns
from bglm_cli.terms.parameters import Parameter, Quantity, State
from bglm_cli.terms.scope import joined
from bglm_cli.terms.stan_columns import stan_predictor
from bglm_cli.terms.variables import Variable
from bglm_cli.terms.writer import ModelWriter

_HIGHEST_ORDER = 12


@dataclass(frozen=True, eq=False)
class Lag:
    """Each row carries the columns of the row it looks back to, so rows can be taken in any order."""

    coefficient: int
    exists: Array  # 1, or 0 at the start of a series
    y: Array
    mean: Columns
    n_effects: int

    def take(self, rows: Selection) -> "Lag":
        """Some of the rows."""
        return Lag(self.coefficient, self.exists[rows], self.y[rows], self.mean.take(rows), self.n_effects)

    def evaluate(self, state: State, groups: Groups) -> Array:
        """(S, N) the coefficient times the residual of the earlier row."""
        return (
            state.values[:, [self.coefficient]] * self.exists * (self.y - self.mean.evaluate(state, groups))
        )

    def slopes(self, state: State) -> Slopes:
        """At one draw, its derivatives through the earlier row's mean."""
        factor = -state.values[0, self.coefficient] * self.exists
        matrix, loadings = self.mean.slopes(state)
        return factor[:, None] * matrix, sparse.diags_array(factor) @ loadings

    def row_keys(self) -> Iterable[Array]:
        """Arrays that are all equal for two rows only if the rows are interchangeable."""
        return self.exists, self.y, *self.mean.row_keys()

    def stan(self, target: str, n_rows: str, suffix: str) -> Fragment:
        """Statements that add the lagged residual to the Stan vector `target`."""
        label = f"lag{suffix}"
        data = (
            Datum("int", f"ar{suffix}", self.coefficient + 1),
            Datum(f"vector[{n_rows}]", f"has_{label}", self.exists),
            Datum(f"vector[{n_rows}]", f"y_{label}", self.y),
        )
        statement = f"{target} += value[ar{suffix}] * has_{label} .* (y_{label} - eta_{label});"
        return stan_predictor(self.mean, label, self.n_effects) + Fragment(data=data, statements=(statement,))


@dataclass(frozen=True)
class Autoregression:
    """An ar() term: the coefficients of its lags, and how its rows form series."""

    settings: CallArguments
    response: Node
    coefficients: tuple[int, ...]

    def columns(self, mean: Columns, frame: pd.DataFrame, encoder: Encoder) -> Columns:
        """The lags of these rows, given the sum of the predictor's other terms."""
        y = numbers(self.response, frame, encoder.learned)
        n_effects = sum(block.size for block in encoder.blocks.values())
        lags = [
            Lag(coefficient, exists, y[earlier], mean.take(earlier), n_effects)
            for coefficient, (exists, earlier) in zip(
                self.coefficients, self._lags(frame, encoder), strict=True
            )
        ]
        return Columns(no_columns(frame), specials=tuple(lags))

    def series(self, frame: pd.DataFrame, encoder: Encoder) -> Array:
        """(N,) codes of the rows' series."""
        if "gr" not in self.settings.nodes:
            return np.zeros(len(frame), dtype=int)
        return group_codes(tuple(operands(self.settings.nodes["gr"], ":")), frame, encoder.learned).codes

    def readable(
        self, writer: ModelWriter, frame: pd.DataFrame, encoder: Encoder, text: str, mean: Expr
    ) -> Expr:
        """The predictor named after `text` in the readable program, given the sum of its other terms."""
        earlier = np.column_stack(
            [np.where(exists, rows + 1, 0) for exists, rows in self._lags(frame, encoder)]
        )
        n, count = writer.row, len(self.coefficients)
        stan_type = f"array[{writer.n_rows}, {count}] int<lower=0, upper={writer.n_rows}>"
        before = writer.datum(
            stan_type, "row_before", earlier, "the row so many steps back in the series, or 0"
        )
        y = writer.column(label(self.response), numbers(self.response, frame, encoder.learned))
        ar, lag_name = writer.variable(self.coefficients[0]), writer.kept_name("lag")
        mu = writer.define_by_row(
            text, mean if mean.is_vector else Expr(f"rep_vector({mean}, {writer.n_rows})", True)
        )
        about = "Autoregression: each mean moves by multiples of the residuals before it."
        residual, back = writer.define_by_row(f"residual_{y}", y - mu, about), f"{before}[{n}, {lag_name}]"
        step = [f"if ({back} == 0) continue;", f"{mu}[{n}] += {ar}[{lag_name}] * {residual}[{back}];"]
        writer.transformed += writer.for_each_row(loop(lag_name, f"1:{count}", step))
        return mu

    def _lags(self, frame: pd.DataFrame, encoder: Encoder) -> Iterator[tuple[Array, Array]]:
        """For each lag, (N,) ones where a row's series reaches so far back, and the (N,) rows there."""
        order, series = self._order(frame, encoder)
        for lag in range(1, len(self.coefficients) + 1):
            exists, earlier = np.zeros(len(frame)), np.arange(len(frame))
            exists[order[lag:]] = series[lag:] == series[:-lag]
            earlier[order[lag:]] = order[:-lag]
            yield exists, earlier

    def _order(self, frame: pd.DataFrame, encoder: Encoder) -> tuple[Array, Array]:
        """The rows in order of series and time, and their series."""
        nodes, time, series = self.settings.nodes, np.arange(len(frame)), self.series(frame, encoder)
        if "time" in nodes:
            if isinstance(
                pd.Series(evaluate(nodes["time"], frame, encoder.learned)).dtype, pd.CategoricalDtype
            ):
                raise self.settings.error("time is not a number", "Derive a numeric time.")
            time = numbers(nodes["time"], frame, encoder.learned)
        order = np.lexsort([time, series])
        if (tied := (np.diff(time[order]) == 0) & (np.diff(series[order]) == 0)).any():
            first, second = (row_words(frame, row) for row in order[tied.argmax() :][:2])
            remedy = "Name the column that tells the series apart: ar(time, gr = subject)."
            raise self.settings.error(f"{first} and {second} of the data have the same time", remedy)
        return order, series[order]


def build_autoregression(call: Call, site: Site, builder: ModelBuilder) -> Autoregression:
    """Check an ar() call, and add a coefficient for each lag."""
    settings, scope = CallArguments(call, ("time", "gr", "p", "cov")), site.scope
    if site.residual_of is None:
        remedy = (
            "Use it in the mean of a gaussian or student response with an identity link and no additions."
        )
        raise settings.error("there are no residuals to correlate", remedy)
    if settings.flag("cov", False):
        raise settings.error("cov = TRUE is not supported", "Leave it out to condition on the earlier rows.")
    order = settings.positive("p", 1)
    if order not in range(1, _HIGHEST_ORDER + 1):
        raise settings.error(f"p must be a whole number from 1 to {_HIGHEST_ORDER}")
    lags, default = [], "normal(0, 1)" if builder.spec.default_priors == "rstanarm" else "flat"
    for lag in range(1, int(order) + 1):
        name = f"{joined('ar', scope.label)}[{lag}]"
        prior = builder.prior(name, [Key(name, "one lag"), *scope.class_keys("ar")], default)
        lags.append(Parameter(name, prior, 0.0, 0.3))
    vector = Variable(name=joined("ar", scope.label), parameters=tuple(lags))
    indices = builder.add_variable(vector, Quantity("", "term", scope=scope)).indices
    return Autoregression(settings, site.residual_of, indices)
