"""`bglm sensitivity`. With sigma known, the posterior at any power or scale has a closed form."""

import numpy as np
import pytest
from scipy import stats

from bglm_cli.analysis.sensitivity import power

KNOWN = {"sigma": "constant(1)"}


@pytest.fixture
def sensitivity(bglm):
    return lambda *words: bglm("sensitivity", *words, "--json", "--no-plots").json


def of_x(rows):
    return [row for row in rows if row["name"] == "b_x"]


@pytest.mark.parametrize(
    ("response", "prior", "diagnosis"),
    [
        ("far", "normal(0, 10)", None),
        ("far", "normal(0, 0.3)", "prior-data conflict"),
        ("near", "normal(0.27, 0.02)", "strong prior, weak likelihood"),
    ],
)
def test_diagnoses_name_the_prior(spec, sensitivity, response, prior, diagnosis):
    found = sensitivity(spec(f"{response} ~ x", b=prior, **KNOWN))
    (row,) = of_x(found["parameters"])
    assert (row["diagnosis"], row["main_prior"]) == (diagnosis, diagnosis and "b")
    assert bool(found["warnings"]) == bool(diagnosis) and found["pareto_k"]["prior"] < 0.5


def test_scaled_posteriors_are_right_or_withheld(spec, table, sensitivity):
    rows = of_x(sensitivity(spec("far ~ x", b="normal(0, 0.2)", **KNOWN))["powers"])
    for row in (row for row in rows if row["power"] in (0.8, 1.25) and row["component"] == "prior"):
        precision = 30 + 25 * row["power"]
        assert row["mean"] == pytest.approx(table.far @ table.x / precision, abs=0.02)
        assert row["sd"] == pytest.approx(precision**-0.5, rel=0.12)
    rows = sensitivity(spec("far ~ factor(w)", "many", sigma="constant(0.05)"))["powers"]
    withheld = [row for row in rows if row["mean"] is None]
    assert withheld and all(row["pareto_k"] > 0.7 for row in withheld)


def test_only_the_chosen_priors_are_scaled(spec, sensitivity):
    model = spec("far ~ x", rest="sensitivity: {priors: Intercept}", b="normal(0, 0.3)", **KNOWN)
    (row,) = of_x(sensitivity(model)["parameters"])
    assert row["prior"] < 0.01 and list(row["by_prior"]) == ["Intercept"]


def test_refits_stand_side_by_side_and_are_kept(spec, table, bglm, project):
    rest = "hypotheses: [x = 0]\nsensitivity: {alternatives: {sceptical: {b_x: 'normal(0, 0.1)'}}}"
    model = spec("near ~ x", rest=rest, b="normal(0, 0.4)", **KNOWN)
    found = bglm("sensitivity", model, "--refit", "--json").json["alternatives"]
    scales = {"as fitted": 0.4, "scale x0.5": 0.2, "scale x2": 0.8, "sceptical": 0.1}
    assert [each["name"] for each in found] == list(scales)
    for each, scale in zip(found, scales.values(), strict=True):
        precision = 30 + scale**-2
        posterior = stats.norm(table.near @ table.x / precision, precision**-0.5)
        assert of_x(each["parameters"])[0]["mean"] == pytest.approx(posterior.mean(), abs=0.015)
        truth = stats.norm(0, scale).logpdf(0) - posterior.logpdf(0)
        assert each["hypotheses"][0]["log_bf10"] == pytest.approx(truth, abs=0.05)
    assert found[3]["priors"] == {"b_x": "normal(0, 0.1)"}
    for name in (
        "sensitivity_estimates.csv",
        "plots/sensitivity_power.png",
        "plots/sensitivity_alternatives.png",
    ):
        assert (project / "results/model" / name).exists()
    assert "sceptical" in bglm("sensitivity", model, "--refit", "--no-fit", "--no-plots").stdout


def test_default_and_bounded_priors_are_rescaled_in_place(spec, sensitivity):
    model = spec("near ~ x + w", Intercept=None, sigma=None, b=None, b_w='{prior: "normal(0, 1)", lb: 0}')
    _, wider = sensitivity(model, "--scale", 3)["alternatives"]
    assert set(wider["priors"]) == {"Intercept_centered", "b_w", "sigma"}
    assert (wider["priors"]["b_w"], wider["priors"]["sigma"]) == ("normal(0, 3)", "student_t(3, 0, 7.5)")
    assert np.all([row["ci_low"] > 0 for row in wider["parameters"] if row["name"] == "b_w"])


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ("{priors: sigm}", "Did you mean 'sigma'"),
        ("{alternatives: {wide: {b_z: 'normal(0, 9)'}}}", "matches no parameter"),
        ("{alternatives: {same: {b: 'normal(0, 1)'}}}", "changes no prior"),
        ("{alternatives: {../up: {b: 'normal(0, 9)'}}}", "cannot name the folder"),
    ],
)
def test_mistakes_are_found_before_sampling(spec, bglm, project, section, message):
    ran = bglm("sensitivity", spec("near ~ x", rest=f"sensitivity: {section}"), status=2)
    assert message in ran.stderr and "line 7" in ran.stderr
    assert not list(project.path.glob("results/*/fits"))


def test_rescaling_a_prior_that_is_centred_on_the_data_gives_no_bayes_factor(spec, sensitivity):
    rest = "hypotheses: [Intercept > 0]\nsensitivity: {alternatives: {own: {Intercept: 'normal(0, 1)'}}}"
    found = sensitivity(spec("near ~ x", rest=rest, Intercept=None), "--scale", 2)["alternatives"]
    has_factor = {each["name"]: each["hypotheses"][0]["log_bf10"] is not None for each in found}
    assert has_factor == {"as fitted": False, "scale x2": False, "own": True}


@pytest.mark.parametrize(
    ("formula", "priors"), [("step ~ mo(g)", {"b": None}), ("signal ~ x + w", {"b": "horseshoe(1)"})]
)
def test_a_level_dirichlet_and_a_horseshoe_have_no_conflict_with_a_strong_signal(
    spec, project, table, bglm, formula, priors
):
    strong = table.assign(step=10 * (table.g > 0) + table.near, signal=8 * table.x + table.near)
    strong.to_csv(project / "strong.csv", index=False)
    model = spec(formula, data="strong.csv", Intercept=None, sigma=None, **priors)
    assert bglm("fit", model, "--json", "--no-plots", status=None).json["prior_conflicts"] == []
    found = bglm("sensitivity", model, "--json", "--no-plots", status=None).json["parameters"]
    assert {row["diagnosis"] for row in found} <= {None, "borderline"}


def test_noise_is_not_taken_for_a_conflict_and_its_error_is_bounded():
    rng = np.random.default_rng(1)
    draws, unrelated = rng.normal(size=(300, 4000)), 25 * rng.normal(size=4000)

    def measured(component):
        near = [power.reweight(component, each) for each in power.NEAR_POWERS]
        return power.sensitivities(draws, near), power.monte_carlo_errors(draws, near, 1)

    found, errors = measured(unrelated)
    verdicts = [
        power.diagnosis(s, 1, e, 0) for s, e in zip(found, errors, strict=True) if s >= power.THRESHOLD
    ]
    assert len(verdicts) > 30 and verdicts.count("prior-data conflict") <= 3
    found, errors = measured(draws.sum(axis=0))  # which moves every quantity alike
    exact = power.sensitivities(
        even := stats.norm.ppf(np.arange(0.5, 4000) / 4000)[None],
        [power.reweight(even[0], each) for each in power.NEAR_POWERS],
    )
    assert np.mean(abs(found - exact) < errors) > 0.5 and np.mean(abs(found - exact) > 1.5 * errors) < 0.03


@pytest.mark.parametrize(("eta", "matters"), [(1, False), (4, True)])
def test_only_a_peaked_lkj_prior_moves_a_strong_correlation(spec, project, sensitivity, eta, matters):
    rng = np.random.default_rng(5)
    x, g, effects = np.tile([-1, 0, 1], 12), np.repeat(np.arange(12), 3), rng.normal(size=(2, 12))
    y = effects[0, g] + (effects[0, g] + 0.4 * effects[1, g]) * x + 0.2 * rng.normal(size=36)
    project.write(
        "slopes.csv", "y,x,g\n" + "".join(f"{a},{b},{c}\n" for a, b, c in zip(y, x, g, strict=True))
    )
    model = spec("y ~ x + (x | g)", rest="sensitivity: {priors: [cor]}", data="slopes.csv", cor=f"lkj({eta})")
    if matters:
        found = {row["name"]: row["diagnosis"] for row in sensitivity(model)["parameters"]}
        assert found["cor_g__Intercept__x"] in ("prior-data conflict", "sensitive to the prior")
    else:
        assert not any(row["diagnosis"] for row in sensitivity(model)["parameters"])
