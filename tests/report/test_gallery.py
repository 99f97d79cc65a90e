"""`make examples` fits the gallery. Here each spec is only validated, which needs no compiler."""

import re
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("spec", sorted((ROOT / "specs").glob("*.yaml")), ids=lambda path: path.stem)
def test_a_spec_is_valid_commented_and_listed(bglm, spec):
    bglm("validate", spec)
    assert spec.read_text().startswith("# ")
    assert f"specs/{spec.name}" in (ROOT / "docs/tutorial.md").read_text()


def test_the_tutorials_spec_is_valid(project):
    text = (ROOT / "docs/tutorial.md").read_text()
    project.write("sleep.yaml", "".join(re.findall(r"```yaml\n(.*?)```", text, re.DOTALL)))
    assert "b_Days" in project.bglm("validate", "sleep.yaml").stdout


@pytest.mark.parametrize(("name", "seed"), [("experiments", 1), ("ratings", 2)])
def test_a_simulated_table_is_what_its_script_writes(name, seed):
    simulate = runpy.run_path(str(ROOT / "sample_data/simulate.py"))[name]
    saved = pd.read_csv(ROOT / f"sample_data/{name}.csv")
    pd.testing.assert_frame_equal(simulate(np.random.default_rng(seed)), saved, check_dtype=False)
