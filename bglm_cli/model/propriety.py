"""Refusing, before sampling, parameters that neither the data nor a prior can hold."""

from collections.abc import Iterator, Sequence
from math import inf

import numpy as np

from bglm_cli.arrays import Array
from bglm_cli.errors import InputError, listing, setting
from bglm_cli.families.outcome import OBSERVED, Outcome
from bglm_cli.model.model import Model
from bglm_cli.model.rows import Rows
from bglm_cli.model.separation import aliased_columns, separating_direction
from bglm_cli.model.submodel import Submodel
from bglm_cli.priors.kernels import STUDENT_T
from bglm_cli.terms.columns import Columns
from bglm_cli.terms.groups import GroupColumns
from bglm_cli.terms.measurement import TrueValues
from bglm_cli.terms.nonlinear import predictor_keys
from bglm_cli.terms.parameters import Parameter
from bglm_cli.terms.products import Product

_FAR = 30.0  # on a probability's link scale
_MOST_MARGIN_CELLS = 5e7

Margins = tuple[Array, Array, Array]  # the matrix; its columns' parameters; which of those are intercepts


def check_propriety(model: Model) -> list[str]:
    """Raises for an improper posterior; returns notes on aliased columns that priors alone identify."""
    notes: list[str] = []
    for submodel in model.submodels:
        weights = model.rows.outcomes[submodel.name].weights
        counted = slice(None) if weights is None else weights > 0
        for dpar, expression in submodel.predicted.items():
            for key in dict.fromkeys(predictor_keys(expression)):
                columns = model.rows.predictors[key]
                matrix = columns.matrix[counted]
                notes += _check_aliasing(model, matrix, columns.coefficients)
                _check_flat_sds(model, columns)
                if key == expression and (escapes := _escapes(model, submodel, dpar)) is not None:
                    _check_separation(
                        model, (matrix, columns.coefficients, _is_ones(matrix)), escapes[counted]
                    )
        notes += _check_weighted_true_values(model, submodel)
        if submodel.vectors:
            notes += _check_thresholds(model, submodel, model.rows.take(counted))
        if model.prior.flat and (margins := _category_margins(submodel, model.rows.take(counted))):
            _check_separation(model, margins, np.ones(len(margins[0])))
    return notes


def _check_weighted_true_values(model: Model, submodel: Submodel) -> Iterator[str]:
    """A row whose true value can fit it exactly has the likelihood sigma^(1 - weight) near sigma = 0."""
    outcome, key = model.rows.outcomes[submodel.name], submodel.predicted.get("mu")
    if outcome.weights is None or outcome.se is not None or "sigma" not in submodel.scalars:
        return
    is_fitted_exactly = outcome.is_latent.copy()
    for each in model.rows.predictors[key].specials if isinstance(key, str) else ():
        if isinstance(each, Product) and any(isinstance(own.table, TrueValues) for own in each.lookups):
            is_fitted_exactly |= each.covariate != 0
    counted, sigma = outcome.weights > 0, model.parameters[submodel.scalars["sigma"]]
    if sigma.prior.constant is not None or sigma.prior.lower > 0 or not is_fitted_exactly[counted].all():
        return
    near_zero, total = np.array([1e-50, 1e-100]), outcome.weights.sum()
    larger, smaller = sigma.prior.log_density(near_zero) + (1 + counted.sum() - total) * np.log(near_zero)
    if smaller > larger:
        yield (
            f"The weights of {submodel.name} add up to {total:g} in {counted.sum()} rows, each of which its "
            f"true value can fit exactly. The posterior is therefore improper at {sigma.name} = 0. Scale the "
            f"weights to a mean of 1, repeat the rows that they count, or give {sigma.name} a lower bound."
        )


def _check_thresholds(model: Model, submodel: Submodel, rows: Rows) -> Iterator[str]:
    """Columns that repeat what each stratum's thresholds do, or that stand both inside cs() and outside."""
    key, strata = submodel.predicted["mu"], rows.outcomes[submodel.name].strata
    specific = submodel.response.family.specific
    if not isinstance(key, str) or (strata is None and not specific):
        return
    shared = rows.predictors[key]
    if aliased_columns(shared.matrix).any():  # which has been told
        return
    if specific:
        both = shared + rows.predictors[str(submodel.predicted[specific[0]])]
        yield from _check_aliasing(model, both.matrix - both.matrix.mean(axis=0), both.coefficients)
    elif strata is not None:
        _, firsts, places = np.unique(strata, return_index=True, return_inverse=True)
        within = shared.matrix - shared.matrix[firsts[places]]
        if len(aliased := shared.coefficients[aliased_columns(within)]):
            names = listing(model.parameters[index].name for index in aliased)
            yield f"The columns of {names} are aliased with the strata: only their priors tell them apart."


def _is_ones(matrix: Array) -> Array:
    return (matrix.min(axis=0, initial=1) == 1) & (matrix.max(axis=0, initial=1) == 1)


def _category_margins(submodel: Submodel, rows: Rows) -> Margins | None:
    """Those of the family, if it has any and the formula is linear."""
    names = [dpar.name for dpar in submodel.response.dpars if dpar.is_mean]
    keys = [submodel.predicted[name] for name in (*names, *submodel.response.family.specific)]
    means = [rows.predictors[key] for key in keys if isinstance(key, str)]
    if len(means) < len(keys):
        return None
    designs, outcome = [mean.matrix for mean in means], rows.outcomes[submodel.name]
    if (matrix := submodel.response.family.margins(designs, outcome, _MOST_MARGIN_CELLS)) is None:
        return None
    own = np.array([index for vector in submodel.vectors.values() for index in vector.indices], dtype=int)
    for vector in submodel.vectors.values():  # from the thresholds to their parameters
        others, thresholds = np.hsplit(matrix, [-len(vector.matrix)])
        matrix = np.hstack([others, thresholds @ vector.matrix])
    is_intercept = np.concatenate([*map(_is_ones, designs), np.ones(len(own), dtype=bool)])
    return matrix, np.concatenate([*(mean.coefficients for mean in means), own]), is_intercept


def check_residual_variation(model: Model) -> None:
    """Refuse a continuous response that only repeats within groups: the residual SD would fall to zero."""
    for submodel in model.submodels:
        outcome, mean = model.rows.outcomes[submodel.name], submodel.predicted.get("mu")
        if mean is None or outcome.se is not None or not _has_free_dispersion(model, submodel):
            continue
        point_masses = submodel.response.family.support.atoms
        counted = ~np.isnan(outcome.y) & ~np.isin(outcome.y, point_masses)
        if outcome.weights is not None:
            counted &= outcome.weights > 0
        own = outcome.take(counted)
        parts = (part for key in predictor_keys(mean) for part in model.rows.predictors[key].effects)
        for part in parts:
            if (
                isinstance(part, GroupColumns)
                and part.block.one_level_per_row
                and _only_repeats(own, part.take(counted))
            ):
                group = part.block.label
                raise InputError(
                    f"{submodel.name} only repeats one value within each level of '{group}', "
                    "so no residual variation is left to estimate.",
                    submodel.outline.formula.where,
                    f"Keep one row for each level of '{group}' and remove its group term, "
                    "or use a response that was measured on each row.",
                )


def _only_repeats(outcome: Outcome, part: GroupColumns) -> bool:
    """Whether a group's intercept could fit each of its rows exactly, and some group has several."""
    by_level = np.zeros(len(part.block.levels))
    by_level[part.codes] = outcome.y
    if (by_level[part.codes] != outcome.y).any() or len(np.unique(outcome.y)) < 2:
        return False
    exact = part.codes if outcome.censoring is None else part.codes[outcome.censoring == OBSERVED]
    intercept = part.covariates @ np.linalg.lstsq(part.covariates, np.ones(len(outcome)))[0]
    return len(np.unique(exact)) < len(exact) and np.allclose(intercept, 1)


def _has_free_dispersion(model: Model, submodel: Submodel) -> bool:
    """Whether the density of a continuous response can grow without bound around its mean."""
    if submodel.response.family.discrete:
        return False
    for name in ("sigma", "shape", "phi", "kappa"):
        if name in submodel.scalars:
            prior = model.parameters[submodel.scalars[name]].prior
            return prior.constant is None and (prior.lower <= 0 if name == "sigma" else prior.upper == inf)
        if name in submodel.predicted:
            return True
    return False


def prior_example(model: Model, flat: Sequence[Parameter]) -> str:
    """A remedy's line that gives the first of these parameters, and its like, a weak proper prior."""
    return setting(f"priors.{model.prior_key(flat)}", f"normal(0, {2.5 * flat[0].unit:.2g})")


def _refuse(model: Model, problem: str, indices: Array, other_remedy: str) -> InputError:
    unheld = [model.parameters[index] for index in indices]
    remedy = f"Give a proper prior, such as {prior_example(model, unheld)}, {other_remedy}"
    return InputError(problem.format(listing(p.name for p in unheld)), model.spec.where("formula"), remedy)


def _check_aliasing(model: Model, matrix: Array, coefficients: Array) -> Iterator[str]:
    priors = [model.parameters[index].prior for index in coefficients]
    is_free = np.array([prior.constant is None for prior in priors], dtype=bool)
    aliased = coefficients[is_free][aliased_columns(matrix if is_free.all() else matrix[:, is_free])]
    if not len(aliased):
        return
    is_flat = np.array([prior.is_flat for prior in priors])
    if len(unheld := coefficients[is_flat][aliased_columns(matrix[:, is_flat])]):
        problem = (
            "the columns of {} are constant or can be made from one another, "
            "so under flat priors the posterior is improper"
        )
        raise _refuse(model, problem, unheld, "or remove a term.")
    names = listing(model.parameters[index].name for index in aliased)
    yield f"The columns of {names} are aliased: only their priors tell these coefficients apart."


def _check_flat_sds(model: Model, columns: Columns) -> None:
    """The likelihood falls as sd^-k, where k counts the levels that flat coefficients cannot stand in for."""
    is_flat = np.array([model.parameters[i].prior.is_flat for i in columns.coefficients], dtype=bool)
    parts = [part for part in (*columns.effects, *columns.specials) if isinstance(part, GroupColumns)]
    for block in {part.block.label: part.block for part in parts}.values():
        own = [part for part in parts if part.block is block]
        for position in {position for part in own for position in part.positions}:
            for stratum, index in enumerate(block.coefficients[position].sds):
                sd = model.parameters[index]
                if sd.prior.is_flat and _has_few_levels(columns.matrix[:, is_flat], own, position, stratum):
                    raise InputError(
                        f"{block.label} has too few levels, beyond what the coefficients already tell apart, "
                        f"so under a flat prior on {sd.name} the posterior is improper",
                        model.spec.where("priors", sd.prior.origin.removeprefix("priors.")),
                        "Give the SD a proper prior, or leave it at its default.",
                    )


def _has_few_levels(flat: Array, parts: Sequence[GroupColumns], position: int, stratum: int) -> bool:
    """Whether one coefficient's effects in a stratum add at most one dimension to the columns `flat`."""
    parts = [part for part in parts if position in part.positions]
    masks = [np.full(len(flat), True) if part.strata is None else part.strata == stratum for part in parts]
    levels = np.unique(np.concatenate([part.codes[mask] for part, mask in zip(parts, masks, strict=True)]))
    if len(levels) > flat.shape[1] + 1:
        return False
    loadings = sum(
        (part.codes[:, None] == levels) * part.covariates[:, [part.positions.index(position)]]
        for part in parts
    )
    both = np.column_stack([flat, loadings])
    return bool(np.linalg.matrix_rank(both / np.maximum(abs(both).max(axis=0), 1e-300)) <= flat.shape[1] + 1)


def _escapes(model: Model, submodel: Submodel, dpar_name: str) -> Array | None:
    """Per row: +1 or -1 if its likelihood holds up as the predictor runs off that way, NaN if both ways."""
    outcome = model.rows.outcomes[submodel.name]
    dpar = next(dpar for dpar in submodel.response.dpars if dpar.name == dpar_name)
    if dpar.is_mean:
        return submodel.response.escapes(outcome) if dpar_name == "mu" else None
    if (dpar.lower, dpar.upper) != (0, 1) or submodel.response.link(dpar_name).name != "logit":
        return None
    starts = submodel.response.start(outcome)
    values = np.array([[p.start or 0.0 for p in model.parameters]] * 4)
    linear = {key: np.zeros((4, len(outcome))) for key in model.predictors}
    for name, key in submodel.predicted.items():
        if isinstance(key, str):
            linear[key] += submodel.response.link(name).forward(np.asarray(starts[name]))
    linear[str(submodel.predicted[dpar_name])] = np.outer([-1, -0.5, 0.5, 1], np.full(len(outcome), _FAR))
    with np.errstate(all="ignore"):
        density = submodel.response.log_likelihood(outcome, submodel.values(values, linear))
    down, up = density[0] > density[1] - 1, density[3] > density[2] - 1
    return np.where(down & up, np.nan, up.astype(float) - down)


def _check_separation(model: Model, margins: Margins, escapes: Array) -> None:
    matrix, coefficients, is_intercept = margins
    priors = [model.parameters[index].prior for index in coefficients]
    is_flat = np.array([prior.is_flat for prior in priors], dtype=bool)
    # A heavy-tailed intercept follows flat slopes wherever they go: they then have no finite mean or SD.
    follows = is_intercept & np.array([prior.kernel is STUDENT_T for prior in priors], dtype=bool)
    free = np.flatnonzero(is_flat | follows)
    informative = ~np.isnan(escapes)
    if not is_flat.any() or not escapes.any():
        return
    signs = [(priors[k].lower == -inf, priors[k].upper == inf) for k in free]
    direction = separating_direction(matrix[informative][:, free], escapes[informative], signs)
    if len(unheld := coefficients[free[(direction != 0) & is_flat[free]]]):
        problem = (
            "the columns of {} predict some outcomes perfectly (separation), "
            "so under flat priors the posterior is improper or has no finite SD"
        )
        raise _refuse(model, problem, unheld, "or set `default_priors: rstanarm`.")
