"""The prior of one scalar: a distribution cut to bounds, a constant, or flat."""

from dataclasses import dataclass, field
from functools import cached_property
from math import inf, log
from typing import Literal

import numpy as np

from bglm_cli.arrays import Array
from bglm_cli.priors.kernels import Kernel

FromData = Literal["", "scale", "centre"]  # what a default took from the data; a centre brings a scale


@dataclass(frozen=True)
class Prior:
    """The prior of one scalar: a kernel cut to bounds and renormalised, a constant, or flat."""

    text: str  # as a spec would write it
    kernel: Kernel | None = None  # None when flat or constant
    arguments: tuple[float, ...] = ()
    lower: float = -inf
    upper: float = inf
    constant: float | None = None
    scale_by: str | None = None  # the prior is on the parameter divided by this one
    origin: str = ""
    written: tuple[str, tuple[float, ...]] | None = field(default=None, compare=False)
    from_data: FromData = field(default="", compare=False)

    @property
    def distribution(self) -> tuple[str, tuple[float, ...]]:
        """Stan's name for it and its arguments, before any cut: as written, or else its kernel's."""
        return self.written or (self.kernel.name if self.kernel else "flat", self.arguments)

    @property
    def is_flat(self) -> bool:
        """Flat, and so improper: a flat prior between two bounds is made uniform."""
        return self.kernel is None and self.constant is None

    @cached_property
    def _cut(self) -> tuple[float, float]:
        """The uncut distribution function at the two bounds."""
        assert self.kernel
        with np.errstate(divide="ignore"):
            low, high = self.kernel.cdf(np.array([self.lower, self.upper]), *self.arguments)
        return float(low), float(high)

    @property
    def mass(self) -> float:
        """How much of the distribution lies within the bounds."""
        return self._cut[1] - self._cut[0]

    @cached_property
    def log_constant(self) -> float:
        """The log normalising constant, with the cut to the bounds allowed for."""
        return self.kernel.log_constant(*self.arguments) - log(self.mass) if self.kernel else 0.0

    def log_density(self, x: Array | float) -> Array:
        """Normalised over the bounds; 0 where flat or constant."""
        x = np.asarray(x, dtype=float)
        with np.errstate(all="ignore"):
            inside = self.kernel.log_kernel(x, *self.arguments) + self.log_constant if self.kernel else 0.0
        return np.where((x >= self.lower) & (x <= self.upper), inside, -inf)

    def cdf(self, x: Array | float) -> Array:
        """P(X <= x). The prior must be proper."""
        if self.constant is not None:
            return np.asarray(np.asarray(x) >= self.constant, dtype=float)
        assert self.kernel
        with np.errstate(divide="ignore"):
            uncut = self.kernel.cdf(np.clip(x, self.lower, self.upper), *self.arguments)
        return (uncut - self._cut[0]) / self.mass

    def quantile(self, p: Array | float) -> Array:
        """The inverse of `cdf`."""
        p = np.asarray(p, dtype=float)
        if self.constant is not None:
            return np.full(p.shape, self.constant)
        assert self.kernel
        uncut = self.kernel.quantile(self._cut[0] + p * self.mass, *self.arguments)
        return np.clip(uncut, self.lower, self.upper)


def fixed_at(value: float, origin: str = "") -> Prior:
    """The prior that holds a parameter at a value."""
    return Prior(f"constant({value:g})", constant=value, origin=origin)
