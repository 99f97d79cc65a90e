"""The modes of a posterior that may hold some of its mass, each with a program to sample it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from math import log, prod

import numpy as np
from scipy.special import softmax
from threadpoolctl import threadpool_limits

from bglm_cli.arrays import Array
from bglm_cli.errors import InputError, listing
from bglm_cli.model.likelihood import Independent
from bglm_cli.model.model import Model
from bglm_cli.model.rows import ROW
from bglm_cli.model.series import InSeries
from bglm_cli.priors.prior import Prior
from bglm_cli.program.coordinates.baselines import fit_baselines, with_baselines
from bglm_cli.program.coordinates.noncentred import starting_point
from bglm_cli.program.evaluation import collapse
from bglm_cli.program.latents import completed, n_missing
from bglm_cli.program.likelihoods.gaussian_latents import IntegratedLatents
from bglm_cli.program.plan import Path, fitted_program, noncentred_program
from bglm_cli.program.program import Program
from bglm_cli.program.search.components import Labelling, has_collapsed, mixtures
from bglm_cli.program.search.multistart import NEGLIGIBLE, Multistart
from bglm_cli.program.search.restarts import has_rival_levels, outlying_level_starts, restarts, strains
from bglm_cli.program.search.stand_in import hyperparameters, stand_in, with_hyperparameters
from bglm_cli.program.search.starts import diffuse_draws
from bglm_cli.program.search.surface import Surface, sample_rows
from bglm_cli.program.shrinkage_plan import shrinkage_program
from bglm_cli.program.space import Space
from bglm_cli.program.tuning.clusters import transported
from bglm_cli.program.tuning.latent_plan import completed_values
from bglm_cli.terms.blocks import correlate_levels
from bglm_cli.terms.parameters import State
from bglm_cli.terms.residual_covariance import Unstructured

_MOST_MODES = 12
_MOST_REFITTED = 5  # of the maxima of a surface that only stands in for the posterior
_FEW_SHRUNKEN, _MOST_SHRUNKEN = 50, 500
_APART, _ARRIVED = 2.5, 1.0  # SDs
_MOST_COMBINATIONS = 64  # of the components of mixture priors
_UNLIKE = 4.0  # a ratio of widths beyond which one step size does not serve two components
_NOTHING: tuple[list["Mode"], bool, bool] = [], False, False


@dataclass(frozen=True, eq=False)
class Mode:
    """A local maximum of the posterior, and a program whose z = 0 lies at it."""

    program: Program
    path: Path  # the one really taken
    values: Array  # (P,) the parameters there, on their own scales
    log_mass: float  # by Laplace's approximation; only differences within one search have a meaning
    sds: Array | None = None  # (P,) in theta; given if there are other modes for a chain to stray into


@dataclass(frozen=True, eq=False)
class ModeSearch:
    """The modes that matter, heaviest first. Chains may well cross between some of them."""

    modes: tuple[Mode, ...]
    trusted: bool  # False if modes may have been missed, so that chains should start far apart


def find_modes(model: Model, path: Path) -> ModeSearch:
    """Search the posterior for its modes. The result is the same on every run and any number of cores."""
    with threadpool_limits(1), np.errstate(all="ignore"):
        found, has_rivals, trusted = (_search_shrunken if model.shrinkages else _search_components)(model)
        if model.shrinkages and found and path == "fast" and (fitted := _spanning(model, found, has_rivals)):
            return ModeSearch((Mode(fitted, path, fitted.centre.values[0], 0.0),), trusted)
        if not found or (model.shrinkages and not has_rivals):
            program, taken = noncentred_program(model, path)
            return ModeSearch((Mode(program, taken, program.centre.values[0], 0.0),), trusted)
        if model.shrinkages:
            kept = _with_shrinkage(model, found)
        else:
            kept = [mode for mode in found if mode.log_mass > found[0].log_mass - NEGLIGIBLE]
            if trusted and not has_rivals and path == kept[0].path == "fast":
                kept[0] = replace(kept[0], program=with_rates(transported(kept[0].program)))
    modes = tuple(
        plan_at(mode if has_rivals else replace(mode, sds=None), path) for mode in kept[:_MOST_MODES]
    )
    return ModeSearch(modes, trusted and _few_matter([mode.log_mass for mode in kept], _MOST_MODES))


def with_rates(program: Program) -> Program:
    """With any baseline hazards in coordinates of their own, which replace the warps of their shares."""
    model, geometry = program.model, program.geometry
    if not with_baselines(model) or program.n_sampled_effects < model.n_effects:
        return program
    baselines = fit_baselines(model, _centre(program), abs(geometry.rotation).sum(axis=1) > 0)
    if not (len(baselines.knees) and (baselines.knees > 0).all()):
        return program
    own = abs(geometry.rotation[baselines.shares[baselines.shares >= 0]]).argmax(axis=1)
    is_kept = ~np.isin(geometry.warped, own)
    geometry = replace(geometry, warped=geometry.warped[is_kept], warps=geometry.warps[is_kept])
    return replace(program, geometry=replace(geometry, baselines=baselines))


def make_program(model: Model, plain: bool = False) -> Program:
    """The program that samples the heaviest mode."""
    return find_modes(model, "plain" if plain else "fast").modes[0].program


def plan_at(mode: Mode, path: Path) -> Mode:
    """The same mode with the program of another path."""
    if path == mode.path:
        return mode
    with threadpool_limits(1), np.errstate(all="ignore"):
        if (
            path == "fast"
            and mode.path == "plain"
            and (fitted := fitted_program(mode.program.model, mode.values))
        ):
            return replace(mode, program=fitted, path=path)
        # Where an SD's approximation has failed, the usual start is the safer one.
        start = None if mode.sds is None and mode.program.model.blocks else mode.values
        program, taken = noncentred_program(mode.program.model, path, start, mode.sds)
    return replace(mode, program=program, path=taken)


def dispersed_start(program: Program, rng: np.random.Generator) -> Array:
    """(D,) a z of finite density, drawn on the scale of the priors and the data rather than of one mode.

    A fitted geometry suits only its own mode, so use these with the `rough` or `plain` path.
    """
    geometry = program.geometry
    with np.errstate(all="ignore"):
        scalars = geometry.scalars_at(diffuse_draws(program.model, program.space, 30, rng))
    z = np.hstack([scalars, rng.standard_normal((len(scalars), geometry.size - geometry.n_scalars))])
    # So far below the centre that its gradient may overflow, a point is no use either.
    central = program.log_density(np.zeros((1, geometry.size)))[0]
    for point in np.vstack([z, z * 0.5 ** np.arange(1, len(z) + 1)[:, None]]):
        if program.log_density(point[None])[0] > central - 1e4 * (abs(central) + geometry.size):
            return point
    return np.zeros(geometry.size)


def misses_a_mode(model: Model, values: Array) -> bool:
    """Whether (S, P) posterior draws never visit some mode that holds a hundredth of the mass or more."""
    modes = find_modes(model, "fast").modes
    own = np.setdiff1d(range(values.shape[1]), hyperparameters(model))
    low, high = np.quantile(values[:, own], [0.001, 0.999], axis=0)
    least = np.logaddexp.reduce([mode.log_mass for mode in modes]) + np.log(0.01)
    slack = 0.05 * (high - low) + 1e-9 * np.abs(high)
    return any(
        ((mode.values[own] < low - slack) | (mode.values[own] > high + slack)).any()
        for mode in modes
        if mode.sds is not None and mode.log_mass > least
    )


def is_log_concave(model: Model) -> bool:
    """Whether the log likelihood is concave in all coefficients and effects, given one dispersion at most."""
    if any(columns.specials for columns in model.rows.predictors.values()):
        return False
    for submodel in model.submodels:
        family = submodel.response.family
        means = {dpar.name for dpar in submodel.response.dpars if dpar.is_mean} | set(family.specific)
        if (
            family.link.name not in family.log_concave_links
            or (model.rows.outcomes[submodel.name].truncated and not family.has_proportional_hazards)
            or any(dpar not in means or not isinstance(key, str) for dpar, key in submodel.predicted.items())
            or sum(model.parameters[index].prior.constant is None for index in submodel.scalars.values()) > 1
        ):
            return False
    return all(isinstance(likelihood, Independent) for likelihood in model.likelihoods)


def _is_unstructured(model: Model) -> bool:
    """Whether it is a normal regression under unstr(), with many more series at each visit than visits.

    Rival modes are then rare (Drton and Richardson, 2004), and a search would cost the square of the number
    of correlations.
    """
    likelihood, *others = model.likelihoods
    if others or not isinstance(likelihood, InSeries) or not isinstance(likelihood.structure, Unstructured):
        return False
    is_linear = not any(columns.specials for columns in model.rows.predictors.values())
    per_visit = np.bincount(model.rows.layouts[likelihood.submodel.name].steps)
    return is_linear and not _is_rugged(model) and per_visit.min() >= 3 * likelihood.structure.size


def _is_rugged(model: Model) -> bool:
    """Whether several modes are common: with a non-linear formula, or a family that discounts outliers."""
    return any(
        submodel.response.family.discounts_outliers
        or not all(isinstance(key, str) for key in submodel.predicted.values())
        for submodel in model.submodels
    )


def _search_shrunken(model: Model) -> tuple[list[Mode], bool, bool]:
    """As `_search`, for the stand-in of a model with shrinkage priors."""
    count = len(model.prior.shrunken)
    if count > _FEW_SHRUNKEN and is_log_concave(model):
        found, has_rivals, trusted = _search_components(stand_in(model, is_pilot=True))
        if found and not has_rivals:
            return found, False, trusted
    return _search_components(stand_in(model)) if count <= _MOST_SHRUNKEN else _NOTHING


def _spanning(model: Model, found: Sequence[Mode], has_rivals: bool) -> Program | None:
    """One program for all the stand-in's modes, if they differ only in which coefficients are shrunk."""
    first, is_shrunken = found[0], np.isin(range(len(model.parameters)), model.prior.shrunken)
    if has_rivals and not (
        is_log_concave(model)
        and not any(parameter.prior.mixture for parameter in model.parameters)
        and all(_is_near(first, np.where(is_shrunken, first.values, mode.values)) for mode in found)
    ):
        return None
    program = shrinkage_program(model, first.values)
    placing = program.geometry.shrunken if program else None
    return None if has_rivals and placing and len(placing.exchanged) else program


def _search_components(model: Model) -> tuple[list[Mode], bool, bool]:
    """As `_search`, but under each component of any mixture priors in turn.

    A narrow component inside a wide one counts as a mode, even with no valley between: chains step over it.
    """
    choices = {
        index: [(weight, each) for weight, each in parameter.prior.components() if each.mass > 1e-12]
        for index, parameter in enumerate(model.parameters)
        if parameter.prior.mixture
    }
    if prod(map(len, choices.values())) > _MOST_MODES:  # those that make no modes singly stay mixed
        choices = {i: own for i, own in choices.items() if _needs_components(model, {i: own})}
    if not choices:
        return _search(model)
    if prod(map(len, choices.values())) > _MOST_COMBINATIONS:
        names = listing(model.parameters[index].name for index in choices)
        raise InputError(
            f"The mixture priors of {names} give the posterior too many modes to sample.",
            model.spec.where("priors"),
            "Keep the mixture for a few parameters. To shrink many coefficients, use horseshoe() or R2D2().",
        )
    found, has_rivals, trusted = _component_modes(model, choices)
    return found, has_rivals or len(found) > 1, trusted


def _needs_components(model: Model, choices: Mapping[int, list[tuple[float, Prior]]]) -> bool:
    """Whether a search under the mixture as a whole could miss some of the mass."""
    found, _, _ = _component_modes(model, choices)
    if len(found) == 1:
        return False
    whole = fitted_program(model, None)
    is_alone = len(found) > 1 and found[1].log_mass < found[0].log_mass - NEGLIGIBLE
    return not (is_alone and whole and _is_alike(found[0], _mode_of(whole)))


def _component_modes(
    model: Model, choices: Mapping[int, list[tuple[float, Prior]]]
) -> tuple[list[Mode], bool, bool]:
    """The modes under every combination of these components, with those that overlap taken as one."""
    space, modes, has_rivals, trusted = Space(model.prior), [], False, True
    for combination in product(*choices.values()):
        weights, priors = zip(*combination, strict=True)
        found, rivals, is_sure = _search(model.with_priors(dict(zip(choices, priors, strict=True))))
        if not found or found[0].path != "fast":  # its mass cannot be set against the others'
            return _NOTHING
        shift = log(prod(weights)) + _mode_of(found[0].program).log_mass - found[0].log_mass
        modes += [
            replace(
                each, program=replace(each.program, model=model, space=space), log_mass=each.log_mass + shift
            )
            for each in found
        ]
        has_rivals, trusted = has_rivals or rivals, trusted and is_sure
    kept: list[Mode] = []
    for mode in sorted(modes, key=lambda each: -each.log_mass):
        place = next((k for k, other in enumerate(kept) if _is_alike(mode, other)), None)
        if place is None:
            kept.append(mode)
        else:
            kept[place] = replace(kept[place], log_mass=np.logaddexp(kept[place].log_mass, mode.log_mass))
    return sorted(kept, key=lambda each: -each.log_mass), has_rivals, trusted


def _is_alike(one: Mode, other: Mode) -> bool:
    """Whether either lies within the other, and their widths are not far apart."""
    assert one.sds is not None and other.sds is not None
    ratios = (one.sds / other.sds)[one.program.space.is_sampled]
    is_near = _is_near(one, other.values) or _is_near(other, one.values)
    return is_near and not (np.abs(np.log(ratios)) > log(_UNLIKE)).any()


def _search(model: Model) -> tuple[list[Mode], bool, bool]:
    """The modes, heaviest first; whether there is more than one maximum; and whether to trust the search."""
    first = fitted_program(model, None)
    if first and mixtures(model) and has_collapsed(model, _centre(first), model.rows):
        first = None
    seeds = list(restarts(first, is_log_concave(model))) if first else []
    found, trusted, space = [_mode_of(first)] if first else [], first is not None, Space(model.prior)
    starts: list[tuple[Array, Array | None]] = [(values, None) for values in seeds]
    if (n_missing(model) and (model.unit == ROW or not first)) or (first and _integrates_latents(first)):
        rivals, trusted = _completed_rivals(first) if first else ([], False)
        starts += [(values, None) for values in rivals]
    elif not (is_log_concave(model) or _is_unstructured(model)) and (first or not model.blocks):
        origin = space.unconstrain(found[0].values[None])[0] if found else starting_point(model, space)
        thetas = np.vstack([origin, *(space.unconstrain(values[None]) for values in seeds)])
        is_rugged, trusted = _is_rugged(model), True
        starts += [(values, None) for values in outlying_level_starts(first)] if first and is_rugged else []
        for surface, effects, is_exact in _surfaces(model, first, is_rugged):
            search = Multistart(surface)
            trusted &= search.run(surface.project(thetas, origin), is_rugged)
            if is_exact and search.maxima:
                trusted &= _few_matter([each.log_mass for each in search.maxima], _MOST_MODES)
                return _exact_modes(search, first), len(search.maxima) > 1, trusted
            if len(search.maxima) > 1 or not found or (model.blocks and not effects.any()):
                best = search.maxima[:_MOST_REFITTED]
                if mixtures(model) and not model.blocks:  # a row of the sample stands for several
                    depth = NEGLIGIBLE * len(model.rows) / len(surface.rows)
                    best = [each for each in best if each.log_mass > best[0].log_mass - depth]
                starts += [(space.values_at(each.theta), effects) for each in best]
                trusted &= len(search.leading) <= _MOST_REFITTED or bool(model.blocks)

    def is_known(values: Array) -> bool:
        return any(_is_near(mode, values, _ARRIVED) for mode in found)

    for values, own_effects in starts:
        if not any(_is_near(mode, values) for mode in found) and (
            program := fitted_program(model, values, own_effects, is_known)
        ):
            new = _mode_of(program)
            if np.isfinite(new.log_mass) and not any(
                _is_near(m, new.values) and _is_near(new, m.values) for m in found
            ):
                found.append(new)
    found = sorted(
        _without_twins(model, found) if mixtures(model) else found, key=lambda mode: -mode.log_mass
    )
    if not found or (_is_rugged(model) and has_rival_levels(found[0].program)):
        trusted = False
    return found, len(found) > 1, trusted


def _integrates_latents(program: Program) -> bool:
    return isinstance(program.evaluation, IntegratedLatents)


def _completed_rivals(first: Program) -> tuple[list[Array], bool]:
    """The values at each mode with the latent values held, if there are several; and whether to trust it."""
    model, values = first.model, completed_values(first, np.random.default_rng(0))
    twin = completed(model, values, _integrates_latents(first) and bool(model.measurements))
    if is_log_concave(twin):
        return [], True
    found, has_rivals, trusted = _search(twin)
    return [np.append(values[: n_missing(model)], mode.values) for mode in found if has_rivals], trusted


def _centre(program: Program) -> State:
    return State(program.centre.values, correlate_levels(program.model.blocks, program.centre.effects))


def _without_twins(model: Model, modes: Sequence[Mode]) -> list[Mode]:
    """Of the modes that differ only in the labels of a mixture's components, one stands for all."""
    kept: list[tuple[Mode, Labelling | None]] = []
    for mode in (each for each in modes if not has_collapsed(model, _centre(each.program), model.rows)):
        new = Labelling.at(model, _centre(mode.program), mode.log_mass, mode.log_mass)
        twins = [(other, old) for other, old in kept if new and old and new.is_twin(old)]
        if all(new and old and new.outranks(old) for _, old in twins):
            kept = [*(pair for pair in kept if pair not in twins), (mode, new)]
    return [mode for mode, _ in kept]


def _surfaces(model: Model, first: Program | None, is_rugged: bool) -> Iterator[tuple[Surface, Array, bool]]:
    """Each with its decorrelated effects, and whether it is the posterior itself.

    The first mode's effects clear the noise that hides other modes, but they also favour that mode.
    """
    rows = collapse(model)
    least, each = (1000, 30) if is_rugged else (600, 30) if mixtures(model) else (200, 15)
    sample = sample_rows(rows, max(least, each * len(model.parameters)))
    effects = first.centre.effects[0] if first else np.zeros(0)
    if first and len(effects) < model.n_effects:  # those that are integrated out are drawn
        _, state = next(first.states(np.zeros((1, first.geometry.size)), np.random.default_rng(0)))
        effects = np.append(effects, state.effects[0, len(effects) :])
    surface = Surface(model, sample, correlate_levels(model.blocks, effects[None])[0])
    if not len(surface.free):
        return
    is_whole = not model.blocks and len(surface.free) == surface.space.is_sampled.sum()
    yield surface, effects, is_whole and sample is rows
    if is_rugged and model.groupings:
        effects = effects * np.concatenate(
            [np.full(block.size, not block.is_grouping) for block in model.blocks]
        )
        yield Surface(model, sample, correlate_levels(model.blocks, effects[None])[0]), effects, False


def _exact_modes(search: Multistart, first: Program | None) -> list[Mode]:
    """A geometry is fitted only to the maxima that matter."""
    model, space, modes = search.surface.model, search.surface.space, []
    for maximum in search.leading[:_MOST_MODES]:
        values = space.values_at(maximum.theta)
        program = (
            first if first and maximum.distance(first.geometry.centre) < 1 else fitted_program(model, values)
        )
        path: Path = "fast"
        if not program or maximum.distance(program.geometry.centre) > _APART**2:
            program, path = noncentred_program(model, "rough", values, maximum.sds)
        modes.append(Mode(program, path, values, maximum.log_mass, maximum.sds))
    return modes


def _mode_of(program: Program) -> Mode:
    """Over z the density is near a standard normal's, so its height stands for its mass."""
    log_mass = program.log_density(np.zeros((1, program.geometry.size)))[0]
    sds = program.space.unconstrain(program.normal_draws).std(axis=0)
    return Mode(program, "fast", program.centre.values[0], float(log_mass), sds)


def _is_near(mode: Mode, values: Array, sds: float = _APART) -> bool:
    assert mode.sds is not None
    here, there = mode.program.space.unconstrain(np.array([mode.values, values]))
    return bool((np.abs(there - here) <= sds * mode.sds)[mode.program.space.is_sampled].all())


def _few_matter(log_masses: Sequence[float], count: int) -> bool:
    """Whether the first `count` modes hold all but a thousandth of the mass."""
    return bool(softmax(log_masses)[count:].sum() < 1e-3)


def _with_shrinkage(model: Model, found: Sequence[Mode]) -> list[Mode]:
    """The stand-in's modes as those of the model. Its masses err by about the strain on its own priors."""
    coefficients, modes = model.prior.shrunken, []
    doubts = [strains(mode.program.model, mode.values)[coefficients].sum() for mode in found]
    for mode, doubt in zip(found, doubts, strict=True):
        if mode.sds is None or mode.log_mass + doubt + doubts[0] < found[0].log_mass - NEGLIGIBLE:
            continue
        values, sds = with_hyperparameters(model, mode.values), mode.sds.copy()
        # The scales multiply the coefficients, and so may start only as far off as those do.
        sds[hyperparameters(model)] = min(
            1.0, (sds[coefficients] / np.abs(values[coefficients])).min(initial=1)
        )
        sds[coefficients] /= model.prior.scales(values[None])[0, coefficients]
        log_mass = max(mode.log_mass, found[0].log_mass - NEGLIGIBLE)  # too doubtful to be ignored
        modes.append(Mode(*noncentred_program(model, "rough", values, sds), values, log_mass, sds))
    return modes
