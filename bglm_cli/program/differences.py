"""Derivatives by finite differences: of any row-wise likelihood, and of any function of a few coordinates.

A row's log density depends on a few *channels*: its linear predictors, and the parameters that are not
coefficients. Moving one channel in all rows at once gives every row's derivative in one evaluation, so no
family needs derivatives of its own.
"""

from collections.abc import Callable, Sequence
from itertools import combinations

import numpy as np
from scipy import sparse

from bglm_cli.arrays import Array
from bglm_cli.model.model import Model
from bglm_cli.model.rows import Rows
from bglm_cli.program.evaluation import Expansion
from bglm_cli.program.space import FREE, Space
from bglm_cli.terms.blocks import correlate_levels
from bglm_cli.terms.columns import Columns
from bglm_cli.terms.parameters import State

_STEP = 0.02  # of the distance over which one row's density changes
_MOST_DENSE = 4e6  # multiplications
_BATCH_CELLS = 200_000

LogDensity = Callable[[Array], Array]
Channel = dict[int, tuple[str, int] | None]  # by parameter: the response and stratum that it is confined to

_NEWTON_STEP = 0.01
_LONGEST_MOVE = 2.0
_LEAST_CURVATURE = 0.25
_MOST_WITH_CROSS_TERMS = 16
_STEP_LENGTHS = np.array([1, 0.5, 0.2, 0.05])


def expand_rows(
    model: Model, rows: Rows, space: Space, theta: Array, effects: Array, others: Array
) -> Expansion:
    """The log likelihood to second order in all coefficients, all effects, and the parameters `others`."""
    keys = [
        key
        for key, columns in rows.predictors.items()
        if len(columns.coefficients) or columns.effects or columns.specials
    ]
    correlated = correlate_levels(model.blocks, effects[None])
    here = State(space.constrain(theta[None])[0], correlated)
    linear, shared = rows.linear(here), shared_channels(model, others)
    leaders = np.array([next(iter(each)) for each in shared], dtype=int)

    def density(moves: Array) -> Array:
        thetas = np.tile(theta, (len(moves), 1))
        for channel, members in enumerate(shared, len(keys)):
            thetas[:, list(members)] += moves[:, [channel]]
        state = State(space.constrain(thetas)[0], np.broadcast_to(correlated, (len(moves), len(effects))))
        moved = {k: c.evaluate(state) if c.specials else linear[k] for k, c in rows.predictors.items()}
        moved |= {key: moved[key] + moves[:, [channel]] for channel, key in enumerate(keys)}
        return model.log_likelihood(state.values, moved, rows)

    def densities(moves: Array) -> Array:
        size = max(1, _BATCH_CELLS // len(rows))
        return np.concatenate([density(moves[first : first + size]) for first in range(0, len(moves), size)])

    units = np.array([parameter.unit for parameter in model.parameters])
    sizes = [max(np.sqrt(np.mean(linear[key] ** 2)), 1.0) for key in keys]
    sizes += list(np.where(space.ranges[leaders] == FREE, units[leaders], 1.0))
    weight = sum(np.sum(outcome.weights) for outcome in rows.outcomes.values() if outcome.weights is not None)
    slopes, curves = _differences(densities, _STEP * np.array(sizes), weight / len(rows.outcomes))
    if model.blocks:
        _make_convex(curves[:, : len(keys), : len(keys)])
    predictors = [rows.predictors[key] for key in keys]
    expansion = _chain_rule(predictors, here, [_reach(each, rows) for each in shared], slopes, curves)
    if not model.measurements:
        return expansion
    # The loadings of true values change with their slopes, which adds to the mixed derivatives.
    mixed, by_effects = np.zeros((len(effects), len(theta))), _effects_gradient(predictors, here, slopes)
    for index, step in zip(others, 1e-6 * np.where(space.ranges == FREE, units, 1.0)[others], strict=True):
        moved = State(space.constrain(theta[None] + step * (np.arange(len(theta)) == index))[0], correlated)
        mixed[:, index] = (by_effects - _effects_gradient(predictors, moved, slopes)) / step
    added = bordered(np.zeros((len(theta),) * 2), mixed, sparse.csr_array((len(effects),) * 2))
    return Expansion(expansion.gradient, expansion.curvature + added)


def shared_channels(model: Model, others: Array) -> list[Channel]:
    """Parameters that reach different rows can share a channel (Curtis, Powell and Reid, 1974).

    Those are the thresholds, or the baseline hazard's weights, in the same place in each stratum.
    """
    places: dict[int, tuple[object, tuple[str, int] | None]] = {
        index: (index, None) for index in others.tolist()
    }
    for submodel in model.submodels:
        stratified: list[Sequence[Sequence[int]]] = [vector.sets for vector in submodel.vectors.values()]
        stratified += [[simplex.indices for simplex in own] for own in submodel.simplexes.values()]
        for sets in (each for each in stratified if len(each) > 1):
            for stratum, own in enumerate(sets):
                places |= {
                    i: ((submodel.name, k), (submodel.name, stratum))
                    for k, i in enumerate(own)
                    if i in places
                }
    channels: dict[object, Channel] = {}
    for index, (channel, reached) in places.items():
        channels.setdefault(channel, {})[index] = reached
    return list(channels.values())


def _reach(channel: Channel, rows: Rows) -> tuple[Array, Array]:
    """A channel's parameters, and (N, parameters) whether each reaches each row."""
    masks = [
        rows.outcomes[own[0]].strata == own[1] if own else np.ones(len(rows)) for own in channel.values()
    ]
    return np.array(list(channel)), np.column_stack(masks).astype(float)


def _effects_gradient(predictors: list[Columns], state: State, slopes: Array) -> Array:
    return np.sum([each.slopes(state)[1].T @ slopes[:, n] for n, each in enumerate(predictors)], axis=0)


def _differences(densities: Callable[[Array], Array], steps: Array, weight: float) -> tuple[Array, Array]:
    """(N, C) first derivatives and (N, C, C) negated second ones."""
    base = densities(np.zeros((1, len(steps))))
    for _ in range(8):
        up, down = densities(np.diag(steps)), densities(-np.diag(steps))
        bends = 2 * base - up - down
        excess = np.sqrt(np.abs(bends).sum(axis=1) / weight) / _STEP
        if (excess < 2).all():
            break
        steps = steps / np.where(excess < 2, 1, np.where(np.isfinite(excess), excess, 30))
    curves = np.zeros((base.shape[1], len(steps), len(steps)))
    curves[:, range(len(steps)), range(len(steps))] = bends.T / steps**2
    if pairs := list(combinations(range(len(steps)), 2)):
        first, second = np.array(pairs).T
        both = densities(np.diag(steps)[first] + np.diag(steps)[second])
        cross = (up[first] + up[second] - both - base).T / (steps[first] * steps[second])
        curves[:, first, second] = curves[:, second, first] = cross
    return (up - down).T / (2 * steps), curves


def _make_convex(curves: Array) -> None:
    """Outliers of heavy-tailed families bend the wrong way, and a level's precision must stay positive."""
    if curves.shape[1] == 1:
        np.maximum(curves, 0, out=curves)
    else:
        scale = np.sqrt(np.abs(np.diagonal(curves, axis1=1, axis2=2)).mean(axis=0)) + 1e-150
        roots, vectors = np.linalg.eigh(curves / np.outer(scale, scale))
        curves[:] = (vectors * np.maximum(roots, 0)[:, None]) @ vectors.mT * np.outer(scale, scale)


def _chain_rule(
    predictors: list[Columns], here: State, others: list[tuple[Array, Array]], slopes: Array, curves: Array
) -> Expansion:
    n_parameters, n_effects = here.values.shape[1], here.effects.shape[1]
    by_channel = [columns.slopes(here) for columns in predictors]
    designs = [(c.coefficients, matrix) for c, (matrix, _) in zip(predictors, by_channel, strict=True)]
    designs += others
    loadings = {channel: loading for channel, (_, loading) in enumerate(by_channel) if loading.nnz}
    gradient, scalar = np.zeros(n_parameters + n_effects), np.zeros((n_parameters, n_parameters))
    mixed = np.zeros((n_effects, n_parameters))
    is_small = (len(slopes) + 20) * n_effects * (n_effects + n_parameters) <= _MOST_DENSE
    if is_small:  # making a sparse matrix then takes longer than any product
        loadings = {channel: loading.toarray() for channel, loading in loadings.items()}
    random = np.zeros((n_effects, n_effects)) if is_small else sparse.csr_array((n_effects, n_effects))
    for channel, (indices, matrix) in enumerate(designs):
        gradient[indices] += slopes[:, channel] @ matrix
        for other, (other_indices, other_matrix) in enumerate(designs):
            weighted = other_matrix * curves[:, channel, other, None]
            scalar[np.ix_(indices, other_indices)] += matrix.T @ weighted
            if channel in loadings:
                mixed[:, other_indices] += loadings[channel].T @ weighted
    for channel, loading in loadings.items():
        gradient[n_parameters:] += loading.T @ slopes[:, channel]
        for other, other_loading in loadings.items():
            own = curves[:, channel, other]
            scaled = own[:, None] * other_loading if is_small else sparse.diags_array(own) @ other_loading
            random = random + loading.T @ scaled
    return Expansion(gradient, bordered(scalar, mixed, random))


def compressed(matrix: Array) -> sparse.csr_array:
    """In compressed rows. SciPy's own conversion, by way of coordinates, is slow on a large, full matrix."""
    is_kept = matrix != 0
    columns = np.broadcast_to(np.arange(matrix.shape[1], dtype=np.int32), matrix.shape)[is_kept]
    starts = np.append(0, is_kept.sum(axis=1).cumsum()).astype(np.int32)
    return sparse.csr_array((matrix[is_kept], columns, starts), shape=matrix.shape)


def bordered(scalar: Array, mixed: Array, random: Array | sparse.csr_array) -> sparse.csr_array:
    """The symmetric matrix over parameters and effects that has these three parts."""
    if not len(mixed):
        return compressed(scalar)
    if isinstance(random, np.ndarray):
        return sparse.csr_array(np.block([[scalar, mixed.T], [mixed, random]]))
    side, top = sparse.csr_array(mixed), sparse.csr_array(mixed.T)  # all in rows, which SciPy joins quickly
    return sparse.block_array([[sparse.csr_array(scalar), top], [side, random]], format="csr")


def finite_differences(
    log_density: LogDensity, point: Array, step: float, cross_terms: bool
) -> tuple[float, Array, Array]:
    """The value, gradient and minus the Hessian of a function that takes a batch of points."""
    size, steps = len(point), step * np.eye(len(point))
    first, second = np.array(list(combinations(range(size * cross_terms), 2)), dtype=int).reshape(-1, 2).T
    found = log_density(point + np.vstack([np.zeros(size), steps, -steps, steps[first] + steps[second]]))
    if not np.isfinite(found).all():
        raise FloatingPointError("the density is not finite near the current point")
    up, down, both = np.split(found[1:] - found[0], [size, 2 * size])
    curvature = np.diag(-(up + down))
    curvature[first, second] = curvature[second, first] = up[first] + up[second] - both
    return found[0], (up - down) / (2 * step), curvature / step**2


def newton_maximise(
    log_density: LogDensity, size: int, step: float = _NEWTON_STEP, far: bool = False
) -> tuple[Array, Array]:
    """A local maximum reached from 0, and a square root of the inverse curvature there.

    Newton's method with eigenvalues taken by size and a short line search (Nocedal and Wright 2006, section
    3.4). Coordinates should be on a scale of about 1, as logarithms are. `far` also tries much longer steps.
    """
    point, lengths = np.zeros(size), np.append(_STEP_LENGTHS, 3.0 ** np.arange(1, 12 * far))
    for _ in range(25):
        current, gradient, curvature = finite_differences(
            log_density, point, step, size <= _MOST_WITH_CROSS_TERMS
        )
        roots, directions = np.linalg.eigh(curvature)
        root = (directions / np.sqrt(np.maximum(np.abs(roots), _LEAST_CURVATURE))) @ directions.T
        whitened = root @ gradient
        if whitened @ whitened < 0.02:
            break
        move = root @ whitened
        move /= max(1.0, np.abs(move).max() / _LONGEST_MOVE)
        trials = log_density(point + lengths[:, None] * move)
        if trials.max() <= current:
            break
        point = point + lengths[trials.argmax()] * move
    return point, root
