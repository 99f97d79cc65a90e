import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from bglm_cli.analysis.predict.request import Request, make_query
from bglm_cli.analysis.predict.result import Predictor, predictions
from bglm_cli.errors import InputError
from bglm_cli.model.rows import every_row


@pytest.fixture
def prediction(tmp_path):
    def build(fit, new=None, **flags):
        if new is not None:
            pd.DataFrame(new).to_csv(tmp_path / "new.csv", index=False)
        request = Request(new_data=None if new is None else tmp_path / "new.csv", **flags)
        return Predictor([fit], [make_query(fit.model, request)])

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
    given = {"b_Intercept": 0, "bsp_meGirth3": 1, "meanme_meGirth": 12.3, "sdme_meGirth": 3}
    (true,) = predict(fit_of(model_of("trees", "Volume ~ me(Girth, 3)"), 4000, **given), {"Girth": [8.3]})
    assert (true.mean(), true.std()) == pytest.approx((10.3, 4.5**0.5), abs=0.1)


class TestCorrelatedNoisyPredictors:
    NEW = {"x": [2.0, 2.0, -1.0], "sx": [0.7, 0.7, 0], "z": [-1.0, -1.0, 3.0], "sz": [1.5, 1.5, 0]}

    @pytest.fixture
    def fit(self, model_of, fit_of):
        x, z, y = np.random.default_rng(0).normal(size=(3, 20))
        data = pd.DataFrame({"x": x, "z": z, "y": y, "sx": 0.5, "sz": 0.5, "g": list("abcd") * 5})
        given = {"b_Intercept": 1, "bsp_mexsx": 2, "bsp_mezsz": -1, "sigma": 0.5, "sd_g__Intercept": 1e-6}
        given |= {"meanme_mex": 0.5, "meanme_mez": 0, "sdme_mex": 1, "sdme_mez": 2}
        fit = fit_of(model_of(data, "y ~ me(x, sx) + me(z, sz) + (1 | g)"), 20_000, **given)
        (place,) = (i for i, each in enumerate(fit.model.parameters) if each.name.startswith("corme"))
        fit.state.values[:, place] = 0.8
        return fit

    @pytest.mark.parametrize("groups", ["given", "typical", "population", "new"])
    @pytest.mark.parametrize("kind", ["expected", "linear", "new"])
    def test_new_rows_follow_the_conditional_normal(self, fit, predict, kind, groups):
        prior, noise = np.linalg.inv([[1, 1.6], [1.6, 4]]), np.diag([0.7**-2, 1.5**-2])
        covariance, slopes = np.linalg.inv(prior + noise), np.array([2, -1])
        mean = 1 + slopes @ covariance @ (prior @ [0.5, 0] + noise @ [2, -1])
        residual = 0.25 * (kind == "new")
        first, twin, exact = predict(fit, self.NEW | {"g": "a"}, type=kind, groups=groups)
        assert (first.mean(), first.var()) == pytest.approx(
            (mean, slopes @ covariance @ slopes + residual), rel=0.03
        )
        assert (exact.mean(), exact.var()) == pytest.approx((-4, residual), abs=0.02)
        assert abs(np.corrcoef(first, twin)[0, 1]) < 0.03

    def test_fitted_rows_keep_their_true_values_in_any_group(self, fit, predict):
        assert_allclose(predict(fit, groups="typical"), predict(fit), atol=1e-4)

    def test_the_errors_must_be_given(self, fit, predict):
        with pytest.raises(InputError, match="sz"):
            predict(fit, {"x": [1], "sx": [1], "z": [1]}, groups="typical")
        with pytest.raises(InputError, match="sx is -1 on line 2"):
            predict(fit, self.NEW | {"sx": -1}, groups="typical")


def test_results_stand_beside_the_inputs_own_columns(sleep, prediction):
    new = {"id": ["007", "008", "009"], "mean": list("xyz"), "Days": [1, None, 3]}
    finding = prediction(sleep, new, groups="typical").summarise()
    rows = [(row["line"], row["id"], row["mean (data)"], round(row["mean"])) for row in finding.records()]
    assert rows == [(2, "007", "x", 260), (4, "009", "z", 280)]
    assert "Days 1" in finding.warnings[0]


def test_new_categories_are_summarised_as_shares(model_of, fit_of, prediction):
    model = model_of("iris", "Species ~ 1", family="categorical")
    fit = fit_of(model, 4000, b_muversicolor_Intercept=np.log(2), b_muvirginica_Intercept=np.log(5))
    for kind in ("expected", "new"):
        rows = prediction(fit, {"id": [1]}, type=kind).summarise().records()
        shares = {row["category"]: row["mean"] for row in rows}
        assert shares == pytest.approx({"setosa": 1 / 8, "versicolor": 2 / 8, "virginica": 5 / 8}, abs=0.025)


def test_repeated_rows_are_summarised_as_their_own_draws_are(sleep, prediction, predict):
    new = {"Days": [0, 5, 0, 5, 0, 0] * 3, "Subject": [308, 308, 1, 308, 2, 1] * 3}
    means = [row["mean"] for row in prediction(sleep, new).summarise().records()]
    assert_allclose(means, predict(sleep, new).mean(axis=1))
    assert len(set(means)) == 4
    drawn = prediction(sleep, new, type="new").summarise().records()
    assert len({row["mean"] for row in drawn}) == 18
