"""Likelihood blocks: each covers one or more responses, and gives one log density a row."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from bglm_cli.arrays import Array
from bglm_cli.families.values import StanValue, Value
from bglm_cli.model.rows import ROW, Rows, Unit
from bglm_cli.model.submodel import IMPUTED, Submodel
from bglm_cli.stan import Fragment
from bglm_cli.terms.writer import ModelWriter

Distributions = Mapping[str, dict[str, Value]]  # by response, then by dpar


class Likelihood(Protocol):
    """The joint distribution of one or more responses, given the parameters."""

    @property
    def submodels(self) -> tuple[Submodel, ...]:
        """Its responses."""

    @property
    def unit(self) -> Unit:
        """What it treats as independent."""

    @property
    def parameters(self) -> tuple[int, ...]:
        """Those that it reads beyond the submodels' own."""

    def log_likelihood(self, values: Array, distributions: Distributions, rows: Rows) -> Array:
        """(S, N), weights applied. Within a series, each row's is conditional on the rows before it."""

    def simulate(
        self, values: Array, distributions: Distributions, rows: Rows, rng: np.random.Generator
    ) -> dict[str, Array]:
        """New observations of each response."""

    def stan(
        self, distributions: Mapping[str, dict[str, StanValue]], rows: Rows, suffixes: Mapping[str, str]
    ) -> Fragment:
        """The fast path's statements, which add the rows' log likelihood to the target."""

    def readable(
        self, writer: ModelWriter, distributions: Mapping[str, dict[str, StanValue]], rows: Rows, log_lik: str
    ) -> None:
        """Writes it in the readable program, with its replicates and the vector `log_lik`."""


@dataclass(frozen=True)
class Independent:
    """A response that is independent of the others, given the parameters."""

    submodel: Submodel
    unit: Unit = ROW
    parameters: tuple[int, ...] = ()

    @property
    def submodels(self) -> tuple[Submodel, ...]:
        """Its one response."""
        return (self.submodel,)

    def log_likelihood(self, values: Array, distributions: Distributions, rows: Rows) -> Array:
        """(S, N) from the response's family, weights applied."""
        outcome, own = rows.outcomes[self.submodel.name], distributions[self.submodel.name]
        y = own[IMPUTED].value if self.submodel.imputed else None
        density = self.submodel.response.log_likelihood(outcome, own, y)
        return density if outcome.weights is None else density * outcome.weights

    def simulate(
        self, values: Array, distributions: Distributions, rows: Rows, rng: np.random.Generator
    ) -> dict[str, Array]:
        """New observations of the response, by its name."""
        name = self.submodel.name
        return {name: self.submodel.response.simulate(rows.outcomes[name], distributions[name], rng)}

    def stan(
        self, distributions: Mapping[str, dict[str, StanValue]], rows: Rows, suffixes: Mapping[str, str]
    ) -> Fragment:
        """The response's likelihood in the fast path."""
        name = self.submodel.name
        y = distributions[name][IMPUTED].linear if self.submodel.imputed else None
        return self.submodel.response.stan(rows.outcomes[name], distributions[name], suffixes[name], y)

    def readable(
        self, writer: ModelWriter, distributions: Mapping[str, dict[str, StanValue]], rows: Rows, log_lik: str
    ) -> None:
        """Writes the response's likelihood, pointwise terms and replicates in the readable program."""
        self.submodel.readable(writer, distributions, rows).write(log_lik)
