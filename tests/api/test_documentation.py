"""The examples of the Python page and of the notebook run as they are written."""

import json
import re
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
NOTEBOOK = ROOT / "docs/sleepstudy.ipynb"
pytestmark = pytest.mark.filterwarnings("error::bglm_cli.CheckFailedWarning")


@pytest.fixture
def run(project, monkeypatch):
    def run(blocks, folder):
        for name in "sample_data", "specs":
            shutil.copytree(ROOT / name, project / name)
        monkeypatch.chdir(project / folder)
        monkeypatch.setenv("MPLBACKEND", "agg")
        exec("\n".join(blocks), names := {})
        return names

    return run


def test_the_page(run, project):
    names = run(re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL), ".")
    assert names["new"]["expected"].is_monotonic_increasing and (project / "sleep.html").exists()
    project.bglm("effects", "results/sleep", "--no-plots")


def test_the_notebook(run):
    cells = [cell for cell in json.loads(NOTEBOOK.read_text())["cells"] if cell["cell_type"] == "code"]
    fit = run(["".join(cell["source"]) for cell in cells], "specs")["fit"]
    assert fit.draws()["b_Days"].mean() == pytest.approx(10, abs=1)
    assert all(cell["outputs"][-1]["output_type"] == "execute_result" for cell in cells)
    assert not re.search(r"/(tmp|home|root|Users)/\w+/|Warning:.*\.py", NOTEBOOK.read_text())
