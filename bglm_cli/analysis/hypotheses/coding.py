"""Treatment contrasts give the pairs of a factor's levels unequal priors, and so unequal Bayes factors."""

from collections.abc import Collection

import pandas as pd

from bglm_cli.data.expressions import evaluate
from bglm_cli.data.levels import as_factor
from bglm_cli.formula.deparse import label
from bglm_cli.model.model import Model


def unevenly_coded(model: Model, parameters: Collection[int]) -> list[str]:
    """The treatment-coded factors of three or more levels that lie behind these parameters."""
    found = []
    for predictor in model.predictors.values():
        if not (population := predictor.population):
            continue
        frame, design = population.fitted
        terms = {term for term, i in zip(design.terms, population.slopes, strict=False) if i in parameters}
        for term, node in [(each, factor) for each in terms for factor in each]:
            values = evaluate(node, frame, model.memory)
            if not (isinstance(values, pd.Series) and isinstance(values.dtype, pd.CategoricalDtype)):
                continue
            coding = model.encoder.contrasts.get(label(node)) or (
                "poly" if values.cat.ordered else "treatment"
            )
            levels = as_factor(values).cat.remove_unused_categories().cat.categories
            columns = [
                f":{name}:" for name, own in zip(design.names, design.terms, strict=True) if own == term
            ]
            has_all_levels = any(f":{label(node)}{levels[0]}:" in column for column in columns)
            if coding == "treatment" and len(levels) > 2 and not has_all_levels:
                found.append(label(node))
    return sorted(set(found))
