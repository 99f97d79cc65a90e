"""When a fit is reused, refused or replaced, and what is kept."""

import json
import shutil

import numpy as np
import pytest

from bglm_cli.store.saved import FORMAT

SPEC = "data: toothgrowth.csv\nformula: len ~ supp + dose\npriors:\n  b: normal(0, 10)\n"
FIT = ("fit", "m.yaml", "--no-plots")


@pytest.fixture(scope="module")
def template(new_project):
    project = new_project()
    project.write("m.yaml", SPEC)
    project.bglm(*FIT)
    return project.path


@pytest.fixture
def fitted(project, template):
    shutil.copytree(template, project.path, dirs_exist_ok=True)
    return project


def fits(project, folder="results/m"):
    return sorted(int(path.name) for path in (project / folder / "fits").iterdir())


def values(project):
    return np.load(project / f"results/m/fits/{fits(project)[-1]}/values.npy")


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))


@pytest.mark.parametrize(
    ("file", "old", "new", "explanation"),
    [
        (
            "toothgrowth.csv",
            "11.5,",
            "11.6,",
            "'len' of toothgrowth.csv differs in 1 row(s), first on line 3",
        ),
        ("toothgrowth.csv", "4.2,VC,0.5\n", "", "gave 60 rows and now gives 59"),
        ("toothgrowth.csv", "4.2,VC", "4.2,XX", "levels was OJ, VC and is now OJ, VC, XX"),
        ("m.yaml", "supp + dose", "supp * dose", "was supp + dose and is now supp * dose"),
        ("m.yaml", "(0, 10)", "(0, 5)", "prior of b_dose was normal(0, 10) and is now normal(0, 5)"),
        ("m.yaml", "priors:", "family: student\npriors:", "family was gaussian and is now student"),
        ("m.yaml", "priors:", "sampler: {seed: 2}\npriors:", "sampler.seed was 1 and is now 2"),
        (
            "m.yaml",
            "toothgrowth.csv",
            "{path: toothgrowth.csv, factors: {supp: {contrasts: sum}}}",
            "contrasts",
        ),
    ],
)
def test_a_change_makes_the_fit_stale_and_is_explained(fitted, file, old, new, explanation):
    edit(fitted / file, old, new)
    for words in (("ppcheck", "m.yaml"), (*FIT, "--no-fit")):
        assert explanation in fitted.bglm(*words, status=2).stderr
    assert fits(fitted) == [1]
    assert not (fitted / "results/m/fit.ok").exists()


def test_an_ordinal_link_is_part_of_the_fingerprint(project):
    from bglm_cli.spec.load import load_spec
    from bglm_cli.workflow.fitted import load_inputs

    spec = project.write("m.yaml", "data: mtcars.csv\nformula: gear ~ wt\n")
    logit, probit = (
        load_inputs(load_spec(spec, [f"family=cumulative({link})"])) for link in ("logit", "probit")
    )
    assert logit.fingerprint["model"] != probit.fingerprint["model"]


def test_what_leaves_the_posterior_alone_leaves_the_fit_current(fitted):
    table = (fitted / "toothgrowth.csv").read_text().splitlines()
    (fitted / "renamed.csv").write_text("".join(f"{line},extra\r\n" for line in table))
    spec = SPEC.replace("toothgrowth", "renamed").replace("supp + dose", "supp+dose").replace("10)", "10.0)")
    fitted.write("m.yaml", spec + "hypotheses: [dose > 0]\nsummary: {interval: 0.8}\n")
    assert fitted.bglm(*FIT, "--no-fit", "--json").json["interval"] == 0.8


def test_rounding_in_a_derived_column_is_no_change(project):
    project.write("m.yaml", "data: {path: mtcars.csv, derive: {x: wt / 10}}\nformula: mpg ~ x\n")
    project.bglm(*FIT)
    project.bglm(*FIT, "--no-fit", "--set", "data.derive.x=wt * 0.1")
    project.bglm(*FIT, "--no-fit", "--set", "data.derive.x=wt * 0.1000001", status=2)


def test_the_fit_before_is_kept_with_its_results_and_comes_back(fitted):
    first, summary = values(fitted), (fitted / "results/m/summary.csv").read_bytes()
    fitted.bglm("ppcheck", "m.yaml", "--no-plots")
    assert "normal(0, 1)" in fitted.bglm(*FIT, "--set", "priors.b=normal(0, 1)").stderr
    assert (fitted / "results/m/fits/1/results/summary.csv").read_bytes() == summary
    assert not list((fitted / "results/m").glob("ppcheck*"))
    assert "current again" in fitted.bglm(*FIT).stderr
    assert fits(fitted) == [2, 3]
    np.testing.assert_array_equal(values(fitted), first)


def test_discarding_an_old_fit_spares_a_users_files(fitted):
    (fitted / "results/m/fits/1/notes.txt").write_text("mine")
    (fitted / "results/m/log.txt").write_text("mine")
    for _ in range(3):
        fitted.bglm(*FIT, "--force")
    assert fits(fitted) == [1, 3, 4]
    assert [path.name for path in (fitted / "results/m/fits/1").iterdir()] == ["notes.txt"]
    assert (fitted / "results/m/log.txt").read_text() == "mine"


def test_later_commands_inherit_the_sampler_flags_that_they_omit(fitted):
    fitted.bglm(*FIT, "--draws", 600, "--seed", 7, "--set", "sampler.adapt_delta=0.95")
    fitted.bglm("ppcheck", "m.yaml", "--no-plots", "--no-fit")
    sampler = fitted.bglm(*FIT, "--chains", 3, "--json").json["sampler"]
    assert (sampler["chains"], sampler["draws"], sampler["seed"]) == (3, 600, 7)
    assert sampler["runs"][0]["settings"]["adapt_delta"] == 0.95
    fitted.write("m.yaml", SPEC + "sampler: {draws: 800}\n")
    assert "sampler.draws was 600 and is now 800" in fitted.bglm(*FIT, "--no-fit", status=2).stderr


def test_extending_equals_one_longer_run_and_loses_no_other_fit(fitted):
    fitted.bglm(*FIT, "--seed", 2)
    assert fitted.bglm(*FIT, "--extend", 1000, "--json").json["sampler"]["draws"] == 2000
    assert fits(fitted) == [1, 3]
    for flags in ((), ("--draws", 1000), ("--draws", 2000)):
        assert fitted.bglm(*FIT, *flags, "--no-fit", "--json").json["sampler"]["draws"] == 2000
    fitted.bglm(*FIT, "--seed", 2, "--draws", 2000, "--out", "whole")
    np.testing.assert_array_equal(values(fitted), np.load(fitted / "whole/m/fits/1/values.npy"))


def test_only_a_current_fit_can_be_extended(fitted):
    assert "no fit" in fitted.bglm(*FIT, "--extend", 10, "--name", "other", status=2).stderr
    assert "stale" in fitted.bglm(*FIT, "--extend", 10, "--seed", 5, status=2).stderr


def test_draws_from_the_prior_are_kept_apart(fitted):
    before = (fitted / "results/m/fit.json").read_bytes()
    rows = {row["name"]: row for row in fitted.bglm(*FIT, "--prior", "--json").json["parameters"]}
    assert rows["b_dose"]["sd"] == pytest.approx(10, rel=0.05)
    assert (fits(fitted), fits(fitted, "results/m/prior")) == ([1], [1])
    assert (fitted / "results/m/fit.json").read_bytes() == before


def test_the_folder_alone_gives_the_same_results(fitted):
    before = json.loads((fitted / "results/m/fit.json").read_text())
    (fitted / "results/m").rename(fitted / "archive")
    (fitted / "m.yaml").unlink()
    (fitted / "toothgrowth.csv").unlink()
    assert fitted.bglm("fit", "archive", "--no-plots", "--json").json == before


def test_two_specs_cannot_claim_one_folder(fitted):
    fitted.write("other/m.yaml", SPEC.replace("toothgrowth", "../toothgrowth"))
    for words in (("fit", "other/m.yaml"), ("run", "m.yaml", "other/m.yaml", "--out", "new")):
        assert "Two specs claim" in fitted.bglm(*words, status=2).stderr
    assert (fitted / "results/m/fit.ok").exists()


@pytest.mark.parametrize("file", ["manifest.json", "values.npy", "small.npz"])
def test_a_damaged_fit_is_named_and_force_mends_it(fitted, file):
    path = fitted / "results/m/fits/1" / file
    path.write_bytes(path.read_bytes()[:300])
    assert "damaged" in fitted.bglm(*FIT, status=2).stderr
    fitted.bglm(*FIT, "--force")


def test_a_fit_in_a_later_format_is_refused_and_kept(fitted):
    edit(fitted / "results/m/fits/1/manifest.json", f'"format": {FORMAT}', '"format": 99')
    assert "Upgrade bglm" in fitted.bglm(*FIT, status=2).stderr
    assert fits(fitted) == [1]


def test_a_fit_is_analysed_without_cmdstan(fitted, monkeypatch):
    monkeypatch.setenv("CMDSTAN", str(fitted / "absent"))
    fitted.bglm(*FIT)
    assert "holds no CmdStan" in fitted.bglm(*FIT, "--force", status=1).stderr
    assert fits(fitted) == [1]


def test_failed_convergence_exits_3_on_reuse_too_and_leaves_no_mark(fitted):
    strict = ("--set", "checks.convergence.ess=100000")
    ran = fitted.bglm(*FIT, *strict, "--json", status=3)
    assert ran.json["diagnostics"]["passed"] is False
    assert "--extend" in ran.stderr
    assert fitted.bglm("ppcheck", "m.yaml", "--no-plots", "--json", *strict, status=3).json["failures"]
    assert (fitted / "results/m/ppcheck.json").exists()
    assert not list((fitted / "results/m").glob("*.ok"))


def test_a_spec_that_cannot_be_read_loses_its_mark(fitted):
    fitted.write("m.yaml", SPEC + "name: named\n")
    fitted.bglm(*FIT)
    fitted.write("m.yaml", SPEC + "name: named\nfamly: student\n")
    assert "Did you mean 'family'" in fitted.bglm(*FIT, status=2).stderr
    assert not (fitted / "results/named/fit.ok").exists()


def test_nothing_is_written_for_a_wrong_spec_or_under_no_fit(project):
    project.write("m.yaml", SPEC)
    assert "no fit" in project.bglm(*FIT, "--no-fit", status=2).stderr
    assert "dose" in project.bglm(*FIT, "--set", "hypotheses=[dsoe > 0]", status=2).stderr
    assert "priors" in project.bglm(*FIT, "--prior", "--set", "priors=null", status=2).stderr
    assert not (project / "results").exists()
