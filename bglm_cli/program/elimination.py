"""From a normal approximation of the posterior to a geometry, by eliminating one tier after another."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from bglm_cli.arrays import Array
from bglm_cli.model.model import Model
from bglm_cli.program.geometry import Geometry
from bglm_cli.program.levels import block_matrix, level_curvature, per_level
from bglm_cli.program.rough import free_directions, non_centred, scatter
from bglm_cli.program.tiers import Tiers
from bglm_cli.terms.blocks import EffectBlock

MOST_DENSE = 5000  # parameters and effects outside the largest block
_NEGLIGIBLE = 0.02  # a correlation between an effect and an earlier one that is not worth a multiplication
_MOST_STRETCHED = 30


@dataclass(frozen=True, eq=False)
class Approximation:
    """In x = (theta - centre, effects): log likelihood -x'Hx / 2 + g'x, and likewise for the priors."""

    centre: Array
    values: Array  # (1, P) the parameters at the centre
    curvature: sparse.csr_array
    pull: Array
    prior_curvature: Array  # (P,)
    prior_pull: Array  # (P,)
    scales: Array  # (P,) rough ones, which bound how far a flat direction reaches


@dataclass(frozen=True, eq=False)
class _Tier:
    curvature: Array
    pull: Array
    coupling: sparse.csr_array
    stretch: tuple[Array, Array] | None = None  # (size, rank) directions, and how much each is widened


def eliminate(model: Model, tiers: Tiers, normal: Approximation, stretch: bool) -> tuple[Geometry, Array]:
    """The geometry, with a unit column for each outer parameter; and the z of the approximation's mode."""
    n_parameters, blocks = len(normal.centre), model.blocks
    curvature, pull = normal.curvature, normal.pull
    placed: list[_Tier] = []
    for block in reversed(blocks[tiers.n_joint_blocks :]):
        if block is blocks[-1] and block.is_diagonal:
            tier, curvature, pull = _eliminate_sparse(block, curvature, pull, normal.values)
        else:
            tier, curvature, pull = _eliminate_dense(block, _dense(curvature), pull, normal.values, stretch)
        placed.insert(0, tier)
    curvature = _dense(curvature)
    own = np.concatenate([tiers.lifted, np.arange(n_parameters, len(pull))])
    coupling = curvature[own, :n_parameters] * np.isin(range(n_parameters), tiers.inner)
    joint = _Tier(_ridged(curvature[np.ix_(own, own)]), pull[own], sparse.csr_array(coupling))

    total = curvature + np.diag(np.append(normal.prior_curvature, np.zeros(len(pull) - n_parameters)))
    total[np.ix_(own, own)] += joint.curvature - curvature[np.ix_(own, own)]
    for block in blocks[: tiers.n_joint_blocks]:
        total[n_parameters:, n_parameters:][block.span, block.span] += _prior_precision(block, normal.values)
    total_pull = pull + np.append(normal.prior_pull, np.zeros(len(pull) - n_parameters))
    across = total[np.ix_(own, tiers.inner)]
    solved = np.linalg.solve(total[np.ix_(own, own)], across).T
    precision = total[np.ix_(tiers.inner, tiers.inner)] - solved @ across
    root, log_volume = _covariance_root(model, tiers.inner, precision, normal.scales[tiers.inner])
    columns = [
        scatter(tiers.inner, n_parameters) @ sparse.csr_array(root),
        scatter(tiers.outer, n_parameters),
    ]
    geometry = non_centred(normal.centre, sparse.hstack(columns, format="csr"), log_volume, blocks)
    if blocks:
        lifted_prior = np.array([normal.prior_curvature[tiers.lifted], normal.prior_pull[tiers.lifted]])
        geometry = replace(geometry, n_joint_blocks=tiers.n_joint_blocks, lifted=tiers.lifted)
        geometry = _with_tiers(replace(geometry, lifted_prior=lifted_prior), [joint, *placed])
    mode = np.zeros(geometry.size)
    mode[: root.shape[1]] = root.T @ (total_pull[tiers.inner] - solved @ total_pull[own])
    return geometry, mode


def _dense(matrix: Array | sparse.csr_array) -> Array:
    return matrix.toarray() if isinstance(matrix, sparse.sparray) else matrix


def _ridged(curvature: Array) -> Array:
    """Exactly symmetric, as Stan requires, and safe to factor however large an SD grows."""
    return (curvature + curvature.T) / 2 + np.diag(1e-10 * np.abs(np.diag(curvature)) + 1e-100)


def _prior_precision(block: EffectBlock, values: Array) -> Array:
    return np.kron(block.covariance.precision(values)[0], np.eye(len(block.levels)))


def _level_precisions(
    block: EffectBlock, own: Array | sparse.csr_array, values: Array
) -> tuple[Array, Array]:
    """The (entries, J) curvature within levels, and the (J, q, q) precisions that it gives with the prior."""
    curvature = level_curvature(own, block.width)
    diagonal = np.cumsum(np.arange(1, block.width + 1)) - 1
    curvature[diagonal] = np.abs(curvature[diagonal]) * (1 + 1e-10)
    return curvature, per_level(curvature, block.width) + block.covariance.precision(values)


def _eliminate_sparse(
    block: EffectBlock, curvature: sparse.csr_array, pull: Array, values: Array
) -> tuple[_Tier, Array, Array]:
    rest = len(pull) - block.size
    within, precisions = _level_precisions(block, curvature[rest:, rest:], values)
    coupling = curvature[rest:, :rest]
    solved = block_matrix(np.linalg.inv(precisions)) @ coupling
    remaining = curvature[:rest, :rest].toarray() - (coupling.T @ solved).toarray()
    return _Tier(within, pull[rest:], coupling), remaining, pull[:rest] - solved.T @ pull[rest:]


def _eliminate_dense(
    block: EffectBlock, curvature: Array, pull: Array, values: Array, stretch: bool
) -> tuple[_Tier, Array, Array]:
    """The levels of this block are not independent. They are given the pull and coupling with which,
    taken singly, they have their true means at the current SDs."""
    rest = len(pull) - block.size
    within, precisions = _level_precisions(block, curvature[rest:, rest:], values)
    total = curvature[rest:, rest:] + _prior_precision(block, values)
    solved = np.linalg.solve(total, np.column_stack([curvature[rest:, :rest], pull[rest:]]))
    singly = block_matrix(precisions) @ solved
    coupling, n_parameters = singly[:, :-1], values.shape[1]
    size = np.sqrt(np.abs(np.outer(np.diag(total), np.diag(curvature)[n_parameters:rest])))
    coupling[:, n_parameters:] *= np.abs(coupling[:, n_parameters:]) > _NEGLIGIBLE * size / np.sqrt(
        block.size
    )
    widened = _stretch(total, precisions) if stretch else None
    tier = _Tier(within, singly[:, -1], sparse.csr_array(coupling), widened)
    across = curvature[:rest, rest:]
    return tier, curvature[:rest, :rest] - across @ solved[:, :-1], pull[:rest] - across @ solved[:, -1]


def _stretch(total: Array, precisions: Array) -> tuple[Array, Array]:
    whiten = block_matrix(np.linalg.inv(np.linalg.cholesky(precisions)))
    roots, directions = np.linalg.eigh(whiten @ (whiten @ total).T)
    factors = np.maximum(roots, 1e-12) ** -0.5
    worst = np.argsort(-np.abs(np.log(factors)))[:_MOST_STRETCHED]
    worst = worst[np.abs(np.log(factors[worst])) > np.log(1.4)]
    return directions[:, worst], factors[worst]


def _covariance_root(model: Model, inner: Array, precision: Array, scales: Array) -> tuple[Array, float]:
    """Away from a mode the precision may be indefinite: its eigenvalues are taken by size."""
    basis, log_volume = free_directions(
        model, inner, (np.abs(np.diag(precision)) + (1e3 * scales) ** -2) ** -0.5
    )
    roots, directions = np.linalg.eigh(basis.T @ (basis.T @ precision).T)
    lengths = np.linalg.norm((basis @ directions) / scales[:, None], axis=0)
    roots = np.maximum(np.abs(roots), np.maximum((lengths / 1e6) ** 2, 1e-15))
    # The symmetric root keeps each z close to one parameter, which suits a diagonal metric.
    return basis @ (directions / np.sqrt(roots)) @ directions.T, log_volume - 0.5 * float(np.log(roots).sum())


def _with_tiers(geometry: Geometry, placed: list[_Tier]) -> Geometry:
    n_latent = sum(len(tier.pull) for tier in placed)
    width = len(geometry.centre) + n_latent - len(geometry.lifted)
    directions, factors, first = [np.zeros((n_latent, 0))], [np.zeros(0)], 0
    for tier in placed:
        if tier.stretch:
            directions.append(np.pad(tier.stretch[0], ((first, n_latent - first - len(tier.pull)), (0, 0))))
            factors.append(tier.stretch[1])
        first += len(tier.pull)
    couplings = [(t.coupling.data, t.coupling.indices, t.coupling.indptr) for t in placed]
    widened = [sparse.csr_array(c, shape=(len(c[2]) - 1, width)) for c in couplings]
    return replace(
        geometry,
        log_volume=geometry.log_volume + float(np.log(np.concatenate(factors)).sum()),
        joint_curvature=placed[0].curvature,
        level_curvature=np.concatenate([np.zeros(0), *(tier.curvature.ravel() for tier in placed[1:])]),
        pull=np.concatenate([tier.pull for tier in placed]),
        coupling=sparse.vstack(widened, format="csr"),
        stretch_in=sparse.csr_array(np.hstack(directions).T),
        stretch_out=sparse.csr_array(np.hstack(directions) * (np.concatenate(factors) - 1)),
    )
