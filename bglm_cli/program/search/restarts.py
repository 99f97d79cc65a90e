"""Where else a mode may lie when a prior conflicts with the data, or an SD has two roles.

At one mode a parameter follows the data. At another it stays near its prior, and a wide sigma or group SD
takes up the misfit (O'Hagan and Pericchi 2012; Liu and Hodges 2003). No chain crosses between them.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.special import ndtri

from bglm_cli.arrays import Array
from bglm_cli.errors import InputError
from bglm_cli.model.model import Model
from bglm_cli.priors.kernels import DOUBLE_EXPONENTIAL, LOGISTIC, NORMAL, STUDENT_T, UNIFORM
from bglm_cli.priors.prior import Prior, fixed_at
from bglm_cli.program.coordinates.noncentred import prior_scale, scatter, starting_point
from bglm_cli.program.likelihoods.by_rows import ByRows
from bglm_cli.program.plan import fitted_program
from bglm_cli.program.program import Program
from bglm_cli.program.space import ABOVE
from bglm_cli.program.tuning.refine import averaged_density
from bglm_cli.terms.blocks import correlate_levels
from bglm_cli.terms.parameters import Parameter, State

_LOG_CONCAVE = (None, NORMAL, LOGISTIC, DOUBLE_EXPONENTIAL, UNIFORM)
_RAY, _MOST_RAY_CELLS = np.linspace(0, 1, 80), 3e6
_VALLEY, _RIVAL = 4.0, 4.0  # falls in log density: to the valley, and to a second mode that matters
_DEEPEST = 30.0
_STRAINED = 4.5  # a fall in a prior's log density from its median: 3 SDs of a normal
_INFORMATIVE = 0.3  # a posterior SD over the prior's
_PULLED = 0.25  # the log likelihood that the priors cost
_MOST_SINGLY, _MOST_ABSORBING = 4, 8
_SCAN = 1.25 * np.arange(7)  # changes in the logarithm of an SD


def restarts(program: Program, is_log_concave: bool) -> Iterator[Array]:
    """(P,) values from which to search again, given a program fitted to one mode. Most models have none.

    With a likelihood that `is_log_concave` and no spread to take up a misfit, a log-concave prior never gives
    way, and so counts as part of the likelihood. So does a pilot's.
    """
    model = program.model
    sampled = [p for p in model.parameters if p.prior.constant is None]
    can_absorb = bool(model.blocks) or any(p.is_spread for p in sampled)
    if can_absorb or any(p.prior.kernel not in _LOG_CONCAVE for p in sampled):
        values, is_firm = program.centre.values[0], program.space.is_piloted
        if is_log_concave and not can_absorb and not any(each.scalars for each in model.submodels):
            is_firm = is_firm | [p.prior.kernel in _LOG_CONCAVE for p in model.parameters]
        yield from _coefficient_sides(program, values, set(np.flatnonzero(is_firm).tolist()))
        yield from _dispersion_sides(model, values)
        yield from _other_sds(program, values)


def outlying_level_starts(program: Program) -> Iterator[Array]:
    """(P,) values with the SDs far smaller, and far larger: a stray group may be outliers, or not."""
    model, values = program.model, program.centre.values[0]
    usual = program.space.values_at(starting_point(model, program.space))
    sds = [i for block in model.groupings for i in block.sds]
    is_sd = np.isin(range(len(values)), sds) & (program.space.ranges == ABOVE)
    lower = np.where(is_sd, program.space.bounds[0], 0)
    is_spread = np.array([parameter.is_spread for parameter in model.parameters])
    if is_sd.any():
        yield np.where(is_sd, lower + (values - lower) / 20, values)
        yield np.where(
            is_sd, lower + (np.maximum(values, usual) - lower) * 20, np.where(is_spread, usual, values)
        )


def has_rival_levels(program: Program) -> bool:
    """Whether some level's effects have a second mode of their own, beyond a valley that chains seldom cross.

    Such modes combine freely between levels, so they cannot be listed.
    """
    model, state, rng = program.model, program.centre, np.random.default_rng(0)
    for block in model.blocks:
        if not (block.is_grouping and block.is_diagonal):
            continue
        rows = model.rows
        loadings = sum(abs(each.sparse_effects(model.n_effects)) for each in rows.predictors.values())
        by_level = sparse.vstack([sparse.eye_array(len(block.levels))] * block.width)
        members = (sparse.csr_array(loadings)[:, block.span] @ by_level > 0).astype(float)
        covariance, shape = block.covariance, (block.width, block.width, len(block.levels))
        precision = np.broadcast_to(covariance.level_precisions(state.values)[0], shape)
        here = block.by_coefficient(state.effects)[0]
        n_rays = int(np.clip(_MOST_RAY_CELLS / len(rows) / len(_RAY), 2, 2 if block.width == 1 else 40))
        for ray in range(n_rays):
            # Each level moves along its own line, to a point that its prior finds barely plausible.
            direction = (
                rng.standard_normal(here.shape) if block.width > 1 else np.full(here.shape, (-1.0) ** ray)
            )
            far = covariance.unstandardise(
                state.values, (direction / np.linalg.norm(direction, axis=0))[None]
            )
            moved = here + _RAY[:, None, None] * (4 * far - here)
            effects = state.effects.repeat(len(_RAY), axis=0)
            effects[:, block.span] = moved.reshape(len(_RAY), -1)
            trial = State(state.values.repeat(len(_RAY), axis=0), correlate_levels(model.blocks, effects))
            found = np.nan_to_num(
                model.log_likelihood(trial.values, rows.linear(trial), rows), nan=-1e300, neginf=-1e300
            )
            found = found @ members - 0.5 * np.einsum("sqj,qrj,srj->sj", moved, precision, moved)
            peak = np.maximum.accumulate(found)
            valley = np.minimum.accumulate(np.where(found < peak - _VALLEY, found, np.inf))
            if ((found > valley + _VALLEY) & (found > peak - _RIVAL)).any():
                return True
    return False


def strains(model: Model, values: Array) -> Array:
    """(P,) how far out in its prior each value lies, as a fall in log density.

    A prior that piles up at a bound falls steeply everywhere, so its tail probability must agree.
    """
    ratios, found = values / model.prior.scales(values[None])[0], np.zeros(len(values))
    for index, parameter in enumerate(model.parameters):
        if (prior := parameter.prior).kernel:
            fall = prior.log_density(prior.quantile(0.5)) - prior.log_density(ratios[index])
            found[index] = (
                np.fmin(fall, ndtri(prior.cdf(ratios[index])) ** 2 / 2) if parameter.is_spread else fall
            )
    return np.fmax(found, 0)


def _coefficient_sides(program: Program, values: Array, firm: set[int]) -> Iterator[Array]:
    """Priors that are wide, unstrained and have not moved the fit leave the likelihood its one mode."""
    model = program.model
    own = [i for each in model.variables if not each.has_joint_prior for i in each.indices]
    own += model.prior.ordered
    held = firm | {index for constraint in model.constraints for index in constraint.weights}
    indices = [
        i for i in sorted(set(own) - held) if (p := model.parameters[i]).prior.kernel and not p.is_spread
    ]
    if not indices:
        return
    draws, strain = program.normal_draws, strains(model, values)
    widths = np.array([prior_scale(model.parameters[index].prior) for index in indices])
    widths *= model.prior.scales(values[None])[0, indices]
    if (
        strain[indices].sum() < _STRAINED
        and (draws[:, indices].std(axis=0) < _INFORMATIVE * widths).all()
        and model.prior.log_densities(draws)[:, indices].sum(axis=1).var() / 2 < _PULLED
    ):
        return
    flat = {index: _flat(model.parameters[index].prior) for index in indices}
    if (data_side := _guided(model, flat)) is not None:
        yield data_side
        strain = np.maximum(strain, strains(model, data_side))
    if strain[indices].sum() < _STRAINED:
        return
    ordered = set(model.prior.ordered)
    fixed = {i: _median(model.parameters[i].prior) for i in indices if strain[i] > 0.5 and i not in ordered}
    prior_side = _guided(model, fixed)
    yield from [] if prior_side is None else [prior_side]
    # Some may give way, and not others
    if len(fixed) > 1 and prior_side is not None and data_side is not None:
        first, last = program.space.unconstrain(np.array([data_side, prior_side]))
        yield from program.space.constrain(first + np.array([[0.25], [0.5], [0.75]]) * (last - first))[0]
    # Sigma and each group SD may take up the misfit, each in a mode of its own.
    dispersions = [i for i, p in enumerate(model.parameters) if _is_dispersion(p)]
    held_as_found = {i: fixed_at((values if data_side is None else data_side)[i]) for i in dispersions}
    for index in dispersions[:_MOST_ABSORBING] if len(dispersions) > 1 else ():
        priors = fixed | held_as_found | {index: _flat(model.parameters[index].prior)}
        if (found := _guided(model, priors)) is not None:
            yield found
    least = _STRAINED + np.log(max(1, len(indices) / 20))  # the worst of many is strained by chance alone
    worst = [index for index in sorted(fixed, key=lambda i: -strain[i]) if strain[index] > least]
    for index in worst[:_MOST_SINGLY] if len(fixed) > 1 else ():
        for priors in (flat | {index: fixed[index]}, fixed | {index: flat[index]}):
            if (found := _guided(model, priors)) is not None:
                yield found


def _dispersion_sides(model: Model, values: Array) -> Iterator[Array]:
    """Each on its own, since another must be free to take its place."""
    strain = strains(model, values)
    for index, parameter in enumerate(model.parameters):
        prior = parameter.prior
        if not (_is_dispersion(parameter) and prior.kernel and not prior.scale_by):
            continue
        # Near zero an SD feels no pull from the data, however large they would have it.
        is_tight = (
            bool(model.blocks)
            and prior.upper == np.inf
            and prior.quantile(0.999) < 2 * (parameter.start or 0)
        )
        # A heavy tail costs so little that only weak data leave a second mode, which `_other_sds` sees.
        is_scanned = prior.kernel is STUDENT_T and any(index in b.sds for b in model.blocks)
        if (strain[index] > _STRAINED and not is_scanned) or is_tight:
            sides = (_guided(model, {index: side(prior)}) for side in (_median, _flat))
            yield from (side for side in sides if side is not None)


def _other_sds(program: Program, values: Array) -> Iterator[Array]:
    """Where the density, with the effects integrated out, rises again as one SD moves away from the mode."""
    geometry, space = program.geometry, program.space
    sds = [i for block in program.model.blocks for i in block.sds if space.is_sampled[i]]
    if not sds:
        return
    rotation = scatter(np.array(sds), len(values))
    moved = replace(geometry.unwarped(), rotation=sparse.csr_array(rotation))
    moves = (np.kron(np.eye(len(sds)), [[1], [-1]])[:, None] * _SCAN[:, None]).reshape(-1, len(sds))
    z = np.pad(moves, ((0, 0), (0, moved.size - len(sds))))
    found = replace(program, geometry=moved).log_density(z).reshape(-1, len(_SCAN))
    for log_density, steps in zip(found, moves.reshape(len(found), len(_SCAN), -1), strict=True):
        rise = np.nan_to_num(log_density - np.minimum.accumulate(log_density))
        if isinstance(program.evaluation, ByRows):  # far below the mode, its geometry integrates poorly
            rise *= log_density > log_density[0] - _DEEPEST
            # The mode was found with skewed effects averaged out, so that average must show this slope too.
            if rise[1] > 0.5:
                here, beside = averaged_density(replace(program, geometry=moved), slice(len(sds)))(steps[:2])
                rise[1] *= beside > here
        if rise.max() > 0.5:
            yield space.constrain(space.unconstrain(values[None]) + rotation @ steps[rise.argmax()])[0][0]


def _is_dispersion(parameter: Parameter) -> bool:
    return parameter.is_spread and parameter.prior.lower >= 0 and parameter.prior.constant is None


def _flat(prior: Prior) -> Prior:
    return replace(prior, kernel=None, arguments=(), scale_by=None)


def _median(prior: Prior) -> Prior:
    return fixed_at(float(prior.quantile(0.5)))


def _guided(model: Model, priors: dict[int, Prior]) -> Array | None:
    """The values at the mode under other priors, if there is one."""
    guide = model.with_priors(priors)
    if not guide.blocks and all(p.prior.constant is not None for p in guide.parameters):
        return np.array([parameter.prior.constant for parameter in guide.parameters])
    with suppress(InputError):  # a perfect fit, which the true priors may well prevent
        if program := fitted_program(guide, None):
            return program.centre.values[0]
    return None
