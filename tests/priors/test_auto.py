"""`default_priors: auto` is brms's, but for fixed numbers that would sway data in ordinary units."""

import numpy as np
import pytest

from tests.models import grouped_table, model_of, priors_of

RNG = np.random.default_rng(2)
TABLE = grouped_table(groups=40)
TABLE = TABLE.assign(
    rt=0.4 + 0.05 * RNG.normal(size=len(TABLE)) + RNG.exponential(0.2, len(TABLE)),
    height=170 + 8 * TABLE.x,
    small=TABLE.x / 1000,
    cost=np.exp(TABLE.y) * (TABLE.t > 3),
)


def priors(formula, family="gaussian", times=1.0, style="auto", **keys):
    table = TABLE.assign(**{name: TABLE[name] * times for name in ("rt", "y", "cost")})
    table = table.assign(gappy=table.rt.where(table.t > 0))
    model = model_of(table, formula, family=family, default_priors=style, **keys)
    return {parameter.name: parameter.prior for parameter in model.parameters}


@pytest.mark.parametrize("times", [1e-3, 1e3, 1e6])
@pytest.mark.parametrize(
    ("formula", "family", "name", "truth"),
    [
        ("rt ~ 1", "exgaussian", "beta", lambda k: 0.2 * k),
        (["rt ~ 1", "beta ~ 1"], "exgaussian", "Intercept_beta_centered", lambda k: np.log(0.2 * k)),
        (["rt ~ 1", "sigma ~ x"], "gaussian", "Intercept_sigma_centered", lambda k: np.log(0.2 * k)),
        (["rt ~ 1", "sigma ~ x"], "gaussian(link_sigma = softplus)", "Intercept_sigma_centered", None),
        ("rt ~ 1", "inverse.gaussian", "shape", lambda k: 5 * k),
        ("gappy | mi() ~ 1", "gaussian", "Intercept_centered", lambda k: 0.6 * k),
        ("gappy | mi() ~ 1", "gaussian", "sigma", lambda k: 0.2 * k),
        ("rt ~ 1", "gaussian(link = softplus)", "Intercept_centered", None),
        ("cost ~ 1", "gaussian", "sigma", lambda k: TABLE.cost.std() * k),
        ("cost ~ 1", "hurdle_gamma", "Intercept_centered", lambda k: np.log(3 * k)),
    ],
)
def test_the_truth_lies_where_the_prior_is_level_in_any_units(formula, family, name, truth, times):
    prior = priors(formula, family, times)[name]
    typical = (0.2 if "sigma" in name else 0.6) * times
    value = truth(times) if truth else typical + np.log(-np.expm1(-typical))  # the inverse of softplus
    step = 0.1 if "Intercept" in name and abs(value) < 20 else 0.05 * value
    assert abs(prior.log_density(value + step) - prior.log_density(value)) < 0.25
    assert prior.lower == 0 or 0.1 < prior.cdf(value) < 0.9


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("y ~ x + s(w, k = 3) + (x + f | g)", "gaussian"),
        (["y ~ me(x, se)", "sigma ~ x"], "student"),
        ("count ~ x + (1 | g)", "zero_inflated_negbinomial"),
        ("rt ~ x", "gamma"),
        ("rating ~ mo(t)", "cumulative"),
    ],
)
def test_in_units_near_one_the_priors_are_those_of_brms(formula, family):
    auto, brms = (model_of(TABLE, formula, family=family, default_priors=s) for s in ("auto", "brms"))
    assert priors_of(auto) == priors_of(brms)


def test_brms_keeps_its_fixed_numbers():
    assert priors("rt ~ 1", "exgaussian", 1000, "brms")["beta"].text == "gamma(1, 0.1)"
    assert priors("gappy | mi() ~ 1", times=1000, style="brms")["sigma"].text == "student_t(3, 0, 2.5)"


def test_effects_of_a_predictor_in_small_numbers_may_be_large():
    found = priors("y ~ s(w, k = 3, by = small) + (small | g)")
    assert found["sd_g__small"].quantile(0.5) > 200 < found["sds_swsmall_1"].quantile(0.5)
    assert found["sd_g__Intercept"].text == "student_t(3, 0, 2.5)"


def test_the_intercept_may_lie_as_far_out_as_an_uncentred_predictor_carries_it():
    assert priors("y ~ me(height, se)")["Intercept_centered"].cdf(-170 * 0.5 / 8) > 0.1


def test_an_unstated_slab_follows_a_response_in_small_units():
    def text(prior, times):
        return priors("y ~ x", times=times, priors={"b": prior})["b_x"].text

    assert text("horseshoe(1)", 1000) == f"horseshoe(1, scale_slab = {round(2000 * TABLE.y.std(), -2):.0f})"
    assert text("horseshoe(1)", 1) == "horseshoe(1)"
    assert text("horseshoe(scale_slab = 2)", 1000) == "horseshoe(scale_slab = 2)"


@pytest.mark.parametrize(
    ("formula", "family", "keys", "taken"),
    [
        ("y ~ x", "gaussian", {}, "centre"),
        ("count ~ x", "poisson", {}, "centre"),
        ("yes ~ x", "bernoulli", {}, ""),
        ("y ~ x", "gaussian", {"style": "rstanarm"}, "centre"),
        ("count ~ x", "poisson", {"style": "rstanarm"}, ""),
        ("y ~ x", "gaussian", {"priors": {"Intercept": "normal(0, 1)"}}, ""),
    ],
)
def test_a_prior_knows_whether_the_data_centred_it(formula, family, keys, taken):
    assert priors(formula, family, **keys)["Intercept_centered"].from_data == taken


@pytest.mark.parametrize("right", ["x", "offset(x / 4) + (1 | g)"])
@pytest.mark.parametrize(("family", "name"), [("gamma", "shape"), ("beta", "phi")])
@pytest.mark.parametrize("truth", [150, 20_000])
def test_a_shape_that_is_huge_only_given_the_predictors_is_left_to_the_data(right, family, name, truth):
    rng = np.random.default_rng(3)
    linked = TABLE.x / 4 + ("g" in right) * rng.normal(0, 0.3, 40)[TABLE.g.factorize()[0]]
    share = 1 / (1 + np.exp(-linked))
    draws = {
        "gamma": rng.gamma(truth, np.exp(linked) / truth),
        "beta": rng.beta(share * truth, (1 - share) * truth),
    }
    model = model_of(TABLE.assign(y=draws[family]), f"y ~ {right}", family=family)
    prior = next(each.prior for each in model.parameters if each.name == name)
    assert prior.text == ("gamma(0.01, 0.01)" if truth < 1000 else "gamma(0.01, 1e-06)")


def test_rstanarm_leaves_room_for_the_intercept_of_an_uncentred_predictor():
    near, far = (priors(f"y ~ me({x}, se)", style="rstanarm")["Intercept_centered"] for x in ("x", "height"))
    assert far.arguments[1] == pytest.approx(10 * near.arguments[1], rel=1e-4)
