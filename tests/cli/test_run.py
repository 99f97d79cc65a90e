import json

import numpy as np
import pandas as pd
import pytest

from bglm_cli.workflow.batch import folder_names

QUICK = ("--no-plots", "--draws", 500)
IRIS = "data: iris.csv\nformula: Sepal.Length ~ Petal.Length\n"


def test_run_does_everything_declared_and_then_the_report(project):
    declared = (
        "priors: {b: 'normal(0, 1)'}\nhypotheses: [Petal.Length > 0]\nchecks: {prior_predictive: [stat]}"
    )
    project.write("m.yaml", IRIS + declared)
    ran = project.bglm("run", "m.yaml", *QUICK, "--json")
    (run,) = ran.json["runs"]
    assert {"fit", "prior_ppcheck", "ppcheck", "hypothesis", "effects", "report"} <= run.keys()
    assert json.loads((project / "results/m/run.json").read_text()) == ran.json
    assert project.bglm("hypothesis", "m.yaml", "--no-plots", "--no-fit", "--json").json == run["hypothesis"]
    assert all(
        (project / "results/m" / name).exists() for name in ("report.html", "run.ok", "prior/ppcheck.json")
    )


def test_one_failure_does_not_stop_the_rest(project):
    project.write("unreadable.yaml", "data: [")
    project.write("wrong.yaml", IRIS.replace("Petal", "Pettal"))
    project.write("strict.yaml", IRIS + "checks: {convergence: {ess: 1e6}}")
    project.write("good.yaml", IRIS)
    ran = project.bglm(
        "run", "unreadable.yaml", "wrong.yaml", "strict.yaml", "good.yaml", *QUICK, "--json", status=2
    )
    assert [run["status"] for run in ran.json["runs"]] == [2, 2, 3, 0]
    assert [path.parent.name for path in project.path.glob("results/*/run.ok")] == ["good"]
    assert "Pettal" in (project / "results/index.html").read_text()
    assert "a check failed" in project.bglm("run", "strict.yaml", "good.yaml", *QUICK, status=3).stdout


def test_each_subset_equals_its_own_filtered_fit_and_shards_give_the_same(project):
    project.write("m.yaml", IRIS + "hypotheses: [Petal.Length > 0.5]")
    by = ("run", "m.yaml", "--by", "Species", *QUICK)
    assert "versicolor" in project.bglm(*by).stdout
    table = pd.read_csv(project / "results/m/subsets.csv").set_index(["level", "name"])
    alone = project.bglm(
        "fit", "m.yaml", *QUICK, "--json", "--name", "one", "--set", "data.filter=Species == 'setosa'"
    )
    np.testing.assert_allclose(table.loc["setosa", "mean"], [row["mean"] for row in alone.json["parameters"]])
    assert len(pd.read_csv(project / "results/m/subsets_hypotheses.csv")) == 3
    assert (project / "results/m/run.ok").exists()

    for shard, levels in ("1/2", ["setosa", "virginica"]), ("2/2", ["setosa", "versicolor", "virginica"]):
        project.bglm(*by, "--out", "sharded", "--shard", shard)
        assert sorted(path.name for path in (project / "sharded/m/by").iterdir()) == levels
    assert not (project / "sharded/m/run.ok").exists()
    assert "no model" in project.bglm(*by, "--out", "sharded", "--shard", "4/4").stderr
    project.bglm(*by, "--out", "sharded", "--no-fit")
    assert (project / "sharded/m/subsets.csv").read_text() == (project / "results/m/subsets.csv").read_text()


def test_a_failed_subset_keeps_a_row_and_odd_levels_stay_text(project):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"y": rng.normal(size=61), "x": rng.normal(size=61)})
    table["site"] = ["../up"] * 30 + ["=1+1"] * 30 + [None]
    table.loc[:29, "x"] = 1  # aliased with the intercept
    table.to_csv(project / "t.csv", index=False)
    project.write("m.yaml", "data: t.csv\nformula: y ~ x")
    assert "1 row(s) have no site" in project.bglm("run", "m.yaml", "--by", "site", *QUICK, status=2).stderr
    combined = pd.read_csv(project / "results/m/subsets.csv").groupby("level").status.agg(["first", "size"])
    assert combined.to_dict("index") == {"../up": {"first": 2, "size": 1}, "'=1+1": {"first": 0, "size": 4}}
    assert not (project / "results/m/run.ok").exists()


@pytest.mark.parametrize(
    "levels", [["..", ".", "a/b", "a%2Fb", "a\\b", ""], ["É", "é", "x" * 300, "x" * 301]]
)
def test_every_level_gets_a_folder_of_its_own(levels):
    names = folder_names(levels)
    assert len({name.casefold() for name in names}) == len(levels)
    assert all(name and name[0] != "." and "/" not in name and len(name.encode()) < 200 for name in names)
