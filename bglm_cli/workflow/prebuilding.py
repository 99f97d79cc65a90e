"""The Stan programs that `bglm setup` builds ahead of time."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from bglm_cli.engine.folders import scratch_folder
from bglm_cli.model.build import load_model
from bglm_cli.program.plan import make_program
from bglm_cli.spec.load import spec_from_mapping
from bglm_cli.workflow.inspecting import program_of, unsaved_job

_RESPONSES = {
    "gaussian": "real",
    "bernoulli": "binary",
    "binomial": "count | trials(trials)",
    "poisson": "count",
    "negbinomial": "count",
    "cumulative": "rating",
}
# One group term stands for any number of them, with any slopes; the gaussian shapes serve lognormal and se().
COMMON_MODELS = (
    *((family, [f"{y} ~ x{groups}"]) for family, y in _RESPONSES.items() for groups in ("", " + (1 | g)")),
    ("gaussian", ["real ~ x", "sigma ~ x"]),
    ("student", ["real ~ x"]),
    ("zero_one_inflated_beta", [f"{left} ~ x" for left in ("share", "phi", "zoi", "coi")]),
)


def programs_of(paths: Sequence[Path], overrides: Sequence[str] = ()) -> list[str]:
    return list(dict.fromkeys(program_of(unsaved_job(path, overrides)).code for path in paths))


def common_programs() -> list[str]:
    """A program depends only on its model's shape, so any small table will do."""
    rng, rows = np.random.default_rng(0), np.arange(120)
    columns: dict[str, object] = {
        "x": rng.normal(size=120),
        "real": rng.normal(size=120),
        "share": rng.integers(5, size=120) / 4,
        "rating": rng.integers(1, 5, 120),
    }
    columns |= {"binary": rng.integers(2, size=120), "count": rng.integers(9, size=120), "trials": 10}
    with TemporaryDirectory(dir=scratch_folder()) as folder:
        pd.DataFrame(columns | {"g": rows % 12}).to_csv(Path(folder, "table.csv"), index=False)
        specs = (
            spec_from_mapping({"data": "table.csv", "formula": formula, "family": family}, folder)
            for family, formula in COMMON_MODELS
        )
        return list(dict.fromkeys(make_program(load_model(spec)).code for spec in specs))
