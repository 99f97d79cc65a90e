"""Terms, families and priors crossed with one another, through every analysis and with no sampler.

The draws are arbitrary points near each model's start. At any such points, two routes to a number must agree.
"""

import subprocess

import numpy as np
import pandas as pd
import pytest

import bglm_cli as bglm
from bglm_cli.analysis.summary.priors import summarise_priors
from bglm_cli.engine.settings import Settings
from bglm_cli.engine.toolchain import find_toolchain
from bglm_cli.posterior.fit import Attempt, Draws, Fit, Part, Run, Transitions
from bglm_cli.program.plan import noncentred_program
from bglm_cli.report.prose.naming import Names
from bglm_cli.store.fingerprint import data_hash
from bglm_cli.store.saved import Provenance
from bglm_cli.workflow.fitted import FittedModel
from tests.models import grouped_table, model_of, priors_of

pytestmark = pytest.mark.filterwarnings("ignore::bglm_cli.BglmWarning", "ignore::bglm_cli.CheckFailedWarning")

SHAPE = (2, 30)  # chains and draws
TABLE = grouped_table(groups=8, per_group=4).assign(
    arm=np.repeat(["a", "b"], 16),
    other=lambda table: np.roll(table.g, 5),
    z=lambda table: np.sin(np.arange(32.0)),
    time=lambda table: 0.5 + np.exp(table.y / 3),
    share=lambda table: np.clip(0.5 + table.y / 4, 0, 1),
    rating=np.resize([1, 2, 3, 4, 2, 3, 1], 32),
)
CAR, MM = 'car("{map}", gr = g, type = "bym2")', "(1 | mm(g, other, weights = cbind(w, se)))"
CASES = {
    "rate": ("count | rate(se) ~ x + gp(z) + ar(t, g)", "negbinomial", {}),
    "cox": (f"time | cens(yes) + bhaz(gr = arm) + trunc(lb = 0.4) ~ x + {CAR}", "cox", {}),
    "wiener": (f"time | dec(yes) ~ x + {MM}", "wiener", {"b": "R2D2(main = TRUE)", "sd": "R2D2()"}),
    "mixture": ("y | trunc(lb = -9) + weights(w) ~ x + gp(z, k = 4)", "mixture(gaussian, student)", {}),
    "cs": ('rating ~ x + cs(z) + (1 | gr(h, dist = "student")) + s(se, bs = "cr", k = 4)', "acat", {}),
    "thres": (f"rating | thres(gr = arm) ~ x + mo(t) + {CAR}", 'sratio(threshold = "equidistant")', {}),
    "noisy": ("time | mi(se * yes) ~ x + t2(z, se, k = 3) + (x | gr(g, by = arm))", "lognormal", {}),
    "mmrm": (f"y ~ x + me(z, se) + {MM} + unstr(t, g)", "student", {"b": "horseshoe()"}),
    "areas": (f"y ~ x + {CAR}", "gaussian", {}),
    "ends": ("share ~ x + gp(z, by = arm) + cosy(gr = g)", "ordered_beta", {}),
}


def unsampled(model):
    """The model as a fit, whose draws are random points in the sampler's space."""
    inputs, rng, ones = model._inputs, np.random.default_rng(0), np.ones(SHAPE, int)
    program, path = noncentred_program(inputs.model, "rough")
    z = 0.4 * rng.normal(size=(ones.size, program.geometry.size))
    ((_, state),) = program.states(z, rng)
    moves = Transitions(program.log_density(z).reshape(SHAPE), ones < 0, ones, ones, rng.random(SHAPE), ones)
    draws = Draws(state.values.reshape(*SHAPE, -1), state.effects.T.reshape(-1, *SHAPE), moves)
    attempt, adapted = Attempt(path, Settings(*SHAPE), 0, 1.0, 60.0, ()), (np.ones(2), np.ones_like(z[:2]))
    run = Run(draws, z.reshape(*SHAPE, -1), *adapted, program.geometry.to_arrays(), "", attempt, (attempt,))
    fit = Fit(inputs.model, inputs.model.spec.sampler, draws, (Part((run,)),))
    versions = dict.fromkeys(("bglm", "cmdstan", "python", "numpy"), "1")
    provenance = Provenance("2000-01-01T00:00:00+00:00", 0.0, versions, data_hash(inputs.fingerprint))
    return bglm.Fit(FittedModel(inputs, fit, provenance), 1)


@pytest.fixture(scope="module", params=CASES)
def fit(request, tmp_path_factory):
    formula, family, priors = CASES[request.param]
    neighbours = tmp_path_factory.mktemp("map") / "neighbours.csv"
    neighbours.write_text("".join(f"g{k},g{k + 1}\n" for k in range(7)))
    keys = {"family": family, "priors": priors, "default_priors": "rstanarm"}
    return unsampled(bglm.Model(data=TABLE, formula=formula.format(map=neighbours), **keys))


def test_stan_accepts_both_programs(fit, tmp_path):
    program, _ = noncentred_program(fit._fitted.model, "rough")
    for code in (program.code, fit.stancode()):
        (tmp_path / "model.stan").write_text(code)
        command = [find_toolchain().cmdstan / "bin" / "stanc", tmp_path / "model.stan"]
        parsed = subprocess.run(command, capture_output=True, text=True, check=False)
        assert parsed.returncode == 0, parsed.stderr


def test_the_fast_path_has_the_plain_density(fit):
    model, state = fit._fitted.model, fit._fitted.fit.state
    fast, plain = (noncentred_program(model, path)[0].log_joint(state) for path in ("rough", "plain"))
    assert np.isfinite(plain).all() and fast == pytest.approx(plain)


def test_new_observations_scatter_about_the_expected_ones(fit):
    new, expected = (fit.predict(type=kind).draws() for kind in ("new", "expected"))
    if len(new) == 2 * len(expected):
        new = new[new.category == "time"]
    elif len(expected) == 4 * len(new):
        ranks = expected.assign(value=expected.value * expected.category.astype(int))
        expected = ranks.groupby(["row", ".draw"], as_index=False).value.sum()
    gaps = new.groupby(".draw").value.mean() - expected.groupby(".draw").value.mean()
    assert abs(gaps.mean()) < 4 * gaps.sem()


def test_an_average_effect_is_the_mean_of_predictions(fit):
    if "me(" in fit._fitted.model.spec.formula[0]:
        pytest.skip("effects sets a true value, and predict a measured one")
    effect = fit.effects("x", at={"x": [0.3]}, average="observed", groups="typical").table["mean"]
    predicted = fit.predict(TABLE.assign(x=0.3), groups="typical").table["mean"].to_numpy()
    (outcome,) = fit._fitted.model.rows.outcomes.values()
    average = np.average(predicted.reshape(len(TABLE), -1), axis=0, weights=outcome.weights)
    assert effect.to_numpy() == pytest.approx(average)


def test_every_analysis_answers_and_the_fit_reopens(fit, tmp_path):
    assert np.isfinite(fit.summary().table["mean"]).all()
    assert np.isfinite(fit.effects(slopes="x").table["mean"]).all()
    assert len(fit.ppcheck().plot_names) and len(bglm.compare(fit, moment_match=False).table) == 1
    assert len(fit.hypothesis(*(f"{name} > 0.1" for name in fit._fitted.fit.names[-2:])).table) == 2
    new = TABLE.iloc[[3, 20]].assign(z=[0.11, -0.4])
    again = bglm.load(fit.save(tmp_path / "fit"), cores=1)
    pd.testing.assert_series_equal(again.predict(new).table["mean"], fit.predict(new).table["mean"])


def test_a_mixture_has_the_priors_that_brms_lists():
    counts = model_of(TABLE, "count ~ 1", family="mixture(poisson, negbinomial)")
    assert priors_of(counts)["shape2"] == "gamma(0.01, 0.01)"
    assert [row.name for row in summarise_priors(counts).priors if "theta" in row.name] == [
        "theta1",
        "theta2",
    ]
    table, family = TABLE.assign(time=100 * TABLE.time), "mixture(gaussian, lognormal)"
    for style, centre in (("brms", np.log(table.time).median()), ("auto", table.time.median())):
        priors = priors_of(model_of(table, "time ~ 1", family=family, default_priors=style))
        assert priors["Intercept_mu1_centered"].startswith(f"student_t(3, {round(centre, 1):g},")


def test_thresholds_take_the_names_and_keys_of_brms():
    uncentred = model_of(TABLE, "bf(rating ~ t, center = FALSE)", family="cumulative")
    assert not any("centered" in each.name for each in (*uncentred.quantities, *uncentred.parameters))
    family, priors = 'sratio(threshold = "equidistant")', {"delta_b": "normal(1, 2)"}
    found = priors_of(model_of(TABLE, "rating | thres(gr = arm) ~ x", family=family, priors=priors))
    assert (found["delta_1"], found["delta_2"]) == ("flat", "normal(1, 2)")


def test_a_varying_coefficient_is_named_with_its_predictor_and_threshold():
    names = Names(model_of(TABLE, ["rating ~ (cs(x) | g)", "disc ~ 0 + (0 + x | h)"], family="acat"))
    assert names.parameter("sd_g__Intercept[2]") == "the SD of the intercept at threshold 2 across g"
    assert names.parameter("sd_g__x[1]") == "the SD of the slope of x at threshold 1 across g"
    assert names.parameter("sd_h__disc_x") == "the SD of the slope of x for disc across h"


def test_the_prose_of_several_responses_says_only_what_is_so(monkeypatch):
    monkeypatch.setattr(
        "bglm_cli.report.contents.paint_all", lambda figures, *_: [(f, {"png": b""}) for f in figures]
    )
    formulas = ["rating ~ x + (cs(1) | h)", "y ~ gp(z, by = arm, k = 4) + unstr(t, g)"]
    report = unsampled(bglm.Model(data=TABLE, formula=formulas, family=["acat", "gaussian"])).report()
    assert "The Bayesian R² of y was" in report.results
    assert "gp(z): a" in report.results and "cortime" not in report.results
    assert "own coefficient" not in report.methods and "The groups' intercepts could differ" in report.methods


def test_cohens_d_under_a_hurdle_is_that_of_the_values_past_it():
    table = TABLE.assign(y=TABLE.y * TABLE.yes)
    fit = unsampled(bglm.Model(data=table, formula="y ~ arm", family="hurdle_gaussian"))
    with pytest.raises(bglm.InputError, match="counts the zeros"):
        fit.effects("arm", contrast="reference", measure="cohens_d")
    found = fit.effects("arm", contrast="reference", measure="cohens_d", dpar="mu").table["mean"]
    assert found.iloc[-1] == pytest.approx((fit.draws().b_armb / fit.draws().sigma).mean())
