"""A linear predictor on particular rows: offset + X b + effects + special terms."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal, Protocol

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from bglm_cli.arrays import Array
from bglm_cli.data.encoder_state import EncoderState
from bglm_cli.stan import Fragment
from bglm_cli.stan.syntax import Expr
from bglm_cli.terms.blocks import EffectBlock
from bglm_cli.terms.parameters import State
from bglm_cli.terms.writer import ModelWriter

Selection = Array | slice
Slopes = tuple[Array | float, csr_array]  # derivatives by the (N, K) coefficients and the (N, U) effects


@dataclass(frozen=True)
class Groups:
    """Which group effects a prediction includes. Smooths are not groups: they are always included.

    given: each row's own level, with an unseen level drawn from the fitted distribution.
    typical: none, which is a group at the centre of that distribution.
    new: every level drawn afresh, as if unseen.
    """

    mode: Literal["given", "typical", "new"] = "given"
    seed: int = 1


GIVEN = Groups()


class EffectColumns(Protocol):
    """The rows' loadings on one block of effects."""

    @property
    def block(self) -> EffectBlock:
        """The block on which the rows load."""

    def evaluate(self, state: State, groups: Groups) -> Array | float:
        """(S, N)"""

    def take(self, rows: Selection) -> "EffectColumns":
        """Some of the rows."""

    def sparse(self, n_effects: int) -> csr_array:
        """(N, U) loadings on the decorrelated effects."""

    def row_keys(self) -> Iterable[Array]:
        """(N,) arrays that are all equal for two rows only if the rows are interchangeable."""


class Special(Protocol):
    """A term that is not linear in the parameters."""

    def evaluate(self, state: State, groups: Groups) -> Array:
        """(S, N)"""

    def take(self, rows: Selection) -> "Special":
        """Some of the rows."""

    def slopes(self, state: State) -> Slopes:
        """At one draw, by the predictor's own coefficients and by the effects."""

    def row_keys(self) -> Iterable[Array]:
        """As `EffectColumns.row_keys`."""

    def stan(self, target: str, n_rows: str, suffix: str) -> Fragment:
        """Statements that add the term to the Stan vector `target`; they may read `value` and `effects`."""


@dataclass(frozen=True, eq=False)
class Columns:
    """A linear predictor on particular rows. Those of its terms add up to it."""

    matrix: Array  # (N, K)
    coefficients: Array = field(default_factory=lambda: np.zeros(0, dtype=int))  # (K,) parameter indices
    offset: Array | None = None
    effects: tuple[EffectColumns, ...] = ()
    specials: tuple[Special, ...] = ()

    def __len__(self) -> int:
        return len(self.matrix)

    def __add__(self, other: "Columns") -> "Columns":
        offsets = [offset for offset in (self.offset, other.offset) if offset is not None]
        matrices = [matrix for matrix in (self.matrix, other.matrix) if matrix.shape[1]] or [self.matrix]
        return Columns(
            np.hstack(matrices) if len(matrices) > 1 else matrices[0],
            np.concatenate([self.coefficients, other.coefficients]),
            np.sum(offsets, axis=0) if offsets else None,
            self.effects + other.effects,
            self.specials + other.specials,
        )

    def take(self, rows: Selection) -> "Columns":
        """Some of the rows."""
        return Columns(
            self.matrix[rows],
            self.coefficients,
            None if self.offset is None else self.offset[rows],
            tuple(part.take(rows) for part in self.effects),
            tuple(part.take(rows) for part in self.specials),
        )

    def evaluate(self, state: State, groups: Groups = GIVEN) -> Array:
        """(S, N)"""
        linear = state.values[:, self.coefficients] @ self.matrix.T
        if self.offset is not None:
            linear += self.offset
        for part in self.effects + self.specials:
            linear += part.evaluate(state, groups)
        return linear

    def sparse_effects(self, n_effects: int) -> csr_array:
        """(N, U) loadings on the decorrelated effects."""
        return sum((part.sparse(n_effects) for part in self.effects), csr_array((len(self), n_effects)))

    def slopes(self, state: State) -> tuple[Array, csr_array]:
        """At one draw, the derivatives by the (N, K) coefficients and by the (N, U) decorrelated effects."""
        matrix, loadings = self.matrix, self.sparse_effects(state.effects.shape[1])
        for special in self.specials:
            by_coefficients, by_effects = special.slopes(state)
            matrix, loadings = matrix + by_coefficients, loadings + by_effects
        return matrix, loadings

    def row_keys(self) -> Iterable[Array]:
        """As `EffectColumns.row_keys`."""
        yield from self.matrix.T
        if self.offset is not None:
            yield self.offset
        for part in self.effects + self.specials:
            yield from part.row_keys()


def no_columns(frame: pd.DataFrame) -> Array:
    """An (N, 0) design matrix."""
    return np.zeros((len(frame), 0))


@dataclass(frozen=True)
class Encoder:
    """What a term needs, beyond the rows, to encode them as the fitted ones were."""

    learned: EncoderState
    contrasts: Mapping[str, str | list[list[float]]]
    blocks: Mapping[str, EffectBlock]


class PredictorTerm(Protocol):
    """A part of a linear predictor."""

    def columns(self, frame: pd.DataFrame, encoder: Encoder) -> Columns:
        """The term on these rows."""

    def readable(self, writer: ModelWriter, frame: pd.DataFrame, encoder: Encoder) -> list[Expr]:
        """Declares its data and parameters in the readable program; returns what it adds to the sum."""
