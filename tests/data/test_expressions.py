import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from bglm_cli.data.encoder_state import EncoderState
from bglm_cli.data.evaluator import FUNCTIONS
from bglm_cli.data.expressions import constant, evaluate, learn_before_dropping, numbers
from bglm_cli.data.levels import as_factor, sort_levels
from bglm_cli.errors import InputError, Where
from bglm_cli.formula.parser import parse
from tests.data.r_encodings import saved

WHERE = Where("spec.yaml", 4)
FRAME = pd.DataFrame(
    {"x": [4.0, np.nan, 0.0, 2.0], "g": pd.Categorical(["No", "Yes", "No", "Yes"])}, index=[2, 3, 17, 40]
)


def values(text, frame=FRAME, learned=None):
    return evaluate(parse(text, WHERE), frame, learned or EncoderState()).to_numpy()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("center(x)", [2, np.nan, -2, 0]),
        ("x / sd(x)", [2, np.nan, 0, 1]),
        ("rescale(x)", [1, np.nan, 0, 0.5]),
        ("rescale(x, to = c(-1, 1), from = c(0, 8))", [0, np.nan, -1, -0.5]),
        ("scale(center(x)^2) * 0 + max(x - mean(x))", [2, np.nan, 2, 2]),
        ("as.numeric(g)", [1, 2, 1, 2]),
    ],
)
def test_aggregates_skip_missing_values_and_are_replayed_on_one_row(text, expected):
    learned = EncoderState()
    np.testing.assert_allclose(values(text, FRAME, learned), expected)
    alone = pd.DataFrame({"x": [2.0], "g": pd.Categorical(["Yes"])})
    np.testing.assert_allclose(values(text, alone, saved(learned)), expected[-1:])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("log(x)", "'log.x.' is -Inf on line 17 of the data, where x = 0"),
        ("1 / (x - 2)", "is Inf on line 40"),
        ("sqrt(x - 3)", "undefined on line 17 of the data, where x = 0, and on 1 more"),
        ("log(x - 1) > 0", "undefined on line 17"),
        ("ifelse(x / x > 0, 'a', 'b')", "undefined on line 17"),
        ("scale(log(x))", "-Inf on line 17"),
        ("cut(sqrt(x - 1), c(0, 1, 2))", "undefined on line 17"),
        ("g == 'yes'", "Did you mean 'Yes'"),
        ("g %in% c('No', 'Yes ')", "Did you mean 'Yes'"),
        ("g = 'Yes'", "Compare with =="),
        ("g == c('No', 'Yes')", "Use %in%"),
        ("g > 'No'", "ordered factor"),
        ("g + 1", "is text"),
        ("0 < x < 3", "chains comparisons"),
        ("x > 0 && x < 3", "Use &"),
        ("max(x, 1)", "pmax"),
        ("sqr(x)", "Did you mean 'sqrt'"),
        ("system('ls')", "not available"),
        ("X + 1", "Did you mean 'x'"),
        ("round(x, digit = 1)", "Did you mean 'digits'"),
        ("scale(x * 0 + 0.1)", "do not vary"),
        ("poly(x, 3)", "distinct values, 3"),
        ("log(poly(x, 2))", "several columns"),
        ("factor(x, levels = c(0, 2))", "'4' is not among the levels"),
        ("as.numeric(factor(x))", "positions or their labels"),
        ("cut(x, c(0, 1, 1))", "breaks must differ"),
        ("ns(x, knots = 9)", "strictly between"),
        ("x %in% 1:1e12", "limit of 20,000"),
    ],
)
def test_bad_expression_is_a_located_error(text, message):
    with pytest.raises(InputError, match=message) as caught:
        values(text)
    assert caught.value.where == WHERE


def test_numbers_broadcast_and_refuse_gaps():
    assert numbers(parse("1 + 1"), FRAME, EncoderState()).tolist() == [2] * 4
    assert numbers(parse("g == 'Yes'"), FRAME, EncoderState()).tolist() == [0, 1, 0, 1]
    assert np.isnan(numbers(parse("x"), FRAME, EncoderState(), allow_missing=True)[1])
    with pytest.raises(InputError, match="missing on line 3"):
        numbers(parse("x"), FRAME, EncoderState())


def test_learning_from_rows_that_are_then_dropped():
    frame, learned = pd.DataFrame({"x": [1.0, 2, 3, 10]}), EncoderState()
    learn_before_dropping([parse("scale(x) + center(log(10 - x)) + (1 | g)")], frame, learned)
    # brms: standata(y ~ scale(x), data.frame(y = c(1, 2, 3, NA), x = c(1, 2, 3, 10)))$X
    np.testing.assert_allclose(
        values("scale(x)", frame[:3], learned), [-0.7348469, -0.4898979, -0.244949], 1e-6
    )
    assert values("center(log(10 - x))", frame[:3], learned).sum() == pytest.approx(0)


def test_constants():
    assert constant(parse("c(-Inf, sqrt(4) / 8, 'a', T, 1:2)")) == [-math.inf, 0.25, "a", True, 1, 2]
    assert constant(parse("-1e-3")) == -0.001
    for text in ("x + 1", "NA", "0 / 0"):
        with pytest.raises(InputError):
            constant(parse(text))


def test_numbers_as_levels_sort_by_value_and_long_ids_stay_apart():
    ids = as_factor(pd.Series([100000.0, 2, np.nan, 0.1 + 0.2, 0.3, 1234567890123456, 1234567890123457]))
    assert list(ids.cat.categories) == ["0.3", "2", "100000", "1234567890123456", "1234567890123457"]
    assert ids.cat.codes.tolist() == [2, 1, -1, 0, 0, 3, 4]
    assert sort_levels(["10", "1", "01", "-2", "2"]) == ["-2", "01", "1", "2", "10"]


def test_every_function_is_documented():
    page = (Path(__file__).parents[2] / "docs" / "formulas.md").read_text(encoding="utf-8")
    assert [name for name in FUNCTIONS if f"`{name}`" not in page and f"`{name}(" not in page] == []
