"""The thresholds of an ordinal response, which stand in for its intercept."""

from collections.abc import Mapping, Sequence
from math import lgamma

import numpy as np

from bglm_cli.errors import InputError
from bglm_cli.priors.keys import Key
from bglm_cli.priors.prior import Prior
from bglm_cli.terms.builder import ModelBuilder, Site
from bglm_cli.terms.parameters import Parameter, Quantity
from bglm_cli.terms.scope import joined


def add_thresholds(
    starts: Sequence[float], ordered: bool, uncentring: Mapping[int, float], site: Site, builder: ModelBuilder
) -> tuple[int, ...]:
    scope = site.scope
    stem = joined("Intercept", scope.label)
    indices = []
    for number, start in enumerate(starts, 1):
        name = f"{stem}_centered[{number}]"
        keys = [Key(f"{stem}[{number}]", "one threshold"), *scope.class_keys("Intercept")]
        choice = builder.choose(name, keys, site.intercept_prior)
        prior = choice.scalar()
        is_free = prior.constant is None and np.isinf([prior.lower, prior.upper]).all() and not prior.scale_by
        if ordered and not is_free:
            remedy = "Give a prior over the whole real line, such as normal(0, 3)."
            raise InputError(f"ordered thresholds cannot take '{prior.text}' as given", choice.where, remedy)
        parameter = Parameter(name, prior, float(start), follows=ordered and number > 1)
        indices.append(builder.add(parameter, Quantity(name, "centered", scope=scope)))
        reported = scope.name("b", f"Intercept[{number}]")
        builder.quantities.append(
            Quantity(reported, "intercept", {indices[-1]: 1.0, **uncentring}, scope=scope)
        )
    return tuple(indices)


def log_chance_of_order(priors: Sequence[Prior]) -> float:
    """log P(x1 < x2 < ...) under independent priors: what ordering takes from their mass."""
    if any(prior.is_flat for prior in priors):
        return 0.0
    if len({(prior.kernel, prior.arguments) for prior in priors}) == 1:
        return -lgamma(len(priors) + 1)
    # P(x1 < ... < xk < t) is the integral of P(x1 < ... < x(k-1) < s) dFk(s) up to t.
    shares = 1 / (1 + np.exp(np.linspace(-25, 25, 5001)))
    grid = np.unique(np.concatenate([prior.quantile(shares) for prior in priors]))
    below = priors[0].cdf(grid)
    for prior in priors[1:]:
        below = np.concatenate([[0], np.cumsum((below[1:] + below[:-1]) / 2 * np.diff(prior.cdf(grid)))])
    return float(np.log(below[-1]))
