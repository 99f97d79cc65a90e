"""The scalars that a model samples, the quantities that it reports, and draws of both."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from bglm_cli.arrays import Array
from bglm_cli.priors.prior import Prior
from bglm_cli.terms.scope import Scope


@dataclass(frozen=True)
class Parameter:
    """A scalar with its own prior: one entry of the flat view of a model's typed parameters."""

    name: str
    prior: Prior
    start: float | None = None  # a rough value; None leaves it to the prior
    unit: float = 1.0  # roughly how far it moves before the likelihood changes much
    is_spread: bool = False  # an SD, correlation or family parameter: biased if fitted jointly with effects
    is_datum: bool = False  # a missing value: its density is part of the likelihood


@dataclass(frozen=True)
class Quantity:
    """A reported number, under brms's name: a weighted sum of parameters, or else `compute(values)`."""

    name: str
    kind: str  # one of KINDS
    weights: Mapping[int, float] | None = None
    compute: Callable[[Array], Array] | None = None
    marginal_prior: Prior | None = None  # of a computed quantity, where it is known exactly
    scope: Scope | None = None

    def evaluate(self, values: Array) -> Array:
        """(S,) its draws, from (S, P) parameters."""
        if self.compute:
            return self.compute(values)
        assert self.weights
        return values[:, list(self.weights)] @ np.array(list(self.weights.values()))


# In the order of a summary. "intercept" is b_Intercept or a threshold; "centered" is its centred twin.
KINDS = ("intercept", "b", "sd", "cor", "term", "family", "centered", "imputed")


@dataclass(frozen=True)
class State:
    """Draws of everything that the likelihood reads."""

    values: Array  # (S, P), in the order of the model's parameters
    effects: Array  # (S, U), block after block

    def __len__(self) -> int:
        return len(self.values)

    def take(self, draws: Array | slice) -> "State":
        """Some of the draws."""
        return State(self.values[draws], self.effects[draws])
