"""A saved fit opens, whole, in every later version."""

import json
import shutil

import pytest

from bglm_cli.store.saved import FORMAT
from tests.store.keep_fit import KEPT, QUESTIONS

FORMATS = range(1, FORMAT + 1)


@pytest.fixture(params=FORMATS)
def kept(project, request, monkeypatch):
    shutil.copytree(KEPT / f"format-{request.param}", project.path, dirs_exist_ok=True)
    monkeypatch.setenv("CMDSTAN", str(project / "absent"))
    return project


def test_it_is_still_current_and_gives_the_same_answers(kept):
    answers = json.loads((kept / "answers.json").read_text())
    for name, (words, listed, field) in QUESTIONS.items():
        found = kept.bglm(*words, "model.yaml", "--out", "saved", "--no-fit", "--no-plots", "--json").json
        # Bridge sampling draws random numbers of its own, which a later version may draw otherwise.
        tolerance = {"abs": 0.3} if name == "bridge" else {"rel": 1e-9}
        assert [row[field] for row in found[listed]] == pytest.approx(answers[name], **tolerance)


def test_it_needs_neither_its_spec_nor_its_data(kept):
    (kept / "model.yaml").unlink()
    (kept / "sleepstudy.csv").unlink()
    (kept / "new.csv").write_text("Days,Subject\n8,308\n")
    kept.bglm("predict", "saved/model", "--new-data", "new.csv", "--no-plots")
    kept.bglm("run", "saved/model", "--no-plots")
    assert "week" in (kept / "saved/model/report.md").read_text(encoding="utf-8")


def test_it_can_be_extended(kept, monkeypatch):
    monkeypatch.delenv("CMDSTAN")
    longer = kept.bglm("fit", "model.yaml", "--out", "saved", "--extend", 50, "--no-plots", "--json").json
    assert longer["sampler"]["draws"] == 150


def test_a_saved_spec_that_names_no_default_priors_has_those_of_brms(project):
    shutil.copytree(KEPT / "format-1", project.path, dirs_exist_ok=True)
    path = project / "saved/model/fits/1/manifest.json"
    manifest = json.loads(path.read_text())
    del manifest["spec"]["default_priors"]
    path.write_text(json.dumps(manifest))
    project.bglm("report", "saved/model", "--no-plots")
    assert "default_priors: brms" in (project / "saved/model/report.md").read_text(encoding="utf-8")


def test_only_a_fit_of_format_1_is_stale_for_missing_a_mode(kept, monkeypatch, request):
    monkeypatch.setattr("bglm_cli.program.modes.misses_a_mode", lambda model, values: True)
    ran = kept.bglm("fit", "model.yaml", "--out", "saved", "--no-fit", "--no-plots", status=None)
    assert (ran.status == 2 and "missed a mode" in ran.stderr) == (request.node.callspec.params["kept"] == 1)


def test_a_fit_whose_seed_is_no_longer_allowed_is_stale(project):
    shutil.copytree(KEPT / "format-1", project.path, dirs_exist_ok=True)
    path = project / "saved/model/fits/1/manifest.json"
    manifest = json.loads(path.read_text())
    manifest["spec"]["sampler"]["seed"] = manifest["record"]["sampler"]["seed"] = 10**23
    manifest["flags"]["seed"] = {"value": 10**23, "spec": 1}
    path.write_text(json.dumps(manifest))
    ran = project.bglm("fit", "model.yaml", "--out", "saved", "--no-fit", "--no-plots", status=2)
    assert "sampler.seed" in ran.stderr
