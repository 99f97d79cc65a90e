import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from bglm_cli.analysis.predict.draws import predictions
from bglm_cli.analysis.predict.finding import Prediction
from bglm_cli.analysis.predict.request import Request, make_query
from bglm_cli.errors import InputError
from bglm_cli.model.rows import every_row


@pytest.fixture
def prediction(tmp_path):
    def build(fit, new=None, **flags):
        if new is not None:
            pd.DataFrame(new).to_csv(tmp_path / "new.csv", index=False)
        request = Request(new_data=None if new is None else tmp_path / "new.csv", **flags)
        return Prediction([fit], [make_query(fit.model, request)])

    return build


@pytest.fixture
def predict(prediction):
    def run(*arguments, **flags):
        """(rows, S)"""
        own = prediction(*arguments, **flags)
        blocks = predictions(own.copies, own.queries, every_row(len(own.query.rows)))
        return np.concatenate([block.draws[:, 0] for block in blocks])

    return run


@pytest.fixture
def sleep(model_of, fit_of):
    given = {"b_Intercept": 250, "b_Days": 10, "sd_Subject__Intercept": 30, "sigma": 40}
    return fit_of(model_of("sleepstudy", "Reaction ~ Days + (1 | Subject)"), 4000, **given)


@pytest.mark.parametrize(
    "terms", ["scale(poly(wt, 2))", "centred * factor(cyl)", "s(wt) + bs(hp, df = 4)", "mo(gear)"]
)
def test_one_row_alone_predicts_as_it_does_among_all(model_of, fit_of, predict, terms):
    fit = fit_of(model_of("mtcars", f"mpg ~ {terms}", derive={"centred": "center(wt)"}))
    row = pd.read_csv(fit.model.dataset.source).iloc[[6]].drop(columns="mpg")
    assert_allclose(predict(fit, row)[0], predict(fit)[6])


def test_the_three_types_with_an_offset(model_of, fit_of, predict):
    model = model_of("cbpp", "incidence ~ period + offset(log(size))", family="poisson")
    fit, new = fit_of(model, 4000, b_Intercept=-1, b_period=0.5), {"period": [2, 2], "size": [10, 20]}
    assert_allclose(predict(fit, new, type="linear")[:, 0], np.log([10, 20]))
    assert_allclose(predict(fit, new)[:, 0], [10, 20])
    assert_allclose(predict(fit, new, type="new").var(axis=1), [10, 20], rtol=0.1)


def test_unseen_groups_are_independent_and_their_rows_share_a_draw(sleep, predict):
    a, b, again, fitted = predict(sleep, {"Days": 0, "Subject": ["new", 2, "new", 308]})
    assert_allclose(a, again)
    assert abs(np.corrcoef(a, b)[0, 1]) < 0.05 and a.std() == pytest.approx(30, rel=0.05)
    assert_allclose(fitted, 250 + sleep.draws(["r_Subject[308,Intercept]"]).ravel())
    assert_allclose(predict(sleep, {"Days": [0], "Subject": [2]})[0], b)


def test_the_other_policies_for_groups(sleep, predict):
    new = {"Days": 0, "Subject": [1, 308]}
    unseen, fitted = predict(sleep, new, new_levels="typical")
    assert_allclose(unseen, 250)
    assert_allclose(fitted, predict(sleep, new)[1])
    with pytest.raises(InputError, match="Subject has unseen levels: 1"):
        predict(sleep, new, new_levels="refuse")
    assert_allclose(predict(sleep, {"Days": [1]}, groups="typical"), 260)
    assert predict(sleep, {"Days": [1]}, groups="population", type="new").std() == pytest.approx(50, rel=0.05)


def test_an_unseen_level_of_a_fixed_factor_is_an_error(model_of, fit_of, predict):
    with pytest.raises(InputError, match=r"(?s)new\.csv.*line 3.*OJ, VC"):
        predict(fit_of(model_of("toothgrowth", "len ~ supp")), {"supp": ["VC", "tea"]})


def test_a_new_row_is_never_taken_for_the_fitted_row_on_its_line(model_of, fit_of, predict):
    fit = fit_of(model_of("trees", "Volume ~ me(Girth, 0.5)"))
    intercept, slope = fit.draws(["b_Intercept", "bsp_meGirth0.5"])[:, 0]
    assert_allclose(predict(fit, {"Girth": [8.3]})[0], intercept + 8.3 * slope)


def test_results_stand_beside_the_inputs_own_columns(sleep, prediction):
    new = {"id": ["007", "008", "009"], "mean": list("xyz"), "Days": [1, None, 3]}
    finding = prediction(sleep, new, groups="typical").finding()
    rows = [(row["line"], row["id"], row["mean (data)"], round(row["mean"])) for row in finding.json["rows"]]
    assert rows == [(2, "007", "x", 260), (4, "009", "z", 280)]
    assert "Days 1" in finding.warnings[0]


def test_new_categories_are_summarised_as_shares(model_of, fit_of, prediction):
    model = model_of("iris", "Species ~ 1", family="categorical")
    fit = fit_of(model, 4000, b_muversicolor_Intercept=np.log(2), b_muvirginica_Intercept=np.log(5))
    for kind in ("expected", "new"):
        rows = prediction(fit, {"id": [1]}, type=kind).finding().json["rows"]
        shares = {row["category"]: row["mean"] for row in rows}
        assert shares == pytest.approx({"setosa": 1 / 8, "versicolor": 2 / 8, "virginica": 5 / 8}, abs=0.025)


def test_repeated_rows_are_summarised_as_their_own_draws_are(sleep, prediction, predict):
    new = {"Days": [0, 5, 0, 5, 0, 0] * 3, "Subject": [308, 308, 1, 308, 2, 1] * 3}
    means = [row["mean"] for row in prediction(sleep, new).finding().json["rows"]]
    assert_allclose(means, predict(sleep, new).mean(axis=1))
    assert len(set(means)) == 4
    drawn = prediction(sleep, new, type="new").finding().json["rows"]
    assert len({row["mean"] for row in drawn}) == 18
