"""A block of normal effects: the levels of one grouping factor, or the penalised part of a smooth."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from bglm_cli.arrays import Array
from bglm_cli.terms.covariance import Covariance

_DRAWS_AT_ONCE = 250


@dataclass(frozen=True)
class Varying:
    """A coefficient that varies over a block's levels."""

    prefix: str  # "r_Subject", or "r_Subject__sigma" in sigma's formula
    name: str  # "Days"
    label: str  # as in the names of SDs and correlations: "sigma_Days"
    sd: int  # index of its SD among the parameters

    def effect_name(self, level: str) -> str:
        """brms's name for one level's effect."""
        return f"{self.prefix}[{level},{self.name}]" if self.name else f"{self.prefix}[{level}]"


@dataclass(frozen=True, eq=False)
class EffectBlock:
    """The q varying coefficients of J levels, jointly normal with mean 0.

    Among the model's effects a block lies coefficient after coefficient, from `start`.
    """

    label: str
    levels: tuple[str, ...]
    coefficients: tuple[Varying, ...]
    covariance: Covariance
    start: int = 0
    is_grouping: bool = True  # its levels are groups: a prediction may leave them out, or draw new ones
    one_level_per_row: bool = True  # not so in a smooth, where each row loads on every basis function

    @property
    def width(self) -> int:
        """q, the number of coefficients."""
        return len(self.coefficients)

    @property
    def size(self) -> int:
        """q J, the number of effects."""
        return len(self.levels) * self.width

    @property
    def span(self) -> slice:
        """Its place among the model's effects."""
        return slice(self.start, self.start + self.size)

    @property
    def is_diagonal(self) -> bool:
        """Whether its levels are independent in the posterior too, given everything else."""
        return self.one_level_per_row and self.covariance.has_independent_levels

    @property
    def effect_names(self) -> list[str]:
        """brms's names for its effects, in their order."""
        return [varying.effect_name(level) for varying in self.coefficients for level in self.levels]

    def among(self, own: csr_array, n_effects: int) -> csr_array:
        """(N, size) loadings on this block as (N, U) loadings on all effects."""
        return csr_array((own.data, own.indices + self.start, own.indptr), shape=(own.shape[0], n_effects))

    def by_coefficient(self, effects: Array) -> Array:
        """This block's share of (S, U) effects, as (S, q, J)."""
        return effects[:, self.span].reshape(len(effects), self.width, len(self.levels))

    def log_density(self, values: Array, decorrelated: Array) -> Array:
        """(S,) the log prior density of its share of (S, U) decorrelated effects."""
        return self.covariance.decorrelated_log_density(values, self.by_coefficient(decorrelated))


def correlate_levels(blocks: Sequence[EffectBlock], decorrelated: Array) -> Array:
    """The (S, U) effects themselves, from decorrelated ones."""
    return _map_levels(blocks, decorrelated, lambda covariance, own: covariance.correlate(own))


def decorrelate_levels(blocks: Sequence[EffectBlock], effects: Array) -> Array:
    """The inverse of `correlate_levels`."""
    return _map_levels(blocks, effects, lambda covariance, own: covariance.decorrelate(own))


def _map_levels(
    blocks: Sequence[EffectBlock], effects: Array, change: Callable[[Covariance, Array], Array]
) -> Array:
    related = [block for block in blocks if not block.covariance.has_independent_levels]
    changed = np.array(effects) if related else effects
    for block in related:
        changed[:, block.span] = change(block.covariance, block.by_coefficient(effects)).reshape(
            -1, block.size
        )
    return changed


def draw_effects(blocks: Sequence[EffectBlock], values: Array, rng: np.random.Generator) -> Array:
    """(S, U) effects from their prior, given (S, P) parameters."""
    effects = np.empty((sum(block.size for block in blocks), len(values))).T
    for block in blocks:
        for first in range(0, len(values), _DRAWS_AT_ONCE):
            draws = slice(first, first + _DRAWS_AT_ONCE)
            effects[draws, block.span] = block.covariance.draw(values[draws], rng).reshape(-1, block.size)
    return effects
