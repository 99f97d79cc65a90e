"""The thresholds of an ordinal response, which stand in for its intercept."""

from collections.abc import Mapping, Sequence

import numpy as np

from bglm_cli.errors import InputError
from bglm_cli.priors.keys import Key
from bglm_cli.terms.builder import ModelBuilder, Site
from bglm_cli.terms.parameters import Parameter, Quantity
from bglm_cli.terms.scope import joined
from bglm_cli.terms.variables import Ordered, Variable


def add_thresholds(
    starts: Sequence[float], ordered: bool, uncentring: Mapping[int, float], site: Site, builder: ModelBuilder
) -> tuple[int, ...]:
    """Adds the thresholds at centred predictors, and reports them at predictors of 0 too."""
    scope = site.scope
    stem = joined("Intercept", scope.label)
    parameters = []
    for number, start in enumerate(starts, 1):
        name = f"{stem}_centered[{number}]"
        keys = [Key(f"{stem}[{number}]", "one threshold"), *scope.class_keys("Intercept")]
        choice = builder.choose(name, keys, site.intercept_prior)
        prior = choice.scalar()
        is_free = prior.constant is None and np.isinf([prior.lower, prior.upper]).all() and not prior.scale_by
        if ordered and not is_free:
            remedy = "Give a prior over the whole real line, such as normal(0, 3)."
            raise InputError(f"ordered thresholds cannot take '{prior.text}' as given", choice.where, remedy)
        parameters.append(Parameter(name, prior, float(start)))
    vector = (Ordered if ordered else Variable)(name=f"{stem}_centered", parameters=tuple(parameters))
    indices = builder.add_variable(vector, Quantity("", "centered", scope=scope)).indices
    for number, index in enumerate(indices, 1):
        reported = scope.name("b", f"Intercept[{number}]")
        builder.quantities.append(Quantity(reported, "intercept", {index: 1.0, **uncentring}, scope=scope))
    return indices
