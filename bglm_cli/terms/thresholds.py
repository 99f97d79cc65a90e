"""A family's vector of intercepts, such as the thresholds of an ordinal response."""

from collections.abc import Mapping, Sequence

import numpy as np

from bglm_cli.errors import InputError
from bglm_cli.families.dpars import VectorParameter
from bglm_cli.priors.keys import Key
from bglm_cli.terms.builder import ModelBuilder, Site
from bglm_cli.terms.parameters import Parameter, Quantity
from bglm_cli.terms.scope import joined
from bglm_cli.terms.variables import Ordered, Variable


def add_intercepts(
    vector: VectorParameter,
    starts: Sequence[float],
    uncentring: Mapping[int, float],
    site: Site,
    builder: ModelBuilder,
) -> tuple[int, ...]:
    """Adds a family's vector at centred predictors, and reports it at predictors of 0 too."""
    scope = site.scope
    stem = joined("Intercept", scope.label)
    parameters = []
    for number, start in enumerate(starts, 1):
        name = f"{stem}_centered[{number}]"
        keys = [Key(f"{stem}[{number}]", f"one of the {vector.name}"), *scope.class_keys("Intercept")]
        choice = builder.choose(name, keys, site.intercept_prior)
        prior = choice.scalar()
        is_free = prior.constant is None and np.isinf([prior.lower, prior.upper]).all() and not prior.scale_by
        if vector.is_ordered and not is_free:
            remedy = "Give a prior over the whole real line, such as normal(0, 3)."
            raise InputError(
                f"ordered {vector.name} cannot take '{prior.text}' as given", choice.where, remedy
            )
        parameters.append(Parameter(name, prior, float(start)))
    variable = (Ordered if vector.is_ordered else Variable)(
        name=f"{stem}_centered", parameters=tuple(parameters)
    )
    indices = builder.add_variable(variable, Quantity("", "centered", scope=scope)).indices
    for number, index in enumerate(indices, 1):
        reported = scope.name("b", f"Intercept[{number}]")
        builder.quantities.append(Quantity(reported, "intercept", {index: 1.0, **uncentring}, scope=scope))
    return indices
