"""What `bglm fit` reports, against hand calculation."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from bglm_cli.analysis.summary import r_squared
from bglm_cli.workflow.saved_fits import load


@pytest.fixture
def fit(project):
    def run(spec, *flags, status=0):
        project.write("m.yaml", spec)
        return project.bglm("fit", "m.yaml", "--no-plots", *flags, status=status)

    return run


def by_name(ran, key="parameters"):
    return {row["name"]: row for row in ran.json[key]}


def saved_fit(project, monkeypatch):
    monkeypatch.chdir(project.path)
    return load("results/m").fit


def test_the_summary_of_a_flat_prior_regression_is_students_t(project, fit):
    ran = fit(
        "data: mtcars.csv\nformula: mpg ~ wt\npriors: {Intercept: flat, sigma: flat}",
        "--json",
        "--draws",
        5000,
    )
    cars = pd.read_csv(project / "mtcars.csv")
    line, row = stats.linregress(cars.wt, cars.mpg), by_name(ran)["b_wt"]
    exact = stats.t(29, line.slope, line.stderr * np.sqrt(30 / 29))  # a flat prior on sigma costs one df
    assert row["mean"] == pytest.approx(line.slope, abs=4 * row["mcse_mean"])
    assert [row["sd"], row["mad"]] == pytest.approx(
        [exact.std(), 1.4826 * (exact.ppf(0.75) - line.slope)], rel=0.04
    )
    for kind in ("ci", "hdi"):
        assert [row[f"{kind}_low"], row[f"{kind}_high"]] == pytest.approx(exact.interval(0.95), abs=0.08)
    assert row["map"] == pytest.approx(line.slope, abs=0.15)
    assert (row["p_direction"], row["rope_share"]) == (1, 0)
    assert json.loads((project / "results/m/fit.json").read_text()) == ran.json
    table = pd.read_csv(project / "results/m/summary.csv", index_col="name")
    assert {"name": "b_wt", **table.loc["b_wt"]} == pytest.approx(row)


def test_the_numbers_do_not_depend_on_the_cores(fit):
    spec = "data: sleepstudy.csv\nformula: Reaction ~ Days + (1 | Subject)"
    one, three = (fit(spec, "--json", "--group-effects", "--force", "--cores", n) for n in (1, 3))
    assert one.stdout == three.stdout
    assert by_name(one)["r_Subject[308,Intercept]"]["ess_bulk"] > 400
    assert not any(name.startswith("r_") for name in by_name(fit(spec, "--json")))


def test_the_default_rope_is_free_of_units(project, fit):
    spec = "data: {path: mtcars.csv, derive: {x: qsec * %d, y: log(mpg)}}\nformula: %s ~ x + factor(am) + wt"
    plain, scaled = (by_name(fit(spec % case, "--json")) for case in ((1, "y"), (1000, "log(mpg)")))
    cars = pd.read_csv(project / "mtcars.csv")
    assert plain["b_factor(am)1"]["rope_high"] == pytest.approx(0.1 * np.log(cars.mpg).std())
    assert plain["b_x"]["rope_high"] == pytest.approx(0.1 * np.log(cars.mpg).std() / cars.qsec.std())
    assert scaled["b_x"]["rope_high"] * 1000 == pytest.approx(plain["b_x"]["rope_high"])
    assert scaled["b_factor(am)1"]["rope_share"] == pytest.approx(
        plain["b_factor(am)1"]["rope_share"], abs=0.04
    )
    assert plain["b_Intercept"]["rope_share"] is plain["sigma"]["rope_share"] is None


def test_a_declared_rope_wins_and_a_misspelt_one_is_refused(fit):
    spec = "data: mtcars.csv\nformula: mpg ~ wt\nsummary: {rope: {%s: [-9, -1]}}"
    assert "line 3" in fit(spec % "wtt", status=2).stderr
    assert by_name(fit(spec % "wt", "--json"))["b_wt"]["rope_share"] == 1


def test_odds_ratios_are_exponentiated_draws_labelled_per_unit(project, fit, monkeypatch):
    spec = """\
        data:
          path: mtcars.csv
          derive: {x: 2 * vs - 1}
          factors: {am: {levels: [0, 1], labels: [auto, manual]}}
        formula: am ~ x
        family: bernoulli
        summary: {exponentiate: true}
        """
    ran = fit(spec, "--json")
    ratio = by_name(ran, "ratios")["b_x"]
    assert ratio["mean"] == pytest.approx(np.exp(saved_fit(project, monkeypatch).draws(["b_x"])).mean())
    assert (ratio["kind"], ratio["per"]) == ("odds ratio", "per 1 unit")
    assert any("2 apart" in note for note in ran.json["notes"])
    assert by_name(ran)["b_x"]["rope_high"] == pytest.approx(0.18 / 2)
    assert "the probability that am is manual" in fit(spec).stdout
    assert (
        "not a ratio"
        in fit("data: mtcars.csv\nformula: mpg ~ wt\nsummary: {exponentiate: true}", status=2).stderr
    )


def test_r2_is_the_same_by_hand_by_rows_and_by_cross_products(project, fit, monkeypatch):
    ran = fit("data: sleepstudy.csv\nformula: Reaction ~ Days + offset(Days^2) + (1 | Subject)", "--json")
    saved, table = saved_fit(project, monkeypatch), pd.read_csv(project / "sleepstudy.csv")
    intercept, slope = saved.draws(["b_Intercept", "b_Days"]).reshape(2, -1, 1)
    own = saved.draws([f"r_Subject[{subject},Intercept]" for subject in table.Subject]).reshape(180, -1).T
    mean = intercept + slope * table.Days.to_numpy() + table.Days.to_numpy() ** 2 + own
    by_hand = mean.var(axis=1) / (mean.var(axis=1) + (table.Reaction.to_numpy() - mean).var(axis=1))
    assert ran.json["r2"][0]["mean"] == pytest.approx(by_hand.mean())
    assert ran.json["r2"][0]["group_effects"] == "included"
    monkeypatch.setattr(r_squared, "MOST_CELLS", 0)
    np.testing.assert_allclose(
        r_squared.bayes_r2(saved.model, saved.state, saved.model.submodels[0]), by_hand
    )


def test_r2_from_a_share_of_the_draws_says_so(fit, monkeypatch):
    spec = "data: mtcars.csv\nformula: vs ~ wt\nfamily: bernoulli"
    whole = fit(spec, "--json").json["r2"][0]
    monkeypatch.setattr(r_squared, "MOST_CELLS", 32 * 400)
    part = fit(spec, "--json").json
    assert part["r2"][0]["mean"] == pytest.approx(whole["mean"], abs=4 * whole["sd"] / 20)
    assert "from 400 evenly spaced draws" in " ".join(part["notes"])


@pytest.mark.parametrize(
    ("priors", "conflicts"),
    [
        ("{}", []),
        ("{b: 'normal(0, 5)', sigma: 'normal(0, 10000)'}", []),
        ("{b: 'normal(0, 0.7)'}", ["b_wt"]),
        ("{Intercept: 'normal(0, 1)'}", ["Intercept_centered"]),
    ],
)
def test_a_conflict_of_prior_and_data_is_noted(fit, priors, conflicts):
    ran = fit(f"data: mtcars.csv\nformula: mpg ~ wt\npriors: {priors}", "--json", status=None)
    assert ran.json["prior_conflicts"] == conflicts
    assert ("conflicts with the data" in ran.stderr) == bool(conflicts)


def test_a_constant_is_no_convergence_alarm(fit):
    row = by_name(fit("data: mtcars.csv\nformula: mpg ~ wt\npriors: {sigma: constant(3)}", "--json"))["sigma"]
    assert (row["mean"], row["sd"], row["rhat"]) == (3, 0, None)


def test_too_few_draws_fail_with_advice(fit):
    assert "too few" in fit("data: mtcars.csv\nformula: mpg ~ wt", "--draws", 3, status=3).stderr


def test_dropped_rows_and_reference_levels_are_printed_without_colour(fit):
    ran = fit("data: {path: airquality.csv, filter: Month < 9}\nformula: Ozone ~ Solar.R + factor(Month)")
    printed = " ".join(ran.stdout.split())
    assert (
        "82 rows of airquality.csv; 30 filtered out; 41 dropped for missing values (Ozone 36, Solar.R 7)"
        in printed
    )
    assert "factor(Month): 5, 6, 7, 8 (reference 5)" in printed
    assert "\x1b" not in ran.stdout + ran.stderr


def test_imputations_are_diagnosed_apart_and_all_are_fingerprinted(project, fit):
    noise = np.random.default_rng(0).normal(size=40)
    for copy in (1, 2):
        pd.DataFrame({"y": noise + copy, "x": np.arange(40)}).to_csv(project / f"copy{copy}.csv", index=False)
    spec = "data: [copy1.csv, copy2.csv]\nformula: y ~ x"
    ran = fit(spec, "--json")
    assert by_name(ran)["Intercept_centered"]["mean"] == pytest.approx(1.5 + noise.mean(), abs=0.02)
    assert [part["max_rhat"] < 1.01 for part in ran.json["diagnostics"]["imputations"]] == [True, True]
    pd.DataFrame({"y": noise, "x": np.arange(40)}).to_csv(project / "copy2.csv", index=False)
    assert "copy2.csv differs" in fit(spec, "--no-fit", status=2).stderr


def test_plots_are_drawn_unless_declined(project, fit):
    fit("data: mtcars.csv\nformula: mpg ~ 1")
    assert not (project / "results/m/plots").exists()
    project.bglm("fit", "m.yaml", "--plot-format", "svg")
    assert {"trace.svg", "density.svg"} <= {path.name for path in (project / "results/m/plots").iterdir()}
