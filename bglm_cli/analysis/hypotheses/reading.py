"""Which hypotheses to test. All of this needs the model alone, so mistakes show before any sampling."""

from collections.abc import Sequence

from bglm_cli.analysis.hypotheses.names import Vocabulary
from bglm_cli.analysis.hypotheses.statement import Statement, read_statement
from bglm_cli.errors import InputError, Where
from bglm_cli.model.model import Model
from bglm_cli.spec.schema import HypothesisSpec


def declared_hypotheses(model: Model) -> list[Statement]:
    spec, vocabulary = model.spec, Vocabulary(model)
    return [
        read_statement(hypothesis, vocabulary, spec.where("hypotheses", index, "test"))
        for index, hypothesis in enumerate(spec.hypotheses)
    ]


def given_hypotheses(model: Model, tests: Sequence[str]) -> list[Statement]:
    if not all(text.strip() for text in tests):
        raise InputError("A hypothesis is empty.", remedy="Write a statement in quotes, such as 'x > 0'.")
    vocabulary = Vocabulary(model)
    return [
        read_statement(HypothesisSpec(test=text), vocabulary, Where(key=f"hypothesis {number}"))
        for number, text in enumerate(tests, 1)
    ]


def coefficients_against_zero(model: Model) -> list[Statement]:
    names = [quantity.name for quantity in model.quantities if quantity.kind in ("intercept", "b")]
    return given_hypotheses(model, [f"{name} = 0" for name in names])
