"""A model without its shrinkage priors' hyperparameters, whose modes can be searched for.

The joint density of a horseshoe or R2D2 has no useful maxima. Independent Student t priors of the same
reach have the modes that matter: those where a coefficient, or another prior, gives way. Among many
coefficients they have far more, so a *pilot*, with wide normal priors, shows only where another gives way.
"""

from dataclasses import replace

import numpy as np

from bglm_cli.arrays import Array
from bglm_cli.model.model import Model
from bglm_cli.priors.kernels import NORMAL, STUDENT_T
from bglm_cli.priors.prior import Prior, fixed_at
from bglm_cli.program.coordinates.noncentred import starting_point
from bglm_cli.program.space import PILOT, Space

_DRAWS = 200


def hyperparameters(model: Model) -> list[int]:
    """Indices of the parameters that do nothing but scale those coefficients."""
    return [index for shrinkage in model.shrinkages for index in shrinkage.hyperparameters]


def pilot_prior(variance: float) -> Prior:
    """The normal prior of a shrunken coefficient in a pilot."""
    return Prior("normal", NORMAL, (0.0, variance**0.5), origin=PILOT)


def stand_in(model: Model, is_pilot: bool = False) -> Model:
    """The model with those Student t or normal priors; the model itself if it has no shrinkage."""
    if not model.shrinkages:
        return model
    space, rng = Space(model.prior), np.random.default_rng(0)
    usual = space.constrain(starting_point(model, space)[None])[0]
    values = usual.repeat(_DRAWS, axis=0)
    own = hyperparameters(model)
    for index in own:
        values[:, index] = model.parameters[index].prior.quantile(rng.random(_DRAWS))
    values[:, own] *= model.prior.scales(values)[:, own]
    # Nothing reads them in a pilot, and like priors are evaluated together.
    unread = replace(fixed_at(0.5), origin=PILOT)
    priors = {index: unread if is_pilot else fixed_at(float(usual[0, index])) for index in own}
    for shrinkage in model.shrinkages:
        typical, widest = np.quantile(shrinkage.all_scales(values), [0.75, 0.95]).tolist()
        arguments = (3.0, 0.0, typical)
        priors |= dict.fromkeys(shrinkage.sds, Prior("student_t", STUDENT_T, arguments, lower=0.0))
        each = pilot_prior(widest**2) if is_pilot else Prior("student_t", STUDENT_T, arguments)
        priors |= {index: each for index in shrinkage.coefficients if space.is_sampled[index]}
    return replace(model.with_priors(priors), shrinkages=())


def with_hyperparameters(model: Model, values: Array) -> Array:
    """The stand-in's (P,) values, with the hyperparameters at their most probable given the rest."""
    from scipy.optimize import minimize

    space, own, coefficients = Space(model.prior), hyperparameters(model), model.prior.shrunken
    theta = space.unconstrain(values[None])
    moves = np.vstack([np.zeros(len(own)), 1e-6 * np.eye(len(own))])

    def filled(hyper: Array) -> Array:
        points = theta.repeat(len(hyper), axis=0)
        points[:, own] = hyper
        found = space.constrain(points)[0]
        found[:, coefficients] = values[coefficients]
        return found

    def loss(hyper: Array) -> tuple[float, Array]:
        log_prior = space.log_prior(space.unconstrain(filled(hyper + moves)))
        # A logarithm tames the first steps, from scales that may be far too small.
        found = -np.arcsinh(log_prior / 1e3) * 1e3
        return float(found[0]), (found[1:] - found[0]) / 1e-6

    bounds = [(start - 30, start + 30) for start in theta[0, own]]
    return filled(minimize(loss, theta[0, own], jac=True, bounds=bounds, options={"maxiter": 200}).x[None])[0]
