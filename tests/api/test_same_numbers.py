"""The API gives exactly what the commands give."""

import html
import json
import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import bglm_cli
from bglm_cli.api.process import in_python

pytestmark = pytest.mark.filterwarnings("ignore::bglm_cli.BglmWarning")

SPEC = """
data: sleepstudy.csv
formula: Reaction ~ Days + (Days | Subject)
priors: {b: "normal(0, 20)"}
"""
SLOPE = "effects={effect: {means: Days, at: {Days: [0, 5]}, contrast: pairwise}}"
CALLS = {
    "fit": lambda fit, _: fit.summary(),
    "fit --group-effects": lambda fit, _: fit.summary(group_effects=True),
    "fit --set summary.interval=0.8": lambda fit, _: fit.summary(interval=0.8),
    "hypothesis Days>9 Days=10": lambda fit, _: fit.hypothesis("Days>9", "Days=10"),
    "hypothesis --all": lambda fit, _: fit.hypothesis(everything=True),
    "effects": lambda fit, _: fit.effects(),
    f"effects --set {SLOPE}": lambda fit, _: fit.effects("Days", at={"Days": [0, 5]}, contrast="pairwise"),
    "predict": lambda fit, _: fit.predict(),
    "predict --new-data new.csv --type new": lambda fit, at: fit.predict(at / "new.csv", type="new"),
    "ppcheck": lambda fit, _: fit.ppcheck(),
    "ppcheck --stat sd --group Subject": lambda fit, _: fit.ppcheck(stat="sd", group="Subject"),
    "sensitivity --scale 2": lambda fit, _: fit.sensitivity(scales=2),
    "priors": lambda fit, _: fit.priors(),
}


@pytest.fixture(scope="module")
def both(new_project):
    project = new_project()
    project.write("m.yaml", SPEC)
    project.write("flat.yaml", SPEC.replace("(Days |", "(1 |"))
    project.write("new.csv", "Days,Subject\n1,308\n12,999\n")
    return project, bglm_cli.fit(project / "m.yaml")


def untimed(document):
    if isinstance(document, dict):
        return {key: untimed(value) for key, value in document.items() if "seconds" not in key}
    return list(map(untimed, document)) if isinstance(document, list) else document


@pytest.mark.parametrize("call", CALLS)
def test_each_analysis(both, call):
    project, fit = both
    command, *words = call.split(" ", 2 if "--set" in call else -1)
    printed = project.bglm(command, "m.yaml", *words, "--json", *["--no-plots"] * (command != "priors")).json
    result = CALLS[call](fit, project)
    assert untimed(result.to_dict()) == untimed(printed)
    assert len(result.table) and result.passed and result.plot().axes
    assert "<table>" in result._repr_html_() and "--" not in repr(result)
    for stem, table in result.tables.items() if command != "priors" else ():
        saved = pd.read_csv(project / f"results/m/{stem}.csv", engine="pyarrow")
        for name, column in table.select_dtypes("float").items():
            pd.testing.assert_series_equal(column, saved[name], check_exact=True, check_dtype=False)


def test_comparison(both):
    project, fit = both
    methods = ("--method", "loo", "--method", "waic", "--method", "bridge")
    printed = project.bglm("compare", "m.yaml", "flat.yaml", *methods, "--json", "--no-plots").json
    result = bglm_cli.compare(fit, bglm_cli.fit(project / "flat.yaml"), method=methods[1::2])
    assert result.to_dict() == printed
    assert list(result.table["name"]) == ["m", "flat"] and set(result.diagnostics["model"]) == {"m", "flat"}


def test_programs_draws_and_report(both):
    project, fit = both
    assert fit.stancode().strip() == project.bglm("stancode", "m.yaml").stdout.strip()
    assert bglm_cli.Model(project / "m.yaml").standata() == project.bglm("standata", "m.yaml").json
    project.bglm("export", "m.yaml", "--format", "parquet")
    pd.testing.assert_frame_equal(
        fit.draws(), pd.read_parquet(project / "results/m/draws.parquet"), check_exact=True
    )
    printed, report = (
        project.bglm("report", "m.yaml", "--json", "--no-plots").json,
        fit.report(project / "r.html"),
    )
    assert (report.methods, report.results) == (printed["methods"], printed["results"])
    assert (project / "r.html").read_text().count("data:image/png") > 5


def test_verification_and_its_place_in_the_report(project):
    spec = Path(__file__).parents[2] / "specs/sleepstudy.yaml"
    project.bglm("fit", spec, "--no-plots")
    printed = project.bglm("verify", spec, "--json", "--no-plots").json
    fit = bglm_cli.fit(spec)
    result = fit.verify()
    assert untimed(result.to_dict()) == untimed(printed) and printed["verdict"] == "agrees"
    assert len(result.table) and result.plot().axes
    for each in fit, bglm_cli.load(project / "results/sleepstudy"):
        assert printed["statement"] in html.unescape(each.report().html)


def test_draws_from_the_prior_and_longer_chains(both):
    project, fit = both
    printed = project.bglm("ppcheck", "m.yaml", "--prior", "--json", "--no-plots").json
    assert bglm_cli.fit(project / "m.yaml", prior=True).ppcheck().to_dict() == printed
    project.bglm("fit", "m.yaml", "--name", "long", "--no-plots")
    printed = project.bglm("fit", "m.yaml", "--name", "long", "--extend", 100, "--json", "--no-plots").json
    assert fit.extend(100).summary().to_dict()["parameters"] == printed["parameters"]


SCRIPT = """
import json, numpy as np, scipy.linalg, threadpoolctl, bglm_cli as bglm
threadpoolctl.threadpool_limits(4)
fit = bglm.fit("wide.yaml")
results = fit.summary(), fit.predict(), fit.effects("x0"), fit.hypothesis("x1 = 0")
results += fit.ppcheck(), fit.sensitivity(), bglm.compare(fit)
assert {pool["num_threads"] for pool in threadpoolctl.threadpool_info()} == {4}
print(json.dumps([result.to_dict() for result in results]))
"""


def test_a_process_whose_blas_has_several_threads(project):
    import numpy as np

    rng = np.random.default_rng(1)
    frame = pd.DataFrame(rng.normal(size=(700, 60))).add_prefix("x")
    frame.assign(y=frame.sum(axis=1) + rng.normal(size=700)).to_csv(project / "wide.csv", index=False)
    rest = "priors: {b: 'normal(0, 2)'}\neffects: {effect: {means: x0}}\nhypotheses: [x1 = 0]"
    project.write("wide.yaml", f"data: wide.csv\nformula: y ~ {' + '.join(frame)}\n{rest}")
    environment = os.environ | {
        "OPENBLAS_NUM_THREADS": "4",
        "PYTHONPATH": str(Path(bglm_cli.__file__).parents[1]),
    }
    ran = subprocess.run(
        [sys.executable, "-c", SCRIPT], cwd=project.path, env=environment, capture_output=True
    )
    assert ran.returncode == 0, ran.stderr.decode()
    commands = "fit", "predict", "effects", "hypothesis", "ppcheck", "sensitivity", "compare"
    for command, document in zip(commands, json.loads(ran.stdout), strict=True):
        assert untimed(document) == untimed(
            project.bglm(command, "wide.yaml", "--json", "--no-plots").json
        ), command


def test_remedies_name_arguments_instead_of_flags():
    assert (
        in_python("Add --method loo, or leave out --reloo.") == 'Add method="loo", or leave out reloo=True.'
    )
