"""Posterior quantiles against those of brms; tests/reference/terms holds the figures and their recipe."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import yaml

from bglm_cli.fitting.fit import fit_model
from bglm_cli.model.build import load_model
from bglm_cli.posterior.convergence import convergence
from bglm_cli.spec.load import spec_from_mapping
from bglm_cli.workflow.fitted import load_inputs

FOLDER = Path(__file__).parent.parent / "reference" / "terms"
MODELS = yaml.safe_load((FOLDER / "models.yaml").read_text())
SHARES = np.array([0.1, 0.5, 0.9])


def bare(name):
    return re.sub(r"[^0-9A-Za-z]", "", name.replace("EQ", ""))


@pytest.mark.parametrize("name", MODELS)
def test_the_posterior_is_that_of_brms(name, monkeypatch):
    monkeypatch.chdir(FOLDER)
    model = load_model(spec_from_mapping({"data": "table.csv"} | MODELS[name], FOLDER))
    fit = fit_model(model, model.spec.sampler, copies=load_inputs(model.spec).models)
    names = {bare(own): own for own in fit.names + fit.effect_names}
    misses = {}
    for theirs, (*quantiles, bulk, tail) in json.loads((FOLDER / "brms.json").read_text())["fits"][
        name
    ].items():
        draws = fit.draws([names[bare(theirs)]])
        if theirs.startswith("bs_") and np.median(draws) * quantiles[1] < 0:
            draws = -draws  # the sign of a smooth's basis is arbitrary
        # Between imputations chains differ by design, and an ESS across them says nothing.
        counts = (2000, 2000) if fit.n_imputations > 1 else (min(bulk, tail), np.min(convergence(draws)[1:]))
        error = np.sqrt(SHARES * (1 - SHARES) * sum(1 / count for count in counts))
        found = np.array([(draws < quantile).mean() for quantile in quantiles])
        if (np.abs(found - SHARES) > 4.5 * error).any():
            misses[theirs] = found.round(3)
    assert not misses
