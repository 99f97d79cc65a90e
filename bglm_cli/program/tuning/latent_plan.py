"""Fitting a geometry to a model with missing values, or with true values that are integrated out.

The usual search runs on the completed model, with those values held at guesses. Newton's method then moves
its parameters to the mode with the values integrated out, exactly or roughly, and widens them to match.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import sparse

from bglm_cli.arrays import Array
from bglm_cli.model.model import Model
from bglm_cli.program.coordinates.geometry import Geometry
from bglm_cli.program.coordinates.joint_basis import with_joint_basis
from bglm_cli.program.coordinates.noncentred import scatter, starting_point, typical_scales
from bglm_cli.program.coordinates.warp import fit_bend
from bglm_cli.program.differences import finite_differences, newton_maximise
from bglm_cli.program.evaluation import collapse
from bglm_cli.program.latents import completed, exposure_parameters, n_missing
from bglm_cli.program.likelihoods.by_rows import ByRows
from bglm_cli.program.likelihoods.gaussian_latents import IntegratedLatents, integrated_latents
from bglm_cli.program.program import Program
from bglm_cli.program.space import Space
from bglm_cli.program.tuning.missing_values import ApproximateIntegral
from bglm_cli.program.tuning.refine import averaged_density, refine, rescaled

Search = Callable[[Model, Array | None, Array | None], Geometry | None]  # from some values and effects

_GUESSED_WEIGHT = 0.1
_MOST_RESCALINGS = 8
_MOST_DIFFERENCED = 20_000  # evaluations of the rows for one whole Hessian: half a cheap run's gradients
_MOST_WITH_CROSS_TERMS = 16
_VAGUE, _GUIDE_SCALE = 0.1, 0.3  # SDs of a logarithm
_MOST_GUIDES = 3
_ALONG_RIDGE = np.array([-14, -9, -6, -4, -2.5, -1.2, 0, 0.8, 1.6, 2.5, 4])


def closed_form(model: Model) -> IntegratedLatents | None:
    """The likelihood with the latent values integrated out, if it has one and leaves something to sample."""
    n_sampled = sum(each.prior.constant is None and not each.is_datum for each in model.parameters)
    return integrated_latents(model) if n_sampled > len(model.constraints) else None


def latent_program(
    model: Model, exact: IntegratedLatents | None, search: Search, start: Array | None, effects: Array | None
) -> Program | None:
    """The program at the mode reached from these values and effects. `search` samples all of a model's."""
    space, count = Space(model.prior), n_missing(model)
    holds_true_values = bool(exact and model.measurements)
    exposures = [i for i in exposure_parameters(model) if space.is_sampled[i]] if holds_true_values else []
    if any(index < count or index in exposures for each in model.constraints for index in each.weights):
        return None
    usual = starting_point(model, space)
    values = space.values_at(usual)
    values[count:] = values[count:] if start is None else start[count:]
    start, weight, rng = None if start is None else values[count:], _GUESSED_WEIGHT, np.random.default_rng(0)
    # Effects keep the placing that the completed model gives them, so theirs needs better guesses.
    for _ in range(2 if count and len(model.blocks) > holds_true_values else 1):
        twin = completed(model, values, holds_true_values, weight)
        if (found := search(twin, start, None if effects is None else effects[: twin.n_effects])) is None:
            return None
        scales = typical_scales(model, space)[exposures] / np.sqrt(len(model.rows))
        geometry = _widened(found.unwarped(), usual[:count], exposures, scales)
        if not (exact or space.is_sampled[:count].any()):
            return Program(model, space, ByRows(model, collapse(model)), geometry)
        program = _at_mode(
            Program(model, space, exact or ApproximateIntegral.at(model, space, usual), geometry)
        )
        values, weight = completed_values(program, rng), 1.0
        start, effects = values[count:], program.centre.effects[0]
    program = _straightened(program) if exact else program
    program = replace(program, geometry=with_joint_basis(refine(program, False), model.blocks))
    return (
        program.evaluation.sampled(program)
        if isinstance(program.evaluation, ApproximateIntegral)
        else program
    )


def completed_values(program: Program, rng: np.random.Generator) -> Array:
    """The (P,) values at the program's centre, with the missing ones drawn."""
    evaluation, geometry = program.evaluation, program.geometry
    count, z = n_missing(program.model), np.zeros((1, geometry.size))
    # Entries of z that move missing values alone.
    is_own = abs(geometry.rotation[count:]).sum(axis=0) == 0
    z[0, : geometry.n_scalars] = is_own * rng.standard_normal(geometry.n_scalars)
    values = next(program.states(z, rng))[1].values[0]
    if isinstance(evaluation, ApproximateIntegral):
        values[:count] = evaluation.values_at(rng.standard_normal(evaluation.places.shape))
    return values


def _widened(geometry: Geometry, missing: Array, exposures: list[int], scales: Array) -> Geometry:
    """A completed model's geometry as the whole model's: with the missing values in front, unmoved at this
    theta, and with an entry of z for each of the parameters that it held."""
    count, size = len(missing), len(missing) + len(geometry.centre)
    later = scatter(np.arange(count, size), size)
    own = scatter(np.array(exposures, dtype=int), size) * scales
    no_coupling = sparse.csr_array((geometry.coupling.shape[0], count))
    return replace(
        geometry,
        centre=np.append(missing, geometry.centre),
        rotation=sparse.csr_array(sparse.hstack([later @ geometry.rotation, own])),
        log_volume=geometry.log_volume + float(np.log(scales).sum()),
        lifted=geometry.lifted + count,
        coupling=sparse.csr_array(sparse.hstack([no_coupling, geometry.coupling])),
        placings=tuple(
            replace(p, intercept=p.intercept + count * (p.intercept >= 0)) for p in geometry.placings
        ),
    )


def _at_mode(program: Program) -> Program:
    """With the scalars moved to the mode, and scaled to fit it."""
    size, cost = program.geometry.n_scalars, 1
    for _ in range(_MOST_RESCALINGS):
        if isinstance(program.evaluation, ApproximateIntegral):
            cost = len(program.evaluation.places) + 2
            program = replace(program, evaluation=program.evaluation.adapted(program.centre))
        move, root = newton_maximise(averaged_density(program, slice(size)), size, far=True)
        program = _moved(program, move, root)
        if np.abs(move).max(initial=0) < 2 and (np.abs(np.log(np.linalg.eigvalsh(root))) < 0.6).all():
            break
    if size > _MOST_WITH_CROSS_TERMS and cost * size**2 / 2 <= _MOST_DIFFERENCED:
        _, gradient, curvature = finite_differences(
            averaged_density(program, slice(size)), np.zeros(size), 0.05, True
        )
        roots, directions = np.linalg.eigh(curvature)
        root = (directions * np.clip(roots, 0.02, 50) ** -0.5) @ directions.T
        program = _moved(program, root @ np.clip(root @ gradient, -1, 1), root)
    return program


def _moved(program: Program, move: Array, root: Array) -> Program:
    """With its scalars' z replaced by move + root z, and the effects placed as before."""
    geometry = program.geometry
    shift = geometry.rotation @ move
    linear_term = geometry.linear_term - geometry.coupling[:, : len(shift)] @ shift
    geometry = replace(geometry, centre=geometry.centre + shift, linear_term=linear_term)
    return replace(program, geometry=rescaled(geometry, root, float(np.linalg.slogdet(root)[1])))


def _straightened(program: Program) -> Program:
    """With the other scalars bent to follow each vague SD, if some values are measured with error.

    The data then fix sums such as sigma^2 + slope^2 sdme^2, which are curved ridges in log sigma. The bends
    make a triangular transport map (Parno and Marzouk 2018).
    """
    model, geometry, size = program.model, program.geometry, program.geometry.n_scalars
    is_noisy = model.measurements or any(each.response.samples_true_values for each in model.submodels)
    sds = [each.scalars["sigma"] for each in model.submodels if "sigma" in each.scalars]
    sds += model.blocks[-1].sds if model.measurements else ()
    rows = geometry.rotation[sds].toarray()
    rows = rows[np.linalg.norm(rows, axis=1) > _VAGUE][: min(_MOST_GUIDES, size - 1)]
    is_affordable = len(rows) * len(_ALONG_RIDGE) * size**2 <= _MOST_DIFFERENCED
    if not (is_noisy and len(rows) and is_affordable) or any(b.covariance.lscales for b in model.blocks):
        return program
    # Turn z so that the k-th of those SDs moves with the first k entries only, and not too fast.
    turn, reach = np.linalg.qr(rows.T, mode="complete")
    turn[:, : len(rows)] *= np.sign(np.diag(reach)) * np.minimum(1, _GUIDE_SCALE / np.abs(np.diag(reach)))
    program = _moved(program, np.zeros(size), turn)
    for guide in range(len(rows)):
        geometry, shapes = program.geometry, _ridge(program, guide)
        pairs = [(moved, guide) for moved in range(guide + 1, size)]
        bends = np.concatenate([shapes, geometry.bends.reshape(-1, *shapes.shape[1:])])
        program = replace(
            program, geometry=replace(geometry, bent=np.vstack([pairs, geometry.bent]), bends=bends)
        )
    return program


def _ridge(program: Program, guide: int) -> Array:
    """The shapes of the bends that standardise the scalars after `guide`, given it."""
    size = program.geometry.n_scalars
    density, later = averaged_density(program, slice(size)), size - guide - 1
    modes, log_scales = np.zeros((2, len(_ALONG_RIDGE), later))
    heights, middle = np.full(len(_ALONG_RIDGE), -np.inf), int(np.argmin(np.abs(_ALONG_RIDGE)))
    # Outwards from the centre, each search starting where the last ended, until there is no mass left.
    for nodes in (range(middle, len(_ALONG_RIDGE)), range(middle - 1, -1, -1)):
        last = middle
        for node in nodes:
            origin = np.concatenate([np.zeros(guide), [_ALONG_RIDGE[node]], modes[last]])

            def given(moves: Array, origin: Array = origin) -> Array:
                return density(origin + np.pad(moves, ((0, 0), (guide + 1, 0))))

            try:
                move, root = newton_maximise(given, later)
            except FloatingPointError:
                break
            modes[node], log_scales[node] = modes[last] + move, np.log(np.linalg.norm(root, axis=1))
            heights[node], last = given(move[None])[0] + np.linalg.slogdet(root)[1], node
            if heights[node] < heights.max() - 12:
                break
    weights = np.exp((heights - heights.max()) / 4)
    return np.array(
        [fit_bend(_ALONG_RIDGE, *each, weights) for each in zip(modes.T, log_scales.T, strict=True)]
    )
