"""`algorithm: laplace` and `pathfinder`: their numbers, their labels, and what they refuse."""

import json
import zipfile
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bglm_cli
from bglm_cli.engine.settings import Resources
from bglm_cli.fitting import approximations
from bglm_cli.fitting.fit import fit_model
from bglm_cli.posterior.approximation import Approximation
from bglm_cli.posterior.importance import resample, smooth_ratios
from bglm_cli.store.fingerprint import changes
from bglm_cli.store.folder import saved_fits
from bglm_cli.store.saved import read_fit
from bglm_cli.workflow.saved_fits import load

pytestmark = pytest.mark.filterwarnings("ignore:Only NUTS reads")
ALGORITHMS = ("laplace", "pathfinder")
SPEC = """\
data: trees.csv
formula: Volume ~ Girth
priors: {b: "normal(0, 5)"}
sampler: {algorithm: laplace, adapt_delta: 0.9}
hypotheses: [Girth > 5, Girth = 0]
"""


def test_monte_carlo_errors_are_those_of_repeated_fits():
    """A standard normal from a shifted proposal, whose uneven weights cost more than half of the draws."""
    rng, means, errors = np.random.default_rng(0), [], []
    for _ in range(400):
        x = rng.normal(1, 1.2, 1000)
        weights = smooth_ratios(stats.norm.logpdf(x) - stats.norm.logpdf(x, 1, 1.2)).weights[0]
        found = Approximation("", 0.0, resample(weights, rng))
        draws = np.array([x, x < -1, rng.normal(size=1000)])[:, None, found.origins]
        means.append(draws.mean(axis=(1, 2)))
        errors.append(found.mcse_mean(draws))
    assert found.ess < 600
    np.testing.assert_allclose(np.mean(errors, axis=0), np.std(means, axis=0), rtol=0.1)
    np.testing.assert_allclose(np.mean(means, axis=0), [0, stats.norm.cdf(-1), 0], atol=0.01)


def test_wider_tails_keep_the_weights_valid_for_a_correlated_proposal():
    """The components' shares are then far from their true ones, which must cost efficiency alone."""
    rng, target = np.random.default_rng(0), stats.multivariate_normal([0.3, 0], [[1.5, 1.3], [1.3, 1.5]])
    proposal = stats.multivariate_normal([0, 0], [[1, 0.8], [0.8, 1]])
    z = proposal.rvs(200_000, rng)
    z, log_q = approximations.with_wider_tails(z, proposal.logpdf(z), rng)
    weights = np.exp(target.logpdf(z) - log_q)
    assert weights.mean() == pytest.approx(1, abs=0.01)
    np.testing.assert_allclose(np.average(z, 0, weights), target.mean, atol=0.02)
    np.testing.assert_allclose(np.cov(z.T, aweights=weights), target.cov, atol=0.04)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_the_weights_correct_a_skewed_posterior(algorithm):
    """Eight events in 60 rows, against quadrature. The mode, where a normal would centre, is not the mean."""
    frame = pd.DataFrame({"y": np.arange(60) < 8})
    keys = {"formula": "y ~ 1", "family": "bernoulli", "priors": {"Intercept": "normal(0, 1)"}}
    fit = bglm_cli.fit(data=frame, **keys, algorithm=algorithm, draws=10_000)
    grid = np.linspace(-6, 2, 4001)
    density = special.softmax(8 * grid - 60 * np.logaddexp(0, grid) - grid**2 / 2)
    mean, row = density @ grid, fit.summary().table.iloc[0]
    assert fit.passed and fit.approximate
    assert abs(row["mean"] - mean) < 3.5 * row["mcse_mean"] < abs(grid[density.argmax()] - mean) / 2
    assert row["sd"] == pytest.approx(np.sqrt(density @ (grid - mean) ** 2), rel=0.02)
    assert fit.summary().table["approximate"].all() and fit.draws()[".approximate"].all()
    assert "(approximate)" in repr(fit) and "(approximate)" in fit._repr_html_()


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_posterior_far_from_normal_exits_3(project, algorithm):
    """Where a level has no events, its coefficient's posterior is half of the prior."""
    rows = np.arange(200)
    pd.DataFrame({"f": rows % 20, "y": (rows % 20 == 0) & (rows < 100)}).to_csv(
        project / "d.csv", index=False
    )
    project.write(
        "m.yaml", "{data: d.csv, formula: y ~ factor(f), family: bernoulli, priors: {b: 'normal(0, 30)'}}"
    )
    found = project.bglm("fit", "m.yaml", "--algorithm", algorithm, "--json", "--no-plots", status=3).json
    assert found["diagnostics"]["pareto_k"] > 0.7 and "Pareto k" in found["failures"][0]
    assert not (project / "results/m/fit.ok").exists()


@pytest.fixture(scope="module")
def trees(new_project):
    project = new_project()
    project.write("m.yaml", SPEC)
    project.bglm("run", "m.yaml", "--word", "--table-format", "latex")
    return project


def test_every_file_is_labelled(trees):
    trees.bglm("export", "m.yaml")
    trees.bglm("predict", "m.yaml", "--keep-draws", "--no-plots")
    folder = trees / "results/m"
    for path in (*folder.glob("*.csv"), *folder.glob("plots/*.csv")):
        assert pd.read_csv(path).filter(regex=r"^\.?approximate$").all().tolist() == [True], path.name
    for path in set(folder.glob("*.json")) - {folder / "run.json"}:
        assert json.loads(path.read_text()).items() >= {"approximate": True, "algorithm": "laplace"}.items()
    for path in set(folder.glob("tables/*.tex")) - set(folder.glob("tables/priors*")):
        assert "Approximate: from the Laplace" in path.read_text(), path.name
    with zipfile.ZipFile(folder / "report.docx") as word:
        assert b"m (approximate)" in word.read("word/document.xml")
    fit = bglm_cli.load(folder)
    assert fit.to_arviz().posterior.attrs["algorithm"] == "laplace"
    assert any("(approximate)" in text.get_text() for text in fit.summary().plot("pairs").texts)


def test_nothing_is_claimed_of_chains(trees):
    folder = trees / "results/m"
    found, methods = (json.loads((folder / f"{name}.json").read_text()) for name in ("fit", "report"))
    assert [check["check"] for check in found["diagnostics"]["checks"]] == ["Pareto k", "Importance ESS"]
    assert {row[key] for row in found["parameters"] for key in ("rhat", "ess_bulk")} == {None}
    assert any("Only NUTS reads sampler.adapt_delta" in text for text in found["warnings"])
    assert "Laplace approximation" in methods["methods"]
    report = (folder / "report.md").read_text().partition("## Reproducibility")[0]
    assert not [word for word in ("No-U-Turn", "chain", "warm-up", "R-hat", "diverg") if word in report]
    assert not list(folder.glob("plots/trace*"))


def test_an_inequality_is_tested_but_a_point_gets_no_bayes_factor(trees):
    inequality, point = json.loads((trees / "results/m/hypothesis.json").read_text())["hypotheses"]
    assert inequality["bf10"] > 0
    assert point.get("bf10") is None and "approximate" in point["note"]


def test_a_comparison_with_nuts_agrees_and_names_the_approximate_model(trees):
    trees.write("exact.yaml", "{extends: m.yaml, sampler: {algorithm: nuts}}")
    found = trees.bglm("compare", "m.yaml", "exact.yaml", "--no-plots", "--json").json
    assert found["algorithms"] == {"m": "laplace", "exact": "nuts"}
    assert np.ptp([model["elpd_loo"] for model in found["models"]]) < 0.5
    ours, exact = (bglm_cli.load(trees / "results" / name).summary().table for name in ("m", "exact"))
    assert "approximate" not in exact
    assert (abs(ours["mean"] - exact["mean"]) < 4 * np.hypot(ours["mcse_mean"], exact["mcse_mean"])).all()


def test_draws_from_the_prior_are_exact(trees):
    found = trees.bglm("fit", "m.yaml", "--prior", "--no-plots", "--json").json
    assert "approximate" not in found and found["sampler"]["algorithm"] is None


def test_the_algorithm_makes_a_fit_stale_but_its_absence_does_not(trees):
    ran = trees.bglm("effects", "m.yaml", "--algorithm", "nuts", status=2)
    assert "sampler.algorithm was laplace and is now nuts" in ran.stderr
    saved, fitted = read_fit(saved_fits(trees / "results/m")[0]), load(trees / "results/m")
    del saved.manifest["spec"]["sampler"]["algorithm"]
    inputs, nuts = fitted.inputs, fitted.fit.sampler.model_copy(update={"algorithm": "nuts"})
    assert not changes(saved, inputs.fingerprint, inputs.datasets, nuts, fitted.model.learned)


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        ("compare m.yaml --method bridge", "Bridge sampling needs exact draws"),
        ("compare m.yaml --reloo", "--reloo needs exact refits"),
        ("compare m.yaml --terms", "bridge sampling"),
        ("select m.yaml", "exact posterior"),
        ("update m.yaml --every 10", "too few rows"),
        ("fit m.yaml --name plain --set sampler.path=plain", "path: plain"),
        ("fit m.yaml --extend 100", "no chains to extend"),
        ("fit m.yaml --name cluster --executor slurm", "no chains to spread"),
    ],
)
def test_what_needs_nuts_is_refused(trees, words, reason):
    assert reason in trees.bglm(*words.split(), status=2).stderr


def test_several_modes_are_refused(project):
    project.write("m.yaml", "{data: trees.csv, formula: Height ~ 1, priors: {Intercept: 'normal(0, 6)'}}")
    assert "has 2 modes" in project.bglm("fit", "m.yaml", "--algorithm", "pathfinder", status=2).stderr


def test_a_hessian_that_is_too_large_is_refused(trees, monkeypatch):
    monkeypatch.setattr(approximations, "MOST_HESSIAN_SIZE", 2)
    assert "dense Hessian" in trees.bglm("fit", "m.yaml", "--name", "wide", status=2).stderr


def test_a_search_in_doubt_fails_the_fit_and_cores_change_no_draw(trees, monkeypatch):
    saved, search = load(trees / "results/m").fit, approximations.find_modes
    monkeypatch.setattr(approximations, "find_modes", lambda *given: replace(search(*given), trusted=False))
    again = fit_model(saved.model, saved.sampler, Resources(3), [saved.model] * 2)
    assert "other modes" in again.parts[0].failures[0]
    np.testing.assert_array_equal(again.sample.values[:1], saved.sample.values)
    assert again.n_imputations == 2 and again.parts[0].approximation.ess != again.parts[1].approximation.ess
