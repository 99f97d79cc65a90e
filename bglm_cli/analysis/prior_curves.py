"""Each prior beside the posterior that it became."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import inf

import numpy as np

from bglm_cli.analysis.density import density_curve
from bglm_cli.arrays import Array
from bglm_cli.model.model import Model
from bglm_cli.posterior.fit import Fit
from bglm_cli.priors.prior import Prior
from bglm_cli.terms.parameters import Quantity

PRIOR_DRAWS = 20_000
REACH = 1.0  # the most that is shown of a prior on either side, in widths of the posterior's curve

Curve = tuple[Array, Array]


@dataclass(frozen=True)
class PriorCurves:
    name: str
    text: str
    prior: Curve | None  # None if flat
    posterior: Curve


def stated_prior(model: Model, quantity: Quantity) -> Prior | None:
    """The prior set on this very quantity. An uncentred intercept, for one, only inherits its prior."""
    if quantity.kind == "imputed":
        return None
    if quantity.weights and len(quantity.weights) == 1:
        parameter = model.parameters[next(iter(quantity.weights))]
        return parameter.prior if parameter.name == quantity.name else None
    return quantity.marginal_prior


def bounds_of(model: Model, quantity: Quantity) -> tuple[float, float]:
    prior = stated_prior(model, quantity)
    if prior is None:
        return -inf, inf
    if prior.scale_by:  # only a bound of 0 carries over from the ratio
        return 0 if prior.lower >= 0 else -inf, 0 if prior.upper <= 0 else inf
    return prior.lower, prior.upper


def prior_curves(fit: Fit) -> Iterator[PriorCurves]:
    model, joint = fit.model, fit.model.prior
    # Ordering and shrinkage make a parameter's marginal prior other than its own, so it is simulated.
    entangled = {i for members in joint.ordered_sets for i in members}
    entangled |= {i for shrinkage in model.shrinkages for i in shrinkage.coefficients}
    simulated = None
    for quantity in model.quantities:
        prior = stated_prior(model, quantity)
        if prior is None or prior.constant is not None:
            continue
        name, draws = quantity.name, quantity.evaluate(fit.state.values)
        index = next(iter(quantity.weights or ()), -1)
        if index in joint.divisors:
            name, draws = f"{name} / {prior.scale_by}", draws / fit.state.values[:, joint.divisors[index]]
        posterior = density_curve(draws, prior.lower, prior.upper)
        if not len(posterior[0]):
            continue
        curve: Curve | None = None
        if not prior.is_flat and index not in entangled:
            grid = _grid(posterior[0], prior.quantile(np.array([0.005, 0.995])), prior)
            curve = grid, np.exp(prior.log_density(grid))
        elif not prior.is_flat:
            if simulated is None:
                simulated = joint.draw(PRIOR_DRAWS, np.random.default_rng(fit.seed))
            curve = _simulated_curve(simulated[:, index], posterior[0], prior)
        yield PriorCurves(name, prior.text, curve, posterior)


def _simulated_curve(draws: Array, posterior_grid: Array, prior: Prior) -> Curve | None:
    x, heights = density_curve(draws, prior.lower, prior.upper)
    if not len(x):
        return None
    grid = _grid(posterior_grid, x[[0, -1]], prior)
    return grid, np.interp(grid, x, heights, left=np.nan, right=np.nan)


def _grid(posterior_grid: Array, prior_ends: Array, prior: Prior) -> Array:
    """The posterior's range, widened towards the prior's as far as leaves the posterior legible."""
    low, high = posterior_grid[[0, -1]]
    reach = REACH * (high - low)
    first, last = np.clip(prior_ends, [low - reach, high], [low, high + reach])
    first = prior.lower if prior.lower >= first - 0.1 * reach else first
    return np.linspace(first, last, 401)[1:-1]
