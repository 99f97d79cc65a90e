"""Each cluster's posterior by quadrature, and Newton's method for all else with the clusters averaged out.

Given all else, the levels of the last block are independent. The likelihood's derivatives, averaged over each
one's nodes, are those of the marginal likelihood (Fisher's identity).
"""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from functools import cache, cached_property
from itertools import product

import numpy as np
from scipy.special import softmax

from bglm_cli.arrays import Array
from bglm_cli.model.model import Model
from bglm_cli.model.rows import Rows
from bglm_cli.program.coordinates.geometry import Geometry
from bglm_cli.program.coordinates.transport import skewed
from bglm_cli.program.levels import per_level, triangle
from bglm_cli.program.likelihoods.by_rows import ByRows
from bglm_cli.program.program import Program
from bglm_cli.program.tuning.elimination import NormalApproximation, eliminate, partition_parameters
from bglm_cli.program.tuning.laplace import LaplaceSearch, Point
from bglm_cli.terms.blocks import EffectBlock, correlate_levels
from bglm_cli.terms.parameters import State

NODES = {1: (12,), 2: (3, 9), 3: (3, 3, 8)}  # along each axis, by the number of effects of a cluster
_MOST_SKEW = 0.9


def weighted_moments(points: Array, weights: Array) -> Array:
    """The mean, SD and skewness of weighted points, whose first axis these three replace."""
    mean = (weights * points).sum(axis=0)
    gaps = points - mean
    squares = weights * gaps**2
    sd = np.sqrt(squares.sum(axis=0) + 1e-30)
    return np.array([mean, sd, (squares * gaps).sum(axis=0) / sd**3])


@cache
def moments_by_skew() -> tuple[Array, Array]:
    """Some skews from -1 to 1, and the moments of a standard normal that is skewed by each."""
    (z, weights), skews = np.polynomial.hermite_e.hermegauss(30), np.linspace(-1, 1, 401)
    return skews, weighted_moments(skewed(z[:, None], skews)[0], weights[:, None] / weights.sum())


def matching_skew(moments: Array) -> Array:
    """The skew that gives a standard normal the skewness among these moments, or as much as is safe."""
    skews, table = moments_by_skew()
    return np.interp(moments[2], table[2], skews).clip(-_MOST_SKEW, _MOST_SKEW)


def matching(moments: Array, skew: Array) -> tuple[Array, Array]:
    """The shift and the scale with which a standard normal that has this skew gets the mean and the SD."""
    skews, (means, sds, _) = moments_by_skew()
    scale = moments[1] / np.interp(skew, skews, sds)
    return moments[0] / scale - np.interp(skew, skews, means), scale


@dataclass(frozen=True, eq=False)
class Cloud:
    """Each cluster's posterior as weighted nodes, given the parameters and the other effects."""

    point: Point  # with the clusters' means
    nodes: Array  # (K, J, q)
    weights: Array  # (K, J)


@dataclass(frozen=True, eq=False, kw_only=True)
class _Averaged(Model):
    """A model in which each row's log likelihood is a weighted mean over K offsets of its predictors."""

    offsets: Mapping[str, Array]  # (K, N) by the key of a linear predictor
    weights: Array  # (K, N)

    def log_likelihood(self, values: Array, linear: Mapping[str, Array], rows: Rows) -> Array:
        total = np.empty((len(values), len(rows)))
        for draw, own in enumerate(values):
            moved = {
                key: np.broadcast_to(linear[key], total.shape)[draw] + by for key, by in self.offsets.items()
            }
            found = super().log_likelihood(np.tile(own, (len(self.weights), 1)), moved, rows)
            total[draw] = np.einsum("kn,kn->n", np.where(self.weights > 0, found, 0), self.weights)
        return total


@dataclass(frozen=True, eq=False)
class ClusterQuadrature:
    """For a program that goes by rows, and whose geometry places the last block level by level."""

    program: Program

    @property
    def block(self) -> EffectBlock:
        """Whose levels are the clusters."""
        return self.program.model.blocks[-1]

    @cached_property
    def search(self) -> LaplaceSearch:
        """Which turns derivatives into normal approximations."""
        model, space = self.program.model, self.program.space
        partition = partition_parameters(model, space, False)
        return LaplaceSearch(model, space, self.program.evaluation, partition, False)

    @cached_property
    def rows(self) -> Rows:
        """After merging."""
        assert isinstance(self.program.evaluation, ByRows)
        return self.program.evaluation.rows

    @cached_property
    def levels(self) -> Array:
        """(N,) each row's cluster. A row that no cluster's effects reach may count with any."""
        state, levels = self.program.centre, np.zeros(len(self.rows), dtype=int)
        for columns in self.rows.predictors.values():
            rows, effects = columns.slopes(state)[1][:, self.block.span].nonzero()
            levels[rows] = effects % len(self.block.levels)
        return levels

    @cached_property
    def rule(self) -> tuple[Array, Array]:
        """(K, 1, q) Gauss-Hermite nodes, and (K, 1) the logs of their weights over the normal's density."""
        axes = [np.polynomial.hermite_e.hermegauss(count) for count in NODES[self.block.width]]
        nodes, weights = (np.array(list(product(*each))) for each in zip(*axes, strict=True))
        return nodes[:, None], (np.log(weights) + nodes**2 / 2).sum(axis=1, keepdims=True)

    @cached_property
    def axes(self) -> tuple[Array, Array]:
        """As in `Features`: the (q, q) axes, and a typical cluster's (q,) curvature along them."""
        curvature = self._curvatures(self.program.geometry).mean(axis=0)
        root = self.block.covariance.root(self.program.centre.values)[0]
        best_known = curvature @ root @ np.linalg.eigh(root.T @ curvature @ root)[1][:, -1]
        pivot = np.abs(best_known * np.linalg.norm(root, axis=1)).argmax()
        placed = np.vstack([np.delete(np.eye(len(root)), pivot, axis=0), best_known / best_known[pivot]])
        axes = np.linalg.inv(placed)
        # Held below the prior's precision, so that the features still move with an SD that grows.
        prior = 1 / ((placed @ root) ** 2).sum(axis=1)
        return axes, 0.4 * np.minimum(np.diag(axes.T @ curvature @ axes), prior)

    def first(self) -> Cloud:
        """At the program's centre."""
        space, state, geometry = self.program.space, self.program.centre, self.program.geometry
        theta = np.where(space.is_sampled, space.unconstrain(state.values)[0], geometry.centre)
        return self._cloud(geometry, Point(theta, state.effects[0]))

    def normal(self, cloud: Cloud) -> NormalApproximation:
        """From the likelihood's derivatives, averaged over the cloud."""
        model, point, weights = self.program.model, cloud.point, cloud.weights[:, self.levels]
        means = self.block.by_coefficient(point.effects[None]).mT
        _, linear = self._linear(point, np.concatenate([means, cloud.nodes]))
        offsets = {key: each[1:] - each[0] for key, each in linear.items()}
        own = {each.name: getattr(model, each.name) for each in fields(model)}
        averaged = ByRows(_Averaged(**own, offsets=offsets, weights=weights), self.rows)
        expansion = averaged.expand(
            self.program.space, point.theta, point.effects, self.search.partition.others
        )
        return self.search.approximate(point, expansion)

    def advanced(self, cloud: Cloud, normal: NormalApproximation, move: Array) -> tuple[Cloud, Geometry]:
        """After one of Newton's steps, with the outer parameters moved by this (P,); and its geometry."""
        model, space, partition = self.program.model, self.program.space, self.search.partition
        centre = normal.centre + move
        normal = replace(normal, centre=centre, values=space.constrain(centre[None])[0])
        geometry, z = eliminate(model, partition, normal, stretch=False)
        state, _ = geometry.place(z[None], space, model.blocks)
        theta = centre + geometry.rotation @ z[: geometry.n_scalars]
        theta[partition.lifted] = state.values[0, partition.lifted]
        return self._cloud(geometry, Point(theta, state.effects[0]), cloud), geometry

    def _curvatures(self, geometry: Geometry) -> Array:
        """(J, q, q) of the geometry's normal guess at each cluster's likelihood."""
        count, n_levels = len(triangle(self.block.width)), len(self.block.levels)
        return per_level(geometry.level_curvature[-count * n_levels :].reshape(count, -1), self.block.width)

    def frame(self, geometry: Geometry, point: Point) -> tuple[Array, Array]:
        """The (J, q) means and (J, q, q) factors of the geometry's normal guess, along the axes."""
        block, axes = self.block, self.axes[0]
        precision = block.covariance.precision(self.program.space.constrain(point.theta[None])[0])
        x = np.append(point.theta - geometry.centre, point.effects)
        pull = (geometry.linear_term - geometry.coupling @ x)[-block.size :].reshape(block.width, -1).T
        roots = np.linalg.cholesky(axes.T @ (self._curvatures(geometry) + precision) @ axes)
        factors = axes @ np.linalg.inv(roots).mT
        return np.einsum("jab,jcb,jc->ja", factors, factors, pull), factors

    def _linear(self, point: Point, nodes: Array) -> tuple[Array, dict[str, Array]]:
        """The (1, P) values, and the (K, N) linear predictors with every cluster at each of its nodes."""
        values = self.program.space.constrain(point.theta[None])[0]
        effects = np.tile(point.effects, (len(nodes), 1))
        effects[:, self.block.span] = nodes.mT.reshape(len(nodes), -1)
        state = State(values.repeat(len(nodes), axis=0), correlate_levels(self.program.model.blocks, effects))
        return values, self.rows.linear(state)

    def _cloud(self, geometry: Geometry, point: Point, last: Cloud | None = None) -> Cloud:
        """Few nodes serve, since they depart from the geometry's normal guess as the last cloud did."""
        z, log_weights = self.rule
        shift, scale, skew = np.array([0.0, 1.0, 0.0])[:, None, None]
        if last:
            means, factors = self.frame(geometry, last.point)
            white = np.einsum("jab,kjb->kja", np.linalg.inv(factors), last.nodes - means)
            moments = weighted_moments(white, last.weights[..., None])
            moments[1], skew = moments[1].clip(0.3, 3), matching_skew(moments)
            shift, scale = matching(moments, skew)
        (means, factors), (latent, log_slopes) = self.frame(geometry, point), skewed(z, skew)
        latent = np.broadcast_to(scale * (latent + shift), (len(z), *means.shape))
        nodes = means + np.einsum("jab,kjb->kja", factors, latent)
        values, linear = self._linear(point, nodes)
        by_row = self.program.model.log_likelihood(values.repeat(len(z), axis=0), linear, self.rows)
        by_level = np.array([np.bincount(self.levels, each, len(means)) for each in by_row])
        by_level -= 0.5 * np.vecdot(nodes @ self.block.covariance.precision(values)[0], nodes)
        weights = softmax(np.nan_to_num(by_level + log_weights + log_slopes.sum(axis=2), nan=-1e300), axis=0)
        effects = np.append(point.effects[: self.block.start], np.einsum("kj,kjq->qj", weights, nodes))
        return Cloud(Point(point.theta, effects), nodes, weights)
