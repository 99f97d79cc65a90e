"""Which SDs share a total variance, as read from the normal approximation's curvature."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.special import logsumexp

from bglm_cli.arrays import Array
from bglm_cli.program.coordinates.totals import fit_total
from bglm_cli.program.likelihoods.gaussian import SufficientStatistics
from bglm_cli.program.program import Program
from bglm_cli.program.space import ABOVE

ScalarDensity = Callable[[Program], Callable[[Array], Array]]  # a program's, over the scalars of z

_TRADED = 0.05  # the partial correlation at which one factor's SDs make up for another's
_VAGUE = 0.2  # the SD of a log ratio or a correlation's coordinate, below which a ridge is straight enough
_UNCENTRED = 0.7  # the cosine between two SDs' predictors, as the total weighs them
_LEAST_GAIN = 0.03  # in the mean log mass of the slices along such coordinates
_ALONG = np.array([-4, -2.5, -1.2, 0, 1.2, 2.5, 4])
_DOUBTFUL = 0.6  # such an SD at which the curvature at the mode no longer tells of correlations far from it
_MOST_SHARES = 8  # the work grows as the cube


def with_totals(program: Program, density: ScalarDensity) -> tuple[Program, Array]:
    """The program with a total for each set of SDs that gains by one; and the entries of z that move those.

    z is turned so that each total, ratio and correlation has an entry of its own, for a warp to act on.
    """
    geometry, found = program.geometry, []
    if not len(geometry.bent) + len(geometry.totals) and (factors := list(_factors(program))):
        with suppress(np.linalg.LinAlgError):
            sets = _sets(factors, geometry.rotation)
            found = [total for places in sets if (total := _total(program, places, density))]
    if not found:
        return program, np.zeros(0, dtype=int)
    every, shapes, aims = zip(*found, strict=True)
    (entries, turn, log_volume), width = _turn(np.vstack(aims)), max(map(len, every))
    geometry = replace(
        geometry,
        rotation=geometry.rotation @ turn,
        log_volume=geometry.log_volume + log_volume,
        totalled=np.array([np.pad(each, (0, width - len(each)), constant_values=-1) for each in every]),
        totals=np.array([[np.pad(part, (0, width - len(part))) for part in each] for each in shapes]),
    )
    return replace(program, geometry=geometry), entries


def _total(program: Program, places: Array, density: ScalarDensity) -> tuple[Array, Array, Array] | None:
    """The places, their shape, and the set's new coordinates as functions of z. None if it gains nothing."""
    geometry, own = program.geometry, places[places >= 0]
    rows, is_sd = geometry.rotation[own].toarray(), np.isin(own, places.diagonal())
    # The best-known total is the one that is uncorrelated with the ratios. Twice the likelihood's slope
    # enters the curvature by taking logarithms, and says nothing of the variances.
    moves = 1e-3 * np.linalg.pinv(rows).T  # of z, for each parameter alone
    rising = (density(program)(moves) - density(program)(-moves)) / 2e-3 - _prior_slopes(program, own)
    slopes = np.linalg.solve(rows @ rows.T, is_sd) + 2 * rising
    shape = fit_total(geometry.centre, places, slopes)
    slopes = shape[1, places >= 0]
    lead = np.where(is_sd, slopes, -np.inf).argmax()
    aims = rows - np.outer(is_sd, rows[lead])
    if not (np.isfinite(shape).all() and (is_vague := np.linalg.norm(aims, axis=1) > _VAGUE).any()):
        return None
    aims[lead] = slopes @ rows
    weights = shape[0].T @ shape[0]
    if (np.tril(weights, -1) ** 2 > _UNCENTRED**2 * np.outer(weights.diagonal(), weights.diagonal())).any():
        return places, shape, aims  # its bend may lie too far from the mode for a slice to meet
    # A slice that follows the ridge holds more mass than one that leaves it.
    entries, turn, _ = _turn(aims)
    moves = np.kron(turn[:, entries[is_vague]].toarray().T, _ALONG[:, None])
    curved = replace(program, geometry=replace(geometry, totalled=places[None], totals=shape[None]))
    slices = np.array([density(each)(moves).reshape(-1, len(_ALONG)) for each in (program, curved)])
    before, after = logsumexp(slices, axis=2).mean(axis=1)
    return (places, shape, aims) if after - before > _LEAST_GAIN else None


def _factors(program: Program) -> Iterator[Array]:
    """The places of each block's SDs, and of a Gaussian sigma, if they are free to take any scale."""
    space, noise = program.space, program.geometry.noise
    is_scalable = space.is_sampled & (space.ranges == ABOVE) & (space.bounds[0] == 0)
    is_scalable[list(program.model.prior.derived)] = False
    is_scalable &= abs(program.geometry.rotation).sum(axis=1) > 0
    blocks, gaussian = list(program.model.blocks), program.evaluation
    if isinstance(gaussian, SufficientStatistics) and gaussian.last:  # a search's model may leave these out
        blocks += [*(each.block for each in gaussian.enclosing), gaussian.last]
    covariances = [block.covariance for block in blocks if not block.covariance.lscales]
    found = [(each.sds, each.partials) for each in covariances]
    for sds, partials in found + [((noise,), ())] * bool(found and noise >= 0):
        if len(set(sds)) == len(sds) > 0 and is_scalable[list(sds)].all():
            is_scalable[list(sds)] = False  # blocks may share one
            places = np.full((len(sds), len(sds)), -1)
            places[np.diag_indices(len(sds))] = sds
            places[np.tril_indices(len(sds), -1)] = [
                i if i >= 0 and space.is_sampled[i] else -1 for i in partials
            ]
            yield places


def _sets(factors: list[Array], rotation: sparse.csr_array) -> list[Array]:
    """The factors that have several SDs, and the sets of lone SDs that trade off against each other."""
    sds = np.array([places.item() for places in factors if len(places) == 1], dtype=int)
    precision, labels = np.linalg.inv((rotation[sds] @ rotation[sds].T).toarray()), np.arange(len(sds))
    for one, other in np.argwhere(precision > _TRADED * np.sqrt(np.outer(*[precision.diagonal()] * 2))):
        labels[labels == labels[other]] = labels[one]
    joined = [np.diag(sds[labels == label] + 1) - 1 for label in np.unique(labels)]
    return [places for places in factors + joined if 1 < len(places) <= _MOST_SHARES]


def _prior_slopes(program: Program, indices: Array) -> Array:
    centre = program.geometry.centre
    moves = 1e-4 * (indices[:, None] == np.arange(len(centre)))
    return (program.space.log_prior(centre + moves) - program.space.log_prior(centre - moves)) / 2e-4


def _turn(aims: Array) -> tuple[Array, sparse.csr_array, float]:
    """An entry of z for each of these functions of z, the map that lines the two up, and its log Jacobian."""
    moved = np.flatnonzero(aims.any(axis=0))
    precision, trust = np.linalg.inv(aims @ aims.T), 1 / (1 + (np.linalg.norm(aims, axis=1) / _DOUBTFUL) ** 4)
    scales = precision.diagonal() ** -0.5
    precision = precision * np.outer(scales * trust, scales * trust) + np.diag(1 - trust**2)
    roots, directions = np.linalg.eigh(precision)
    own = np.linalg.pinv(aims[:, moved]) @ (scales[:, None] * (directions / np.sqrt(roots)) @ directions.T)
    # The other entries move none of the functions, and change as little as that allows.
    free = np.eye(len(moved))
    entries: list[int] = []
    for column in np.linalg.qr(own).Q.T:
        entries.append(int(np.where(np.isin(range(len(moved)), entries), -1, np.abs(column)).argmax()))
    others = np.setdiff1d(range(len(moved)), entries)
    basis = np.linalg.qr(own, mode="complete").Q[:, len(entries) :]
    left, _, right = np.linalg.svd(basis[others].T)  # the orthogonal Procrustes problem
    free[:, entries], free[:, others] = own, basis @ left @ right
    turn = sparse.eye_array(aims.shape[1], format="lil")
    turn[np.ix_(moved, moved)] = free
    return moved[entries], sparse.csr_array(turn), float(np.linalg.slogdet(free)[1])
