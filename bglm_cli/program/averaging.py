"""The likelihood's derivatives, averaged over a normal approximation of the posterior.

At the mode they misdescribe a skewed level, such as a subject with no events. The averaged ones give the
normal that is nearest to the posterior in Kullback and Leibler's sense.
"""

import numpy as np
from scipy.special import ndtri

from bglm_cli.arrays import Array
from bglm_cli.program.evaluation import Expansion
from bglm_cli.program.program import Program

_PAIRS = 4


def stratified_normals(size: int) -> Array:
    """(2 _PAIRS, size) mirrored points. Each coordinate takes the same evenly spread quantiles in its own
    order, so that for each level by itself their mean is a quadrature rule."""
    rng, nodes = np.random.default_rng(0), ndtri((np.arange(_PAIRS) + 0.5) / (2 * _PAIRS))
    half = rng.permuted(np.tile(nodes[:, None], size), axis=0) * rng.choice([-1, 1], (_PAIRS, size))
    return np.vstack([half, -half]) / np.sqrt(np.mean(nodes**2))


def averaged_expansion(program: Program, z: Array, others: Array) -> tuple[Array, Array, Expansion]:
    """The means over these points of theta, of the effects and of the derivatives."""
    space, geometry = program.space, program.geometry
    state, _ = geometry.place(z, space, program.model.blocks)
    thetas = np.where(space.is_sampled, space.unconstrain(state.values), geometry.centre)
    points = zip(thetas, state.effects, strict=True)
    each = [program.evaluation.expand(space, theta, effects, others) for theta, effects in points]
    gradient = np.mean([one.gradient for one in each], axis=0)
    curvature = sum(one.curvature for one in each) / len(each)
    return thetas.mean(axis=0), state.effects.mean(axis=0), Expansion(gradient, curvature)
