"""A geometry learned from draws, where the one fitted at the mode has served badly.

Only the data of the Stan program change, so nothing is compiled. The Jacobian stays exact.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse

from bglm_cli.arrays import Array
from bglm_cli.program.coordinates.geometry import Geometry
from bglm_cli.program.coordinates.warp import unwarp, warp, warp_through
from bglm_cli.program.program import Program
from bglm_cli.program.tuning.refine import rescaled

_MOST_WARPED, _MOST_ROTATED = 60, 300
_NOISE = 2.0  # standard errors, within which a correlation or a log scale is put down to chance
_SKEWED = 0.35  # the departure from a normal's 2% or 98% quantile that is worth a warp
_WIDENED = 0.25  # the log scale of an effect that is worth a multiplication


def relearned(program: Program, z: Array, effective: float, starts: Array) -> tuple[Program, Array]:
    """The program in which these (S, D) draws are nearer a standard normal; and `starts` in its z."""
    geometry, count = program.geometry, program.geometry.n_scalars
    points = np.vstack([starts, z])
    scalars, latent = points[:, :count], points[:, geometry.size - len(geometry.linear_term) :]
    scalars[:, geometry.warped] = warp(scalars[:, geometry.warped], geometry.warps)[0]
    if count and not len(geometry.bent):  # a bend lies between the warps and the rotation
        geometry = _whitened(geometry, scalars, effective, _can_rotate(program, len(z)))
    geometry = _rewarped(geometry, scalars)
    scalars[:, geometry.warped] = unwarp(scalars[:, geometry.warped], geometry.warps)
    return replace(program, geometry=_widened(geometry, latent, effective)), points[: len(starts)]


def least_variance(program: Program, z: Array) -> float:
    """Of the standardised scalars of (S, D) draws, in any direction that `relearned` could widen."""
    if not _can_rotate(program, len(z)):
        return 1.0
    return float(np.linalg.eigvalsh(np.nan_to_num(np.corrcoef(z[:, : program.geometry.n_scalars].T)))[0])


def _can_rotate(program: Program, n_draws: int) -> bool:
    count = program.geometry.n_scalars
    is_cheap = count**2 <= max(2500, 4 * program.work)
    return is_cheap and 1 < count <= min(_MOST_ROTATED, n_draws / 10) and not len(program.geometry.bent)


def _whitened(geometry: Geometry, scalars: Array, effective: float, rotates: bool) -> Geometry:
    """Each of these helpers also maps the draws that it is given, in place."""
    sds = scalars.std(axis=0)
    scalars /= sds
    geometry = rescaled(geometry, sparse.diags_array(sds, format="csr"), float(np.log(sds).sum()))
    if not rotates:
        return geometry
    found = np.corrcoef(scalars.T)
    is_real = np.abs(found) > (_NOISE + np.sqrt(np.log(len(found)))) / np.sqrt(effective)
    roots, directions = np.linalg.eigh(np.where(is_real, found, 0))
    # The draws' own spread in each direction; the symmetric root keeps each z close to the one that it was.
    roots = np.maximum((scalars @ directions).var(axis=0), 1e-6)
    scalars[:] = scalars @ (directions / np.sqrt(roots)) @ directions.T
    return rescaled(geometry, (directions * np.sqrt(roots)) @ directions.T, 0.5 * float(np.log(roots).sum()))


def _rewarped(geometry: Geometry, scalars: Array) -> Geometry:
    ordered, chances = np.sort(scalars, axis=0), (np.arange(len(scalars)) + 0.5) / len(scalars)
    low, middle, high = ordered[(np.array([0.023, 0.5, 0.977]) * len(scalars)).astype(int)]
    departures = np.maximum(np.abs(middle - low - 2), np.abs(high - middle - 2))
    worst = np.argsort(-departures, kind="stable")[:_MOST_WARPED]
    warped = np.union1d(geometry.warped, worst[departures[worst] > _SKEWED]).astype(int)
    shapes = np.array(
        [warp_through(ordered[:, entry], chances, 4 / len(scalars)) for entry in warped]
    ).reshape(-1, 4)
    return replace(geometry, warped=warped, warps=shapes)


def _widened(geometry: Geometry, latent: Array, effective: float) -> Geometry:
    """With the effects' z scaled first, as part of the stretch: (I + O N) D = I + O N D + (D - I)."""
    log_scales = np.log(latent.std(axis=0))
    own = np.flatnonzero(np.abs(log_scales) > max(_WIDENED, _NOISE / np.sqrt(effective)))
    scales = np.ones(len(log_scales))
    scales[own] = np.exp(log_scales[own])
    latent /= scales
    picked = sparse.eye_array(len(scales), format="csr")[own]
    return replace(
        geometry,
        log_volume=geometry.log_volume + float(log_scales[own].sum()),
        stretch_in=sparse.vstack([geometry.stretch_in @ sparse.diags_array(scales), picked], format="csr"),
        stretch_out=sparse.hstack([geometry.stretch_out, picked.T * (scales[own] - 1)], format="csr"),
    )
