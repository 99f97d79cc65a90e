"""Fitting a geometry to a model with horseshoe or R2D2 priors, whose joint density has no useful mode.

Two steps alternate. A *pilot* model has fixed normal priors on the shrunken coefficients, and Laplace's
method gives its geometry, and so a normal approximation of their likelihood. Under that the scales are
sampled roughly, which gives the next pilot priors that shrink each coefficient as much as the true one does.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import scipy
from scipy import sparse

from bglm_cli.arrays import Array
from bglm_cli.model.model import Model
from bglm_cli.program.coordinates.geometry import Geometry
from bglm_cli.program.coordinates.noncentred import scatter, starting_point
from bglm_cli.program.coordinates.shrunken import ShrunkenPlacing
from bglm_cli.program.coordinates.widening import Widening
from bglm_cli.program.latents import n_missing
from bglm_cli.program.plan import fitted_program, restore_program
from bglm_cli.program.program import Program
from bglm_cli.program.search.stand_in import hyperparameters, pilot_prior, stand_in
from bglm_cli.program.space import Space
from bglm_cli.program.tuning.local_scales import (
    Exchange,
    LogLikelihood,
    NormalLikelihood,
    ScaleSampler,
    sweep,
)
from bglm_cli.program.tuning.refine import refine
from bglm_cli.terms.shrinkage import R2D2, Horseshoe

_MOST_ROUNDS = 6
_FEWEST_SWEEPS, _MOST_SWEEPS, _SWEEP_WORK = 8, 32, 2e8
_PROFILE = np.sinh(np.linspace(-2.6, 2, 31))  # changes in the logarithm of an SD
_COLLINEAR = 1.3  # a coefficient's variance over that given the others
_MOST_DENSE = 64
_LEAST_CHANCE = 0.025  # of an exchange, at which a 95% interval reaches into it


def shrinkage_program(model: Model, start: Array | None) -> Program | None:
    """The fast path's program, found from the stand-in's (P,) values; None if there is no approximation."""
    space = Space(model.prior)
    is_whole = space.is_sampled[hyperparameters(model)].all() and not model.constraints
    if not is_whole or model.measurements or n_missing(model):
        return None
    with suppress(np.linalg.LinAlgError, FloatingPointError):
        geometry = _geometry(model, space, start)
        program = restore_program(model, "fast", geometry.to_arrays())
        if np.isfinite(program.log_density(np.zeros((1, geometry.size)))[0]):
            return replace(program, geometry=refine(program, geometry.n_scalars > 0))
    return None


def _geometry(model: Model, space: Space, start: Array | None) -> Geometry:
    simple, rng = stand_in(model, is_pilot=True), np.random.default_rng(0)
    placed = np.array([index for index in model.prior.shrunken if space.is_sampled[index]], dtype=int)
    assumed = np.ones(len(model.parameters))
    assumed[placed] = [simple.parameters[index].prior.arguments[1] ** 2 / 9 for index in placed]
    if start is not None:
        assumed[placed] += start[placed] ** 2
    samplers: list[ScaleSampler] = []
    before = np.full(len(model.parameters), np.inf)
    for remaining in reversed(range(_MOST_ROUNDS)):
        assumed[:] = 2 ** np.round(np.log2(assumed))  # like priors are evaluated together
        priors = {index: pilot_prior(float(assumed[index])) for index in placed}
        pilot = _pilot(simple.with_priors(priors), start)
        start, centre = pilot.centre.values[0], pilot.geometry.centre
        scalars = np.flatnonzero(np.diff(pilot.geometry.rotation.indptr))
        others = np.setdiff1d(scalars, list(model.prior.shrinkage_parts))
        precision, covariance = _moments(pilot.geometry.rotation, placed, others)
        across = precision[: len(placed), len(placed) :]
        conditional = precision[: len(placed), : len(placed)]
        marginal = conditional - across @ np.linalg.solve(precision[len(placed) :, len(placed) :], across.T)
        curvature = marginal - np.diag(1 / assumed[placed])
        likelihood = NormalLikelihood.of(placed, curvature, marginal @ centre[placed], assumed[placed])
        if not samplers:
            kinds = (each for each in model.shrinkages if isinstance(each, Horseshoe | R2D2))
            samplers = [ScaleSampler.starting(each, model.prior, start[None]) for each in kinds]
            variances = assumed.copy()  # small at first, since large ones would hide every signal
            variances[placed] = 1 / (1 / assumed[placed] + np.abs(np.diag(curvature)))
        for sampler in samplers:
            sampler.values = start[None]
            sampler.sds = {index: _profile(pilot, index) for index in sampler.shrinkage.sds}
        count = np.clip(
            _SWEEP_WORK / (1 + likelihood.design.size * len(placed)), _FEWEST_SWEEPS, _MOST_SWEEPS
        )
        moved, before = np.abs(centre - before)[others] / np.sqrt(np.diag(covariance)), centre
        is_last = not remaining or (remaining < _MOST_ROUNDS - 1 and (moved < 0.7).all())
        means, weighed = sweep(samplers, likelihood, variances, int(count) // (1 if is_last else 2), rng)
        if is_last:
            break
        for sampler in samplers:
            kept, lost = _kept_and_lost(sampler)
            assumed[list(sampler.shrinkage.coefficients + sampler.shrinkage.sds)] = kept / lost
    curvature = conditional - np.diag(1 / assumed[placed])
    coupling = sparse.csr_array(across) @ scatter(others, len(centre)).T
    placing = _placing(samplers, placed, curvature, conditional @ centre[placed], coupling, means, weighed)
    sds = np.sqrt(np.diag(covariance))
    roots, directions = np.linalg.eigh(covariance / np.outer(sds, sds))
    root = sds[:, None] * (directions * np.sqrt(roots)) @ directions.T
    is_kept = space.is_sampled & pilot.space.is_sampled
    # What the pilot's volume holds beyond its own rotation belongs to the effects.
    replaced = np.linalg.slogdet(pilot.geometry.rotation[scalars].toarray())[1]
    log_volume = pilot.geometry.log_volume - replaced + np.linalg.slogdet(root)[1]
    return replace(
        pilot.geometry,
        centre=np.where(is_kept, centre, starting_point(model, space)),
        rotation=sparse.csr_array(scatter(others, len(centre)) @ root),
        log_volume=float(log_volume),
        widening=Widening(),  # the pilot's would move the shrunken coefficients
        shrunken=placing,
    )


def _pilot(model: Model, start: Array | None) -> Program:
    if not (program := fitted_program(model, start)):
        raise FloatingPointError("the pilot has no approximation")
    return program


def _moments(rotation: sparse.csr_array, placed: Array, others: Array) -> tuple[Array, Array]:
    """The precision of the placed coefficients and then the others; and the covariance of those others."""
    root = rotation[np.append(placed, others)].toarray()
    covariance = root @ root.T
    sds = np.sqrt(np.diag(covariance))
    units = np.outer(sds, sds)
    factor = scipy.linalg.cho_factor(covariance / units)
    return scipy.linalg.cho_solve(factor, np.eye(len(sds))) / units, covariance[len(placed) :, len(placed) :]


def _kept_and_lost(sampler: ScaleSampler) -> tuple[Array, Array]:
    """(K,) each coefficient's mean variance given the scales, and the mean share that is shrunk away."""
    return sampler.mean(lambda v, h: v / (1 + h * v)), sampler.mean(lambda v, h: 1 / (1 + h * v))


def _profile(pilot: Program, index: int) -> LogLikelihood:
    """That of an SD which shares the prior, with the effects integrated out by their approximation."""
    geometry = replace(pilot.geometry, rotation=scatter(np.array([index]), len(pilot.geometry.centre)))
    z = np.pad(_PROFILE[:, None], ((0, 0), (0, geometry.size - 1)))
    logs = geometry.centre[index] + _PROFILE
    found = replace(pilot, geometry=geometry).log_density(z)
    found -= pilot.model.parameters[index].prior.log_density(np.exp(logs)) + logs
    heights = np.maximum(found - found.max(), -1e6)
    return lambda at: np.asarray(np.interp(at, logs, heights))


def _placing(
    samplers: Sequence[ScaleSampler],
    placed: Array,
    curvature: Array,
    linear_term: Array,
    coupling: sparse.csr_array,
    means: Array,
    weighed: Sequence[Exchange],
) -> ShrunkenPlacing:
    """From the coefficients' H and g. A pull allows for those outside its factor at their `means`."""
    warps, shears = zip(*(sampler.coordinates() for sampler in samplers), strict=True)
    firsts = np.cumsum([0, *map(len, warps)])
    guides = [
        np.full(len(own), at + len(s.nodes)) for own, at, s in zip(warps, firsts, samplers, strict=False)
    ]
    alone, inflation = np.zeros(coupling.shape[1]), np.ones(coupling.shape[1])
    alone[placed] = np.abs(np.diag(curvature))
    for sampler in samplers:
        own = list(sampler.shrinkage.coefficients + sampler.shrinkage.sds)
        kept, lost = _kept_and_lost(sampler)
        inflation[own] = lost + alone[own] * kept
    order = np.argsort(-inflation[placed], kind="stable")
    n_dense = min(_MOST_DENSE, int((inflation[placed] > _COLLINEAR).sum()))
    dense, single = order[:n_dense], order[n_dense:]
    joint = _semidefinite(curvature[np.ix_(dense, dense)])
    kept = np.append(joint @ means[dense], alone[placed[single]] * means[single])
    return ShrunkenPlacing(
        np.vstack(warps),
        np.concatenate(guides),
        np.concatenate(shears),
        placed[order],
        joint,
        alone[placed[single]],
        (linear_term - curvature @ means)[order] + kept,
        sparse.csr_array(coupling[order]),
        *_rare_exchanges(weighed, len(samplers[0].seen)),
    )


def _rare_exchanges(weighed: Sequence[Exchange], n_sweeps: int) -> tuple[Array, Array]:
    """Those that matter, averaged over the sweeps, as `ShrunkenPlacing` holds them."""
    pairs, numbers = [], []
    for signal in sorted({each.signal for each in weighed}):
        own = [each for each in weighed if each.signal == signal]
        chance = np.mean([each.chance * each.is_rare for each in own])
        if chance > _LEAST_CHANCE and len(own) >= n_sweeps / 5:
            pairs.append((signal, max(own, key=lambda each: each.chance).substitute))
            numbers.append((np.median([each.estimate for each in own]), chance))
    return np.array(pairs, dtype=int).reshape(-1, 2), np.reshape(numbers, (-1, 2))


def exchange_failures(model: Model, saved: Mapping[str, Array], values: Array) -> Iterator[str]:
    """A failure for each exchange of a saved geometry that (S, P) draws show far too seldom, or always."""
    placing = Geometry.from_arrays(saved).shrunken if model.shrinkages else None
    named: list[set[int]] = []
    for pair, (estimate, chance) in zip(placing.exchanged, placing.exchanges, strict=True) if placing else ():
        seen = np.mean(values[:, pair[0]] / estimate < 0.5)
        if (seen < chance / 5 or (chance < 0.8 and seen > 0.99)) and set(pair) not in named:
            named.append(set(pair))
            signal, substitute = (model.parameters[index].name for index in pair)
            yield (
                f"The columns of {signal} and {substitute} are so alike that the shrinkage prior keeps "
                f"either one, and chains seldom cross between the two. {signal} should be near 0 in "
                f"about {chance:.0%} of the draws, but is in {seen:.0%}. Combine the two columns or drop "
                "one, or give their coefficients priors of their own."
            )


def _semidefinite(curvature: Array) -> Array:
    """Exactly symmetric, as Stan requires, and safe to factor however large the scales grow."""
    units = np.sqrt(np.abs(np.diag(curvature))) + 1e-100
    roots, directions = np.linalg.eigh(curvature / np.outer(units, units))
    found = (directions * np.maximum(roots, 1e-10)) @ directions.T * np.outer(units, units)
    return (found + found.T) / 2
