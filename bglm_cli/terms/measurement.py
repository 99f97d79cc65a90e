"""me(x, sdx): a predictor measured with a known error.

The true values are normal(meanme, sdme), correlated between such predictors, and x ~ normal(true, sdx).
They are one block of effects, with a level for each row.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from bglm_cli.arrays import Array
from bglm_cli.data.encoder_state import EncoderState
from bglm_cli.data.expressions import numbers
from bglm_cli.data.vectors import row_words
from bglm_cli.formula.deparse import deparse, label
from bglm_cli.formula.syntax import Call, Node
from bglm_cli.priors.keys import Default, Key
from bglm_cli.stan import Datum, Fragment
from bglm_cli.stan.syntax import Expr, density
from bglm_cli.stan.writer import comments
from bglm_cli.terms.blocks import Varying
from bglm_cli.terms.builder import ModelBuilder, PendingBlock, Site
from bglm_cli.terms.calls import CallArguments
from bglm_cli.terms.columns import Encoder
from bglm_cli.terms.parameters import Parameter, Quantity, State
from bglm_cli.terms.products import FactorKind, Lookup
from bglm_cli.terms.writer import ModelWriter

_BLOCK = "me()"
_ARGUMENTS = ("x", "sdx")


@dataclass(frozen=True, eq=False)
class TrueValues:
    """One noisy predictor's true values, and the density of its measurements given them."""

    mean: int
    first_effect: int
    measured: Array
    error: Array

    def entries(self, state: State, indices: Array) -> Array:
        """(S, indices) true values: their mean plus an effect."""
        return state.values[:, [self.mean]] + state.effects[:, self.first_effect + indices]

    def stan(self, suffix: str) -> tuple[Fragment, str]:
        """The fast path's data, and its expression for all true values."""
        places = (self.mean + 1, self.first_effect + 1, len(self.measured))
        data = Datum("array[3] int", f"latent{suffix}", places, "the mean, the first effect, and how many")
        table = f"value[latent{suffix}[1]] + segment(effects, latent{suffix}[2], latent{suffix}[3])"
        return Fragment(data=(data,)), table

    def residuals(self, state: State) -> Array:
        """(S, N) the measurements' errors, in their standard deviations."""
        return (self.measured - self.entries(state, np.arange(len(self.measured)))) / self.error

    def log_density(self, state: State) -> Array:
        """(S,) that of the measurements, given the true values."""
        return -(0.5 * self.residuals(state) ** 2 + np.log(self.error) + 0.5 * np.log(2 * np.pi)).sum(axis=1)

    def design(self, n_parameters: int, n_effects: int) -> sparse.csr_array:
        """Minus the derivatives of the residuals, by the parameters and then the effects."""
        rows = np.arange(len(self.measured))
        columns = np.append(np.full(len(rows), self.mean), n_parameters + self.first_effect + rows)
        entries = (np.tile(1 / self.error, 2), (np.tile(rows, 2), columns))
        return sparse.csr_array(entries, shape=(len(rows), n_parameters + n_effects))

    def stan_density(self, suffix: str) -> Fragment:
        """`log_density` in the fast path's Stan."""
        fragment, table = self.stan(suffix)
        data = (
            Datum(f"vector[latent{suffix}[3]]", f"measured{suffix}", self.measured),
            Datum(f"vector[latent{suffix}[3]]", f"error{suffix}", self.error),
        )
        statement = f"target += normal_lpdf(measured{suffix} | {table}, error{suffix});"
        return fragment + Fragment(data=data, statements=(statement,))


@dataclass(frozen=True, eq=False)
class Measured:
    """A me() factor: classical measurement error with a normal exposure model (Carroll et al., 2006)."""

    variable: Node
    error: Node
    mean: int
    varying: Varying
    fitted: pd.DataFrame  # the measurement and its error, by the identity of the row
    learned: EncoderState

    def plug_in(self, frame: pd.DataFrame) -> Array:
        """(N,) the measurements."""
        return numbers(self.variable, frame, self.learned)

    def true_values(self, encoder: Encoder) -> TrueValues:
        """Where the true values lie among the effects."""
        block = encoder.blocks[_BLOCK]
        first = block.start + block.coefficients.index(self.varying) * len(block.levels)
        return TrueValues(self.mean, first, *self.fitted.to_numpy().T)

    def readable(self, writer: ModelWriter, frame: pd.DataFrame, encoder: Encoder) -> list[Expr]:
        """The true values in the readable program, with the density of their measurements."""
        return [writer.once(self, lambda: self._declare(writer, encoder))]

    def _declare(self, writer: ModelWriter, encoder: Encoder) -> Expr:
        name, (values, errors) = label(self.variable), self.fitted.to_numpy().T
        measured, error = writer.column(name, values), writer.column(deparse(self.error), errors)
        true = writer.scalar(self.mean) + encoder.blocks[_BLOCK].readable(writer, self.varying, writer.n_rows)
        true = writer.define_by_row(f"{name}_true", true)
        writer.likelihood += [
            *comments(f"Measurement error: {measured} ~ normal({true}, {error})"),
            f"target += {density('normal_lpdf', measured, true, error)};",
        ]
        return true

    def lookup(self, frame: pd.DataFrame, encoder: Encoder) -> Lookup:
        """A row that was not fitted has no estimated true value, so its x is taken as true."""
        given = np.column_stack([self.plug_in(frame), numbers(self.error, frame, self.learned)])
        indices = self.fitted.index.get_indexer(frame.index)
        was_fitted = (indices >= 0) & (self.fitted.to_numpy()[indices] == given).all(axis=1)
        return Lookup(self.true_values(encoder), np.where(was_fitted, indices, -1), given[:, 0], True)


def _build(call: Call, use: str, site: Site, builder: ModelBuilder) -> Measured:
    settings = CallArguments(call, _ARGUMENTS, 2)
    variable, error = settings.nodes["x"], settings.nodes["sdx"]
    if ("me", variable) not in builder.shared:
        builder.shared["me", variable] = _add_true_values(settings, builder)
    measured: Measured = builder.shared["me", variable]
    if measured.error != error:
        raise settings.error(f"{label(variable)} has another error than elsewhere", "Use the same one.")
    return measured


def _add_true_values(settings: CallArguments, builder: ModelBuilder) -> Measured:
    variable, error, frame = settings.nodes["x"], settings.nodes["sdx"], builder.frame
    x, sdx = numbers(variable, frame, builder.learned), numbers(error, frame, builder.learned)
    if (sdx <= 0).any():
        problem = f"the error is {sdx.min():g} on {row_words(frame, int(sdx.argmin()))} of the data"
        raise settings.error(problem, "It is a standard deviation, and must be above 0.")
    own, unit, indices = f"me{label(variable)}", float(x.std()) or 1.0, []
    is_proper = builder.spec.default_priors == "rstanarm"
    for prefix, start, lower, proper in (
        ("meanme", float(x.mean()), -np.inf, Default(f"normal({x.mean():.6g}, {2.5 * unit:.6g})", "centre")),
        ("sdme", unit, 0.0, Default(f"exponential({1 / unit:.6g})", "scale")),
    ):
        name = f"{prefix}_{own}"
        keys = [Key(name, f"the parameter {name}"), Key(prefix, f"the class {prefix}")]
        prior = builder.prior(name, keys, proper if is_proper else "flat", lower)
        indices.append(builder.add(Parameter(name, prior, start, unit, lower == 0), Quantity(name, "term")))
    varying = Varying(f"deviation_{own}", "", own, indices[1])
    rows = tuple(str(row + 1) for row in range(len(frame)))
    pending = builder.pending.setdefault(_BLOCK, PendingBlock(rows, is_grouping=False, correlations="corme"))
    pending.sets.setdefault(0, []).append(varying)
    return Measured(
        variable, error, indices[0], varying, pd.DataFrame({0: x, 1: sdx}, frame.index), builder.learned
    )


def measurements(builder: ModelBuilder, encoder: Encoder) -> tuple[TrueValues, ...]:
    """The true values of each me() predictor in the model."""
    return tuple(each.true_values(encoder) for each in builder.shared.values() if isinstance(each, Measured))


MEASURED = FactorKind(
    lambda call: "me" + "".join(label(CallArguments(call, _ARGUMENTS, 2).nodes[name]) for name in _ARGUMENTS),
    _build,
)
