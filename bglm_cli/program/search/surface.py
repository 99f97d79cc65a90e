"""The posterior of the scalar parameters at fixed effects, and Newton steps from many points at once."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bglm_cli.arrays import Array
from bglm_cli.model.model import Model
from bglm_cli.model.rows import Rows
from bglm_cli.program.coordinates.noncentred import free_directions, typical_scales
from bglm_cli.program.likelihoods.wide import expand_wide, wide_means, wide_parameters
from bglm_cli.program.space import FREE, Space
from bglm_cli.terms.blocks import decorrelate_levels
from bglm_cli.terms.parameters import State

_BATCH_CELLS = 100_000
_DIFFERENCE = 0.003  # of the distance over which one row's density changes
_STEP_LENGTHS = (np.array([1, 0.4]), np.array([0.15, 0.04, 0.01]), 0.1 ** np.arange(3, 9))
_LONGEST_LOG_STEP = 2.0


@dataclass(frozen=True, eq=False)
class Surface:
    """The log posterior density in theta, with the effects, their SDs and any missing values held fixed.

    Every method takes (S, P) points. Derivatives are differences by channel, as in `differences.py`.
    """

    model: Model
    rows: Rows  # with weights; they may be a sample of the model's
    effects: Array  # (U,)

    @cached_property
    def space(self) -> Space:
        """The transforms between theta and the parameters."""
        return Space(self.model.prior)

    @cached_property
    def scales(self) -> Array:
        """(P,) typical scales in theta."""
        return typical_scales(self.model, self.space)

    @cached_property
    def free(self) -> Array:
        """Indices of the parameters that move."""
        held = [index for index, parameter in enumerate(self.model.parameters) if parameter.is_datum]
        held += [i for block in self.model.blocks for i in block.covariance.parameters]
        held += [measurement.mean for measurement in self.model.measurements]
        return np.setdiff1d(np.flatnonzero(self.space.is_sampled), held)

    @cached_property
    def _designs(self) -> dict[str, tuple[Array, Array]]:
        """The coefficients and matrix of each linear predictor that is a channel."""
        if self.rows.series is not None:  # a coefficient then acts through earlier rows too
            return {}
        predictors = self.rows.predictors.items()
        return {key: (each.coefficients, each.matrix) for key, each in predictors if len(each.coefficients)}

    @cached_property
    def _others(self) -> Array:
        """The parameters that are channels by themselves."""
        return np.setdiff1d(self.free, [i for indices, _ in self._designs.values() for i in indices])

    @cached_property
    def _stencil(self) -> Array:
        """(M, C) moves: none, each channel up, each down, and each pair up."""
        unit = np.eye(len(self._designs) + len(self._others))
        first, second = np.triu_indices(len(unit), 1)
        return np.vstack([np.zeros(len(unit)), unit, -unit, unit[first] + unit[second]])

    @cached_property
    def _is_wide(self) -> bool:
        """Whether the channels are too many to difference in pairs."""
        return bool(len(wide_parameters(self.model, self._others)) or wide_means(self.model))

    @property
    def work(self) -> float:
        """Roughly the cost of one Newton step from one start, in densities of a row."""
        n_rows, size = len(self.rows), len(self.model.parameters)
        moves = 4 * (len(self._designs) + len(self._others)) if self._is_wide else len(self._stencil)
        return (moves + 4) * (n_rows + size) + size**2 * (n_rows / 40 + size / 5 + 2)

    def state(self, theta: Array) -> State:
        """The parameters on their own scales, with the held effects."""
        effects = np.broadcast_to(self.effects, (len(theta), len(self.effects)))
        return State(self.space.constrain(theta)[0], effects)

    def log_density(self, theta: Array) -> Array:
        """(S,), minus infinity wherever it is not finite."""
        total = self.space.log_prior(theta)
        for batch in _batches(len(theta), len(self.rows)):
            state = self.state(theta[batch])
            total[batch] += self.model.log_likelihood(state.values, self.rows.linear(state), self.rows).sum(1)
        return np.where(np.isfinite(total), total, -np.inf)

    def first_differences(self, theta: Array) -> Array:
        """(S, C) differences to begin with; `derivatives` adapts them to each point."""
        linear = self.rows.linear(self.state(theta))
        sizes = [np.sqrt(np.mean(linear[key] ** 2, axis=1)) + 1e-3 for key in self._designs]
        return 1e-4 * np.column_stack([*sizes, np.tile(self.scales[self._others], (len(theta), 1))])

    def derivatives(self, theta: Array, differences: Array) -> tuple[Array, Array, Array]:
        """The (S, P) gradient, minus the (S, P, P) Hessian, and better differences for nearby points."""
        if self._is_wide:
            parts = [
                (*self._wide_derivatives(point), own[None])
                for point, own in zip(theta, differences, strict=True)
            ]
        else:
            batches = _batches(len(theta), len(self.rows) * max(len(self._stencil), theta.shape[1] // 4))
            parts = [self._likelihood_derivatives(theta[b], differences[b]) for b in batches]
        gradient, curvature, differences = map(np.concatenate, zip(*parts, strict=True))
        size, diagonal = theta.shape[1], np.arange(theta.shape[1])

        # The chain rule, from a bounded coefficient's own scale to theta.
        is_bent = (self.space.ranges != FREE) & ~np.isin(diagonal, self._others)
        if (sums := self.space.accumulation(np.flatnonzero(is_bent))) is not None:
            dense = sums.toarray()
            gradient, curvature = gradient @ dense, dense.T @ curvature @ dense
        if is_bent.any():
            up, here, down = (self.space.steps(theta + move * is_bent) for move in (1e-4, 0, -1e-4))
            slope = np.where(is_bent, (up - down) / 2e-4, 1.0)
            curvature *= slope[:, None] * slope[:, :, None]
            curvature[:, diagonal, diagonal] -= is_bent * gradient * (up + down - 2 * here) / 1e-8
            gradient *= slope

        steps = 0.02 * (np.abs(curvature[:, diagonal, diagonal]) + self.scales**-2) ** -0.5
        moves = np.vstack([np.zeros(size), np.eye(size)[self.free], -np.eye(size)[self.free]])
        points = theta[:, None] + moves * steps[:, None]
        log_prior = self.space.log_prior(points.reshape(-1, size)).reshape(len(theta), -1)
        above, below = np.split(log_prior[:, 1:] - log_prior[:, :1], 2, axis=1)
        gradient[:, self.free] += (above - below) / (2 * steps[:, self.free])
        curvature[:, self.free, self.free] -= (above + below) / steps[:, self.free] ** 2
        return gradient, curvature, differences

    def _wide_derivatives(self, theta: Array) -> tuple[Array, Array]:
        size, effects = len(theta), decorrelate_levels(self.model.blocks, self.effects[None])[0]
        try:
            found = expand_wide(self.model, self.rows, self.space, theta, effects, self._others)
        except np.linalg.LinAlgError:
            return np.full((1, size), np.nan), np.full((1, size, size), np.nan)
        return found.gradient[None, :size], found.curvature[:size, :size].toarray()[None]

    def _likelihood_derivatives(self, theta: Array, differences: Array) -> tuple[Array, Array, Array]:
        (count, size), n_channels, n_designs = theta.shape, differences.shape[1], len(self._designs)
        moves = (self._stencil * differences[:, None]).reshape(-1, n_channels)
        points = theta.repeat(len(self._stencil), axis=0)
        points[:, self._others] += moves[:, n_designs:]
        state = self.state(points)
        linear = self.rows.linear(state)
        linear |= {key: linear[key] + moves[:, [channel]] for channel, key in enumerate(self._designs)}
        found = self.model.log_likelihood(state.values, linear, self.rows).reshape(count, -1, len(self.rows))
        up, down, both = np.split(found[:, 1:] - found[:, :1], [n_channels, 2 * n_channels], axis=1)

        ones = np.ones((len(self.rows), 1))
        designs = [*self._designs.values(), *((np.array([index]), ones) for index in self._others)]
        gradient, curvature, pairs = (
            np.zeros((count, size)),
            np.zeros((count, size, size)),
            iter(both.swapaxes(0, 1)),
        )
        for first, (indices, matrix) in enumerate(designs):
            gradient[:, indices] += (up[:, first] - down[:, first]) @ matrix / (2 * differences[:, [first]])
            for second, (other_indices, other_matrix) in enumerate(designs[first:], first):
                is_own = first == second
                bend = (
                    -up[:, first] - down[:, first] if is_own else up[:, first] + up[:, second] - next(pairs)
                )
                bend /= differences[:, [first]] * differences[:, [second]]
                block = (matrix.T * bend[:, None]) @ other_matrix
                curvature[:, indices[:, None], other_indices] += block
                if not is_own:
                    curvature[:, other_indices[:, None], indices] += block.mT
        # A row's density should change by about _DIFFERENCE to first order, or its square to second.
        weight = np.mean([np.sum(o.weights) for o in self.rows.outcomes.values() if o.weights is not None])
        change = np.sqrt(
            (np.abs(up + down).sum(axis=2) + np.abs(up - down).sum(axis=2) * _DIFFERENCE) / weight
        )
        factor = np.clip(np.nan_to_num(_DIFFERENCE / change, nan=0.01), 0.01, 3)
        return gradient, curvature, differences * factor

    def newton_step(self, gradient: Array, curvature: Array) -> tuple[Array, Array, Array]:
        """The (S, P) step, the gain that it promises, and an (S, P, d) root of the inverse curvature.

        Eigenvalues are taken by size, and a saddle is left along its rising direction (Nocedal and Wright
        2006, section 3.4).
        """
        basis = self._directions
        gradient, curvature = gradient @ basis, basis.T @ curvature @ basis
        units = (np.abs(np.diagonal(curvature, axis1=1, axis2=2)) + 1e-12) ** -0.5
        roots, vectors = np.linalg.eigh(curvature * units[:, None] * units[:, :, None])
        root = vectors * units[:, :, None] / np.sqrt(np.maximum(np.abs(roots), 1e-10))[:, None]
        whitened = (gradient[:, None] @ root)[:, 0]
        whitened = np.where(roots < -1e-4, np.copysign(np.maximum(np.abs(whitened), 0.5), whitened), whitened)
        step = (basis @ root @ whitened[..., None])[..., 0]
        # A bounded parameter's coordinate is a logarithm, which a quadratic describes only nearby.
        longest = np.abs(step[:, self.space.ranges != FREE]).max(axis=1, initial=_LONGEST_LOG_STEP)
        return step * (_LONGEST_LOG_STEP / longest[:, None]), 0.5 * (whitened**2).sum(axis=1), basis @ root

    def line_search(self, theta: Array, log_density: Array, step: Array) -> tuple[Array, Array]:
        """The points and densities after the best of a few shares of each step; unmoved if none gains."""
        theta, log_density, waiting = theta.copy(), log_density.copy(), np.arange(len(theta))
        for lengths in _STEP_LENGTHS:
            trials = theta[waiting, None] + lengths[:, None] * step[waiting, None]
            found = self.log_density(trials.reshape(-1, theta.shape[1])).reshape(len(waiting), -1)
            gains = found.max(axis=1) > log_density[waiting]
            theta[waiting[gains]] = trials[gains, found[gains].argmax(axis=1)]
            log_density[waiting[gains]] = found[gains].max(axis=1)
            if not len(waiting := waiting[~gains]):
                break
        return theta, log_density

    @cached_property
    def _directions(self) -> Array:
        """(P, d) directions that move only the free parameters, and keep any constraints."""
        own = free_directions(self.model, self.free, self.scales[self.free])[0].toarray()
        return np.eye(len(self.scales))[:, self.free] @ own

    def project(self, theta: Array, anchor: Array) -> Array:
        """The nearest points that share the anchor's held parameters and constrained sums."""
        basis = self._directions / self.scales[:, None]
        return anchor + ((theta - anchor) / self.scales) @ basis @ self._directions.T


def sample_rows(rows: Rows, count: int) -> Rows:
    """About `count` of these weighted rows, weighted to stand for them all; or all, if they are few."""
    if len(rows) <= 1.5 * count:
        return rows
    weights = np.sum([each.weights for each in rows.outcomes.values() if each.weights is not None], axis=0)
    chances = np.minimum(1, count * weights / weights.sum())
    kept = np.flatnonzero(np.random.default_rng(0).random(len(rows)) < chances)
    if rows.series is not None:
        kept = _first_of_series(rows, count)
        chances[:] = len(kept) / len(rows)
    sample = rows.take(kept)
    outcomes = {
        name: replace(outcome, weights=np.asarray(outcome.weights) / chances[kept])
        for name, outcome in sample.outcomes.items()
    }
    return replace(sample, outcomes=outcomes)


def _first_of_series(rows: Rows, count: int) -> Array:
    """About `count` rows: of random series, whole if they are short, and otherwise from their start."""
    layout, *others = rows.layouts.values()
    ranks = np.random.default_rng(0).permutation(rows.units.max() + 1)[rows.units]
    order = np.lexsort([layout.steps, ranks])
    return np.flatnonzero(ranks <= ranks[order[count]]) if others else np.sort(order[:count])


def _batches(count: int, cells: int) -> list[slice]:
    size = max(1, _BATCH_CELLS // cells)
    return [slice(first, first + size) for first in range(0, count, size)]
