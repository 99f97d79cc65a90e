"""What the symbols of a model's equations mean, and what the equations leave unsaid."""

from collections.abc import Iterator

from bglm_cli.analysis.equations import GREEK, used_dpars
from bglm_cli.analysis.wording import in_words
from bglm_cli.formula.deparse import deparse
from bglm_cli.formula.syntax import Call
from bglm_cli.formula.walk import walk
from bglm_cli.model.model import Model
from bglm_cli.model.submodel import Submodel

_SPECIAL_TERMS = {
    "mo": "mo(x) rises from 0 at the lowest category to the number of steps, in the shares simo.",
    "me": "me(x, se) is the true value behind a noisy x. True values are normal, with meanme and sdme.",
    "mi": "mi(x) is x, or its imputed value where it is missing.",
    "s": "s(x) is a penalised spline: a linear part (bs), and bends that are normal with the SD sds.",
    "ar": "ar() is the residuals of the rows just before in the series, each times its coefficient ar[k].",
}


def equation_notes(model: Model) -> Iterator[str]:
    yield "; ".join(dict.fromkeys(_symbols(model))) + "."
    if related := [block.label for block in model.blocks if block.is_grouping and block.mixing is not None]:
        yield f"The levels of {in_words(related)} are not independent: they covary as in the matrix given."
    yield from dict.fromkeys(note for submodel in model.submodels for note in _response_notes(submodel))


def _symbols(model: Model) -> Iterator[str]:
    groupings = [block for block in model.blocks if block.is_grouping]
    yield "i counts rows" + " and j the levels of a grouping" * bool(groupings)
    for submodel in model.submodels:
        of_response = f" of {submodel.name}" * (len(model.submodels) > 1)
        for dpar in used_dpars(submodel):
            yield f"{GREEK.get('mu' if dpar.is_mean else dpar.name, dpar.name)}{of_response}: {dpar.meaning}"
        if submodel.thresholds:
            yield "τ: the thresholds, which the tables call b_Intercept[k]"
    has_products = any(quantity.name.startswith("bsp_") for quantity in model.quantities)
    yield "b: population-level coefficients" + " (bsp in the tables, for special terms)" * has_products
    if groupings:
        yield "r: group effects"
    if any(index >= 0 for block in groupings for index in block.partials):
        yield "R: their correlations (cor)"
    if len(model.likelihoods) < len(model.submodels):
        yield "Σ: the residual covariance, made of each response's σ and their correlations (rescor)"


def _response_notes(submodel: Submodel) -> Iterator[str]:
    given, outline, name = submodel.response.additions, submodel.outline, submodel.name
    if node := given.argument("cens"):
        yield f"A row that {deparse(node)} marks as censored counts by the chance of its range of {name}."
    if node := given.argument("weights"):
        scaled = ", scaled to a mean of 1" * given.flag("weights", "scale")
        yield f"Each row's likelihood of {name} is raised to the power {deparse(node)}{scaled}."
    if submodel.response.imputes:
        yield f"Missing values of {name} are parameters of the model."
    for formula in (outline.formula, *outline.dpars.values(), *outline.nlpars.values()):
        calls = (node.function for node in walk(formula.right) if isinstance(node, Call))
        yield from (_SPECIAL_TERMS[function] for function in calls if function in _SPECIAL_TERMS)
