import numpy as np
import pytest

from bglm_cli.errors import InputError
from bglm_cli.program.modes import make_program
from tests.models import grouped_table, model_of

BASE = grouped_table()
TABLE = BASE.assign(
    twice=2 * BASE.x + 1,
    same=7.0,
    band=1 + np.digitize(BASE.x, [-0.5, 0.5]),
    c_if_above=np.where(BASE.x > 0.3, "c", BASE.f.replace("c", "a")),
    above=(BASE.x > 0.3).astype(int),
    none_in_c=np.where(BASE.f == "c", 0, BASE["count"] + 1),
)

IMPROPER = [
    ("y ~ x + twice + t", "gaussian", "b_x, b_twice ", "b"),
    ("y ~ same + x", "gaussian", "b_same ", "b_same"),
    (["y ~ t", "sigma ~ x + twice"], "gaussian", "b_sigma_x, b_sigma_twice ", "b_sigma"),
    ("above ~ x + t", "bernoulli", "b_x", "b"),
    ("above ~ x + (1 | g)", "bernoulli(link = probit)", "b_x ", "b_x"),
    ("none_in_c ~ f + x", "poisson", "b_fc ", "b_fc"),
    ("band ~ x", "cumulative", "b_x ", "b_x"),
    ("band ~ x + t", "acat", "b_x", "b"),
    ("c_if_above ~ x", "categorical", "b_muc_x ", "b_muc_x"),
]


@pytest.mark.parametrize(("formula", "family", "named", "key"), IMPROPER)
def test_an_improper_posterior_is_refused_and_the_advice_mends_it(formula, family, named, key):
    with pytest.raises(InputError) as refusal:
        model_of(TABLE, formula, family=family)
    assert named in refusal.value.problem
    advised, prior = refusal.value.remedy.split("`")[1].removeprefix("priors.").replace('"', "").split(": ")
    assert advised.startswith(key)
    assert model_of(TABLE, formula, family=family, priors={advised: prior}).parameters


def test_aliased_columns_under_proper_priors_get_a_note():
    assert "aliased" in model_of(TABLE, "y ~ x + twice", priors={"b": "normal(0, 1)"}).notes[0]


def test_one_overlapping_row_among_many_is_not_separation():
    table = grouped_table(groups=100, per_group=100)
    table["above"] = (table.x > 0).astype(int)
    with pytest.raises(InputError, match="separation"):
        model_of(table, "above ~ x", family="bernoulli")
    table.loc[table.x.idxmax(), "above"] = 0
    assert model_of(table, "above ~ x", family="bernoulli").notes == ()


def test_an_unchosen_category_between_others_is_not_separation():
    table = TABLE.assign(band=np.where(TABLE.t == 0, 4, 1 + TABLE.above))
    assert model_of(table, "band ~ x", family="cumulative").parameters


def test_a_bound_against_the_separation_holds_the_coefficient():
    assert model_of(
        TABLE, "above ~ x", family="bernoulli", priors={"b": {"prior": "flat", "ub": 5}}
    ).parameters


def test_a_response_that_the_predictors_give_exactly_is_refused():
    with pytest.raises(InputError, match="exactly"):
        make_program(model_of(TABLE, "twice ~ x"))


@pytest.mark.parametrize(
    ("formula", "spec", "said"),
    [
        (["y ~ x", "sigam ~ x"], {}, "Did you mean 'sigma'"),
        (["y ~ x", "sigma ~ x", "sigma ~ t"], {}, "two formulas"),
        ("y ~ x", {"family": ["gaussian", "poisson"]}, "2 families"),
        ("y ~ 0", {"priors": {"sigma": "constant(1)"}}, "nothing to estimate"),
        (["y ~ x", "count ~ x"], {"family": ["gaussian", "poisson"], "rescor": True}, "all gaussian"),
        ("y ~ mo(f)", {}, "order of 'f' is not known"),
        ("y ~ mo(x)", {}, "whole numbers"),
        ("y ~ mi(x)", {}, "x | mi() ~ 1"),
        ("y ~ me(x, t)", {}, "above 0"),
        ("y ~ ar(t)", {}, "same time"),
        ("count ~ ar(t, g, p = 2)", {"family": "poisson"}, "one lag"),
        ("y ~ sar(W)", {}, "not supported"),
        ("y ~ x + fcor(V)", {}, "not supported"),
        ("y ~ (me(x, se) | g)", {}, "cannot vary"),
        ('y ~ (1 | gr(g, cov = "absent.csv"))', {}, "There is no file"),
        (["y ~ floor(a * x)", "a ~ 1"], {"nonlinear": True}, "cannot be applied"),
    ],
)
def test_what_cannot_be_fitted_is_refused_with_a_reason(formula, spec, said):
    with pytest.raises(InputError) as refusal:
        model_of(TABLE, formula, **spec)
    assert said in str(refusal.value)


@pytest.mark.parametrize("right", ["0 + f", "x - 1"])
def test_an_ordinal_model_keeps_its_intercept_as_in_brms(right):
    with pytest.raises(InputError, match="intercept cannot be removed"):
        model_of(TABLE, f"rating ~ {right}", family="cumulative")


def test_a_flat_sd_needs_two_levels_beyond_the_flat_coefficients():
    table, priors = TABLE.assign(two=TABLE.t % 2), {"sd": "flat", "Intercept": "flat"}
    for formula in ("y ~ x + (1 | two)", "y ~ g + (1 | g)"):
        with pytest.raises(InputError, match="too few levels"):
            model_of(table, formula, priors=priors)
    assert model_of(table, "y ~ x + t + (1 | f)", priors=priors).blocks
    assert model_of(table, "y ~ x + (1 | two)", priors={"sd": "flat", "Intercept": "normal(0, 1)"}).blocks
