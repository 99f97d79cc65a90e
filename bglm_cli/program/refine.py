"""Averages over a normal approximation, and the last touches that they give to a geometry.

These are derivatives that suit skewed levels, correlations between inner and outer parameters, and the skew
of bounded parameters.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.special import ndtri

from bglm_cli.arrays import Array
from bglm_cli.program.differences import finite_differences
from bglm_cli.program.evaluation import Expansion
from bglm_cli.program.geometry import Geometry
from bglm_cli.program.program import Program
from bglm_cli.program.space import FREE
from bglm_cli.program.warp import fit_warp

_MOST_WORK = 3e6  # evaluations times the work of each: about a tenth of a second
_SKEWED = 0.1  # on a log or logit scale, a posterior narrower than this is normal enough
_GRID = np.sinh(np.linspace(-3.4, 3.4, 41))

_PAIRS = 4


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
    reach = abs(program.geometry.rotation[np.flatnonzero(program.space.ranges != FREE)]).toarray()
    skewed = np.unique([row.argmax() for row in reach if row.max(initial=0) > _SKEWED]).astype(int)
    if not len(skewed) or len(skewed) * len(_GRID) * program.work > 30 * _MOST_WORK:
        return program.geometry
    moves = np.eye(size)[skewed][:, None] * _GRID[:, None]
    slices = averaged_density(program, slice(size))(moves.reshape(-1, size)).reshape(len(skewed), -1)
    return replace(
        program.geometry, warped=skewed, warps=np.array([fit_warp(_GRID, each) for each in slices])
    )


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
