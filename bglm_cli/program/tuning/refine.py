"""Averages over a normal approximation, and the last touches that they give to a geometry.

These are derivatives that suit skewed levels, correlations between inner and outer parameters, the skew of
bounded parameters, and the curved ridges of Gaussian processes and of SDs that share a total.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import sparse
from scipy.special import ndtri

from bglm_cli.arrays import Array
from bglm_cli.program.coordinates.geometry import Geometry
from bglm_cli.program.coordinates.warp import fit_bend, fit_warp
from bglm_cli.program.differences import finite_differences
from bglm_cli.program.evaluation import Expansion
from bglm_cli.program.program import Program
from bglm_cli.program.space import FREE
from bglm_cli.program.tuning.total_sets import with_totals

_MOST_WORK = 3e6  # evaluations times the work of each: about a tenth of a second
_SKEWED = 0.1  # on a log or logit scale, a posterior narrower than this is normal enough
_MANY_BOUNDED, _VERY_SKEWED = 60, 0.4  # among so many, such as thresholds, only the worst repay their grids
_GRID = np.sinh(np.linspace(-3.4, 3.4, 41))

_PAIRS = 4
_ALONG_RIDGE = np.array([-9, -6, -4, -2.5, -1.2, 0, 1.2, 2.5, 4, 6])
_NEARBY = np.array([-1.5, 0, 1.5])
_MOST_BENDS = 200


def averaged_density(program: Program, moved: slice) -> Callable[[Array], Array]:
    """The log density as a function of some entries of z, with the others averaged out.

    One point and its mirror image, at the typical distance, stand for their whole normal distribution.
    """
    jitter = np.random.default_rng(0).standard_normal(program.geometry.size)
    jitter[moved] = 0
    jitter *= np.sqrt(np.count_nonzero(jitter) / (jitter @ jitter or 1))
    mirrored = [jitter, -jitter] if jitter.any() else [jitter]

    def log_density(moves: Array) -> Array:
        z = np.repeat(mirrored, len(moves), axis=0)
        z[:, moved] = np.tile(moves, (len(mirrored), 1))
        return program.log_density(z).reshape(len(mirrored), -1).mean(axis=0)

    return log_density


def rescaled(geometry: Geometry, root: Array | sparse.csr_array, log_determinant: float) -> Geometry:
    """The geometry with its scalars' z multiplied by `root` first."""
    rotation = sparse.csr_array(geometry.rotation @ sparse.csr_array(root))
    return replace(geometry, rotation=rotation, log_volume=geometry.log_volume + log_determinant)


def refine(program: Program, has_outer: bool) -> Geometry:
    """The geometry, whitened by the density's own curvature if that is cheap, with skewed tails warped."""
    size = program.geometry.n_scalars
    if has_outer and size**2 * program.work <= _MOST_WORK:
        _, _, curvature = finite_differences(
            averaged_density(program, slice(size)), np.zeros(size), 0.1, True
        )
        roots, directions = np.linalg.eigh(curvature)
        scales = np.clip(roots, 0.1, 10) ** -0.5
        geometry = rescaled(program.geometry, (directions * scales) @ directions.T, np.log(scales).sum())
        program = replace(program, geometry=geometry)
    program, shared = with_totals(_straightened(program), partial(averaged_density, moved=slice(size)))
    reach = abs(program.geometry.rotation[np.flatnonzero(program.space.ranges != FREE)]).toarray()
    reach = reach[reach.any(axis=1)]
    least = _SKEWED if len(reach) <= _MANY_BOUNDED else _VERY_SKEWED
    skewed = np.unique([row.argmax() for row in reach if row.max(initial=0) > least]).astype(int)
    skewed = np.union1d(skewed, np.append(program.geometry.bent, shared))
    if not len(skewed) or len(skewed) * len(_GRID) * program.work > 30 * _MOST_WORK:
        return program.geometry
    moves = np.eye(size)[skewed][:, None] * _GRID[:, None]
    slices = averaged_density(program, slice(size))(moves.reshape(-1, size)).reshape(len(skewed), -1)
    return replace(
        program.geometry, warped=skewed, warps=np.array([fit_warp(_GRID, each) for each in slices])
    )


def _straightened(program: Program) -> Program:
    """With bends for each Gaussian process, as in a triangular transport map (Parno and Marzouk 2018).

    A longer length-scale needs a far larger SD, and both widen the coefficients that the process can mimic.
    """
    is_sampled, geometry = program.space.is_sampled, program.geometry
    processes = [block.covariance for block in program.model.blocks if block.covariance.lscales]
    rows = [i for each in processes for i in (*each.lscales, *each.sds) if is_sampled[i]]
    if not rows or len(geometry.bent):
        return program
    # Turn z so that each length-scale moves with few entries, and each SD with one more of its own.
    rotation, size = geometry.rotation[rows].toarray(), geometry.n_scalars
    own: list[int] = []
    for row in np.abs(rotation):
        row[own] = -1
        own.append(int(row.argmax()))
    order = [*own, *(entry for entry in range(size) if entry not in own)]
    turn = np.empty((size, size))
    turn[np.ix_(order, order)] = np.linalg.qr(rotation[:, order].T, mode="complete").Q
    program = replace(program, geometry=rescaled(geometry, turn * np.copysign(1, np.diag(turn)), 0.0))
    bounded = abs(program.geometry.rotation[np.flatnonzero(is_sampled & (program.space.ranges != FREE))])
    free = np.setdiff1d(order[len(own) :], bounded.argmax(axis=1))
    others = [(int(moved), guide) for moved in free for guide in own]
    if 0 < len(others) <= _MOST_BENDS:
        program = _bent(program, others, _NEARBY, 1, 0.1)
    entry = dict(zip(rows, own, strict=True))
    ridges = [(each.sds[0], lscale) for each in processes for lscale in each.lscales]
    pairs = [(entry[sd], entry[lscale]) for sd, lscale in ridges if sd in entry and lscale in entry]
    return _bent(program, pairs, _ALONG_RIDGE, 5, 0) if pairs else program


def _bent(program: Program, pairs: list[tuple[int, int]], nodes: Array, steps: int, least: float) -> Program:
    """With each pair's first entry of z standardised given its second, where that changes it by `least`.

    Its mode and curvature are found at each of the nodes, by this many of Newton's steps.
    """
    geometry = program.geometry
    density, (moved, guides) = averaged_density(program, slice(geometry.n_scalars)), np.transpose(pairs)
    unit = np.eye(geometry.n_scalars)[:, None, None]
    modes, scales = np.zeros((len(pairs), len(nodes))), np.ones((len(pairs), len(nodes)))
    for _ in range(steps):
        tried = modes[..., None] + scales[..., None] * np.array([-1, 0, 1])
        points = unit[moved] * tried[..., None] + unit[guides] * nodes[:, None, None]
        below, here, above = np.maximum(density(points.reshape(-1, len(unit))), -1e100).reshape(-1, 3).T
        curvature = np.clip(2 * here - below - above, 0.1, 10).reshape(modes.shape)
        modes += scales * np.clip((above - below).reshape(modes.shape) / (2 * curvature), -2.5, 2.5)
        scales = np.clip(scales / np.sqrt(curvature), 0.1, 10)
    heights = here.reshape(modes.shape)
    weights = np.exp((heights - heights.max(axis=1, keepdims=True)) / 4) + 0.003
    # Relative to the centre, since several bends may move one entry.
    modes, scales = (each - each[:, nodes == 0] for each in (modes, np.log(scales)))
    shapes = np.array([fit_bend(nodes, *each) for each in zip(modes, scales, weights, strict=True)])
    is_kept = np.maximum(np.abs(scales), np.abs(modes) / 2).max(axis=1) >= least
    bends = np.concatenate([shapes[is_kept], geometry.bends.reshape(-1, *shapes.shape[1:])])
    bent = np.vstack([np.array(pairs)[is_kept], geometry.bent])
    return replace(program, geometry=replace(geometry, bent=bent, bends=bends))


def stratified_normals(size: int) -> Array:
    """(2 _PAIRS, size) mirrored points. Each coordinate takes the same evenly spread quantiles in its own
    order, so that for each level by itself their mean is a quadrature rule."""
    rng, nodes = np.random.default_rng(0), ndtri((np.arange(_PAIRS) + 0.5) / (2 * _PAIRS))
    half = rng.permuted(np.tile(nodes[:, None], size), axis=0) * rng.choice([-1, 1], (_PAIRS, size))
    return np.vstack([half, -half]) / np.sqrt(np.mean(nodes**2))


def averaged_expansion(program: Program, z: Array, others: Array) -> tuple[Array, Array, Expansion]:
    """The means over these points of theta, of the effects and of the likelihood's derivatives.

    Those at the mode misdescribe a skewed level, such as a subject with no events. The means give the normal
    nearest to the posterior in Kullback-Leibler divergence (Opper and Archambeau 2009).
    """
    space, geometry = program.space, program.geometry
    state, _ = geometry.place(z, space, program.model.blocks)
    thetas = np.where(space.is_sampled, space.unconstrain(state.values), geometry.centre)
    points = zip(thetas, state.effects, strict=True)
    each = [program.evaluation.expand(space, theta, effects, others) for theta, effects in points]
    gradient = np.mean([one.gradient for one in each], axis=0)
    curvature = sum(one.curvature for one in each) / len(each)
    return thetas.mean(axis=0), state.effects.mean(axis=0), Expansion(gradient, curvature)
