"""All that a folder shows belongs to its current fit and spec. The rest is moved aside, not lost."""

import json
import os
import shlex
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest

from bglm_cli.data.prepare import with_frames
from bglm_cli.spec.load import spec_from_mapping
from bglm_cli.workflow.analyses import plan_hypothesis, plan_sensitivity
from bglm_cli.workflow.fitted import Runner, load_inputs, sample
from bglm_cli.workflow.saved_fits import load, save

SPEC = "data: t.csv\nformula: y ~ x\npriors: {b: 'normal(0, 5)'}\n"
TESTED = SPEC + "hypotheses: [x > 0]\n"
QUICK = "--no-plots"


@pytest.fixture(scope="module")
def template(new_project):
    project, rng = new_project(), np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=60), "z": rng.normal(size=60), "id": np.arange(60)})
    table = table.assign(y=table.x + rng.normal(size=60), arm=[0, 1] * 30, site=np.repeat([0, 1, 2], 20))
    table.to_csv(project / "t.csv", index=False)
    project.write("m.yaml", TESTED)
    project.write("n.yaml", SPEC.replace("~ x", "~ x + z"))
    project.bglm("run", "m.yaml", "n.yaml", QUICK)
    return project.path


@pytest.fixture
def ran(project, template):
    shutil.copytree(template, project.path, dirs_exist_ok=True)
    return project


def shown(project, folder="results/m"):
    """The files that a user sees in a folder, apart from the fits."""
    files = (path.relative_to(project / folder) for path in (project / folder).rglob("*") if path.is_file())
    return {str(path) for path in files if not {".bglm", "fits"} & set(path.parts)}


def aside(project, name, folder="results/m"):
    return [path.read_bytes() for path in (project / folder / ".bglm/earlier").rglob(name)]


def as_version_020(project):
    """That version kept no record of a folder's state, and its receipts held only the file's name."""
    for private in (project / "results").rglob(".bglm"):
        (private / "current.json").unlink(missing_ok=True)
        shutil.rmtree(private / "dependents", ignore_errors=True)
        for receipt in private.glob("written/*"):
            name = json.loads(receipt.read_text())["name"]
            receipt.unlink() if name.endswith("/") else receipt.write_text(name)


@pytest.fixture(params=["current", "0.2.0"])
def age(request, ran):
    return lambda: as_version_020(ran) if request.param == "0.2.0" else None


def test_a_removed_analysis_goes_with_the_reports_and_the_rest_stays(ran, age):
    table = (ran / "results/m/hypothesis.csv").read_bytes()
    (ran / "results/m/notes.txt").write_text("mine")
    age()
    ran.write("m.yaml", SPEC)
    assert "Moved aside" in ran.bglm("fit", "m.yaml", QUICK).stderr
    assert not shown(ran) & {"hypothesis.csv", "hypothesis.json", "report.html", "run.json", "run.ok"}
    assert aside(ran, "hypothesis.csv") == [table]
    assert "notes.txt" in shown(ran) and "n/report.html" in shown(ran, "results")
    assert not (ran / "results/index.html").exists()


def test_results_that_an_edit_does_not_reach_stay(ran):
    ran.write("m.yaml", "# a comment\n" + TESTED)
    before = shown(ran, "results")
    ran.bglm("predict", "m.yaml")
    assert shown(ran, "results") >= before
    ran.write("m.yaml", SPEC + "hypotheses: [x > 1]\n")
    ran.bglm("hypothesis", "m.yaml", QUICK)
    assert shown(ran) >= {"summary.csv", "ppcheck.json", "predict.csv", "predict.ok"}
    ran.write("m.yaml", TESTED + "summary: {interval: 0.5}\n")
    ran.bglm("hypothesis", "m.yaml", QUICK)
    assert shown(ran) == {"hypothesis.csv", "hypothesis.json", "hypothesis.ok"}


def test_run_drops_what_only_an_override_declared(ran):
    ran.bglm("hypothesis", "n.yaml", "z > 1", QUICK)
    ran.bglm("run", "n.yaml", QUICK, "--set", "hypotheses=[z > 0]", "--set", "sensitivity.scales=[2]")
    ran.bglm("run", "n.yaml", QUICK, "--set", "checks.prior_predictive=[stat]")
    ran.bglm("run", "n.yaml", QUICK)
    assert not shown(ran, "results/n/prior")
    assert not [path for path in (ran / "results/n").iterdir() if path.name.startswith(("hyp", "sens"))]


def test_a_folder_is_analysed_by_the_spec_last_run_on_it(ran):
    ran.write("m.yaml", SPEC + "hypotheses: [x > 1]\nsummary: {interval: 0.5}\n")
    (latest,) = ran.bglm("run", "m.yaml", QUICK, "--json").json["runs"]
    (ran / "m.yaml").unlink()
    (again,) = ran.bglm("run", "results/m", QUICK, "--json").json["runs"]
    assert again["fit"]["interval"] == 0.5 and again["hypothesis"] == latest["hypothesis"]


def test_draws_of_other_rows_do_not_stay_beside_predictions(ran, age):
    ran.write("a.csv", "x\n1\n")
    ran.write("b.csv", "x\n2\n")
    ran.bglm("predict", "m.yaml", "--new-data", "a.csv", "--keep-draws")
    age()
    ran.bglm("predict", "m.yaml", "--new-data", "b.csv")
    assert "predict_draws.csv" not in shown(ran) and aside(ran, "predict_draws.csv")
    assert shown(ran) >= {"summary.csv", "report.html"}


def test_plots_go_with_their_tables(ran):
    ran.bglm("hypothesis", "m.yaml", "x > 0")
    ran.bglm("hypothesis", "m.yaml", "x > 0", QUICK)
    assert [name for name in shown(ran) if name.startswith("plots")]
    ran.bglm("hypothesis", "m.yaml", "x > 1", QUICK)
    assert not (ran / "results/m/plots").exists()


def test_a_comparison_goes_when_one_of_its_fits_is_replaced(ran, age):
    compare = ("compare", "m.yaml", "n.yaml", QUICK, "--method")
    ran.bglm(*compare, "waic")
    ran.bglm(*compare, "loo")
    assert shown(ran, "results/compare/m_vs_n") >= {"waic.csv", "loo.csv"}
    age()
    ran.bglm("fit", "n.yaml", QUICK, "--seed", 2)
    assert not shown(ran, "results/compare/m_vs_n") and aside(ran, "waic.csv", "results/compare/m_vs_n")


def test_a_comparison_elsewhere_goes_too(ran):
    ran.bglm("compare", "results/m", "results/n", QUICK, "--out", "paper")
    assert shown(ran, "paper")
    ran.bglm("fit", "m.yaml", QUICK, "--extend", 100)
    assert not shown(ran, "paper")


def test_extending_loses_no_result(ran, age):
    ran.bglm("predict", "m.yaml")
    table = (ran / "results/m/predict.csv").read_bytes()
    age()
    ran.bglm("fit", "m.yaml", QUICK, "--extend", 100)
    assert "predict.csv" not in shown(ran) and aside(ran, "predict.csv") == [table]


def test_subsets_of_another_column_go_and_their_fits_come_back(ran, age):
    ran.bglm("run", "m.yaml", QUICK, "--by", "site")
    by_site = (ran / "results/m/subsets.csv").read_text()
    (ran / "results/m/by/1/notes.txt").write_text("mine")
    age()
    ran.bglm("run", "m.yaml", QUICK, "--by", "arm", "--shard", "1/2")
    assert {name for name in shown(ran, "results/m/by") if name[0] != "0"} == {"1/notes.txt"}
    assert "subsets.csv" not in shown(ran) and not (ran / "results/m/by/2").exists()
    ran.bglm("run", "m.yaml", QUICK, "--by", "site", "--no-fit")
    assert (ran / "results/m/subsets.csv").read_text() == by_site


def test_subsets_of_another_model_go_whole_with_their_tables(ran, age):
    ran.write("m.yaml", TESTED + "checks: {prior_predictive: [stat]}\n")
    ran.bglm("run", "m.yaml", QUICK, "--by", "arm")
    age()
    ran.write("m.yaml", SPEC.replace("~ x", "~ x + z"))
    ran.bglm("fit", "m.yaml", QUICK)
    assert not (ran / "results/m/by").exists()
    assert not shown(ran) & {"subsets.csv", "index.html", "coefficients.csv", "run.json", "run.ok"}


@pytest.mark.parametrize("change", ["spec", "data", "override"])
def test_checks_of_another_prior_go(ran, change):
    ran.bglm("ppcheck", "m.yaml", QUICK, "--prior")
    ran.bglm("fit", "m.yaml", QUICK, "--force")
    assert "prior/ppcheck.json" in shown(ran)
    if change == "spec":
        ran.write("m.yaml", TESTED.replace("0, 5", "0, 2"))
    elif change == "data":
        pd.read_csv(ran / "t.csv").head(50).to_csv(ran / "t.csv", index=False)
    ran.bglm("fit", "m.yaml", QUICK, *["--set", "priors.b=normal(0, 2)"] * (change == "override"))
    assert not (ran / "results/m/prior").exists() and aside(ran, "ppcheck.json")


def test_the_posterior_of_other_priors_is_not_shown_beside_new_prior_checks(ran):
    ran.bglm("ppcheck", "m.yaml", QUICK, "--prior")
    ran.write("m.yaml", TESTED.replace("0, 5", "0, 2"))
    ran.bglm("ppcheck", "m.yaml", QUICK, "--prior")
    assert all(name.startswith("prior/") for name in shown(ran))
    ran.write("m.yaml", TESTED)
    ran.bglm("fit", "m.yaml", QUICK, "--no-fit")


def test_the_index_tells_of_the_last_run(ran, age):
    assert "2 passed" in (ran / "results/index.html").read_text()
    age()
    ran.bglm("run", "m.yaml", "n.yaml", QUICK, "--set", "formula=y ~ absent", status=2)
    assert "0 passed" in (ran / "results/index.html").read_text()
    assert json.loads((ran / "results/run.json").read_text())["status"] == 2
    assert not shown(ran) & {"run.json", "run.ok"}
    ran.bglm("run", "m.yaml", QUICK)
    assert not (ran / "results/index.html").exists()


@pytest.mark.parametrize(
    "words",
    [
        ("run", "m.yaml", "--draws", "0"),
        ("run", "--plot-format", "gif", "m.yaml"),
        ("run", "--unknown", "3", "m.yaml"),
        ("run", "m.yaml", "--seed"),
        ("run", "m.yaml", "--seed", "9" * 5000),
        ("run", "m.yaml", "--force", "--no-fit"),
        ("run", "m.yaml", "--set", "famly=student"),
        ("run", "n.yaml", "--name", "m", "--out", "results", "--cores", "x", "m.yaml"),
        ("run", "results/m", "--seed", "2"),
    ],
)
def test_a_wrong_call_leaves_no_mark_of_its_own(ran, words):
    ran.bglm(*words, status=2)
    assert [path.parent.name for path in ran.path.glob("results/*/run.ok")] == ["n"]


def test_a_wrong_comparison_or_a_file_in_the_way_leaves_no_mark(ran):
    ran.bglm("compare", "m.yaml", "n.yaml", QUICK)
    ran.bglm("compare", "m.yaml", "n.yaml", "--method", "aic", status=2)
    assert "compare.ok" not in shown(ran, "results/compare/m_vs_n")
    (ran / "results/m/report.md").write_text("my words")
    ran.bglm("run", "m.yaml", QUICK, status=2)
    assert "run.ok" not in shown(ran) and (ran / "results/m/report.md").read_text() == "my words"


@pytest.mark.parametrize(
    ("ending", "status"), [(">&-", 0), ("2>&-", 0), (">/dev/full", 1), ("2>/dev/full", 0), ("", 141)]
)
def test_a_lost_stream_gives_no_traceback_and_a_mark_only_with_success(ran, ending, status):
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run(
        ["sh", "-c", f"exec {shlex.join(ran.command)} fit m.yaml --no-plots {ending}"],
        cwd=ran.path,
        stdout=subprocess.DEVNULL if ending else writer,
        stderr=subprocess.PIPE,
        text=True,
    )
    os.close(writer)
    assert done.returncode == status and "Traceback" not in done.stderr and "Exception" not in done.stderr
    assert ("fit.ok" in shown(ran)) == (status == 0)


def test_parallel_make_comes_to_rest(ran):
    rules = {
        "fit.ok": "fit m.yaml",
        "ppcheck.ok": "ppcheck m.yaml",
        "prior/ppcheck.ok": "ppcheck m.yaml --prior",
        "hypothesis.ok": "hypothesis m.yaml --set summary.interval=0.5",
        "draws.csv": "export m.yaml --format csv",
        "draws.parquet": "export m.yaml --format parquet",
        "report.html": "report m.yaml",
        "subsets.csv": "run m.yaml --by arm",
    }
    lines = [f"all: {' '.join(f'results/m/{target}' for target in rules)}"]
    for target, words in rules.items():
        lines += [f"results/m/{target}: m.yaml", f"\t{shlex.join(ran.command)} {words} --no-plots"]
    (ran / "Makefile").write_text("\n".join(lines) + "\n")
    ran.write("m.yaml", TESTED + "summary: {interval: 0.8}\n")
    done = subprocess.run(["make", "-j8"], cwd=ran.path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert subprocess.run(["make", "-q"], cwd=ran.path).returncode == 0


def test_an_archive_is_analysed_into_out_and_left_as_it_was(ran):
    (ran / "results/m").rename(ran / "archive")

    def files():
        return {path: path.stat().st_mtime_ns for path in (ran / "archive").rglob("*")}

    before = files()
    for words in ("run",), ("predict",), ("sensitivity", "--scale", 2), ("ppcheck", "--prior"):
        ran.bglm(words[0], "archive", *words[1:], QUICK, "--out", "new")
    assert shown(ran, "new/archive") >= {"report.html", "predict.csv", "prior/ppcheck.json", "sensitivity.ok"}
    assert (
        ran.bglm("fit", "archive", QUICK, "--extend", 50, "--out", "new", "--json").json["sampler"]["draws"]
        == 1050
    )
    assert files() == before
    assert "holds another fit" in ran.bglm("fit", "archive", QUICK, "--out", "new", status=2).stderr


@pytest.mark.parametrize("file", ["values.npy", "small.npz", "data-1.npz", "model.stan", "checksums.json"])
def test_zeroed_bytes_in_a_saved_file_are_noticed(ran, file):
    path = ran / "results/m/fits/1" / file
    with path.open("r+b") as stream:
        stream.seek(path.stat().st_size // 2)
        stream.write(bytes(32))
    assert "damaged" in ran.bglm("fit", "results/m", QUICK, status=2).stderr


@pytest.mark.parametrize("formula", ["y ~ x", "kind ~ letter"])
def test_other_columns_of_a_sorted_file_are_not_put_beside_the_fitted_rows(ran, formula):
    table = pd.read_csv(ran / "t.csv")
    table = table.assign(kind=np.where(table.y > 0, "up", "down"), letter=np.where(table.z > 0, "a", "b"))
    table.to_csv(ran / "t.csv", index=False)
    family = "gaussian" if formula == "y ~ x" else "bernoulli"
    ran.write("m.yaml", SPEC.replace("y ~ x", formula) + f"family: {family}")
    ran.bglm("fit", "m.yaml", QUICK)
    before = ran.bglm("predict", "results/m", "--json").json["rows"]
    assert [row["id"] for row in before] == [str(number) for number in range(60)]
    table.sort_values("z").to_csv(ran / "t.csv", index=False)
    after = ran.bglm("predict", "results/m", "--json")
    assert "has changed" in after.stderr and "id" not in after.json["rows"][0]
    assert [row["mean"] for row in after.json["rows"]] == [row["mean"] for row in before]
    grouped = ("ppcheck", "results/m", QUICK, "--stat", "mean", "--group", "site")
    assert "has changed" in ran.bglm(*grouped, status=2).stderr
    table.assign(site=table.site + 1).to_csv(ran / "t.csv", index=False)  # the fitted values are back
    ran.bglm(*grouped)


def test_imputed_copies_are_extended_on_their_saved_rows(ran):
    table = pd.read_csv(ran / "t.csv")
    table.assign(x=table.x.mask(table.id < 5, 0.0)).to_csv(ran / "u.csv", index=False)
    ran.write("m.yaml", SPEC.replace("t.csv", "[t.csv, u.csv]"))
    whole = ran.bglm("fit", "m.yaml", QUICK, "--json", "--draws", 2000, "--out", "whole").json
    ran.bglm("fit", "m.yaml", QUICK)
    table.assign(y=-table.y).to_csv(ran / "u.csv", index=False)
    longer = ran.bglm("fit", "results/m", QUICK, "--json", "--extend", 1000).json
    assert longer["parameters"] == whole["parameters"]
    table.head(50).to_csv(ran / "u.csv", index=False)
    assert "different complete rows" in ran.bglm("fit", "m.yaml", status=2).stderr


def test_a_folder_of_version_020_is_analysed_by_the_spec_of_its_report(ran):
    ran.write("m.yaml", SPEC + "hypotheses: [x > 1]\nsummary: {interval: 0.5}\n")
    (latest,) = ran.bglm("run", "m.yaml", QUICK, "--json").json["runs"]
    as_version_020(ran)
    assert ran.bglm("hypothesis", "results/m", QUICK, "--json").json == latest["hypothesis"]
    assert "report.html" in shown(ran)


def test_a_fit_of_a_data_frame_is_analysed_in_memory_and_saved_later(ran, monkeypatch):
    monkeypatch.chdir(ran.path)
    spec = spec_from_mapping({"data": "frame", "formula": "y ~ x", "priors": {"b": "normal(0, 5)"}})
    before = set(ran.path.rglob("*"))
    fitted = sample(load_inputs(with_frames(spec, pd.read_csv("t.csv"))), Runner())
    found = plan_hypothesis(fitted.model, tests=["x > 1"])(fitted, Runner())
    plan_sensitivity(fitted.model, scales=[2])(fitted, Runner())
    assert set(ran.path.rglob("*")) == before
    save(fitted, "kept")
    (ran / "t.csv").unlink()
    assert (
        ran.bglm("hypothesis", "kept", "x > 1", QUICK, "--json").json["hypotheses"][0]["probability"]
        == found.json["hypotheses"][0]["probability"]
    )
    assert ran.bglm("predict", "kept", "--json").json["rows"][7]["id"] == "7"
    ran.bglm("ppcheck", "kept", QUICK, "--stat", "mean", "--group", "site")
    ran.bglm("fit", "kept", QUICK, "--extend", 100)
    np.testing.assert_array_equal(load("kept").fit.draws(["b_x"])[..., :1000], fitted.fit.draws(["b_x"]))
