"""Models with draws of the test's own choosing, which need no sampler."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from bglm_cli.model.build import load_model
from bglm_cli.posterior.fit import Draws, Fit, Transitions
from bglm_cli.spec.load import spec_from_mapping
from bglm_cli.terms.blocks import draw_effects

SAMPLE_DATA = Path(__file__).parents[2] / "sample_data"


@pytest.fixture
def model_of(tmp_path):
    def build(data, formula, **keys):
        """`data` is a frame or the name of a sample table. Keys of the spec's `data` may be given too."""
        path = SAMPLE_DATA / f"{data}.csv" if isinstance(data, str) else tmp_path / "data.csv"
        if isinstance(data, pd.DataFrame):
            data.to_csv(path, index=False)
        options = {key: keys.pop(key) for key in ("derive", "factors", "filter") if key in keys}
        mapping = {"data": {"path": str(path), **options}, "formula": formula, **keys}
        return load_model(spec_from_mapping(mapping, tmp_path))

    return build


@pytest.fixture
def fit_of():
    def build(model, count=40, /, **given):
        """Draws near the model's starting values, but for those given by their reported names."""
        rng = np.random.default_rng(1)
        values = model.prior.draw(count, rng)
        for index, parameter in enumerate(model.parameters):
            if parameter.prior.constant is None and parameter.start is not None:
                near = parameter.start + 0.1 * parameter.unit * rng.random(count)
                values[:, index] = np.clip(near, parameter.prior.lower + 1e-3, parameter.prior.upper - 1e-3)
        # An intercept is reported at x = 0 and stored at the means, so it is solved for last.
        quantities = sorted((q for q in model.quantities if q.name in given), key=lambda q: len(q.weights))
        assert len(quantities) == len(given), [quantity.name for quantity in model.quantities]
        for quantity in quantities:
            own = next(iter(quantity.weights))
            values[:, own] = 0
            values[:, own] = given[quantity.name] - quantity.evaluate(values)
        effects = draw_effects(model.blocks, values, rng)
        transitions = Transitions(*np.zeros((6, 1, count)))
        sample = Draws(values[None], effects.T.reshape(model.n_effects, 1, count), transitions)
        return Fit(model, model.spec.sampler, sample)

    return build
