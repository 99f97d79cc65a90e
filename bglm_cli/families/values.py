"""A family's parameters as they reach it: a linear predictor and its link, in NumPy or in Stan."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bglm_cli.arrays import Array
from bglm_cli.families.links import IDENTITY, Link
from bglm_cli.stan.syntax import Expr, call


@dataclass(frozen=True, eq=False)
class Value:
    """Draws of one parameter of a family, kept on the link scale so that its logarithms stay precise."""

    linear: Array  # broadcasts to (S, N); thresholds are (S, 1, T)
    link: Link = IDENTITY

    @cached_property
    def value(self) -> Array:
        """On the parameter's own scale."""
        return self.link.inverse(self.linear)

    @cached_property
    def log(self) -> Array:
        """log(value)."""
        return self.link.log(self.linear) if self.link.log else np.log(self.value)

    @cached_property
    def log1m(self) -> Array:
        """log(1 - value)."""
        return self.link.log1m(self.linear) if self.link.log1m else np.log1p(-self.value)

    @cached_property
    def complement(self) -> Array:
        """1 - value, precise when the value is near 1."""
        return np.exp(self.log1m)

    def within(self, lower: float, upper: float) -> "Value":
        """NaN outside the bounds."""
        least, most = self.link.limits or (-np.inf, np.inf)
        if lower <= least and most <= upper:
            return self
        outside = (self.value < lower) | (self.value > upper)
        return Value(np.where(outside, np.nan, self.linear), self.link) if outside.any() else self


Values = Mapping[str, Value]


def values_at(values: Values, mask: Array) -> dict[str, Value]:
    """The values in the rows of an (N,) mask; or, flattened, in the cells of an (S, N) mask."""

    def pick(linear: Array) -> Array:
        if mask.ndim == 1 and np.shape(linear)[1:] == (1,):
            return linear  # shared by all rows, so what is computed from it stays cheap
        return np.broadcast_to(linear, np.broadcast_shapes(np.shape(linear), mask.shape))[..., mask]

    return {name: Value(pick(each.linear), each.link) for name, each in values.items()}


@dataclass(frozen=True)
class StanValue:
    """The Stan variable that holds a parameter of a family, on the link scale."""

    linear: str  # a variable of the program
    link: Link = IDENTITY
    is_vector: bool = False
    glm: tuple[str, str, str] | None = None  # X, alpha, beta: stands in for `linear` in a fused call
    alpha_is_vector: bool = False


@dataclass(frozen=True)
class StanTerm:
    """A parameter on some rows of a Stan program; the counterpart of `Value`."""

    linear: Expr
    link: Link = IDENTITY

    @property
    def is_vector(self) -> bool:
        """Whether it differs between rows."""
        return self.linear.is_vector

    @property
    def value(self) -> Expr:
        """On the parameter's own scale."""
        return self.link.stan_inverse(self.linear)

    @property
    def log(self) -> Expr:
        """log(value)."""
        return self.link.stan_log(self.linear) if self.link.stan_log else call("log", self.value)

    @property
    def log1m(self) -> Expr:
        """log(1 - value)."""
        return self.link.stan_log1m(self.linear) if self.link.stan_log1m else call("log1m", self.value)


Terms = Mapping[str, StanTerm]
