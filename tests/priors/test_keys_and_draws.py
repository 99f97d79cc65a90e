import numpy as np
import pytest
from scipy import stats

from bglm_cli.errors import InputError
from bglm_cli.fitting.prior_draws import draw_prior
from tests.models import grouped_table, model_of, priors_of

TABLE = grouped_table()
PROPER = {"b": "normal(0, 1)"}


def test_the_most_specific_key_wins_and_a_bare_class_reaches_the_mean_only():
    priors = {"b": "normal(0, 5)", "b_x": "normal(0, 1)", "sd": "exponential(1)", "sd_h": "exponential(2)"}
    found = priors_of(
        model_of(TABLE, ["y ~ x + t + (1 | g) + (1 | h)", "sigma ~ x + (1 | g)"], priors=priors)
    )
    assert (found["b_x"], found["b_t"], found["b_sigma_x"]) == ("normal(0, 1)", "normal(0, 5)", "flat")
    assert (found["sd_g__Intercept"], found["sd_h__Intercept"]) == ("exponential(1)", "exponential(2)")
    assert found["sd_g__sigma_Intercept"].startswith("student_t(3, 0, ")


def test_a_bare_class_reaches_every_response_and_category():
    several = priors_of(model_of(TABLE, "mvbind(y, y2) ~ x", priors=PROPER | {"sigma": "exponential(3)"}))
    assert {several["b_y_x"], several["b_y2_x"]} == {"normal(0, 1)"}
    assert {several["sigma_y"], several["sigma_y2"]} == {"exponential(3)"}
    categories = priors_of(model_of(TABLE, "f ~ x", family="categorical", priors=PROPER))
    assert {categories["b_mub_x"], categories["b_muc_x"]} == {"normal(0, 1)"}


@pytest.mark.parametrize(
    ("formula", "priors", "said"),
    [
        ("y ~ x", {"b_xx": "normal(0, 1)"}, "Did you mean 'b_x'"),
        ("y ~ x", {"x": "normal(0, 1)"}, "Did you mean 'b_x'"),
        ("y ~ x", {"b_Intercept": "normal(0, 1)"}, "0 + Intercept"),
        ("y ~ x", {"sd": "normal(0, 1)"}, "matches no parameter"),
        ("y ~ (x | g)", {"cor": "normal(0, 1)"}, "lkj"),
        (["y ~ sigma", "sigma ~ x"], {"b_sigma": "normal(0, 1)"}, "could mean"),
        (["y ~ x", "sigma ~ x"], {"b_x": {"prior": "normal(0, 1)", "scale": "sigma"}}, "cannot be scaled"),
    ],
)
def test_a_key_that_misses_or_could_mean_two_things_is_refused(formula, priors, said):
    with pytest.raises(InputError) as refusal:
        model_of(TABLE.assign(sigma=TABLE.se), formula, priors=priors)
    assert said in str(refusal.value)


def test_rstanarms_defaults_follow_the_modelled_response():
    table = TABLE.assign(size=np.exp(TABLE.y))
    model = model_of(table, "log(size) ~ x + (1 | g)", default_priors="rstanarm")
    priors = {parameter.name: parameter.prior.arguments for parameter in model.parameters}
    assert priors["b_x"] == pytest.approx((0, 2.5 * table.y.std() / table.x.std()), rel=1e-5)
    assert priors["sd_g__Intercept"] == pytest.approx((1, 1 / table.y.std()), rel=1e-5)


def prior_draws(table, formula, **spec):
    model = model_of(table, formula, **spec)
    fit = draw_prior(model, model.spec.sampler)
    return lambda name: fit.draws([name]).ravel()


def follows(draws, distribution):
    return stats.kstest(draws, distribution.cdf).pvalue > 1e-3


def test_prior_draws_follow_the_declared_distributions():
    priors = {
        "Intercept": "normal(10, 2)",
        "b_x": {"prior": "normal(0, 3)", "lb": 0},
        "b_t": {"prior": "cauchy(0, 0.707)", "scale": "sigma"},
        "sigma": "uniform(0, 10)",
        "sd": "exponential(2)",
        "cor": "lkj(2)",
    }
    table = TABLE.assign(x=TABLE.x + 1000)
    draws = prior_draws(table, "y ~ x + t + (1 + t + se | g)", priors=priors)
    assert follows(draws("Intercept_centered"), stats.norm(10, 2))
    assert follows(draws("b_x"), stats.halfnorm(0, 3))
    assert follows(draws("b_t") / draws("sigma"), stats.cauchy(0, 0.707))
    assert follows(draws("sigma"), stats.uniform(0, 10))
    assert follows(draws("r_g[g3,t]") / draws("sd_g__t"), stats.norm())
    for pair in ("Intercept__t", "Intercept__se", "t__se"):
        assert follows(draws(f"cor_g__{pair}"), stats.beta(2.5, 2.5, -1, 2))
    uncentred = draws("Intercept_centered") - table.x.mean() * draws("b_x") - table.t.mean() * draws("b_t")
    assert draws("b_Intercept") == pytest.approx(uncentred)


def test_prior_draws_of_thresholds_and_monotonic_steps():
    priors = PROPER | {"Intercept": "normal(0, 1)", "simo": "dirichlet(1, 2, 3, 1, 1)"}
    draws = prior_draws(TABLE, "rating ~ mo(t)", family="cumulative", priors=priors)
    assert follows(stats.norm.cdf(draws("b_Intercept[2]")), stats.beta(2, 2))  # the middle one of three
    assert follows(draws("simo_mot1[3]"), stats.beta(3, 5))


def test_a_flat_prior_gives_no_draws_and_names_its_key():
    with pytest.raises(InputError, match='priors.b_sigma: "normal'):
        prior_draws(TABLE, ["y ~ x", "sigma ~ x + t"], priors=PROPER)
