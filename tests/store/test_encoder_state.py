"""What encoding learns is frozen, saved, and part of what makes a fit current."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

from bglm_cli.data.encoder_state import EncoderState, migrate_format_1
from bglm_cli.data.expressions import evaluate
from bglm_cli.errors import InputError
from bglm_cli.formula.parser import parse
from bglm_cli.model.build import load_model
from bglm_cli.spec.load import spec_from_mapping
from bglm_cli.store.saved import SavedFit
from tests.store.keep_fit import KEPT

# Made by version 0.2.0 with `bglm fit --prior`; answers.json has the means that it predicted for new.csv.
EVERY_ENCODING = KEPT / "format-1-encodings"
MANIFEST = "prior/fits/1/manifest.json"
FIT = ("fit", "model.yaml", "--prior", "--no-plots")


def write_model(project, right, derive=None):
    rng = np.random.default_rng(1)
    table = pd.DataFrame({"y": rng.normal(size=30), "x": rng.normal(5, 2, 30), "g": list("bcd") * 10})
    table.round(3).to_csv(project / "rows.csv", index=False)
    spec = {
        "data": {"path": "rows.csv", "derive": derive or {}},
        "formula": f"y ~ {right}",
        "priors": {"b": "normal(0, 1)"},
        "sampler": {"chains": 1, "draws": 20},
    }
    project.write("model.yaml", json.dumps(spec))
    return spec


def append_row_without_outcome(project, row=",40,a"):
    with (project / "rows.csv").open("a") as file:
        file.write(row + "\n")


@pytest.mark.parametrize(
    ("right", "derive", "named"),
    [
        ("scale(x)", None, "scale(x)"),
        ("center(x)", None, "center(x)"),
        ("rescale(x)", None, "rescale(x)"),
        ("poly(x, 2)", None, "poly(x, 2)"),
        ("bs(x, df = 4)", None, "bs(x, df = 4)"),
        ("ns(x, df = 3)", None, "ns(x, df = 3)"),
        ("s(scale(x), k = 4)", None, "scale(x)"),
        ("I(x - mean(x))", None, "mean(x)"),
        ("I(x / sd(x))", None, "sd(x)"),
        ("I(x / max(x))", None, "max(x)"),
        ("cut(x, quantile(x, c(0, 0.5, 1)), include.lowest = TRUE)", None, "quantile(x, c(0, 0.5, 1))"),
        ("z", {"z": "scale(x)"}, "in data.derive.z, scale(x)"),
        ("z", {"z": "pmin(x, max(x))"}, "in data.derive.z, max(x)"),  # the fitted values stay as they were
        ("z", {"z": "as.numeric(g)"}, "in data.derive.z, as.numeric(g)"),
    ],
)
def test_a_dropped_row_that_changes_what_is_learned_makes_the_fit_stale(project, right, derive, named):
    write_model(project, right, derive)
    project.bglm(*FIT)
    project.bglm(*FIT, "--no-fit")
    append_row_without_outcome(project)
    said = " ".join(project.bglm(*FIT, "--no-fit", status=2).stderr.split())
    assert "is stale" in said and f"{named} learned" in said and "would now learn" in said


def test_a_dropped_row_that_teaches_nothing_leaves_it_current(project):
    write_model(project, "g + s(x, k = 4) + (1 | g)")
    project.bglm(*FIT)
    append_row_without_outcome(project)
    project.bglm(*FIT, "--no-fit")


def test_rounding_and_a_flipped_basis_leave_it_current_and_the_saved_basis_is_used(project, monkeypatch):
    write_model(project, "poly(x, 3) + I(x * mean(x - mean(x))) + s(x, k = 4)")
    project.bglm(*FIT)
    ask = ("predict", *FIT[1:], "--no-fit", "--type", "expected", "--json")
    before = [row["mean"] for row in project.bglm(*ask).json["rows"]]
    saved = json.loads((project / "results/model" / MANIFEST).read_text())["encoder_state"]
    monkeypatch.setattr(SavedFit, "encoder_state", lambda _: EncoderState.from_json(saved))
    calls, smooth = saved["calls"], saved["smooths"]["s(x, k = 4)"]
    calls["poly(x, 3)"] = [[value * (1 + 1e-13) for value in step] for step in calls["poly(x, 3)"]]
    calls["mean(x - mean(x))"] += 1e-15
    assert [row["mean"] for row in project.bglm(*ask).json["rows"]] == pytest.approx(before)
    smooth |= {name: (-np.array(smooth[name])).tolist() for name in ("weights", "line")}
    assert [row["mean"] for row in project.bglm(*ask).json["rows"]] != pytest.approx(before)


def test_a_derived_column_that_is_spelt_anew_never_learns_from_new_rows(project):
    spec = write_model(project, "z", {"z": "center(x)"})
    project.bglm(*FIT)
    project.write("new.csv", "x\n20\n30\n")
    ask = ("predict", *FIT[1:], "--no-fit", "--new-data", "new.csv", "--type", "expected", "--json")
    before = [row["mean"] for row in project.bglm(*ask).json["rows"]]
    spec["data"]["derive"] = {"z": "x - mean(x)"}
    project.write("model.yaml", json.dumps(spec))
    assert [row["mean"] for row in project.bglm(*ask).json["rows"]] == pytest.approx(before)


def test_a_built_model_cannot_learn(project):
    model = load_model(spec_from_mapping(write_model(project, "scale(x)"), project.path))
    saved, rows = model.learned.to_json(), model.dataset.frame
    assert evaluate(parse("scale(x)"), rows[:2], model.learned).std() != pytest.approx(1)
    with pytest.raises(InputError, match="not part of the fitted model"):
        evaluate(parse("center(x)"), rows[:2], model.learned)
    assert model.learned.to_json() == saved


def test_each_kind_of_key_in_format_1_has_its_table():
    memory = json.loads((EVERY_ENCODING / "saved/model" / MANIFEST).read_text())["memory"]
    state = EncoderState.from_json(migrate_format_1(memory))
    assert len(state.to_json()) == 16  # all the kinds that format 1 had
    assert sum(map(len, state.tables().values())) == len(memory)
    assert state.factors["arm"] == {"levels": ["placebo", "drug"], "ordered": False}
    assert state.monotonic_levels["mo(dose)"] == ["0", "1", "2"]
    assert EncoderState.from_json(json.loads(json.dumps(state.to_json()))) == state


@pytest.mark.parametrize("source", [("model.yaml", "--out", "saved"), ("saved/model/prior",)])
def test_a_format_1_fit_is_current_and_predicts_as_it_did(project, source):
    shutil.copytree(EVERY_ENCODING, project.path, dirs_exist_ok=True)
    ask = ("--prior", "--no-fit", "--new-data", "new.csv", "--type", "expected", "--no-plots", "--json")
    found = [row["mean"] for row in project.bglm("predict", *source, *ask).json["rows"]]
    assert found == pytest.approx(json.loads((project / "answers.json").read_text()), rel=1e-9)


def test_a_format_1_fit_goes_stale_too(project):
    shutil.copytree(EVERY_ENCODING, project.path, dirs_exist_ok=True)
    append_row_without_outcome(project, ",,5,5,9,0,1,b,p,1")
    assert "ns(u, df = 2) learned" in project.bglm(*FIT, "--out", "saved", "--no-fit", status=2).stderr
