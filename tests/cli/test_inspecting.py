"""The commands that need no fit, and the frame around all of them."""

import json
import subprocess
import sys
from pathlib import Path

import click
import pytest
import yaml

from bglm_cli.cli.main import bglm as group
from bglm_cli.cli.reference import reference_page
from bglm_cli.errors import gravest
from bglm_cli.workflow.specs import common_programs, model_of

SLEEP = "data: sleepstudy.csv\nformula: [Reaction ~ Days + (Days | Subject), sigma ~ Days]\n"


@pytest.fixture
def no_toolchain(project, monkeypatch):
    monkeypatch.setenv("BGLM_CACHE", str(project / "cache"))
    monkeypatch.setenv("CMDSTAN", str(project / "absent"))


def test_every_command_and_flag_is_documented():
    context = click.Context(group)
    for name in group.list_commands(context):
        options = [p for p in group.get_command(context, name).params if isinstance(p, click.Option)]
        assert all(option.help for option in options), name
    page = (Path(__file__).parents[2] / "docs" / "commands.md").read_text(encoding="utf-8")
    assert page == reference_page(), "Run: python -m bglm_cli.cli.reference > docs/commands.md"


def imported_by(project, *words):
    command = [sys.executable, "-X", "importtime", "-m", "bglm_cli", *words]
    done = subprocess.run(command, cwd=project.path, capture_output=True, text=True, check=True)
    return {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}


def test_commands_load_only_what_they_need(project):
    assert not imported_by(project, "--help") & {"numpy", "pydantic", "yaml", "rich"}
    project.write("m.yaml", "data: mtcars.csv\nformula: mpg ~ wt")
    assert not imported_by(project, "deps", "m.yaml") & {"numpy", "pandas"}
    project.bglm("fit", "m.yaml", "--no-plots")  # so that the next needs no compiler
    slow = {
        "scipy.stats",
        "scipy.optimize",
        "matplotlib",
        "jinja2",
        "xarray",
        "rattler",
        "rich.live",
        "submitit",
    }
    loaded = imported_by(project, "fit", "m.yaml", "--no-plots", "--force")
    assert "numpy" in loaded and not loaded & slow


@pytest.mark.parametrize(
    ("words", "named"),
    [
        (["fitt"], "Did you mean 'fit'"),
        (["fit", "absent.yaml"], "absent.yaml"),
        (["fit", "m.yaml", "--draws", "0"], "--draws"),
        (["fit", "m.yaml", "--name", "../x"], "folder's name"),
        (["fit", "m.yaml", "--force", "--no-fit"], "contradict"),
        (["fit", "m.yaml", "--time", "5"], "--executor slurm"),
        (["fit", "m.yaml", "--executor", "slurm", "--time", "1:30"], "HH:MM:SS"),
        (["fit", "m.yaml", "--executor", "slurm", "--partition", "a\n; b"], "only letters"),
        (["run", "m.yaml", "--shard", "0/2"], "from 1 to N"),
        (["run", "m.yaml", "--by", "Subjekt"], "Subject"),
    ],
)
def test_a_wrong_call_exits_2_and_writes_nothing(project, words, named):
    project.write("m.yaml", SLEEP)
    assert named in project.bglm(*words, status=2).stderr
    assert not (project / "results").exists()


def test_an_output_folder_that_cannot_be_made_is_named(project):
    project.write("m.yaml", SLEEP)
    assert "--out" in project.bglm("fit", "m.yaml", "--out", "m.yaml", status=1).stderr


def test_wrong_input_outranks_a_broken_toolchain_which_outranks_a_failed_check():
    assert [gravest(statuses) for statuses in ([], [0, 3], [3, 1], [1, 2, 3])] == [0, 3, 1, 2]


def test_priors_shows_each_origin_and_flags_what_a_class_did_not_reach(project, no_toolchain):
    project.write("m.yaml", SLEEP + "priors: {b: 'normal(0, 10)', cor: lkj(2)}")
    rows = {row["name"]: row for row in project.bglm("priors", "m.yaml", "--json").json["priors"]}
    assert (rows["b_Days"]["origin"], rows["b_Days"]["ci_high"]) == (
        "priors.b",
        pytest.approx(19.6, abs=0.01),
    )
    assert rows["sd_Subject__Days"]["origin"] == "default (auto)"
    assert rows["cor_Subject__Intercept__Days"]["prior"] == "lkj(2)"
    assert "Flat: b_sigma_Days" in project.bglm("priors", "m.yaml").stdout


@pytest.mark.parametrize(
    "spec",
    [
        SLEEP + "default_priors: rstanarm\npriors: {b_Days: {prior: 'normal(0, 5)', lb: 0}}",
        "data: mtcars.csv\nformula: gear ~ mo(carb) + s(wt, k = 4)\nfamily: cumulative",
        "data: mtcars.csv\nformula: mvbind(mpg, hp) ~ wt + (1 | p | cyl)\nrescor: true",
        "data: mtcars.csv\nformula: mpg ~ wt + hp\npriors: {b: horseshoe(1)}",
    ],
)
def test_priors_written_as_a_spec_no_longer_depend_on_defaults(project, spec):
    path = project.write("m.yaml", spec)
    written = yaml.safe_load(project.bglm("priors", "m.yaml", "--yaml").stdout)
    again = project.write("again.yaml", yaml.safe_dump(yaml.safe_load(spec) | written))
    model = model_of(again)
    assert model.signature() == model_of(path).signature()
    assert not [p.name for p in model.parameters if "default" in p.prior.origin and not p.prior.is_flat]


def test_validate_reports_every_spec_and_how_groups_relate(project, no_toolchain):
    project.write("bad.yaml", SLEEP + "hypotheses: [Dys > 0]")
    project.write("nested.yaml", "data: experiments.csv\nformula: effect | se(se) ~ (1 | study/experiment)")
    project.write("crossed.yaml", "data: sleepstudy.csv\nformula: Reaction ~ (1 | Subject) + (1 | Days)")
    ran = project.bglm("validate", "bad.yaml", "nested.yaml", "crossed.yaml", status=2)
    assert "bad.yaml, line 3" in ran.stderr
    printed = " ".join(ran.stdout.split())
    assert "study:experiment is nested in study" in printed
    assert "Subject (18 levels); Subject and Days are crossed" in printed
    specs = project.bglm("validate", "bad.yaml", "nested.yaml", "--json", status=2).json["specs"]
    assert [spec["passed"] for spec in specs] == [False, True]
    assert not (project / "results").exists() and not (project / "cache").exists()


def test_stancode_and_standata_are_the_readable_program_or_the_one_sampled(project):
    project.write("m.yaml", "data: mtcars.csv\nformula: mpg ~ wt")
    project.bglm("fit", "m.yaml", "--no-plots")
    code = project.bglm("stancode", "m.yaml").stdout
    assert code.strip() == (project / "results/m/model.stan").read_text().strip()
    assert "real b_wt;" in code and list(project.bglm("standata", "m.yaml").json) == ["N", "mpg", "wt"]
    sampled = project.bglm("stancode", "m.yaml", "--sampled").stdout
    assert sampled.strip() == next((project / "results/m/fits").glob("*/model.stan")).read_text().strip()
    assert all(name in sampled for name in project.bglm("standata", "m.yaml", "--sampled").json)


def test_setup_builds_the_shapes_that_everyday_specs_need(project):
    programs = common_programs()
    for spec in (
        "data: iris.csv\nformula: Sepal.Length ~ Species * Petal.Width",
        SLEEP.replace(", sigma ~ Days", ""),
    ):
        project.write("m.yaml", spec)
        assert project.bglm("stancode", "m.yaml", "--sampled").stdout.strip() in [
            code.strip() for code in programs
        ]


def test_deps_names_parents_and_data_even_before_the_data_exist(project):
    project.write("base.yaml", "data: 'my data/$1 #2.csv'\nformula: y ~ x")
    project.write("specs/m.yaml", "extends: ../base.yaml")
    assert project.bglm("deps", "specs/m.yaml").stdout == "specs/m.yaml\nbase.yaml\nmy data/$1 #2.csv\n"
    project.write("my data/$1 #2.csv", "")
    rule = project.bglm("deps", "specs/m.yaml", "--target", "out").stdout
    project.write("Makefile", rule + "out: ; @touch $@\n")
    make = ["make", "-C", project.path, "--silent"]
    subprocess.run(make, check=True)
    assert subprocess.run([*make, "-q"]).returncode == 0
    assert subprocess.run([*make, "-q", "-W", "my data/$1 #2.csv"]).returncode == 1


def test_init_writes_a_valid_spec_and_overwrites_nothing(project):
    project.write("note.txt", "iris.csv")
    project.bglm("init", "iris.csv", "-o", "specs/m.yaml")
    project.bglm("validate", "specs/m.yaml")
    assert "exists" in project.bglm("init", "iris.csv", "-o", "note.txt", status=2).stderr
    assert yaml.safe_load(project.bglm("init", "iris.csv").stdout)["formula"]


def test_schema_is_json(bglm):
    assert "formula" in json.loads(bglm("schema").stdout)["properties"]


def test_doctor_exits_1_and_names_the_fix(bglm, no_toolchain):
    assert "unset it" in bglm("doctor", status=1).stdout
    assert bglm("doctor", "--json", status=1).json["passed"] is False


def test_the_order_of_a_monotonic_predictor_is_printed(project):
    factors = "factors: {tension: {levels: [L, M, H], ordered: true}}"
    project.write("m.yaml", f"data: {{path: warpbreaks.csv, {factors}}}\nformula: breaks ~ mo(tension)")
    assert "mo(tension): L < M < H" in project.bglm("validate", "m.yaml").stdout
