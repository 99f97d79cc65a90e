"""ARMA as a regression: each row's mean moves by multiples of the residuals and innovations before it.

This is brms's default form. The likelihood is conditional on the earlier rows, and a series starts with
nothing behind it (Box and Jenkins's conditional likelihood).
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from bglm_cli.arrays import Array
from bglm_cli.stan import Datum, Fragment
from bglm_cli.stan.syntax import Expr
from bglm_cli.terms.columns import Columns, Groups, Selection, Slopes
from bglm_cli.terms.innovations import BandedFactor
from bglm_cli.terms.parameters import State
from bglm_cli.terms.residual_covariance import integer_data
from bglm_cli.terms.series import Layout
from bglm_cli.terms.writer import ModelWriter

_MOST_LAGS, _NEGLIGIBLE = 200, 1e-4  # of the weights through which an effect reaches later rows

_ARMA_SHIFT = """\
// What the earlier rows of its series add to each row's mean. `before` is the row before; at the start of a
// series it points past the end.
vector arma_shift(vector residual, vector ar, vector ma, array[] int order, array[] int before) {
  int n = size(residual);
  vector[n] rest = residual;
  vector[n] shift = zeros_vector(n);
  if (size(ma) > 0) for (i in order) {
    int back = before[i];
    for (k in 1:size(ma)) {
      if (back > n) break;
      shift[i] += ma[k] * rest[back];
      back = before[back];
    }
    rest[i] -= shift[i];
  }
  for (k in 1:size(ar)) {
    rest = append_row(rest, 0)[before];
    shift += ar[k] * rest;
  }
  return shift;
}"""


@dataclass(frozen=True)
class Autoregression:
    """The indices of the coefficients of each lag."""

    ar: tuple[int, ...]
    ma: tuple[int, ...]

    def factor(self, values: Array, layout: Layout) -> BandedFactor:
        """At (S, P) parameters. Its innovations have the variance that the family gives them."""
        if layout.gaps.max() > 1:
            raise ValueError("a regression on earlier rows needs all of them")
        carries, links = (
            [values[:, [index]] * (layout.earlier >= lag) for lag, index in enumerate(indices, 1)]
            for indices in (self.ar, self.ma)
        )
        return BandedFactor(layout, carries, links, np.ones((1, len(layout))))

    def shift(self, values: Array, layout: Layout, residuals: Array) -> Array:
        """(S, N) what the earlier rows predict of each residual."""
        return residuals - self.factor(values, layout).innovations(residuals)

    def readable(self, writer: ModelWriter, layout: Layout, mean: Expr, y: Expr) -> None:
        """Adds the shift to the vector `mean` in the readable program."""
        writer.offer([_ARMA_SHIFT])
        ar, ma = (writer.variable(own[0]) if own else "zeros_vector(0)" for own in (self.ar, self.ma))
        order = writer.integers("order", layout.order + 1, "lower=1", "the rows by series and time")
        before = writer.integers("row_before", rows_before(layout) + 1, "lower=1", "in the same series")
        writer.transformed += [
            "// Each mean moves with the observed rows before it, so replicates are one step ahead.",
            f"{mean} += arma_shift({y - mean}, {ar}, {ma}, {order}, {before});",
        ]


def rows_before(layout: Layout) -> Array:
    """(N,) the row before each in its series, or N."""
    return np.where(layout.gaps > 0, np.roll(layout.order, 1), len(layout))[layout.ranks]


@dataclass(frozen=True, eq=False)
class Lags:
    """An autoregression on particular rows, which must hold their series from the start."""

    term: Autoregression
    layout: Layout
    y: Array
    mean: Columns  # the rest of the predictor

    def take(self, rows: Selection) -> "Lags":
        """Some of the rows."""
        return replace(self, layout=self.layout.take(rows), y=self.y[rows], mean=self.mean.take(rows))

    def evaluate(self, state: State, groups: Groups) -> Array:
        """(S, N)"""
        return self.term.shift(state.values, self.layout, self.y - self.mean.evaluate(state, groups))

    def slopes(self, state: State) -> Slopes:
        """At one draw, its derivatives through the earlier rows' means."""
        matrix, loadings = self.mean.slopes(state)
        if matrix.size:
            matrix = -self.term.shift(state.values, self.layout, matrix.T).T
        return matrix, -self._weights(state.values) @ loadings if loadings.nnz else loadings

    def _weights(self, values: Array) -> sparse.csr_array:
        """(N, N) the shift as a matrix, but for its far tail."""
        layout, count = self.layout, min(_MOST_LAGS, self.layout.sizes.max())
        one = Layout(np.zeros(count, dtype=int), np.arange(count))
        weights = self.term.shift(values, one, np.eye(1, count))[0]
        total = sparse.csr_array((len(layout),) * 2)
        for lag in np.flatnonzero(np.abs(weights) > _NEGLIGIBLE):
            later = np.flatnonzero(layout.earlier >= lag)
            entries = np.full(len(later), weights[lag]), (layout.order[later], layout.order[later - lag])
            total += sparse.csr_array(entries, shape=total.shape)
        return total

    def row_keys(self) -> Iterable[Array]:
        """No two rows of series are interchangeable."""
        return (np.arange(len(self.y)),)

    def stan(self, target: str, n_rows: str, suffix: str) -> Fragment:
        """Adds the shift to the Stan vector `target`, which holds all the rest of the predictor by then."""
        data = (
            *integer_data(f"ar{suffix}", np.array(self.term.ar, dtype=int) + 1),
            *integer_data(f"ma{suffix}", np.array(self.term.ma, dtype=int) + 1),
            Datum(f"array[{n_rows}] int", f"order{suffix}", self.layout.order + 1),
            Datum(f"array[{n_rows}] int", f"before{suffix}", rows_before(self.layout) + 1),
            Datum(f"vector[{n_rows}]", f"observed{suffix}", self.y),
        )
        statement = (
            f"{target} += arma_shift(observed{suffix} - {target}, value[ar{suffix}], value[ma{suffix}],\n"
            f"  order{suffix}, before{suffix});"
        )
        return Fragment((_ARMA_SHIFT,), data, (statement,))


def without_lags(columns: Columns) -> Columns:
    """The predictor before the earlier rows move it."""
    return replace(columns, specials=tuple(each for each in columns.specials if not isinstance(each, Lags)))
