"""The conditional effects shown when a spec declares none: one for each term and interaction."""

from collections.abc import Iterator

from bglm_cli.analysis.effects.columns import (
    Lineage,
    is_factor,
    label_columns,
    predictor_columns,
    right_sides,
    term_columns,
)
from bglm_cli.data.levels import as_factor
from bglm_cli.model.model import Model
from bglm_cli.model.submodel import Submodel
from bglm_cli.spec.effects import OVERALL, EffectSpec
from bglm_cli.terms.nonlinear import data_variables

MOST_COLUMNS = 3  # an axis, colours and panels


def default_effects(model: Model) -> dict[str, EffectSpec]:
    """As in brms, other factors are at their first level and other numbers at their mean."""
    effects, frame, labels = {}, model.dataset.frame, label_columns(model)
    for submodel in model.submodels:
        free, _ = Lineage(model).resolve(predictor_columns(submodel))
        firsts = {
            name: frame[name].dropna().sort_values().iloc[:1]
            for name in free
            if is_factor(frame[name], labels)
        }
        response = submodel.name if len(model.submodels) > 1 else None
        for dpar, columns in list(_terms(model, submodel, free)) or [(None, [OVERALL])]:
            first, *others = sorted(columns, key=lambda name: name in firsts)
            at = {
                name: (str(as_factor(value).iloc[0]) if name in labels else float(value.iloc[0]),)
                for name, value in firsts.items()
                if name not in columns
            }
            title = " ".join(
                filter(None, (response, dpar, "mean" if first == OVERALL else ":".join(columns)))
            )
            effects[title] = EffectSpec(means=(first,), by=tuple(others), at=at, dpar=dpar, response=response)
    return effects


def _terms(model: Model, submodel: Submodel, free: list[str]) -> Iterator[tuple[str | None, list[str]]]:
    lineage, outline = Lineage(model), submodel.outline
    plain = data_variables(outline.formula.right, outline.nlpars) if outline.nlpars else ()
    terms: list[tuple[str | None, tuple[str, ...]]] = [(None, (name,)) for name in plain]
    for dpar, right in right_sides(submodel):
        for term in map(term_columns, right.terms):
            terms.append((dpar, term))
            if outline.nlpars and not dpar:  # a term of a non-linear parameter reshapes the whole curve
                terms += [(None, (name, *term)) for name in plain]
    seen = set()
    for dpar, term in terms:
        sources = (
            own for name in term for own in ([name] if name in free else free) if own in lineage.family(name)
        )
        columns = list(dict.fromkeys(sources))
        if 0 < len(columns) <= MOST_COLUMNS and (dpar, frozenset(columns)) not in seen:
            seen.add((dpar, frozenset(columns)))
            yield dpar, columns
