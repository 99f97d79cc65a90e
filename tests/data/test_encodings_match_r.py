import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from bglm_cli.data.encoder_state import EncoderState
from bglm_cli.data.expressions import evaluate
from bglm_cli.data.levels import sort_levels
from bglm_cli.data.smooths import smooth_basis
from bglm_cli.errors import InputError
from bglm_cli.formula.deparse import deparse
from bglm_cli.formula.parser import parse
from bglm_cli.formula.terms import expand
from tests.data.r_encodings import R, as_column, design, digest, saved, table

# brms writes these interactions' factors in another order than model.matrix; R["random"] holds its names.
RENAMED_BY_BRMS = ("(x + z) %in% a", "a * b - a", "(a + b):(c + x)")


@pytest.mark.parametrize("case", R["designs"], ids=lambda case: case["right"])
def test_design_equals_model_matrix_on_fitted_and_new_rows(case):
    learned = EncoderState()
    fitted = design(case["right"], table(), learned, case["contrasts"])
    assert expand(parse(case["right"])).intercept == case["intercept"]
    order = list(range(len(fitted.names)))
    if case["right"] in RENAMED_BY_BRMS:
        parts = [set(name.split(":")) for name in fitted.names]
        order = [parts.index(set(name.split(":"))) for name in case["names"]]
        assert sorted(order) == list(range(len(parts)))
    else:
        assert list(fitted.names) == case["names"]
    assert_allclose(digest(fitted.matrix)[:, order], case["digest"], rtol=1e-9, atol=1e-9)
    new = design(case["right"], table("new"), saved(learned), case["contrasts"])
    assert_allclose(digest(new.matrix)[:, order], case["new"], rtol=1e-9, atol=1e-9)


def test_random_formulas_get_the_columns_of_brms():
    frame, compared = table(), 0
    for case in R["random"]:
        try:
            names = design(case["right"], frame).names
        except InputError as error:  # (x + x)^2 and (x - x):z, which R lets pass
            assert "is no power" in error.problem or "needs a variable on each side" in error.problem
        else:
            assert " ".join(names) == case["names"], case["right"]
            compared += 1
    assert compared >= 100


@pytest.mark.parametrize("case", R["expressions"], ids=lambda case: case["text"])
def test_expression_equals_r(case):
    frame = table("gaps")
    expected = pd.Series(as_column(case), frame.index)
    found = evaluate(parse(case["text"]), frame, EncoderState())
    pd.testing.assert_series_equal(found, expected, check_names=False, rtol=1e-10, atol=1e-300)


@pytest.mark.parametrize(("text", "printed"), R["deparsed"].items())
def test_deparse_prints_as_r(text, printed):
    assert deparse(parse(text)) == printed


def test_levels_sort_as_in_an_english_locale():
    assert sort_levels(reversed(R["sorted"])) == R["sorted"]
    plain = [word for word in R["sorted"] if word.isascii()]
    assert sort_levels(plain) == plain


def smooth_columns(term, frame, learned):
    smooths = smooth_basis(parse(term), frame, learned)
    columns = [smooth.unpenalised for smooth in smooths] + [smooth.penalised for smooth in smooths]
    return [name for smooth in smooths for name in smooth.names], digest(np.hstack(columns))


@pytest.mark.parametrize("case", R["smooths"], ids=lambda case: f"{case['term']} {case['rows']}")
def test_smooth_equals_brms_up_to_column_signs(case):
    long = pd.DataFrame({"x": (np.arange(1, 5001) * 7919 % 3001 / 100) ** 2})  # more values than knots
    learned = EncoderState()
    names, fitted = smooth_columns(case["term"], table() if case["rows"] < 5000 else long, learned)
    assert [name.replace("(", "").replace(")", "") for name in names] == case["names"]
    signs = np.sign(np.sum(fitted * case["digest"], axis=0))
    assert_allclose(fitted * signs, case["digest"], rtol=1e-5, atol=1e-7)
    _, new = smooth_columns(case["term"], table("new"), saved(learned))
    assert_allclose(new * signs, case["new"], rtol=1e-5, atol=1e-7)
