"""Small seeded tables, and models of them built without the command line."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from bglm_cli.model.build import load_model
from bglm_cli.spec.load import spec_from_mapping

SAMPLE_DATA = Path(__file__).parent.parent / "sample_data"


def grouped_table(seed=1, groups=15, per_group=6, items=5, sd=1.0):
    rng, n = np.random.default_rng(seed), groups * per_group
    g, h, x = np.repeat(np.arange(groups), per_group), rng.integers(items, size=n), rng.normal(size=n)
    eta = 0.5 * x + sd * (rng.normal(size=groups)[g] + 0.5 * x * rng.normal(size=groups)[g])
    eta += 0.5 * sd * rng.normal(size=items)[h]
    return pd.DataFrame(
        {
            "g": [f"g{level}" for level in g],
            "h": [f"h{level}" for level in h],
            "f": rng.choice(["a", "b", "c"], n),
            "x": x,
            "t": np.tile(np.arange(per_group), groups),
            "w": rng.choice([0.5, 1, 2], n),
            "se": rng.uniform(0.5, 1.5, n),
            "y": eta + rng.normal(size=n),
            "y2": 3 - eta + rng.normal(size=n),
            "yes": rng.binomial(1, 1 / (1 + np.exp(-eta))),
            "count": rng.poisson(np.exp(eta)),
            "rating": 1 + np.digitize(eta + rng.logistic(size=n), [-1, 0, 1]),
        }
    )


def model_of(table, formula, **spec):
    with tempfile.TemporaryDirectory() as folder:
        table.to_csv(Path(folder) / "table.csv", index=False)
        data = {"path": "table.csv", **spec.pop("data", {})}
        return load_model(spec_from_mapping({"data": data, "formula": formula, **spec}, Path(folder)))


def priors_of(model):
    return {parameter.name: parameter.prior.text for parameter in model.parameters}
