"""Conditional autoregressive (CAR) effects of the areas of a map (Besag, 1974)."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from scipy import sparse
from scipy.sparse import csr_array

from bglm_cli.arrays import Array
from bglm_cli.stan import Datum, Fragment
from bglm_cli.stan.syntax import Expr, literal
from bglm_cli.terms.covariance import LOG_TWO_PI, LevelwiseCovariance, ReadableEffects
from bglm_cli.terms.sparse_covariance import SparseCovariance
from bglm_cli.terms.writer import Declared, ModelWriter

_AT_ONCE = 256

_PART_SUMS = """\
// The sum of x over each connected part of a map.
vector part_sums(vector x, array[] int part) {
  vector[max(part)] sums = zeros_vector(max(part));
  for (area in 1:size(part)) sums[part[area]] += x[area];
  return sums;
}"""


@dataclass(frozen=True, eq=False)
class Graph:
    """A map's areas and their pairs of neighbours. A *part* is a connected set; an island is a part alone."""

    size: int
    edges: Array  # (E, 2)

    def __getstate__(self) -> dict[str, Any]:
        """SciPy's factors cannot be pickled, so a worker makes its own."""
        return {name: kept for name, kept in vars(self).items() if name != "grounded"}

    @cached_property
    def differences(self) -> csr_array:
        """(E, J) the map from effects to the differences between neighbours."""
        count = len(self.edges)
        places = np.arange(count).repeat(2), self.edges.ravel()
        return csr_array((np.tile([1.0, -1.0], count), places), (count, self.size))

    @cached_property
    def laplacian(self) -> csr_array:
        """(J, J) D - W: the numbers of neighbours, less the neighbour matrix."""
        return csr_array(self.differences.T @ self.differences)

    @cached_property
    def parts(self) -> Array:
        """(J,) the number of each area's part."""
        from scipy.sparse.csgraph import connected_components

        return connected_components(self.laplacian, directed=False)[1]

    @property
    def is_island(self) -> Array:
        """(J,) whether an area has no neighbour."""
        return self.laplacian.diagonal() == 0

    def part_sums(self, values: Array) -> Array:
        """(J,) the sum of (J,) values over each area's part."""
        return np.bincount(self.parts, values)[self.parts]

    @cached_property
    def grounded(self) -> Any:
        """The factors of the Laplacian with 1 added at one area of each part, which makes it invertible."""
        from scipy.sparse.linalg import splu

        added = np.isin(range(self.size), np.unique(self.parts, return_index=True)[1])
        matrix = (self.laplacian + sparse.diags_array(1.0 * added)).tocsc()
        return splu(matrix, "MMD_AT_PLUS_A", 0, options={"SymmetricMode": True})

    @cached_property
    def typical_variances(self) -> Array:
        """(J,) over each area's part, the geometric mean of the variances of an intrinsic CAR with SD 1.

        That is the scale of Sørbye and Rue (2014). An island's is 1.
        """
        diagonal, ones = np.empty(self.size), np.ones(self.size)
        for first in range(0, self.size, _AT_ONCE):
            solved = self.grounded.solve(
                np.eye(self.size, min(_AT_ONCE, self.size - first), -first, order="F")
            )
            diagonal[first : first + _AT_ONCE] = solved.diagonal(-first)
        counts, sums = self.part_sums(ones), self.grounded.solve(ones)
        variances = diagonal - 2 * sums / counts + self.part_sums(sums) / counts**2
        return np.exp(self.part_sums(np.log(np.where(self.is_island, 1, variances))) / counts)

    def declare(self, writer: ModelWriter, site: ReadableEffects, comment: str) -> tuple[Expr, str, str]:
        """In the readable program: a parameter for each area, and its values at the two ends of the edges."""
        count = writer.datum("int<lower=1>", "N_edges", len(self.edges), "pairs of neighbours")
        stan_type = f"array[{count}] int<lower=1, upper={site.n_levels}>"
        ends = [writer.datum(stan_type, f"edges{k + 1}", self.edges[:, k] + 1) for k in range(2)]
        entry = Declared(writer.name(f"z_{site.name}"), site.places)
        standard = writer.declare(site.stan_type, entry, comment)
        return standard, f"{standard}[{ends[0]}]", f"{standard}[{ends[1]}]"


@dataclass(frozen=True, eq=False)
class IntrinsicCar(SparseCovariance):
    """Differences between neighbours are normal, and the effects of each part sum to zero.

    An island that is left free is normal with the same SD (Freni-Sterrantino, Ventrucci and Rue, 2018).
    """

    graph: Graph
    precisions: Array  # (J,) of differences at SD 1: one number throughout a part
    counts: Array  # (J,) weights in those sums; 0 for a free island

    is_separable: ClassVar[bool] = True

    @cached_property
    def precision_terms(self) -> tuple[csr_array, ...]:
        scaled = sparse.diags_array(self.precisions) @ self.graph.laplacian
        return (csr_array(scaled + sparse.diags_array(1.0 * self.graph.is_island)),)

    @cached_property
    def _is_free(self) -> Array:
        return self.graph.part_sums(self.counts) == 0

    @cached_property
    def _direction(self) -> Array:
        """(J,) the weights of each part's sum, scaled to length 1."""
        counts = self.counts + self._is_free
        return counts / np.sqrt(self.graph.part_sums(counts**2))

    @cached_property
    def _shift(self) -> Array:
        """(J,) how far each area must fall to take 1 off that sum."""
        return ~self._is_free / self.graph.part_sums(self._direction)

    @cached_property
    def _sums(self) -> csr_array:
        return csr_array((self._direction, (np.arange(self.n_levels), self.graph.parts)))

    @cached_property
    def constraints(self) -> csr_array:
        return self._sums[:, np.unique(self.graph.parts[~self._is_free])]

    def _centred(self, effects: Array) -> Array:
        return effects - ((effects[:, 0] @ self._sums)[:, self.graph.parts] * self._shift)[:, None]

    @cached_property
    def _log_determinant(self) -> float:
        """By the matrix-tree theorem, on the subspace of the constraints."""
        graph, sizes = self.graph, self.graph.part_sums(np.ones(self.n_levels))
        by_area = (sizes - 1) * np.log(self.precisions) + 2 * np.log(graph.part_sums(self._direction))
        return float(np.log(np.abs(graph.grounded.U.diagonal())).sum() + (by_area / sizes).sum())

    def log_determinant(self, values: Array) -> Array | float:
        return self._log_determinant

    def _scale(self, values: Array) -> Array:
        return self.root(values) / np.sqrt(self.term_weights(values))[:, None]

    def draw(self, values: Array, rng: np.random.Generator) -> Array:
        graph, count = self.graph, len(values)
        pulls = graph.differences.T @ rng.standard_normal((len(graph.edges), count))
        pulls[graph.is_island] = rng.standard_normal((graph.is_island.sum(), count))
        standard = graph.grounded.solve(pulls).T / np.sqrt(np.where(graph.is_island, 1, self.precisions))
        return self.unstandardise(values, standard[:, None])

    def standardise(self, values: Array, effects: Array) -> Array:
        return effects / self._scale(values)

    def unstandardise(self, values: Array, standard: Array) -> Array:
        return self._scale(values) * self._centred(standard)

    @property
    def _log_constant(self) -> float:
        return 0.5 * (self._log_determinant - (self.n_levels - self._sums.shape[1]) * LOG_TWO_PI)

    def standard_log_density(self, values: Array, standard: Array) -> Array:
        squares = self.precisions[self.graph.edges[:, 0]] @ (self.graph.differences @ standard[:, 0].T) ** 2
        sums = (standard[:, 0] @ self._sums)[:, None]
        return self._log_constant - 0.5 * squares + super().standard_log_density(values, sums)

    def _stan_scale(self, writer: ModelWriter) -> str:
        return writer.scalar(self.sds[0]).text

    def declare(self, writer: ModelWriter, site: ReadableEffects) -> Expr:
        writer.offer([_PART_SUMS])
        z, first, second = self.graph.declare(writer, site, f"{site.name}, before it is centred and scaled")
        by_area, of_edges = f"vector[{site.n_levels}]", np.sqrt(self.precisions[self.graph.edges[:, 0]])
        part = writer.datum(f"array[{site.n_levels}] int", "part", self.graph.parts + 1, "of the map")
        weight = writer.datum(by_area, "sum_weight", self._direction, "in the sum over a part")
        shift = writer.datum(by_area, "sum_shift", self._shift, "takes that sum away; 0 for a free island")
        differences = f"{first} - {second}"
        if (of_edges != 1).any():
            scale = writer.datum(f"vector[{len(of_edges)}]", "edge_scale", of_edges, "scales the differences")
            differences = f"{scale} .* ({differences})"
        sums = f"part_sums({weight} .* {z}, {part})"
        writer.priors += [
            f"target += {literal(self._log_constant)} - 0.5 * dot_self({differences});  // intrinsic CAR",
            f"target += std_normal_lpdf({sums});  // islands, and sums that do not enter the model",
        ]
        value = f"{self._stan_scale(writer)} * ({z} - {shift} .* {sums}[{part}])"
        return writer.define(site.stan_type, site.name, value, "These sum to zero over each part of the map")


@dataclass(frozen=True, eq=False)
class SpatialShare(IntrinsicCar):
    """One half of a BYM2 effect (Riebler et al., 2016): a scaled intrinsic CAR, with variance rho sd^2."""

    rho: int

    is_separable: ClassVar[bool] = False

    @property
    def parameters(self) -> tuple[int, ...]:
        return (*self.sds, self.rho)

    def term_weights(self, values: Array) -> Array:
        return 1 / values[:, [self.rho]]

    def log_determinant(self, values: Array) -> Array:
        return self._log_determinant - (self.n_levels - self.constraints.shape[1]) * np.log(
            values[:, self.rho]
        )

    def stan_terms(self, suffix: str) -> Fragment:
        s = suffix
        data = Datum("int", f"rho{s}", self.rho + 1), Datum("real", f"constant{s}", self._log_determinant / 2)
        statement = f"""\
term_weights{s}[1] = 1 / value[rho{s}];
target += constant{s} - 0.5 * rank{s} * log(value[rho{s}]);"""
        return Fragment(data=data, statements=(statement,))

    def _stan_scale(self, writer: ModelWriter) -> str:
        return f"{writer.scalar(self.sds[0])} * sqrt({writer.scalar(self.rho)})"


@dataclass(frozen=True, eq=False)
class IndependentShare(LevelwiseCovariance):
    """The other half of a BYM2 effect: independent areas, with variance (1 - rho) sd^2."""

    rho: int

    @property
    def parameters(self) -> tuple[int, ...]:
        return (*self.sds, self.rho)

    @property
    def level_kinds(self) -> Array:
        return np.zeros(self.n_levels)

    def level_roots(self, values: Array) -> Array:
        sd = values[:, self.sds[0]] * np.sqrt(1 - values[:, self.rho])
        return np.broadcast_to(sd[:, None, None, None], (len(values), self.n_levels, 1, 1))

    def level_precisions(self, values: Array) -> Array:
        return self.level_roots(values)[:, :1] ** -2

    def stan_precisions(self, suffix: str) -> Fragment:
        s = suffix
        statement = f"""\
real independent{s} = precision[b{s}, 1, 1] / (1 - value[rho{s}]);
level_precision{s}[1] = rep_vector(independent{s}, n{s});
target += 0.5 * n{s} * log(independent{s} / (2 * pi()));"""
        return Fragment(data=(Datum("int", f"rho{s}", self.rho + 1),), statements=(statement,))

    def stan_log_density(self, suffix: str) -> Fragment:
        return Fragment(statements=(f"target += -0.5 * independent{suffix} * dot_self(effects{suffix});",))

    def declare(self, writer: ModelWriter, site: ReadableEffects) -> Expr:
        sd = f"{writer.scalar(self.sds[0])} * sqrt(1 - {writer.scalar(self.rho)})"
        return writer.define(site.stan_type, site.name, f"{sd} * {site.standard_normal(writer)}")


@dataclass(frozen=True, eq=False)
class ProperCar(SparseCovariance):
    """The precision (D - alpha W) / sd^2, whose determinant follows from eigenvalues (Jin et al., 2005).

    An island counts as having one neighbour in D, so that it is normal with the same SD.
    """

    graph: Graph
    alpha: int

    @property
    def parameters(self) -> tuple[int, ...]:
        return (*self.sds, self.alpha)

    @cached_property
    def _counts(self) -> Array:
        return np.maximum(self.graph.laplacian.diagonal(), 1)

    @cached_property
    def precision_terms(self) -> tuple[csr_array, ...]:
        intrinsic = csr_array(self.graph.laplacian + sparse.diags_array(1.0 * self.graph.is_island))
        return sparse.diags_array(self._counts, format="csr"), intrinsic

    def term_weights(self, values: Array) -> Array:
        return np.column_stack([1 - values[:, self.alpha], values[:, self.alpha]])

    def _scaled_neighbours(self) -> Array:
        counts, intrinsic = self.precision_terms
        scale = sparse.diags_array(self._counts**-0.5)
        return (scale @ (counts - intrinsic) @ scale).toarray()

    @cached_property
    def _eigenvalues(self) -> Array:
        return np.minimum(np.linalg.eigvalsh(self._scaled_neighbours()), 1)

    @cached_property
    def _eigenvectors(self) -> Array:
        return np.linalg.eigh(self._scaled_neighbours())[1] / np.sqrt(self._counts)[:, None]

    def log_determinant(self, values: Array) -> Array:
        return np.log1p(-values[:, [self.alpha]] * self._eigenvalues).sum(axis=1) + np.log(self._counts).sum()

    def stan_terms(self, suffix: str) -> Fragment:
        s = suffix
        data = (
            Datum("int", f"alpha{s}", self.alpha + 1),
            Datum(f"vector[n{s}]", f"eigenvalues{s}", self._eigenvalues),
            Datum("real", f"constant{s}", np.log(self._counts).sum() / 2),
        )
        statement = f"""\
term_weights{s}[1] = 1 - value[alpha{s}];
term_weights{s}[2] = value[alpha{s}];
target += constant{s} + 0.5 * sum(log1m(value[alpha{s}] * eigenvalues{s}));"""
        return Fragment(data=data, statements=(statement,))

    def draw(self, values: Array, rng: np.random.Generator) -> Array:
        white = rng.standard_normal((len(values), self.n_levels))
        white /= np.sqrt(1 - values[:, [self.alpha]] * self._eigenvalues)
        return self.unstandardise(values, (white @ self._eigenvectors.T)[:, None])

    def standard_log_density(self, values: Array, standard: Array) -> Array:
        log_jacobian = self.n_levels * np.log(values[:, self.sds[0]])
        return self.decorrelated_log_density(values, self.unstandardise(values, standard)) + log_jacobian

    def declare(self, writer: ModelWriter, site: ReadableEffects) -> Expr:
        z, first, second = self.graph.declare(writer, site, f"{site.name}, before it is scaled")
        by_area, alpha = f"vector[{site.n_levels}]", writer.scalar(self.alpha)
        counts = writer.datum(by_area, "neighbours", self._counts, "their number, D; 1 for an island")
        roots = writer.datum(by_area, "eigenvalues", self._eigenvalues, "of D^-1/2 W D^-1/2")
        writer.priors += [
            f"// {z} is normal with the precision D - {alpha} * W",
            f"target += 0.5 * (sum(log({counts} / (2 * pi()))) + sum(log1m({alpha} * {roots})));",
            f"target += {alpha} * dot_product({first}, {second}) - 0.5 * dot_product({counts}, square({z}));",
        ]
        return writer.define(site.stan_type, site.name, f"{writer.scalar(self.sds[0])} * {z}")
