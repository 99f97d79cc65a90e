"""With tau fixed, a random-effects meta-analysis has a closed form."""

import json

import numpy as np
import pandas as pd
import pytest

from bglm_cli.analysis.summary.meta_analysis import meta_analysis
from bglm_cli.fitting.prior_draws import draw_prior
from tests.models import model_of

EFFECTS = np.array([0.9, 0.1, 0.45, -0.2, 0.6, 0.3])
ERRORS = np.array([0.4, 0.1, 0.2, 0.3, 0.15, 0.25])
TAU = 0.25


@pytest.mark.parametrize(
    ("formula", "spread"), [("y | se(se) ~ 1 + (1 | study)", "sd"), ("y | se(se, sigma = TRUE) ~ 1", "sigma")]
)
def test_pooled_and_shrunken_effects_match_the_closed_form(project, formula, spread):
    rows = (f"s{index},{y},{se}" for index, (y, se) in enumerate(zip(EFFECTS, ERRORS, strict=True)))
    project.write("studies.csv", "\n".join(["study,y,se", *rows]))
    priors = f"{{Intercept: flat, {spread}: constant({TAU})}}"
    project.write("meta.yaml", f"data: studies.csv\nformula: {formula}\npriors: {priors}")
    project.bglm("report", "meta.yaml", "--no-plots", "--draws", 2500)
    found = json.loads((project / "results/meta/meta_analysis.json").read_text())
    overall = {row["quantity"]: row for row in found["overall"]}

    weights = 1 / (ERRORS**2 + TAU**2)
    pooled, variance, trust = np.average(EFFECTS, weights=weights), 1 / weights.sum(), TAU**2 * weights
    assert overall["Pooled effect"]["mean"] == pytest.approx(pooled, abs=0.01)
    assert overall["Pooled effect"]["sd"] == pytest.approx(variance**0.5, rel=0.05)
    assert overall["Effect in a new study"]["sd"] == pytest.approx((variance + TAU**2) ** 0.5, rel=0.05)
    assert overall["τ"]["median"] == pytest.approx(TAU)
    precisions = ERRORS**-2
    within = 5 * precisions.sum() / (precisions.sum() ** 2 - precisions @ precisions)
    assert overall["I² (%)"]["median"] == pytest.approx(100 * TAU**2 / (TAU**2 + within))

    studies = {key: [row[key] for row in found["studies"]] for key in found["studies"][0]}
    assert studies["mean"] == pytest.approx(pooled + trust * (EFFECTS - pooled), abs=0.015)
    assert studies["sd"] == pytest.approx(np.sqrt(trust * ERRORS**2 + (1 - trust) ** 2 * variance), rel=0.05)
    assert studies["observed_high"] == pytest.approx(EFFECTS + 1.959964 * ERRORS)

    project.bglm("fit", "meta.yaml", "--plot-format", "svg")
    forest = (project / "results/meta/plots/forest.svg").read_text()
    assert all(text in forest for text in ("τ = 0.25", "95% prediction interval", "0.90 [0.12, 1.68]"))


@pytest.mark.parametrize("groups", ["(1 | p | g) + (0 + x | p | g)", "(1 + x | g)"])
def test_heterogeneity_counts_the_covariance_of_terms_that_share_an_id(groups):
    x = np.array([0.5, 1, 1.5, 2, 2.5, 3])  # not centred, or the covariance would average to nothing
    table = pd.DataFrame({"y": EFFECTS, "se": ERRORS, "x": x, "g": list("aabbcc")})
    priors = {"Intercept": "normal(0, 1)", "sd": "lognormal(-2, 0.2)"}
    model = model_of(table, f"y | se(se) ~ 1 + {groups}", priors=priors)
    fit = draw_prior(model, model.spec.sampler)  # tau and I2 are functions of any draws
    level, slope, cor = fit.draws(["sd_g__Intercept", "sd_g__x", "cor_g__Intercept__x"]).reshape(3, -1)
    apart = level**2 + slope**2 * np.mean(x**2)
    between = apart + 2 * cor * level * slope * x.mean()
    precisions = ERRORS**-2
    within = 5 * precisions.sum() / (precisions.sum() ** 2 - precisions @ precisions)

    overall = meta_analysis(fit).overall
    for name, draws in {"τ": np.sqrt(between), "I² (%)": 100 * between / (between + within)}.items():
        found = overall[name]
        assert [found.ci_low, found.median, found.ci_high] == pytest.approx(
            np.quantile(draws, [0.025, 0.5, 0.975])
        )
    assert overall["τ"].ci_low < 0.8 * np.quantile(np.sqrt(apart), 0.025)
