"""The four commands as users run them, on real fits."""

import resource

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import stats

BREAKS = "data: warpbreaks.csv\nformula: breaks ~ wool + tension\nfamily: poisson\n"
SLEEP = """
    data: sleepstudy.csv
    formula: Reaction ~ I(Days / 2) + (1 | Subject)
    effects:
      days: {means: Days, at: {Days: [0, 2]}, contrast: consecutive}
"""


@pytest.fixture(scope="module")
def fitted(new_project):
    project = new_project()
    for name, text in (("breaks", BREAKS), ("sleep", SLEEP)):
        project.bglm("fit", project.write(f"{name}.yaml", text), "--no-plots")
    return project


def test_overdispersed_counts_are_flagged_by_default_and_a_threshold_is_a_gate(fitted):
    ran = fitted.bglm("ppcheck", "breaks.yaml", "--json")
    assert [row["flagged"] for row in ran.json["checks"] if row["stat"] == "dispersion"] == [True]
    assert "negbinomial" in ran.stderr and (fitted / "results/breaks/plots/ppcheck_rootogram.png").exists()
    assert fitted.bglm("ppcheck", "breaks.yaml", "--json", "--no-plots", "--cores", 1).stdout == ran.stdout
    gate = "checks.predictive=[{type: stat, stat: dispersion, min_tail: 0.01}]"
    assert "min_tail" in fitted.bglm("ppcheck", "breaks.yaml", "--no-plots", "--set", gate, status=3).stderr
    assert not (fitted / "results/breaks/ppcheck.ok").exists()


def test_a_check_from_the_command_line(fitted):
    rows = fitted.bglm(
        "ppcheck", "breaks.yaml", "--stat", "max", "--group", "wool", "--json", "--no-plots"
    ).json
    assert [(row["level"], row["observed"]) for row in rows["checks"]] == [("A", 70), ("B", 44)]
    assert "rootogram" in fitted.bglm("ppcheck", "breaks.yaml", "--type", "rotogram", status=2).stderr


def test_prior_checks_need_proper_priors_and_no_sampler(project):
    project.write("m.yaml", BREAKS)
    assert '`priors.b: "normal' in project.bglm("ppcheck", "m.yaml", "--prior", status=2).stderr
    flags = ("m.yaml", "--prior", "--set", "priors.b=normal(0, 100)", "--json")
    ran = project.bglm("ppcheck", *flags)
    assert {row["name"]: row["sd"] for row in ran.json["parameters"]}["b_woolB"] == pytest.approx(
        100, rel=0.05
    )
    for command in ("effects", "predict", "export"):
        project.bglm(command, *flags)
    with xr.open_datatree(project / "results/m/prior/draws.nc") as tree:
        assert set(tree.children) == {"prior", "prior_predictive", "observed_data"}


@pytest.mark.parametrize(
    "line", ["effects: {e: {means: wol}}", "checks: {predictive: [{type: bars, group: wol}]}"]
)
def test_declared_analyses_are_checked_before_sampling(project, line):
    ran = project.bglm("fit", project.write("m.yaml", BREAKS + line), status=2)
    assert "line 4" in ran.stderr and "'wool'" in ran.stderr
    assert not (project / "results/m/fit").exists()


def test_effects_predictions_and_exports_agree(fitted):
    for words in (["export"], ["predict", "--keep-draws", "--ndraws", 8]):
        fitted.bglm(*words, "sleep.yaml")
    folder = fitted / "results/sleep"
    draws = pd.read_csv(folder / "draws.csv")
    pd.testing.assert_frame_equal(draws, pd.read_parquet(folder / "draws.parquet"), rtol=1e-12)
    assert draws.loc[1000, [".chain", ".iteration", ".draw"]].tolist() == [2, 1, 1001]
    (effect,) = fitted.bglm("effects", "sleep.yaml", "--json", "--no-plots").json["effects"]
    assert effect["contrasts"][0]["mean"] == pytest.approx(draws["b_I(Days/2)"].mean())
    last = draws["b_Intercept"] + 4.5 * draws["b_I(Days/2)"] + draws["r_Subject[372,Intercept]"]
    long = pd.read_csv(folder / "predict_draws.csv").query("Subject == 372 and Days == 9")
    assert len(long) == 8
    assert_allclose(long["value"], last[long[".draw"] - 1])
    with xr.open_datatree(folder / "draws.nc") as tree:
        density = stats.norm.logpdf(float(tree.observed_data["Reaction"][-1]), last, draws["sigma"])
        assert_allclose(tree.log_likelihood["Reaction"][..., -1].values.ravel(), density)
        own = tree.posterior["r_Subject"].sel(Subject_level="372").values.ravel()
        assert_allclose(own, draws["r_Subject[372,Intercept]"])
        assert float(tree.posterior_predictive["Reaction"][..., -1].mean()) == pytest.approx(
            last.mean(), abs=3
        )
        assert tree.sample_stats["diverging"].dtype == bool


def test_imputed_copies_are_each_set_against_their_own_draws(project):
    rng = np.random.default_rng(9)
    table = pd.DataFrame({"x": rng.normal(0, 1, 50)}).assign(y=lambda frame: frame.x + rng.normal(0, 1, 50))
    for name, shift in (("one", 0), ("two", 100)):
        table.assign(y=table.y + shift).to_csv(project / f"{name}.csv", index=False)
    project.write("m.yaml", "data: {path: [one.csv, two.csv]}\nformula: y ~ x\npriors: {Intercept: flat}\n")
    checks = project.bglm("ppcheck", "m.yaml", "--stat", "mean", "--json", "--no-plots").json["checks"]
    assert checks[0]["tail_probability"] > 0.4
    rows = project.bglm("predict", "m.yaml", "--json").json["rows"]
    assert np.mean([row["mean"] for row in rows]) == pytest.approx(table.y.mean() + 50, abs=0.05)
    project.bglm("export", "m.yaml", "--format", "netcdf")
    with xr.open_datatree(project / "results/m/draws.nc") as tree:
        assert tree.log_likelihood["y"].shape == (8, 1000, 50) and tree.log_likelihood["y"].mean() > -2


def test_the_exported_log_likelihood_has_the_rows_that_loo_scores(project):
    rng = np.random.default_rng(9)
    table = pd.DataFrame({"x": rng.normal(0, 1, 50)}).assign(y=lambda frame: frame.x + rng.normal(0, 1, 50))
    table.loc[[3, 20], "x"] = np.nan
    table.to_csv(project / "d.csv", index=False)
    project.write("m.yaml", 'data: d.csv\nformula: ["y ~ mi(x)", "x | mi() ~ 1"]\nrescor: false\n')
    (scored,) = project.bglm("compare", "m.yaml", "--json", "--no-plots").json["models"]
    project.bglm("export", "m.yaml", "--format", "netcdf")
    with xr.open_datatree(project / "results/m/draws.nc") as tree:
        exported = tree.log_likelihood["joint"]
        assert set(range(2, 52)) - set(exported["complete_row"].values) == {5, 22}
        harmonic = -np.log(np.exp(-exported).mean(["chain", "draw"])).sum()
    assert float(harmonic) == pytest.approx(scored["elpd_loo"], abs=0.2)


@pytest.mark.parametrize("room", [3_000, 100_000, 3_000_000])
def test_a_full_disk_stops_a_netcdf_export_and_keeps_the_last(fitted, room):
    command, path = ("export", "sleep.yaml", "--format", "netcdf"), fitted / "results/sleep/draws.nc"
    fitted.bglm(*command)
    before = path.read_bytes()
    job = fitted.start(*command, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)))
    assert "results/sleep is full" in job.communicate()[1] and job.returncode == 1
    assert path.read_bytes() == before and not list(path.parent.rglob(".draft*"))
