import numpy as np
import pytest

from bglm_cli.terms.columns import Groups
from bglm_cli.terms.parameters import State
from tests.models import grouped_table, model_of

TABLE = grouped_table()


def some_state(model):
    rng = np.random.default_rng(0)
    return State(rng.uniform(0.1, 0.9, (4, len(model.parameters))), rng.normal(size=(4, model.n_effects)))


def test_parameters_have_brms_names():
    model = model_of(TABLE, ["y ~ f + log(se) + (1 + x | p | g)", "sigma ~ x + (1 | p | g)"])
    assert [quantity.name for quantity in model.quantities] == [
        "b_Intercept", "b_sigma_Intercept", "b_fb", "b_fc", "b_log(se)", "b_sigma_x",
        "sd_g__Intercept", "sd_g__x", "sd_g__sigma_Intercept",
        "cor_g__Intercept__x", "cor_g__Intercept__sigma_Intercept", "cor_g__x__sigma_Intercept",
        "Intercept_centered", "Intercept_sigma_centered",
    ]  # fmt: skip
    assert {"r_g[g3,x]", "r_g__sigma[g3,Intercept]"} <= set(model.blocks[0].effect_names)


def test_one_row_alone_is_predicted_as_among_all():
    formula = "y ~ scale(poly(x, 2)) * f + s(se) + mo(t) + me(y2, w) + offset(w) + (1 + x | g)"
    model = model_of(TABLE, formula)
    state, alone = some_state(model), model.encode(model.dataset.frame.iloc[[17]])
    assert alone.linear(state)["mu"][:, 0] == pytest.approx(model.rows.linear(state)["mu"][:, 17])


def test_a_formulas_scale_learns_before_incomplete_rows_are_dropped():
    table = TABLE.assign(y=TABLE.y.where(TABLE.x < 0.5))
    column = model_of(table, "y ~ 0 + scale(x)").rows.predictors["mu"].matrix[:, 0]
    assert column == pytest.approx(((table.x - table.x.mean()) / table.x.std())[table.y.notna()])


def test_each_unseen_level_has_its_own_draws_which_its_rows_share():
    model = model_of(TABLE, "y ~ 0 + (1 | g)")
    frame = model.dataset.frame.iloc[:3].assign(g=["new", "other", "new"]).astype({"g": "category"})
    first, second, third = model.encode(frame).linear(some_state(model))["mu"].T
    assert (first == third).all() and (first != second).all()
    assert not model.encode(frame).linear(some_state(model), Groups("typical"))["mu"].any()


def test_a_refit_keeps_the_centres_and_levels_of_all_the_rows():
    model = model_of(TABLE, "y ~ x + f + (1 | g)")
    kept = np.flatnonzero((TABLE.f != "c") & (TABLE.g != "g0"))
    state = some_state(model)
    assert model.on_rows(kept).rows.linear(state)["mu"] == pytest.approx(
        model.rows.linear(state)["mu"][:, kept]
    )


def test_autoregression_follows_time_whatever_the_order_of_the_rows():
    table = TABLE.sample(frac=1, random_state=0).reset_index(drop=True)
    model = model_of(table, "y ~ 0 + x + ar(t, g)")
    state = some_state(model)
    value = dict(zip((parameter.name for parameter in model.parameters), state.values[0], strict=True))
    residual = (table.y - value["b_x"] * table.x).loc[table.sort_values("t").index]
    before = residual.groupby(table.g).shift(fill_value=0).sort_index()
    assert model.rows.linear(state)["mu"][0] == pytest.approx(
        value["b_x"] * table.x + value["ar[1]"] * before
    )
