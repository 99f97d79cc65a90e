"""The ways in which a program can evaluate a likelihood: row by row, or from sufficient statistics."""

from dataclasses import dataclass
from typing import Protocol

from scipy.sparse import csr_array

from bglm_cli.arrays import Array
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

    def stan(self) -> Fragment: ...
