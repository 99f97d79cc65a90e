"""A block of normal effects: the levels of one grouping factor, or the penalised part of a smooth."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.sparse import csr_array

from bglm_cli.arrays import Array
from bglm_cli.errors import InputError, listing
from bglm_cli.priors.correlation import correlation_root

_DRAWS_AT_ONCE = 250

BlockKind = Literal["group", "smooth", "latent"]


@dataclass(frozen=True)
class Varying:
    """A coefficient that varies over a block's levels."""

    prefix: str  # "r_Subject", or "r_Subject__sigma" in sigma's formula
    name: str  # "Days"
    label: str  # as in the names of SDs and correlations: "sigma_Days"
    sd: int  # index of its SD among the parameters

    def effect_name(self, level: str) -> str:
        return f"{self.prefix}[{level},{self.name}]" if self.name else f"{self.prefix}[{level}]"


@dataclass(frozen=True, eq=False)
class EffectBlock:
    """Each level's q effects are normal with mean 0 and a common covariance.

    Among the model's effects a block lies coefficient after coefficient, from `start`.
    """

    label: str
    levels: tuple[str, ...]
    coefficients: tuple[Varying, ...]
    partials: tuple[int, ...]  # indices of partial correlations, -1 for an uncorrelated pair
    start: int
    kind: BlockKind = "group"
    mixing: Array | None = None  # (J, J): correlated levels, effects = mixing @ independent effects

    @property
    def width(self) -> int:
        return len(self.coefficients)

    @property
    def size(self) -> int:
        return len(self.levels) * self.width

    @property
    def span(self) -> slice:
        return slice(self.start, self.start + self.size)

    @property
    def is_grouping(self) -> bool:
        return self.kind == "group"

    @property
    def is_diagonal(self) -> bool:
        """Whether each row of the data touches one level only."""
        return self.kind != "smooth" and self.mixing is None

    @property
    def effect_names(self) -> list[str]:
        return [varying.effect_name(level) for varying in self.coefficients for level in self.levels]

    def among(self, own: csr_array, n_effects: int) -> csr_array:
        """(N, size) loadings on this block as (N, U) loadings on all effects."""
        return csr_array((own.data, own.indices + self.start, own.indptr), shape=(own.shape[0], n_effects))

    def covariance_root(self, values: Array) -> Array:
        """(S, q, q) lower Cholesky factors."""
        sds = values[:, [varying.sd for varying in self.coefficients]]
        return sds[:, :, None] * correlation_root(values, self.partials, self.width)

    def precision(self, values: Array) -> Array:
        inverse_root = np.linalg.inv(self.covariance_root(values))
        return inverse_root.mT @ inverse_root

    def by_coefficient(self, effects: Array) -> Array:
        """This block's share of (S, U) effects, as (S, q, J)."""
        return effects[:, self.span].reshape(len(effects), self.width, len(self.levels))

    def log_normaliser(self, values: Array) -> Array:
        """(S,) the part of the effects' log density that does not depend on them."""
        diagonal = np.diagonal(self.covariance_root(values), axis1=1, axis2=2)
        return -len(self.levels) * np.log(diagonal).sum(axis=1) - 0.5 * self.size * np.log(2 * np.pi)

    def log_density(self, values: Array, independent: Array) -> Array:
        """(S,) at effects taken before any mixing."""
        white = np.linalg.inv(self.covariance_root(values)) @ self.by_coefficient(independent)
        return self.log_normaliser(values) - 0.5 * np.einsum("sqj,sqj->s", white, white)

    def draw_new(self, values: Array, levels: Sequence[str], seed: int) -> Array:
        """(S, q, levels) effects of unseen levels. Each level has its own stream, so that its draws are
        the same whichever rows are predicted with it."""
        if self.mixing is not None:
            problem = (
                f"new levels of {self.label} ({listing(levels, 3)}) have no known covariance with the others"
            )
            raise InputError(problem, remedy="Use the fitted levels, or a typical group.")
        white = np.empty((len(levels), len(values), self.width))
        for index, level in enumerate(levels):
            stream = [seed, zlib.crc32(self.label.encode()), *level.encode()]
            white[index] = np.random.default_rng(stream).standard_normal(white.shape[1:])
        return self.covariance_root(values) @ white.transpose(1, 2, 0)


def mix_levels(blocks: Sequence[EffectBlock], independent: Array) -> Array:
    """(S, U) effects, with the known correlations between levels applied in place."""
    for block in blocks:
        if block.mixing is not None:
            mixed = block.by_coefficient(independent) @ block.mixing.T
            independent[:, block.span] = mixed.reshape(len(independent), -1)
    return independent


def draw_effects(blocks: Sequence[EffectBlock], values: Array, rng: np.random.Generator) -> Array:
    """(S, U) effects from their prior, given (S, P) parameters."""
    effects = np.empty((sum(block.size for block in blocks), len(values))).T
    for block in blocks:
        root = block.covariance_root(values)
        for first in range(0, len(values), _DRAWS_AT_ONCE):
            own = root[first : first + _DRAWS_AT_ONCE]
            drawn = own @ rng.standard_normal((len(own), block.width, len(block.levels)))
            effects[first : first + _DRAWS_AT_ONCE, block.span] = drawn.reshape(len(own), -1)
    return mix_levels(blocks, effects)
