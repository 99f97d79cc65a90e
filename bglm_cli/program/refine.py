"""Last touches to a geometry, from the density that it gives: correlations that the two searches could not
see, and the skew of bounded parameters."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import sparse

from bglm_cli.arrays import Array
from bglm_cli.program.climb import differences
from bglm_cli.program.geometry import Geometry
from bglm_cli.program.program import Program
from bglm_cli.program.space import FREE
from bglm_cli.program.warp import fit_warp

_MOST_WORK = 3e6  # evaluations times the work of each: about a tenth of a second
_SKEWED = 0.1  # on a log or logit scale, a posterior narrower than this is normal enough
_GRID = np.sinh(np.linspace(-3.4, 3.4, 41))


def averaged_density(program: Program, moved: slice) -> Callable[[Array], Array]:
    """The log density as a function of some entries of z, with the others averaged out.

    One point and its mirror image, at the typical distance, stand for their whole normal distribution.
    """
    jitter = np.random.default_rng(0).standard_normal(program.geometry.size)
    jitter[moved] = 0
    jitter *= np.sqrt(np.count_nonzero(jitter) / (jitter @ jitter or 1))
    mirrored = [jitter, -jitter] if jitter.any() else [jitter]

    def heights(moves: Array) -> Array:
        z = np.repeat(mirrored, len(moves), axis=0)
        z[:, moved] = np.tile(moves, (len(mirrored), 1))
        return program.log_density(z).reshape(len(mirrored), -1).mean(axis=0)

    return heights


def rescaled(geometry: Geometry, root: Array | sparse.csr_array, log_determinant: float) -> Geometry:
    rotation = sparse.csr_array(geometry.rotation @ sparse.csr_array(root))
    return replace(geometry, rotation=rotation, log_volume=geometry.log_volume + log_determinant)


def refine(program: Program, has_two_searches: bool) -> Geometry:
    size = program.geometry.n_scalars
    if has_two_searches and size**2 * program.work <= _MOST_WORK:
        _, _, curvature = differences(averaged_density(program, slice(size)), np.zeros(size), 0.1, True)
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
