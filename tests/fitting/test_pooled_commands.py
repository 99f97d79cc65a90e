"""Every command on a fit whose prior is far from the data, so that two modes share the mass."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import optimize, stats
from scipy.special import logsumexp, softmax

from bglm_cli.analysis.comparison.folds import assign_folds

RNG = np.random.default_rng(3)
X = stats.zscore(RNG.normal(size=30))
Y = 100 + 0.3 * X + RNG.normal(size=30)
SCALE = 6.02
SPEC = f"""
    data: d.csv
    formula: y ~ x
    priors: {{Intercept: "normal(0, {SCALE})", b: "normal(0, 1)", sigma: "student_t(3, 0, 2.5)"}}
"""
SIGMA = np.geomspace(0.2, 1000, 700)


def exact(rows=slice(None), slope=1.0, scale=SCALE, y=Y):
    """For each sigma, its log mass and the means and variances of the intercept and slope."""
    design, y = np.column_stack([np.ones(30), X])[rows], y[rows]
    prior, noise = np.array([scale, slope]) ** 2, SIGMA[:, None, None] ** 2
    covariance = np.linalg.inv(design.T @ design / noise + np.diag(1 / prior))
    pull = design.T @ y / noise[:, 0]
    mean = np.einsum("sij,sj->si", covariance, pull)
    log = stats.norm.logpdf(y, 0, noise[:, 0] ** 0.5).sum(axis=1) + 0.5 * np.vecdot(mean, pull)
    log += 0.5 * (np.linalg.slogdet(covariance)[1] - np.log(prior).sum())
    log += np.log(2 * stats.t.pdf(SIGMA, 3, 0, 2.5) * SIGMA * np.log(SIGMA[1] / SIGMA[0]))
    return log, mean, np.diagonal(covariance, axis1=1, axis2=2)


def evidence(*arguments, **keywords):
    return logsumexp(exact(*arguments, **keywords)[0])


def near_data(**keywords):
    return softmax(exact(**keywords)[0])[SIGMA < 8].sum()


WEIGHTS, MEANS, VARIANCES = softmax(exact()[0]), *exact()[1:]


@pytest.fixture(scope="module")
def pooled(new_project):
    assert 0.1 < near_data() < 0.9
    project = new_project()
    pd.DataFrame({"x": X, "y": Y}).to_csv(project / "d.csv", index=False)
    project.bglm("fit", project.write("m.yaml", SPEC), "--no-plots")
    return project


def ask(project, command, *words):
    return project.bglm(command, "m.yaml", *words, "--json", "--no-plots").json


def test_the_summary_gives_the_modes_and_errors_that_cover_the_truth(pooled):
    found = ask(pooled, "fit")
    (narrow,) = (mode for mode in found["modes"] if mode["medians"]["sigma"] < 8)
    assert len(found["modes"]) == 2
    assert narrow["weight"] == pytest.approx(near_data(), abs=4 * narrow["weight_error"])
    rows = {row["name"]: row for row in found["parameters"]}
    truths = {"b_Intercept": WEIGHTS @ MEANS[:, 0], "b_x": WEIGHTS @ MEANS[:, 1], "sigma": WEIGHTS @ SIGMA}
    for name, truth in truths.items():
        assert rows[name]["mean"] == pytest.approx(truth, abs=4 * rows[name]["mcse_mean"])
        assert rows[name]["rhat"] < 1.01 and 1000 < rows[name]["ess_bulk"] < 8000
    assert rows["b_Intercept"]["map"] == pytest.approx(MEANS[exact()[0][SIGMA < 8].argmax(), 0], abs=0.15)
    shown = pooled.bglm("fit", "m.yaml", "--no-plots")
    assert "Modes of the posterior" in shown.stdout and "separate modes" in shown.stdout + shown.stderr


def test_the_marginal_likelihood_sums_over_the_modes(pooled):
    (row,) = ask(pooled, "compare", "--method", "bridge")["models"]
    assert row["log_marginal_likelihood"] == pytest.approx(evidence(), abs=0.02)


def test_bayes_factors_hold_at_every_scale_of_the_prior(pooled):
    point, side = ask(pooled, "hypothesis", "x = 0", "Intercept > 60")["hypotheses"]
    for suffix, slope in ("", 1), ("_half", 0.5), ("_double", 2), ("_tenfold", 10):
        assert point[f"log_bf10{suffix}"] == pytest.approx(
            evidence(slope=slope) - evidence(slope=1e-6), abs=0.03
        )
    truth = WEIGHTS @ stats.norm.sf(60, MEANS[:, 0], VARIANCES[:, 0] ** 0.5)
    assert side["probability"] == pytest.approx(truth, abs=4 * side["probability_error"])
    assert side["probability_error"] < 0.005


def test_a_rescaled_prior_may_move_the_mass_to_a_mode_that_the_draws_never_saw(project):
    """At the prior's own scale the mass follows the data; at half of it, it does not."""
    table = pd.DataFrame({"x": X, "y": Y})
    table.to_csv(project / "d.csv", index=False)
    project.write(
        "m.yaml",
        SPEC.replace(str(SCALE), "9").replace("y ~ x", "y ~ 0 + Intercept + x").replace("{Int", "{b_Int"),
    )
    (row,) = ask(project, "hypothesis", "Intercept = 0")["hypotheses"]
    assert near_data(scale=9) > 1 - 1e-9 and near_data(scale=4.5) < 1e-9
    for suffix, scale in ("", 9), ("_half", 4.5):
        assert row[f"log_bf10{suffix}"] == pytest.approx(
            evidence(scale=scale) - evidence(scale=1e-6), abs=0.05
        )


def test_leaving_a_row_out_moves_mass_between_the_modes(pooled):
    truth = sum(evidence() - evidence(np.arange(30) != row) for row in range(30))
    (row,) = ask(pooled, "compare")["models"]
    assert row["elpd_loo"] == pytest.approx(truth, abs=0.3)


def test_a_row_that_decides_between_the_modes_is_refitted(project):
    y = Y + 12 * (np.arange(30) == 0)
    scale = round(optimize.brentq(lambda scale: near_data(scale=scale, y=y) - 0.5, 5, 9), 3)
    pd.DataFrame({"x": X, "y": y}).to_csv(project / "d.csv", index=False)
    project.write("m.yaml", SPEC.replace(str(SCALE), str(scale)))
    truth = sum(
        evidence(scale=scale, y=y) - evidence(np.arange(30) != i, scale=scale, y=y) for i in range(30)
    )
    (before,) = project.bglm("compare", "m.yaml", "--json", "--no-plots", status=None).json["models"]
    assert before["pareto_k_max"] > 0.7 and abs(before["elpd_loo"] - truth) > 5
    (after,) = ask(project, "compare", "--reloo")["models"]
    assert after["elpd_loo"] == pytest.approx(truth, abs=0.3)


def test_each_fold_is_searched_and_pooled_afresh(pooled):
    folds = assign_folds(np.arange(30), np.ones(30, dtype=bool), 3, 1)
    trained = [folds != fold for fold in folds]
    truth = sum(evidence(rows | (np.arange(30) == row)) - evidence(rows) for row, rows in enumerate(trained))
    (row,) = ask(pooled, "compare", "--method", "kfold", "--folds", "3")["models"]
    assert row["elpd_kfold"] == pytest.approx(truth, abs=0.5)


def test_predictions_and_effects_average_over_the_modes(pooled):
    truth = WEIGHTS @ MEANS
    rows = ask(pooled, "predict", "--type", "expected")["rows"]
    assert [row["mean"] for row in rows] == pytest.approx(truth[0] + truth[1] * X, abs=0.8)
    (effect,) = ask(
        pooled, "effects", "--set", "effects.x={means: x, at: {x: [0, 1]}, contrast: consecutive}"
    )["effects"]
    assert effect["contrasts"][0]["mean"] == pytest.approx(truth[1], abs=0.05)


def test_power_scaling_sees_the_conflict(pooled):
    rows = {row["name"]: row for row in ask(pooled, "sensitivity")["parameters"]}
    assert rows["b_Intercept"]["diagnosis"] == "prior-data conflict"


def test_exported_draws_weigh_equally_and_carry_their_mode(pooled):
    ask(pooled, "export")
    draws = pd.read_csv(pooled / "results/m/draws.csv")
    assert (draws["sigma"] < 8).mean() == pytest.approx(near_data(), abs=0.01)
    assert sorted((draws["sigma"] < 8).groupby(draws[".mode"]).mean()) == [0, 1]
    with xr.open_datatree(pooled / "results/m/draws.nc") as tree:
        assert (tree.sample_stats["mode"].values.ravel() == draws[".mode"]).all()


def test_the_report_tells_of_the_modes(pooled):
    pooled.bglm("ppcheck", "m.yaml", "--no-plots")
    pooled.bglm("report", "m.yaml")
    text = (pooled / "results/m/report.html").read_text()
    assert "had 2 separate modes" in text and "Modes of the posterior" in text


def test_imputed_copies_have_their_own_modes_and_extend_together(project):
    for name, shift in ("one", 0), ("two", -20):
        pd.DataFrame({"x": X, "y": Y + shift}).to_csv(project / f"{name}.csv", index=False)
    project.write("m.yaml", SPEC.replace("d.csv", "{path: [one.csv, two.csv]}"))
    other, means, _ = exact(y=Y - 20)
    truth = (WEIGHTS @ MEANS[:, 0] + softmax(other) @ means[:, 0]) / 2
    for words, draws in ((), 8000), (("--extend", 500), 12_000):
        found = ask(project, "fit", *words)
        assert [mode["imputation"] for mode in found["modes"]] == [1, 1, 2]
        assert sum(mode["draws"] for mode in found["modes"]) == draws
        row = found["parameters"][0]
        assert row["mean"] == pytest.approx(truth, abs=4 * row["mcse_mean"])
