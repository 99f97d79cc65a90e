"""Fitting a `Transport` to a model whose largest factor has small clusters with skewed effects.

Quadrature gives each cluster's mean, SD and skewness at the centre, and on both sides of it for each *guide*:
a parameter of their covariance or of the family. The map interpolates. Quadrature only chooses coordinates
here, so its error costs time and changes no answer.
"""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod

import numpy as np
from scipy import sparse

from bglm_cli.arrays import Array
from bglm_cli.program.coordinates.geometry import Geometry
from bglm_cli.program.coordinates.transport import Features, Transport
from bglm_cli.program.differences import newton_maximise
from bglm_cli.program.latents import n_missing
from bglm_cli.program.program import Program
from bglm_cli.program.space import FREE
from bglm_cli.program.tuning.cluster_quadrature import (
    NODES,
    Cloud,
    ClusterQuadrature,
    matching,
    matching_skew,
    moments_by_skew,
    weighted_moments,
)
from bglm_cli.program.tuning.elimination import NormalApproximation, eliminate
from bglm_cli.program.tuning.laplace import Point
from bglm_cli.program.tuning.refine import averaged_density, refine, rescaled
from bglm_cli.terms.covariance import block_matrix

_MOST_GUIDES = 4
_MOST_ROUNDS = 4
_MOST_CELLS = 10_000_000  # rows times nodes
_DEPARTING, _HELD_BACK = 3.0, 0.4  # the two misfits, either of which makes a map worth fitting
_LOW, _FUNNEL = -2.5, 3.0  # an SD that is held back this much, that far below its centre, may be near zero
_MILD_SKEW = 0.1  # a root mean square that is not worth its operations


def transported(program: Program) -> Program:
    """The program with a `Transport`, if its clusters are far from normal and the map brings them nearer."""
    if not _has_clusters(program):
        return program
    departure, held_back = _misfit(program, 0)
    if departure < _DEPARTING and held_back < _HELD_BACK:
        return program
    with suppress(np.linalg.LinAlgError, FloatingPointError):
        better = TransportFit(program).fitted()
        if _misfit(better, 0)[0] < departure and _misfit(better, _LOW)[1] < _FUNNEL:
            return _without_mild_skew(better)
    return program


def _without_mild_skew(program: Program) -> Program:
    """The leading axes whose skew is mild keep only the shift that it made."""
    transport, n_levels = program.geometry.transport, len(program.model.blocks[-1].levels)
    assert transport
    precision = program.model.blocks[-1].covariance.precision(program.centre.values)
    features = transport.at(program.geometry.centre[None], precision)[0][0]
    sizes = np.sqrt(np.mean((transport.skew @ features[:2]).reshape(-1, n_levels) ** 2, axis=1))
    count, shift = np.logical_and.accumulate(sizes < _MILD_SKEW).sum() * n_levels, transport.shift.copy()
    shift[:count, :2] += moments_by_skew()[1][0, -1] * transport.skew[:count]
    transport = replace(transport, shift=shift, skew=transport.skew[count:])
    return replace(program, geometry=replace(program.geometry, transport=transport))


def _has_clusters(program: Program) -> bool:
    blocks = program.model.blocks[program.geometry.n_joint_blocks :]
    if not (program.admits_transport and blocks) or n_missing(program.model):
        return False
    last = blocks[-1]
    is_affordable = last.width in NODES and prod(NODES[last.width]) * program.work <= _MOST_CELLS
    return is_affordable and last.is_diagonal and bool(program.space.is_sampled[list(last.sds)].any())


def _family_guides(program: Program) -> Array:
    """The family's parameters that change what a row says of its cluster, such as a shape."""
    own = [i for submodel in program.model.submodels for i in submodel.scalars.values()]
    return np.array([i for i in own if program.space.is_sampled[i]][:_MOST_GUIDES], dtype=int)


def _guides(program: Program) -> Array:
    """The sampled parameters that the map follows."""
    own = [i for i in program.model.blocks[-1].covariance.parameters if program.space.is_sampled[i]]
    return np.append(own, _family_guides(program)).astype(int)


def _misfit(program: Program, at: float) -> tuple[float, float]:
    """Two variances over the effects' z, each the largest with any one guide `at` SDs from the centre.

    One is of the log density's departure from a standard normal's, which shortens the steps. The other is of
    its slope along the guide. The curvature there is about 1, so that is the fraction of missing information,
    which holds the guide back (Papaspiliopoulos, Roberts and Sköld 2007).
    """
    geometry = program.geometry
    along = geometry.rotation[_guides(program)].toarray()
    along /= np.linalg.norm(along, axis=1, keepdims=True)
    count = int(np.clip(3e5 / program.work / len(along), 16, 100))
    z = np.tile(np.random.default_rng(0).standard_normal((count, geometry.size)), (2, len(along), 1, 1))
    z[..., : geometry.n_scalars] = np.array([(at + 0.5) * along, (at - 0.5) * along])[:, :, None]
    up, down = program.log_density(z.reshape(-1, geometry.size)).reshape(z.shape[:3])
    found = np.array([(up + down + (z[0] ** 2).sum(axis=2)) / 2, up - down])
    departure, held_back = np.nan_to_num(found.var(axis=2, ddof=1), nan=np.inf).max(axis=1)
    return departure, held_back


def _table(features: Array, found: Array) -> Array:
    """(n, F) coefficients that give (M, n) values from (M, F) features: exactly for the first of the M."""
    table = (np.linalg.pinv(features[1:] - features[0], 1e-4) @ (found[1:] - found[0])).T
    table[:, 0] = found[0] - table @ features[0]
    if not np.isfinite(table).all():
        raise FloatingPointError("the clusters have no finite moments here")
    return table


@dataclass(frozen=True, eq=False)
class TransportFit(ClusterQuadrature):
    """The fit of a map, starting from a program that has none."""

    @cached_property
    def features(self) -> Features:
        """What the map follows."""
        guides = _family_guides(self.program)
        return Features(*self.axes, guides, self.program.geometry.centre[guides])

    def fitted(self) -> Program:
        """The map is fitted again while the SDs' marginal mode lies far from where it was last fitted."""
        program, guides, outer = self.program, _guides(self.program), self.search.partition.outer
        cloud, widths = self.first(), np.linalg.norm(program.geometry.rotation[guides].toarray(), axis=1)
        normal, move = self.normal(cloud), np.zeros(len(program.geometry.centre))
        for _ in range(_MOST_ROUNDS):
            for own in (move, 0 * move):
                cloud = self.advanced(cloud, normal, own)[0]
                normal = self.normal(cloud)
            steps = np.clip(2 * widths, 0.15, 0.8)
            program = replace(program, geometry=self._geometry(cloud, normal, steps))
            count = program.geometry.n_scalars
            move[outer], root = newton_maximise(
                averaged_density(program, slice(count - len(outer), count)), len(outer)
            )
            widths = np.linalg.norm(root, axis=1)[outer.searchsorted(guides)]
            if (np.abs(move[guides]) < np.maximum(widths, 0.1)).all():
                break
        geometry = replace(program.geometry, centre=program.geometry.centre + move)
        scaling = sparse.block_diag([sparse.eye_array(count - len(outer)), root], "csr")
        program = replace(program, geometry=rescaled(geometry, scaling, float(np.linalg.slogdet(root)[1])))
        return replace(program, geometry=refine(program, True))

    def _geometry(self, cloud: Cloud, normal: NormalApproximation, steps: Array) -> Geometry:
        """With the map through the centre and these steps of each guide, and unit columns for the SDs."""
        model, space, partition = self.program.model, self.program.space, self.search.partition
        guides, block = _guides(self.program), self.block
        base, _ = eliminate(model, partition, normal, stretch=False)
        # Unbounded coefficients can follow the features. Other inner parameters follow the guides in a line.
        is_free = (space.ranges == FREE) & (not model.constraints)
        is_free[model.prior.ordered] = False
        following = partition.inner[is_free[partition.inner]]
        lined = np.setdiff1d(partition.inner, following)
        moves, clouds, earlier = np.eye(len(base.centre))[guides] * steps[:, None], [], []
        for move in (0 * moves[0], *moves, *-moves):
            moved = self.advanced(cloud, normal, move)[0]
            moved, own = self.advanced(moved, self.normal(moved), 0 * move)
            clouds.append(moved)
            earlier.append(self._earlier(base, own, moved.point, following))
        transport = self._transport(base, clouds, following, np.array(earlier))

        up, down = np.split(np.array([each.point.theta[lined] for each in clouds[1:]]), 2)
        ridge = np.zeros(base.rotation.shape)
        columns = base.n_scalars - len(partition.outer) + partition.outer.searchsorted(guides)
        ridge[np.ix_(lined, columns)] = (up - down).T / (2 * steps)
        geometry, _ = eliminate(model, partition, normal, stretch=True)
        coupling = sparse.vstack(
            [geometry.coupling[: -block.size], sparse.csr_array(transport.response.shape)]
        )
        return replace(
            geometry,
            rotation=geometry.rotation + sparse.csr_array(ridge),
            coupling=sparse.csr_array(coupling),
            transport=transport,
        )

    def _transport(self, base: Geometry, clouds: list[Cloud], following: Array, earlier: Array) -> Transport:
        """The map that gives M clouds their moments. `earlier` has their (M, 2, n) shifts and log scales."""
        block, n_parameters = self.block, len(base.centre)
        theta = np.array([each.point.theta for each in clouds])
        x = np.hstack([theta - base.centre, [each.point.effects for each in clouds]])
        precision = block.covariance.precision(self.program.space.constrain(theta)[0])
        features, factors = self.features.at(theta, precision)
        inverses = np.linalg.inv(factors)
        each = (
            weighted_moments(c.nodes @ inverse.T, c.weights[..., None]).mT
            for c, inverse in zip(clouds, inverses, strict=True)
        )
        moments = np.stack(list(each), axis=1).reshape(3, len(clouds), -1)

        skews, share = matching_skew(moments), features[0, 1]
        # The second feature lies between 0 and 1, and at both ends the skew must be within its range.
        ends = (np.array([[-0.98], [0.98]]) - skews[0]) / np.array([-share, 1 - share])[:, None, None]
        slope = _table(features[:, :2], skews)[:, 1]
        slope = slope.clip(ends.min(axis=1).max(axis=0), ends.max(axis=1).min(axis=0))
        skew = np.column_stack([skews[0] - slope * share, slope])
        shifts, scales = matching(moments, features[:, :2] @ skew.T)

        _, own = self.frame(base, clouds[0].point)
        by_level = inverses[0] @ own @ own.mT / scales[0].reshape(block.width, -1).T[..., None]
        response = sparse.csr_array(-block_matrix(by_level) @ base.coupling[-block.size :])
        shifts -= (response @ x.T).T
        to_effects = response @ sparse.diags_array(1.0 * (np.arange(response.shape[1]) >= n_parameters))
        to_effects.eliminate_zeros()
        return Transport(
            **vars(self.features),
            following=following,
            earlier=np.array([_table(features, earlier[:, k]) for k in range(2)]),
            shift=np.hstack([_table(features, shifts), response[:, :n_parameters].toarray()]),
            response=sparse.csr_array(to_effects),
            log_scale=_table(features, np.log(scales)),
            skew=skew,
        )

    def _earlier(self, base: Geometry, own: Geometry, point: Point, following: Array) -> Array:
        """(2, n) shifts and log scales, with which `base` places all before the clusters as `own` does."""
        before, after = (np.linalg.norm(each.rotation[following].toarray(), axis=1) for each in (base, own))
        means, scales = np.hstack(
            [[(point.theta - base.centre)[following], after / before], self._latent(base, own, point)]
        )
        return np.array([means / scales, np.log(scales)])

    def _latent(self, base: Geometry, own: Geometry, point: Point) -> Array:
        """(2, n) the means and SDs that this asks of z, for the lifted coefficients and earlier effects."""
        model, space, lifted = self.program.model, self.program.space, base.lifted
        n_joint, size = len(base.joint_curvature), len(lifted) + self.block.start
        if not size:
            return np.zeros((2, 0))
        # The levels of a block are placed independently, so one probe serves a coefficient of them all.
        blocks = model.blocks[base.n_joint_blocks : -1]
        counts = [1] * n_joint + [len(block.levels) for block in blocks for _ in range(block.width)]
        probe = np.repeat(np.arange(len(counts)), counts)
        probes = np.vstack([probe == np.arange(len(counts))[:, None], np.zeros(size)])

        def placed(geometry: Geometry, latent: Array) -> Array:
            deviation = point.theta - geometry.centre
            deviation[lifted] = 0
            fixed = replace(geometry.without(self.block), rotation=sparse.csr_array(deviation[:, None]))
            state, _ = fixed.place(np.column_stack([np.ones(len(latent)), latent]), space, model.blocks)
            return np.hstack([state.values[:, lifted], state.effects])

        responses, wanted = (found[:-1] - found[-1] for found in (placed(base, probes), placed(own, probes)))
        slopes, target = responses[probe, range(size)], np.append(point.theta[lifted], point.effects)[:size]
        shift = np.zeros(size)
        for _ in range(len(counts) - n_joint + 1):  # back substitution
            gaps = target - placed(base, shift[None])[0]
            shift[:n_joint] += np.linalg.solve(responses[:n_joint, :n_joint].T, gaps[:n_joint])
            shift[n_joint:] += gaps[n_joint:] / slopes[n_joint:]
        return np.array([shift, wanted[probe, range(size)] / slopes])
