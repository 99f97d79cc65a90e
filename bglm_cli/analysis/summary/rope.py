"""Regions of practical equivalence: those that a spec declares, and defaults that do not depend on units."""

import numpy as np

from bglm_cli.errors import InputError, suggest
from bglm_cli.families.links import Link
from bglm_cli.model.model import Model
from bglm_cli.model.submodel import Submodel
from bglm_cli.terms.parameters import Quantity
from bglm_cli.terms.scope import Scope

Rope = tuple[float, float]

# A tenth of the SD of the link's latent error; on the log scale, a change of about 10%.
HALF_WIDTHS = {"logit": 0.18, "probit": 0.1, "probit_approx": 0.1, "cloglog": 0.128, "log": 0.1}


def ropes(model: Model) -> dict[str, Rope]:
    """By parameter name. Only the coefficients of a mean's predictors have a default."""
    widths = {submodel.name: _half_width(model, submodel) for submodel in model.submodels}
    defaults = {}
    for quantity in model.quantities:
        unit, scope = _unit(quantity), quantity.scope
        if unit and scope and (width := widths[submodel_of(model, scope).name]):
            defaults[quantity.name] = (-width / unit, width / unit)
    return defaults | declared_ropes(model)


def declared_ropes(model: Model) -> dict[str, Rope]:
    found = {}
    if model.spec.summary.rope:
        names = [quantity.name for quantity in model.quantities]
        known = {*names, *(name for block in model.blocks for name in block.effect_names)}
    for key, limits in model.spec.summary.rope.items():
        name = key if key in known else f"b_{key}"
        if name not in known:
            where = model.spec.where("summary", "rope", key)
            short = [name.removeprefix("b_") for name in names]
            raise InputError(f"The ROPE for '{key}' matches no parameter.", where, suggest(key, short))
        found[name] = limits
    return found


def submodel_of(model: Model, scope: Scope) -> Submodel:
    return next((each for each in model.submodels if each.name == scope.response), model.submodels[0])


def link_of(model: Model, scope: Scope) -> Link:
    """The link on whose scale a predictor's coefficients are."""
    response = submodel_of(model, scope).response
    return response.family.link if scope.is_mean else response.link(scope.dpar)


def _unit(quantity: Quantity) -> float | None:
    """The change in a predictor to which the region refers."""
    if quantity.kind != "b" or not (quantity.covariate and quantity.scope and quantity.scope.is_mean):
        return None
    return 1.0 if quantity.covariate.is_contrast else quantity.covariate.sd


def _half_width(model: Model, submodel: Submodel) -> float | None:
    family, outcome = submodel.response.family, model.rows.outcomes[submodel.name]
    if family.link.name != "identity":
        return HALF_WIDTHS.get(family.link.name)
    y = outcome.y if outcome.trials is None else outcome.y / np.maximum(outcome.trials, 1)
    y = np.log(y[y > 0]) if family.on_log_scale else y[~np.isnan(y)]
    return 0.1 * float(y.std(ddof=1)) if len(y) > 1 else None
