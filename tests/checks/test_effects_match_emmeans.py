"""Given the same coefficients, effects equal emmeans's, row for row. The recipe is reference/emmeans.R."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from bglm_cli.analysis.effects.plan import declared_plans

ROOT = Path(__file__).parents[2]
REFERENCE = json.loads((ROOT / "tests" / "reference" / "emmeans.json").read_text())
BY_WOOL = {"means": "tension", "by": "wool"}
TRENDS = {"slopes": "wt", "by": "hp", "at": {"hp": [100, 200]}}
CASES = {
    "factorial": (
        pd.read_csv(ROOT / "sample_data" / "warpbreaks.csv").drop([0, 1, 2, 29]),
        "breaks ~ wool * tension",
        "gaussian",
        {
            "tension": {"means": "tension"},
            "cells": {"means": ["wool", "tension"]},
            **{kind: BY_WOOL | {"contrast": kind} for kind in ("pairwise", "reference", "consecutive")},
        },
    ),
    "logit": (
        "mtcars",
        "vs ~ factor(cyl) + am * wt + log(hp) + offset(qsec / 20)",
        "bernoulli",
        {
            "link": {"means": "cyl", "scale": "link"},
            "response": {"means": "cyl"},
            "pairwise": {"means": "am", "by": "cyl", "contrast": "pairwise"},
            "curve": {"means": "wt", "by": "am", "at": {"wt": [4, 2], "hp": [100, 200]}},
        },
    ),
    "trends": (
        "mtcars",
        "mpg ~ poly(wt, 2) * hp + am * wt:qsec",
        "gaussian",
        {"slopes": TRENDS, "pairwise": TRENDS | {"contrast": "pairwise"}},
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_means_contrasts_and_slopes(case, model_of, fit_of):
    data, formula, family, effects = CASES[case]
    model = model_of(data, formula, family=family, effects=effects, default_priors="rstanarm")
    draws = np.array(REFERENCE[case]["draws"])
    names = ["b_Intercept", *(f"b_{name}" for name in REFERENCE[case]["names"][1:])]
    fit = fit_of(model, len(draws), **dict(zip(names, draws.T, strict=True)))
    for name, (plan,) in declared_plans(model).items():
        found = plan.draws(fit.state)[len(plan.rows) if plan.contrasts else 0 :]
        tolerance = 1e-5 if case == "trends" else 1e-9
        np.testing.assert_allclose(found.T, REFERENCE[case]["effects"][name], atol=tolerance, err_msg=name)
