"""Given the same coefficients, effects equal emmeans's, row for row. The recipe is reference/emmeans.R."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from bglm_cli.analysis.effects.plan import declared_plans
from bglm_cli.analysis.effects.result import estimate_effects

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


ROUTES = {
    "route": {"means": "route"},
    "pairwise": {"means": "route", "contrast": "pairwise"},
    "sex": {"means": "sex"},
}
RANK_DEFICIENT = {
    "nested": ("y ~ route + drug * sex + x", ROUTES | {"drug": {"means": "drug"}}),
    "deeper": ("y ~ route + maker + drug + sex", ROUTES),
    "reused": ("y ~ route / batch + sex", ROUTES),
    "gappy": ("y ~ route + drug * sex", ROUTES),
    "aliased": (
        "y ~ sex + drug + dose",
        {"drug": {"means": "drug"}, "pairwise": {"means": "sex", "contrast": "pairwise"}},
    ),
}


@pytest.mark.parametrize("case", RANK_DEFICIENT)
def test_nested_factors_and_what_cannot_be_estimated(case, model_of, fit_of):
    (formula, effects), reference = RANK_DEFICIENT[case], REFERENCE[case]
    model = model_of(pd.DataFrame(reference["data"]), formula, effects=effects, priors={"b": "normal(0, 9)"})
    names = ["b_Intercept", *(f"b_{name}" for name in reference["names"][1:])]
    fit = fit_of(model, 2, **dict(zip(names, reference["draws"][0], strict=True)))
    for effect in estimate_effects(fit).effects:
        rows, (expected,) = effect.contrasts or effect.rows, reference["effects"][effect.name]
        assert [row.withheld for row in rows] == [
            "inestimable" if value == "NA" else None for value in expected
        ]
        expected = [np.nan if value == "NA" else value for value in expected]
        np.testing.assert_allclose(
            [row.summary.mean for row in rows], expected, atol=1e-8, err_msg=effect.name
        )
