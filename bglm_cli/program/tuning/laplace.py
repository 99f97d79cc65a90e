"""Finding where a posterior lies and how wide it is, before any sampling.

This is Laplace's method (Tierney and Kadane 1986), with two searches that alternate. The inner one is
Newton's method on coefficients and effects, given the SDs and the family's parameters. The outer one moves
those, with the inner parameters averaged over their approximation: a joint mode would drive every SD to zero.
Outside Gaussian models, a few last rounds replace the derivatives at the mode by their averages (Opper and
Archambeau 2009).
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from bglm_cli.arrays import Array
from bglm_cli.model.model import Model
from bglm_cli.program.coordinates.geometry import Geometry
from bglm_cli.program.coordinates.noncentred import starting_point, typical_scales
from bglm_cli.program.differences import newton_maximise
from bglm_cli.program.evaluation import Evaluation, Expansion, log_joint
from bglm_cli.program.likelihoods.by_rows import ByRows
from bglm_cli.program.program import Program
from bglm_cli.program.space import FREE, Space
from bglm_cli.program.tuning.elimination import NormalApproximation, ParameterPartition, eliminate
from bglm_cli.program.tuning.refine import (
    averaged_density,
    averaged_expansion,
    refine,
    rescaled,
    stratified_normals,
)
from bglm_cli.terms.blocks import correlate_levels
from bglm_cli.terms.parameters import State

_MOST_ROUNDS = 8
_WIDE = 1000  # coefficients and scales of a pilot
_MOST_AVERAGINGS = 4
_MOST_NEWTON_STEPS = 100
_MOST_NESTED = 4  # outer parameters
_CONVERGED = 0.05  # a gain in log density


@dataclass(frozen=True, eq=False)
class Point:
    """The (P,) unbounded parameters and the (U,) decorrelated effects."""

    theta: Array
    effects: Array


@dataclass(frozen=True, eq=False)
class LaplaceSearch:
    """The search for one mode. `integrates` is true if the program integrates the last block out."""

    model: Model
    space: Space
    evaluation: Evaluation
    partition: ParameterPartition
    integrates: bool
    is_known: Callable[[Array], bool] | None = None  # whether (P,) values are at a mode found before

    def geometry(self, start: Array | None, effects: Array | None) -> Geometry:
        """The geometry at the mode reached from these values and effects, or from the usual start.

        Raises LinAlgError or FloatingPointError where there is no usable approximation.
        """
        effects = np.zeros(self.model.n_effects) if effects is None else effects
        point = Point(starting_point(self.model, self.space, start), effects)
        if not self.model.measurements:
            return self._alternate(point)
        # The nested search costs the square of the outer parameters, so with many it is the last resort.
        if len(self.partition.outer) > _MOST_NESTED:
            with suppress(np.linalg.LinAlgError, FloatingPointError):
                if not self._has_collapsed(geometry := self._alternate(point)):
                    return geometry
        return self._geometry_of_true_values(point)

    def _has_collapsed(self, geometry: Geometry) -> bool:
        """Whether some true values spread half as far as their estimates should: reliability times the SD."""
        state, _ = geometry.place(np.zeros((1, geometry.size)), self.space, self.model.blocks)
        for each in self.model.measurements:
            spread = each.entries(state, np.arange(len(each.measured))).std()
            reliability = 1 - np.mean(each.error**2) / each.measured.var()
            if not spread > 0.5 * max(reliability, 0.1) * each.measured.std():
                return True
        return False

    def _alternate(self, point: Point) -> Geometry:
        outer, root = self.partition.outer, np.zeros((0, 0))
        point, normal = self._inner_mode(point)
        most = 1 if self.space.is_piloted.sum() > _WIDE else _MOST_ROUNDS  # a pilot is itself repeated
        for _ in range(most if len(outer) else 0):
            theta, root = self._outer_mode(normal)
            move = (theta - point.theta)[outer]
            point, normal = self._inner_mode(Point(theta, point.effects))
            if self.is_known and self.is_known(normal.values[0]):
                raise FloatingPointError("the search is bound for a known mode")
            if np.abs(np.linalg.solve(root, move)).max() < 0.5:
                break
        if self.model.blocks and isinstance(self.evaluation, ByRows):
            normal, root = self._average(normal, root)
        return self._finish(normal, root)

    def _finish(self, normal: NormalApproximation, root: Array) -> Geometry:
        program, outer = self._program(normal, stretch=True), self.partition.outer
        scaling = sparse.block_diag([sparse.eye_array(program.geometry.n_scalars - len(outer)), root], "csr")
        geometry = rescaled(program.geometry, scaling, float(np.linalg.slogdet(root)[1]))
        if self.space.is_piloted.any():  # a pilot is wanted for the approximation's own covariance
            return geometry
        return refine(replace(program, geometry=geometry), len(outer) > 0)

    def _geometry_of_true_values(self, start: Point) -> Geometry:
        """A slope times true values has no joint mode: the slope grows without end as they shrink.

        So such slopes join the outer search, which here repeats the inner one at every point that it tries
        (nested Laplace approximation; Rue, Martino and Chopin 2009).
        """
        partition = self.partition
        slopes = [
            i
            for q in self.model.quantities
            if q.kind == "b"
            for i in q.weights or ()
            if i in partition.others
        ]
        outer = np.union1d(partition.outer, slopes).astype(int)
        nested = replace(
            self, partition=replace(partition, inner=np.setdiff1d(partition.inner, outer), outer=outer)
        )
        best, (point, normal) = -np.inf, nested._inner_mode(start)

        def log_marginals(moves: Array) -> Array:
            nonlocal best, point, normal
            found, origin = np.full(len(moves), -np.inf), point
            for number, move in enumerate(moves):
                theta = origin.theta.copy()
                theta[outer] = start.theta[outer] + move * self._scales[outer]
                with suppress(np.linalg.LinAlgError, FloatingPointError):
                    settled = nested._inner_mode(self._recentred(origin, theta))
                    program = nested._program(settled[1], stretch=False)
                    found[number] = program.log_density(np.zeros((1, program.geometry.size)))[0]
                    if found[number] > best:
                        best, (point, normal) = found[number], settled
            return found

        newton_maximise(log_marginals, len(outer), 0.04)
        # Only the inner search follows how true values shift with the slopes and the family's parameters.
        own = [i for block in self.model.blocks for i in block.covariance.parameters]
        inner = np.union1d(partition.inner, np.setdiff1d(partition.outer, own))
        final = replace(
            self, partition=replace(partition, inner=inner, outer=np.setdiff1d(partition.outer, inner))
        )
        program = nested._program(normal, stretch=False)
        z = stratified_normals(program.geometry.size)
        z[:, : program.geometry.n_scalars] = 0
        theta, effects, expansion = averaged_expansion(program, z, final.partition.others)
        normal = final.approximate(Point(theta, effects), expansion)
        return final._finish(
            normal, final._outer_mode(normal)[1] if len(final.partition.outer) else np.zeros((0, 0))
        )

    def _recentred(self, point: Point, theta: Array) -> Point:
        """The point at this theta, with ordinary coefficients moved to keep the predictors in place."""
        effects = correlate_levels(self.model.blocks, point.effects[None]).repeat(2, axis=0)
        state = State(self.space.constrain(np.array([point.theta, theta]))[0], effects)
        for columns in self.model.rows.predictors.values():
            is_free = (self.space.is_sampled & (self.space.ranges == FREE))[columns.coefficients]
            if columns.specials and is_free.any():
                before, after = columns.evaluate(state)
                theta[columns.coefficients[is_free]] += np.linalg.lstsq(
                    columns.matrix[:, is_free], before - after
                )[0]
        return Point(theta, point.effects)

    def _average(self, normal: NormalApproximation, root: Array) -> tuple[NormalApproximation, Array]:
        """Rounds are kept while they raise the evidence's lower bound, the mean log density."""
        outer, best, highest = self.partition.outer, (normal, root), -np.inf
        with suppress(np.linalg.LinAlgError, FloatingPointError):
            for remaining in reversed(range(_MOST_AVERAGINGS + 1)):
                geometry, mode = eliminate(self.model, self.partition, normal, stretch=False)
                program = Program(self.model, self.space, self.evaluation, geometry)
                z = mode + stratified_normals(geometry.size)
                z[:, geometry.n_scalars - len(outer) : geometry.n_scalars] = 0
                bound = program.log_density(z).mean()
                gain = bound - highest
                if gain > 0:
                    best, highest = (normal, root), bound
                if not (remaining and gain > _CONVERGED):
                    break
                normal, root = self._average_once(program, z, root)
        return best

    def _average_once(self, program: Program, z: Array, root: Array) -> tuple[NormalApproximation, Array]:
        theta, effects, expansion = averaged_expansion(program, z, self.partition.others)
        normal = self.approximate(Point(theta, effects), expansion)
        if not len(self.partition.outer):
            return normal, root
        theta, root = self._outer_mode(normal)
        return replace(normal, centre=theta, values=self.space.constrain(theta[None])[0]), root

    def _program(self, normal: NormalApproximation, stretch: bool) -> Program:
        geometry, _ = eliminate(self.model, self.partition, normal, stretch)
        if self.integrates:
            geometry = geometry.without(self.model.blocks[-1])
        if (noise := self.evaluation.noise) >= 0:
            geometry = replace(geometry, noise=noise, noise_reference=float(normal.values[0, noise]))
        return Program(self.model, self.space, self.evaluation, geometry)

    def _outer_mode(self, normal: NormalApproximation) -> tuple[Array, Array]:
        """The centre with the outer parameters at their best, and a root of their covariance."""
        program = self._program(normal, stretch=False)
        n_scalars, n_outer = program.geometry.n_scalars, len(self.partition.outer)
        move, root = newton_maximise(
            averaged_density(program, slice(n_scalars - n_outer, n_scalars)), n_outer
        )
        theta = normal.centre.copy()
        theta[self.partition.outer] += move
        return theta, root

    def _inner_mode(self, point: Point) -> tuple[Point, NormalApproximation]:
        """Newton's method on the inner parameters and the effects, with steps halved until they gain."""
        current = self._log_density(point)
        if not np.isfinite(current):
            raise FloatingPointError("the density is not finite at the starting point")
        normal = self.approximate(point)
        for _ in range(_MOST_NEWTON_STEPS):
            aim = self._newton_point(normal)
            for share in 0.5 ** np.arange(30):
                trial = Point(*(a + share * (b - a) for a, b in zip(vars(point).values(), aim, strict=True)))
                if (reached := self._log_density(trial)) >= current - 1e-6:
                    break
            else:
                break
            gain, point, current = reached - current, trial, reached
            normal = self.approximate(point)
            if gain < _CONVERGED * share:
                break
        return point, normal

    def _newton_point(self, normal: NormalApproximation) -> tuple[Array, Array]:
        geometry, z = eliminate(self.model, self.partition, normal, stretch=False)
        move = geometry.rotation @ z[: geometry.n_scalars]
        # A bounded parameter's coordinate is a logarithm, which a quadratic describes only nearby.
        shorten = max(1.0, np.abs(move[self.space.ranges != FREE]).max(initial=0) / 2)
        state, _ = geometry.place(z[None] / shorten, self.space, self.model.blocks)
        theta = normal.centre + move / shorten
        theta[self.partition.lifted] = state.values[0, self.partition.lifted]
        return theta, state.effects[0]

    def _log_density(self, point: Point) -> float:
        values, log_jacobian = self.space.constrain(point.theta[None])
        total = log_jacobian + log_joint(self.model, self.evaluation, State(values, point.effects[None]))
        return float(total[0]) if np.isfinite(total[0]) else -np.inf

    @cached_property
    def _scales(self) -> Array:
        return typical_scales(self.model, self.space)

    def approximate(self, point: Point, expansion: Expansion | None = None) -> NormalApproximation:
        """About this point, from the likelihood's own derivatives there unless others are given."""
        theta, space, n_parameters = point.theta, self.space, len(point.theta)
        expansion = expansion or self.evaluation.expand(space, theta, point.effects, self.partition.others)
        if not (np.isfinite(expansion.gradient).all() and np.isfinite(expansion.curvature.data).all()):
            raise FloatingPointError("the likelihood has no finite derivatives here")
        values = space.constrain(theta[None])[0]
        is_bent = np.isin(range(n_parameters), self.partition.coefficients) & (space.ranges != FREE)
        if (sums := space.accumulation(self.partition.coefficients)) is not None:
            sums = sparse.block_diag([sums, sparse.eye_array(len(point.effects))], "csr")
            expansion = Expansion(sums.T @ expansion.gradient, sums.T @ expansion.curvature @ sums)
        nudge = 1e-4 * is_bent
        up, here, down = space.steps(np.array([theta + nudge, theta, theta - nudge]))
        slope = np.where(is_bent, (up - down) / 2e-4, 1.0) * space.is_sampled
        chain = sparse.diags_array(np.append(slope, np.ones(len(point.effects))))
        curvature = sparse.csr_array(chain @ expansion.curvature @ chain)
        linear_term = chain @ expansion.gradient + curvature @ np.append(
            np.zeros(n_parameters), point.effects
        )

        # Priors are differenced over part of a posterior SD, which also rounds off a kink.
        steps = 0.3 * (np.abs(curvature.diagonal()[:n_parameters]) + self._scales**-2) ** -0.5
        above, below = space.prior_changes(theta, steps)
        bend = np.where(is_bent, expansion.gradient[:n_parameters] * (up + down - 2 * here) / 1e-8, 0)
        prior_curvature = np.maximum(-(above + below) / steps**2 - bend, 0)
        prior_linear_term = (above - below) / (2 * steps)
        # In a heavy tail the curvature is negative; that of a normal with the same slope is a safe stand-in.
        prior_curvature = np.where(prior_curvature > 0, prior_curvature, 0.25 * prior_linear_term**2)
        return NormalApproximation(
            theta,
            values,
            curvature,
            linear_term,
            prior_curvature,
            prior_linear_term,
            self._scales,
            point.effects,
        )
