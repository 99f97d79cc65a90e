"""A coefficient's label and default ROPE follow from the design, the family and the link."""

import numpy as np
import pytest

from bglm_cli.analysis.summary.coefficients import coefficients, ratio_notes, ropes
from bglm_cli.analysis.summary.description import describe_model
from bglm_cli.analysis.summary.r_squared import has_r2
from tests.models import grouped_table, model_of

TABLE = grouped_table(groups=40)
TABLE = TABLE.assign(
    rare=(np.arange(len(TABLE)) % 17 == 0) * 1,
    male=np.arange(len(TABLE)) % 2,
    female=1 - np.arange(len(TABLE)) % 2,
    dose=10 * (TABLE.t > 1),
    time=np.exp(TABLE.y),
    one=1,
)


def model(formula, family="bernoulli", **keys):
    return model_of(TABLE, formula, family=family, default_priors="rstanarm", **keys)


def kind(model, name):
    found = coefficients(model)[name]
    return found.scale.kind(found.meaning.differences)


@pytest.mark.parametrize(
    ("right", "name", "label", "text"),
    [
        ("f", "b_fb", "odds ratio", "f = b against a"),
        ("0 + f", "b_fb", "odds", "the level for f = b"),
        ("0 + Intercept + f", "b_fb", "odds ratio", "f = b against a"),
        ("0 + x + f", "b_fa", "odds", "the level for f = a, at x = 0"),
        ("0 + x + f", "b_x", "odds ratio", "per 1 unit of x"),
        ("0 + f + h", "b_fc", "odds", "the level for f = c, at h = h0"),
        ("0 + f + h", "b_hh1", "odds ratio", "h = h1 against h0"),
        ("0 + f:h", "b_fb:hh1", "odds", "the level for f = b and h = h1"),
        ("0 + f + f:x", "b_fb:x", "odds ratio", "per 1 unit of x, within f = b"),
        ("0 + f:male", "b_fb:male", "odds", "the level for f = b and male = 1"),
        ("0 + male + female + rare", "b_male", "odds", "the level for male = 1, at female = 0 and rare = 0"),
        ("0 + male + female + rare", "b_rare", "odds ratio", "rare = 1 against 0"),
        ("0 + one + rare", "b_rare", "odds ratio", "rare = 1 against 0"),
        ("f * x", "b_fb", "odds ratio", "f = b against a, at x = 0"),
        ("f * x", "b_x", "odds ratio", "per 1 unit of x, at f = a"),
        ("f * scale(x)", "b_fb", "odds ratio", "f = b against a, at the mean of x"),
        ("f * x", "b_fc:x", "ratio of odds ratios", "f = c against a × per 1 unit of x"),
        ("male / x", "b_male:x", "odds ratio", "per 1 unit of x, within male = 1"),
        ("f * mo(t)", "b_fb", "odds ratio", "f = b against a, at the lowest t"),
        ("mo(t)", "bsp_mot", "odds ratio", "per average step of t"),
        ("x + w + I(x * w)", "b_x", "odds ratio", "per 1 unit of x, at a fixed I(x * w)"),
    ],
)
def test_the_design_decides_what_a_coefficient_is(right, name, label, text):
    built = model(f"yes ~ {right}")
    assert (kind(built, name), coefficients(built)[name].meaning.text) == (label, text)
    assert (name in ropes(built)) == (label != "odds")


@pytest.mark.parametrize(
    ("contrasts", "name", "text", "baseline"),
    [
        ("sum", "b_f2", "f = b against the average of its levels", "the average over f"),
        ("sdif", "b_f3-2", "f = c against b", "the average over f"),
        ("helmert", "b_f1", "0.5 times (f = b against a)", "the average over f"),
        ("poly", "b_f.Q", "the quadratic trend over f, in orthonormal units", "the average over f"),
        ([[1, 0], [0, 1], [0, 0]], "b_f1", "f = a against c", "f = c"),
    ],
)
def test_contrasts_are_read_from_their_matrix(contrasts, name, text, baseline):
    found = coefficients(model("yes ~ f * x", data={"factors": {"f": {"contrasts": contrasts}}}))
    assert found[name].meaning.text == f"{text}, at x = 0"
    assert found["b_x"].meaning.text == f"per 1 unit of x, at {baseline}"


@pytest.mark.parametrize(
    ("formula", "family", "name", "label", "subject"),
    [
        ("yes ~ x", "bernoulli(link = log)", "b_x", "risk ratio", "yes = 1"),
        ("count ~ x", "poisson", "b_x", "rate ratio", "count"),
        ("count ~ 0 + f", "negbinomial", "b_fa", "rate", "count"),
        ("count ~ x", "hurdle_poisson", "b_x", "rate ratio", "count, in the poisson part"),
        ("time | cens(rare) ~ x", "weibull", "b_x", "time ratio", "time"),
        ("time | cens(rare) ~ x", "lognormal", "b_x", "time ratio", "time"),
        (["time | cens(rare) ~ x", "shape ~ x"], "weibull", "b_x", "mean ratio", "time"),
        ("time | cens(-rare) ~ x", "lognormal", "b_x", "median ratio", "time"),
        ("time ~ x", "weibull", "b_x", "time ratio", "time"),
        ("time | cens(-rare) ~ x", "exponential", "b_x", "time ratio", "time"),
        ("time ~ x", "gamma", "b_x", "mean ratio", "time"),
        (["y ~ 1", "sigma ~ x"], "gaussian", "b_sigma_x", "ratio", "sigma (standard deviation)"),
        ("f ~ x", "categorical", "b_muc_x", "odds ratio", "f = c against a"),
        ("rating ~ x", "cumulative", "b_x", "odds ratio", "rating being above any given category"),
    ],
)
def test_the_family_and_link_name_the_ratio(formula, family, name, label, subject):
    built = model(formula, family)
    assert (kind(built, name), coefficients(built)[name].scale.subject) == (label, subject)


@pytest.mark.parametrize("right", ["poly(x, 2)", "x + I(x^2)", "s(x)"])
def test_a_column_of_a_curve_has_no_ratio(right):
    built = model(f"yes ~ {right}", summary={"exponentiate": True})
    assert not any(each.meaning.stands_alone for each in coefficients(built).values())
    assert "No ratio is given" in next(ratio_notes(built))


def test_a_two_valued_number_has_the_rope_of_a_factor():
    found = {name: high for name, (_, high) in ropes(model("yes ~ rare * (dose + f + x)")).items()}
    assert found["b_rare"] == found["b_rare:fb"] == 0.18
    assert found["b_dose"] == found["b_rare:dose"] == pytest.approx(0.018)
    assert found["b_rare:x"] == found["b_x"] == pytest.approx(0.18 / TABLE.x.std())
    assert ropes(model("yes ~ factor(rare) * x"))["b_factor(rare)1:x"][1] == found["b_rare:x"]


def test_a_meta_analysis_has_no_r2():
    plain, pooled = (model(f"y{added} ~ x + (1 | g)", "gaussian") for added in ("", " | se(se)"))
    assert has_r2(plain, *plain.submodels)
    assert not has_r2(pooled, *pooled.submodels)


@pytest.mark.parametrize(
    ("right", "contrasts"),
    [
        ("(0 + f | g)", "none"),
        ("(f | g)", "treatment"),
        ("f + (0 + f | g)", "treatment"),
        ("s(x, by = f)", "none"),
        ("f + s(x, by = f)", "treatment"),
        ("mo(t) * f", "treatment"),
    ],
)
def test_a_factor_has_a_reference_only_if_a_term_gives_it_one(right, contrasts):
    assert describe_model(model(f"yes ~ {right}")).factors["f"].contrasts == contrasts


def test_as_factor_keeps_the_contrasts_of_a_column_and_factor_does_not():
    data = {"factors": {"f": {"contrasts": "sum"}}}
    assert "b_as.factor(f)1" in coefficients(model("yes ~ as.factor(f)", data=data))
    assert "b_factor(f)b" in coefficients(model("yes ~ factor(f)", data=data))
