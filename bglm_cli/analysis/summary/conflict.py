"""Priors that the data contradict."""

from collections.abc import Iterator

import numpy as np
from scipy.special import ndtri

from bglm_cli.arrays import Array
from bglm_cli.model.model import Model
from bglm_cli.posterior.fit import Fit
from bglm_cli.priors.prior import Prior

SURPRISE = 3.0  # standard deviations
LEAST_LEARNED = 0.1  # share of the prior's variance: below it, Monte Carlo error would pass for conflict
MOST_DRAWS = 1000
ADVICE = "Check its units, and that it says what you meant."


def prior_conflicts(fit: Fit) -> dict[str, str]:
    """A message for each parameter of a posterior whose prior and data disagree."""
    model = fit.model
    values = fit.state.values[:: max(1, len(fit.state) // MOST_DRAWS)]
    unscaled = values / model.prior.scales(values)
    # The heavy tails of a shrinkage prior are there for signals, and a level density has no tail at all.
    exempt, natural = set(model.prior.shrinkage_parts), model.prior.natural_log_densities(values)
    for variable in (each for each in model.variables if each.has_joint_prior):
        if np.ptp(natural[:, variable.indices].sum(axis=1)) < 1e-6:
            exempt.update(variable.indices)
    found = {}
    for index, parameter in enumerate(model.parameters):
        prior = parameter.prior
        if prior.kernel and index not in exempt and _is_surprising(prior, unscaled[:, index]):
            found[parameter.name] = (
                f"The prior {prior.text} of {parameter.name} conflicts with the data, which pull it far into "
                f"the prior's tail, to {np.median(values[:, index]):.3g}. {ADVICE}"
            )
    return found | dict(_misplaced_intercepts(model))


def _is_surprising(prior: Prior, draws: Array) -> bool:
    """Where the prior is N(0, 1), a posterior N(m, v) means data m / sqrt(1 - v) predictive SDs out."""
    scores = ndtri(np.clip(prior.cdf(draws), 1e-12, 1 - 1e-12))
    is_far = abs(scores.mean()) > SURPRISE * np.sqrt(max(1 - scores.var(), LEAST_LEARNED))
    return bool(is_far) and _is_in_tail(prior, float(np.median(draws)))


def _is_in_tail(prior: Prior, value: float) -> bool:
    """An SD near zero is at the far end of a half-normal prior, but where that prior is densest."""
    return bool(prior.log_density(value) < prior.log_density(prior.quantile(0.5)) - 1)


def _misplaced_intercepts(model: Model) -> Iterator[tuple[str, str]]:
    """A tight prior far from the response's mean inflates sigma instead of moving, so the draws hide it."""
    for submodel in model.submodels:
        form = submodel.response.gaussian_form(model.rows.outcomes[submodel.name])
        key = submodel.predicted.get("mu")
        if form is None or not isinstance(key, str) or model.rows.predictors[key].specials:
            continue
        population, offset = model.predictors[key].population, model.rows.predictors[key].offset
        if not (population and population.has_ones and population.centres is not None):
            continue
        parameter = model.parameters[population.coefficients[0]]
        prior, y = parameter.prior, form.y - (0 if offset is None else offset)
        if not prior.kernel or prior.scale_by:
            continue
        mean, spread = np.nanmean(y), np.nanstd(y)
        scores = ndtri(prior.cdf(np.array([mean - spread, mean + spread])))
        if scores[0] > SURPRISE or scores[1] < -SURPRISE:
            yield (
                parameter.name,
                f"The prior {prior.text} of {parameter.name} conflicts with the data: it is the intercept at "
                f"centred predictors, so near the response's mean, which is {mean:.3g}. {ADVICE}",
            )
