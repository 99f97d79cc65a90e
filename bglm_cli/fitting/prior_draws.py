"""Draws from the prior: exact and independent, with no sampler."""

import numpy as np

from bglm_cli.errors import InputError, listing
from bglm_cli.model.model import Model
from bglm_cli.model.propriety import prior_example
from bglm_cli.posterior.fit import Draws, Fit
from bglm_cli.spec.schema import SamplerSpec
from bglm_cli.terms.blocks import draw_effects


def refuse_flat_priors(model: Model) -> None:
    """Raise InputError if some prior is improper, so that nothing can be drawn from it."""
    if flat := model.prior.flat:
        raise InputError(
            f"nothing can be drawn from the flat prior of {listing(p.name for p in flat)}",
            model.spec.where("priors"),
            f"Set a proper prior, such as {prior_example(model, flat)}, or set `default_priors: rstanarm`.",
        )


def draw_prior(model: Model, sampler: SamplerSpec) -> Fit:
    """A fit whose draws come from the prior, in the shape that the sampler would give."""
    refuse_flat_priors(model)
    if any(parameter.is_datum for parameter in model.parameters):
        remedy = "Check the priors on the complete rows, with the mi() terms written as ordinary ones."
        raise InputError("a model that imputes with mi() has no draws from its prior alone", remedy=remedy)
    rng, shape = np.random.default_rng([sampler.seed, 2]), (sampler.chains, sampler.draws)
    values = model.prior.draw(sampler.chains * sampler.draws, rng)
    effects = draw_effects(model.blocks, values, rng)
    return Fit(model, sampler, Draws(values.reshape(*shape, -1), effects.T.reshape(model.n_effects, *shape)))
