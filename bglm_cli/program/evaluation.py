"""What every way of evaluating a likelihood provides, and the log joint density that is built on it."""

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
from scipy.sparse import csr_array

from bglm_cli.arrays import Array
from bglm_cli.model.model import Model
from bglm_cli.model.rows import Rows, distinct_rows
from bglm_cli.program.space import Space
from bglm_cli.stan import Fragment
from bglm_cli.terms.parameters import State


@dataclass(frozen=True, eq=False)
class Expansion:
    """A log likelihood to second order about one point, over the P parameters and then the U effects.

    Coefficients of design matrices count on their own scale, and other parameters as theta.
    """

    gradient: Array
    curvature: csr_array  # minus the Hessian


class Evaluation(Protocol):
    """A likelihood in NumPy and in Stan: row by row, or from sufficient statistics."""

    @property
    def work(self) -> int:
        """Roughly the numbers that one draw's evaluation holds at once."""

    @property
    def noise(self) -> int:
        """The index of a sigma whose square divides the whole curvature, or -1."""

    def log_likelihood(self, state: State) -> Array:
        """(S,) at decorrelated effects."""

    def expand(self, space: Space, theta: Array, effects: Array, others: Array) -> Expansion:
        """In all coefficients, all effects, and the parameters `others`."""

    def stan(self) -> Fragment:
        """Statements that add the log likelihood to the target, given `value` and `effects`."""


def log_joint(model: Model, evaluation: Evaluation, state: State) -> Array:
    """(S,) log prior + log likelihood at decorrelated effects; any block left out is integrated out."""
    total = model.prior.log_density(state.values) + evaluation.log_likelihood(state)
    for block in model.blocks:
        if block.start < state.effects.shape[1]:
            total += block.log_density(state.values, state.effects)
    return total


def collapse(model: Model) -> Rows:
    """Weighted rows with the model's total likelihood: like ones merged, and sorted into runs for Stan."""
    rows = model.rows
    distinct = distinct_rows(rows)
    kept, counts = distinct.first, distinct.counts
    outcomes, order_by = {}, []
    for submodel in model.submodels:
        outcome = rows.outcomes[submodel.name].take(kept)
        weights = counts if outcome.weights is None else counts * outcome.weights
        outcomes[submodel.name] = replace(outcome, weights=weights)
        order_by += [weights, submodel.response.branches(outcome)]
    order = np.lexsort(order_by)
    return replace(rows.take(kept[order]), outcomes={name: own.take(order) for name, own in outcomes.items()})
