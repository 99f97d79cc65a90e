"""The prior covariance of a block's effects: between its q coefficients, and between its J levels.

A block's effects are a fixed linear map of *decorrelated* effects, whose levels are independent. The
fast path samples those; fits and predictions hold the effects themselves. Both have the shape (S, q, J).
"""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
from scipy import sparse

from bglm_cli.arrays import Array
from bglm_cli.errors import InputError, listing
from bglm_cli.priors.correlation import correlation_root
from bglm_cli.terms.writer import ModelWriter


@dataclass(frozen=True, eq=False)
class Covariance:
    """Independent levels, each normal with mean 0 and the same (q, q) covariance Sigma.

    Other structures are subclasses. Callers use these methods, and never test the class.
    """

    sds: tuple[int, ...]  # (q,) indices of parameters
    partials: tuple[int, ...]  # indices of the partial correlations, -1 for an uncorrelated pair
    n_levels: int

    has_independent_levels: ClassVar[bool] = True

    @property
    def level_variances(self) -> Array:
        """(J,) each level's own covariance, as a multiple of Sigma."""
        return np.ones(self.n_levels)

    def root(self, values: Array) -> Array:
        """(S, q, q) lower Cholesky factors of Sigma, from (S, P) parameters."""
        return values[:, list(self.sds), None] * correlation_root(values, self.partials, len(self.sds))

    def precision(self, values: Array) -> Array:
        """(S, q, q) inverses of Sigma."""
        inverse_root = np.linalg.inv(self.root(values))
        return inverse_root.mT @ inverse_root

    def correlate(self, decorrelated: Array) -> Array:
        """The effects themselves."""
        return decorrelated

    def decorrelate(self, effects: Array) -> Array:
        """The inverse of `correlate`."""
        return effects

    def decorrelated_loadings(self, loadings: sparse.csr_array) -> sparse.csr_array:
        """(N, q J) loadings on the effects, as loadings on the decorrelated effects."""
        return loadings

    def log_normaliser(self, values: Array) -> Array:
        """(S,) the log density of the decorrelated effects where they are all zero."""
        diagonal = np.diagonal(self.root(values), axis1=1, axis2=2)
        return -self.n_levels * (np.log(diagonal).sum(axis=1) + 0.5 * len(self.sds) * np.log(2 * np.pi))

    def decorrelated_log_density(self, values: Array, decorrelated: Array) -> Array:
        """(S,) the log prior density of the decorrelated effects."""
        standard = np.linalg.inv(self.root(values)) @ decorrelated
        return self.log_normaliser(values) - 0.5 * np.einsum("sqj,sqj->s", standard, standard)

    def draw(self, values: Array, rng: np.random.Generator) -> Array:
        """(S, q, J) effects from their prior."""
        standard = rng.standard_normal((len(values), len(self.sds), self.n_levels))
        return self.correlate(self.root(values) @ standard)

    def draw_new(self, values: Array, grouping: str, levels: Sequence[str], seed: int) -> Array:
        """(S, q, levels) effects of unseen levels.

        Each level has its own stream, so that its draws are the same whichever rows are predicted with it.
        """
        standard = np.empty((len(levels), len(values), len(self.sds)))
        for index, level in enumerate(levels):
            stream = [seed, zlib.crc32(grouping.encode()), *level.encode()]
            standard[index] = np.random.default_rng(stream).standard_normal(standard.shape[1:])
        return self.root(values) @ standard.transpose(1, 2, 0)

    def standardise(self, values: Array, effects: Array) -> Array:
        """The independent standard normals z for which the effects are `correlate(root @ z)`."""
        return np.linalg.solve(self.root(values), self.decorrelate(effects))

    def stan_correlate(self, writer: ModelWriter, decorrelated: str, label: str, n_levels: str) -> str:
        """`correlate` in the readable program, for a vector or matrix with a row for each level."""
        return decorrelated


@dataclass(frozen=True, eq=False)
class KnownCovariance(Covariance):
    """Levels that covary as a given (J, J) matrix A, so that the effects' covariance is Sigma (x) A.

    This is the phylogenetic mixed model, or animal model (Hadfield and Nakagawa, 2010).
    """

    level_root: Array  # (J, J) M, with M M' = A

    has_independent_levels: ClassVar[bool] = False

    @cached_property
    def _inverse_root(self) -> Array:
        return np.linalg.inv(self.level_root)

    @property
    def level_variances(self) -> Array:
        return (self.level_root**2).sum(axis=1)

    def correlate(self, decorrelated: Array) -> Array:
        return decorrelated @ self.level_root.T

    def decorrelate(self, effects: Array) -> Array:
        return effects @ self._inverse_root.T

    def decorrelated_loadings(self, loadings: sparse.csr_array) -> sparse.csr_array:
        return sparse.csr_array(loadings @ sparse.block_diag([self.level_root] * len(self.sds)))

    def draw_new(self, values: Array, grouping: str, levels: Sequence[str], seed: int) -> Array:
        problem = f"new levels of {grouping} ({listing(levels, 3)}) have no known covariance with the others"
        raise InputError(problem, remedy="Use the fitted levels, or a typical group.")

    def stan_correlate(self, writer: ModelWriter, decorrelated: str, label: str, n_levels: str) -> str:
        comment = "times its transpose, the known covariance of the levels"
        root = writer.datum(f"matrix[{n_levels}, {n_levels}]", f"cov_root_{label}", self.level_root, comment)
        return f"{root} * ({decorrelated})"
