"""What the fuzzer and the property tests feed. A target takes any text, and returns or raises InputError.

To add one, write a function of the text and put it in TARGETS, with a few valid inputs in SEEDS.
"""

import json
import warnings
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from bglm_cli.analysis.hypotheses.expression import LinearForm
from bglm_cli.analysis.hypotheses.names import Vocabulary
from bglm_cli.analysis.hypotheses.null import NoBayesFactor, read_null
from bglm_cli.analysis.hypotheses.statement import holds, read_statement
from bglm_cli.data.dataset import Dataset
from bglm_cli.data.design import design_matrix
from bglm_cli.data.encoder_state import EncoderState
from bglm_cli.data.evaluator import FUNCTIONS
from bglm_cli.data.expressions import constant, evaluate, numbers
from bglm_cli.data.grouping import group_codes
from bglm_cli.data.smooths import smooth_basis
from bglm_cli.errors import InputError, Where
from bglm_cli.families.registry import parse_family
from bglm_cli.formula.deparse import deparse
from bglm_cli.formula.formulas import parse_formula
from bglm_cli.formula.parser import parse
from bglm_cli.formula.syntax import Call
from bglm_cli.formula.terms import expand
from bglm_cli.model.build import build_model
from bglm_cli.priors.distributions import read_prior, widened
from bglm_cli.spec.load import spec_from_mapping
from bglm_cli.spec.schema import HypothesisSpec

WHERE = Where("spec.yaml", 3)
TABLE = pd.DataFrame(
    {
        "x": np.linspace(-2, 9, 12),
        "z": np.arange(12.0) % 5,
        "m": [1.0, np.nan, 1e300] * 4,
        "g": pd.Categorical(["a", "b", "c"] * 4),
        "o": pd.Categorical(["1", "2"] * 6, ordered=True),
        "l": pd.array([True, True, False, None] * 3, "boolean"),
    }
)


def syntax(text):
    printed = deparse(parse(text, WHERE))
    assert deparse(parse(printed, WHERE)) == printed


def expression(text):
    node, learned = parse(text, WHERE), EncoderState()
    whole = evaluate(node, TABLE, learned)
    assert not np.isinf(pd.DataFrame(whole).select_dtypes(float)).any(axis=None)
    alone = evaluate(
        node,
        TABLE.iloc[2:3],
        EncoderState.from_json(json.loads(json.dumps(learned.to_json(), allow_nan=False))),
    )
    assert alone.isna().to_numpy().tolist() == whole.iloc[2:3].isna().to_numpy().tolist()


def literal(text):
    assert isinstance(constant(parse(text, WHERE)), float | str | bool | list)


def formula(text):
    _encode(expand(parse_formula(text, WHERE).right), EncoderState())


def _encode(side, learned):
    smooths = [term for term in side.terms if isinstance(term[0], Call) and term[0].function == "s"]
    for term in smooths:
        assert all(np.isfinite(curve.penalised).all() for curve in smooth_basis(term[0], TABLE, learned))
    plain = [term for term in side.terms if term not in smooths]
    design = design_matrix(plain, side.intercept, TABLE, learned, {"g": "sum"})
    assert design.matrix.shape == (len(TABLE), len(set(design.names))) and np.isfinite(design.matrix).all()
    for offset in side.offsets:
        assert np.isfinite(numbers(offset, TABLE, learned)).all()
    for group in side.groups:
        assert len(group_codes(group.grouping, TABLE, learned).codes) == len(TABLE)
        _encode(group.effects, learned)


def prior(text):
    read = read_prior(text, WHERE)
    with suppress(InputError):  # a scale of 1e100 cannot be widened
        widened(read, 10)


@cache
def _model():
    """Its names are the table's columns, and some with punctuation: b_g2-1, b_x:z, r_o[1,Intercept]."""
    data = {"path": "table.csv", "factors": {"g": {"contrasts": "sdif"}}}
    settings = {"data": data, "formula": "y ~ x * z + g + (1 | o)", "priors": {"b": "normal(0, 1)"}}
    dataset = Dataset(TABLE.assign(y=np.sin(np.arange(12.0))), {}, 12, 0, Path("table.csv"))
    return build_model(spec_from_mapping(settings, Path()), dataset, EncoderState())


def hypothesis(text):
    model = _model()
    statement = read_statement(HypothesisSpec.model_construct(test=text), Vocabulary(model), WHERE)
    draws, size = dict.fromkeys(statement.names, np.linspace(-1, 1, 5)), len(model.parameters)
    assert all(estimand.evaluate(draws).shape == (5,) for estimand in statement.estimands)
    if statement.kind == "point":
        own = {name: LinearForm(np.eye(size)[n % size]) for n, name in enumerate(statement.names)}
        forms = [estimand.linear(own.get, size) for estimand in statement.estimands]
        with suppress(NoBayesFactor):
            assert not all(forms) or np.isfinite(read_null(model, forms).values).all()
    elif statement.logic:
        assert holds(statement.logic, draws).shape == (5,)


TARGETS = {
    "syntax": syntax,
    "expression": expression,
    "literal": literal,
    "formula": formula,
    "prior": prior,
    "hypothesis": hypothesis,
    "family": lambda text: parse_family(text, WHERE),
}
SEEDS = {
    "syntax": ['`a b` <= -f(.5e3, k = "\\"") & !x'],
    "expression": [
        'ifelse(g %in% c("a", NA) | !l, log(z + 1, 2), round(m, -1))',
        "cut(x, quantile(x, seq(0, 1, 0.5)), include.lowest = T, labels = 1:2)",
        'as.numeric(relevel(factor(z, 0:4, c("a", "b", "c", "d", "e")), "b")) > 2 & o < "2"',
        "rescale(x, to = c(1, 2)) - pmax(sd(z), scale(m, scale = F), na.rm = TRUE)",
    ],
    "literal": ['c(-Inf, sqrt(2) / 2, "a", 1:3)'],
    "prior": [
        "normal(0, 1)",
        "student_t(3, -1, 2.5)",
        "gamma(0.01, 1e-2)",
        "uniform(0, 10)",
        "beta(1, 2)",
        "constant(1)",
        "lognormal(0, 1)",
        "exponential(1)",
    ],
    "hypothesis": [
        "exp(b_x) / sigma > 2 | !(z <= x:z & sd_o__Intercept < 0.5)",
        "2 * x - z = 0 & g2-1 == `g3-2` / 3",
        "-1 < r_o[1, Intercept] < 1",
        "abs(x - z) < 1e-1",
        "plogis(Intercept + x)",
    ],
    "family": ["student(link = identity, link_sigma = log)", 'cumulative("probit")'],
    "formula": [
        "x | se(z) ~ 0 + Intercept + (g + o + z)^2 - g:o + offset(z) + (1 + x | p | g/o)",
        "mvbind(x, z) ~ scale(poly(x, 2)) * g + ns(x, 3) + bs(z, 4) %in% o + (1 || gr(g, cor = F))",
        "z ~ s(x, k = 4, by = g) + s(z, k = 3, by = x) + I(x^2)",
    ],
}
KEYWORDS = sorted({name for f in FUNCTIONS.values() for name in f.parameters} - {"...", "*"} | {"k", "by"})
CALLS = [*FUNCTIONS, "c", "seq", "s", "gr", "offset"]
ATOMS = [
    *TABLE,
    "0",
    "1",
    "2",
    "3",
    "0.5",
    "1e308",
    "1e-320",
    "Inf",
    "NA",
    "TRUE",
    "F",
    '"a"',
    '""',
    "Intercept",
]
OPERATORS = [
    "+",
    "-",
    "*",
    "/",
    ":",
    "^",
    "%in%",
    "%%",
    "%/%",
    "|",
    "||",
    "&",
    "<",
    ">=",
    "==",
    "!=",
    "=",
    "~",
]


def check(name, text):
    """Whether the target took the text. All but a result or a located error raises, warnings too."""
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        try:
            TARGETS[name](text)
        except InputError as error:
            assert error.where == WHERE, f"not located: {error}"
            return False
    return True
