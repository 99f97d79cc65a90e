"""Treatment contrasts give the pairs of a factor's levels unequal priors, and so unequal Bayes factors."""

from collections.abc import Collection

from bglm_cli.formula.deparse import label
from bglm_cli.model.model import Model


def unevenly_coded(model: Model, parameters: Collection[int]) -> list[str]:
    """The treatment-coded factors of three or more levels that lie behind these parameters."""
    found = set()
    for population in filter(None, (predictor.population for predictor in model.predictors.values())):
        design = population.fitted[1]
        terms = {term for term, i in zip(design.terms, population.slopes, strict=False) if i in parameters}
        for parts in (parts for parts in design.parts if tuple(part.node for part in parts) in terms):
            found |= {label(part.node) for part in parts if part.contrast == "treatment" and part.width > 1}
    return sorted(found)
