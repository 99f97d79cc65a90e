"""The geometry that needs no search: typical centres and scales, and non-centred effects."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import sparse

from bglm_cli.arrays import Array
from bglm_cli.model.model import Model
from bglm_cli.priors.prior import Prior
from bglm_cli.program.coordinates.geometry import Geometry
from bglm_cli.program.coordinates.sparse_blocks import prior_placing
from bglm_cli.program.levels import triangle
from bglm_cli.program.space import FREE, Space
from bglm_cli.terms.blocks import EffectBlock
from bglm_cli.terms.parameters import Parameter

_FITTED_ROWS = 2000


def _start(parameter: Parameter) -> float:
    prior, start = parameter.prior, parameter.start
    if prior.constant is not None:
        return prior.constant
    if start is not None and prior.lower < start < prior.upper:
        return start
    if prior.kernel and prior.lower < (median := float(prior.quantile(0.5))) < prior.upper:
        is_vague = median - prior.lower < 1e-6 * parameter.unit or abs(median) > 1e6 * parameter.unit
        if start is None or not is_vague:
            return median
    step = min(parameter.unit, (prior.upper - prior.lower) / 2)
    return float(np.clip(0.0, prior.lower + step, prior.upper - step))


def starting_point(model: Model, space: Space, start: Array | None = None) -> Array:
    """(P,) theta of the values `start`, or else where each linear predictor is near a constant that suits."""
    if start is not None:
        return space.unconstrain(start[None])[0]
    values = np.array([_start(parameter) for parameter in model.parameters])
    is_free = (space.ranges == FREE) & space.is_sampled
    is_free[model.prior.shrunken] = False
    for key, predictor in model.predictors.items():
        if (level := predictor.start) is None:
            continue
        columns = model.rows.predictors[key].take(slice(None, None, max(1, len(model.rows) // _FITTED_ROWS)))
        gap = level - columns.matrix @ values[columns.coefficients]
        gap = gap if columns.offset is None else gap - columns.offset
        if (free := is_free[columns.coefficients]).any() and np.abs(gap).max() > 1e-9 * (abs(level) + 1):
            values[columns.coefficients[free]] += np.linalg.lstsq(columns.matrix[:, free], gap, rcond=1e-7)[0]
    theta = space.unconstrain(values[None])[0]
    if model.constraints:
        weights = constraint_weights(model)
        units = typical_scales(model, space) * space.is_sampled
        missed = np.array([constraint.value for constraint in model.constraints]) - weights @ theta
        theta += units * np.linalg.lstsq(weights * units, missed)[0]
    return theta


def prior_scale(prior: Prior) -> float:
    """Half the width of the prior's central 68%; infinite if it is flat."""
    return float(np.diff(prior.quantile(np.array([0.16, 0.84])))[0]) / 2 if prior.kernel else np.inf


def typical_scales(model: Model, space: Space) -> Array:
    """(P,) in theta: how far each parameter moves before one row's density, or its prior, changes much."""
    scales = np.array(
        [p.unit if p.prior.scale_by else min(p.unit, prior_scale(p.prior)) for p in model.parameters]
    )
    return np.where(space.ranges == FREE, scales, 1.0)


def constraint_weights(model: Model) -> Array:
    """(constraints, P) the weights of each constrained sum."""
    weights = np.zeros((len(model.constraints), len(model.parameters)))
    for row, constraint in zip(weights, model.constraints, strict=True):
        row[list(constraint.weights)] = list(constraint.weights.values())
    return weights


def free_directions(model: Model, indices: Array, scales: Array) -> tuple[sparse.csr_array, float]:
    """(len(indices), free) directions that keep the constraints, each about one scale long, and the log
    Jacobian with which the density along them is that of the parameters and the constrained sums."""
    basis, log_volume = sparse.diags_array(scales, format="csr"), float(np.log(scales).sum())
    if not model.constraints:
        return basis, log_volume
    _, singular, rotation = np.linalg.svd(constraint_weights(model)[:, indices] * scales)
    return sparse.csr_array(basis @ rotation[len(singular) :].T), log_volume - float(np.log(singular).sum())


def scatter(indices: Array, size: int) -> sparse.csr_array:
    """The (size, len(indices)) matrix that puts a vector's entries at these places."""
    return sparse.csr_array(
        (np.ones(len(indices)), (indices, np.arange(len(indices)))), shape=(size, len(indices))
    )


def noncentred_geometry(
    model: Model, space: Space, start: Array | None, sds: Array | None, n_integrated: int = 0
) -> Geometry:
    """About the values `start`. Any (P,) `sds` in theta limit its scales, to keep chains in one mode.

    The first `n_integrated` parameters get no entry of z.
    """
    sampled, scales = np.flatnonzero(space.is_sampled), 0.5 * typical_scales(model, space)
    sampled = sampled[sampled >= n_integrated]
    scales = scales if sds is None else np.where(sds > 0, np.minimum(scales, sds), scales)
    basis, log_volume = free_directions(model, sampled, scales[sampled])
    rotation = scatter(sampled, len(model.parameters)) @ basis
    centre = starting_point(model, space, start)
    related = (block for block in model.blocks if block.covariance.is_sparse)
    placings = tuple(prior_placing(block, space.values_at(centre)[None]) for block in related)
    return replace(
        noncentred(centre, sparse.csr_array(rotation), log_volume, model.blocks), placings=placings
    )


def noncentred(
    centre: Array, rotation: sparse.csr_array, log_volume: float, blocks: Sequence[EffectBlock]
) -> Geometry:
    """A geometry whose effects are standard normals times their SDs (Papaspiliopoulos et al. 2007)."""
    n_effects = sum(block.size for block in blocks)
    return Geometry(
        centre,
        rotation,
        warped=np.zeros(0, dtype=int),
        warps=np.zeros((0, 4)),
        log_volume=log_volume,
        n_blocks=len(blocks),
        n_joint_blocks=0,
        lifted=np.zeros(0, dtype=int),
        lifted_prior=np.zeros((2, 0)),
        joint_curvature=np.zeros((0, 0)),
        level_curvature=np.zeros(sum(len(triangle(block.width)) * len(block.levels) for block in blocks)),
        linear_term=np.zeros(n_effects),
        coupling=sparse.csr_array((n_effects, len(centre) + n_effects)),
        stretch_in=sparse.csr_array((0, n_effects)),
        stretch_out=sparse.csr_array((n_effects, 0)),
    )
