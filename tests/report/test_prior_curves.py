"""Prior curves against SciPy. Draws from the prior stand in for a posterior, so nothing is compiled."""

from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from bglm_cli.fitting.prior_draws import draw_prior
from bglm_cli.model.build import load_model
from bglm_cli.report.findings.prior_curves import prior_curves
from bglm_cli.spec.load import spec_from_mapping

SAMPLE_DATA = Path(__file__).parents[2] / "sample_data"


def curves(formula, priors, family="gaussian"):
    mapping = {"data": "mtcars.csv", "formula": formula, "priors": priors, "family": family}
    spec = spec_from_mapping(mapping, SAMPLE_DATA)
    return {each.name: each for each in prior_curves(draw_prior(load_model(spec), spec.sampler))}


def test_each_prior_is_drawn_on_the_quantity_that_it_is_set_on():
    priors = {
        "b_wt": {"prior": "cauchy(0, 0.5)", "scale": "sigma"},
        "b_hp": {"prior": "normal(1, 2)", "lb": 0},
        "b_am": "constant(1)",
        "Intercept": "normal(20, 5)",
        "cor": "lkj(2)",
    }
    found = curves("mpg ~ wt + hp + am + (1 + wt + hp | cyl)", priors)
    assert not {"b_Intercept", "b_am", "b_wt"} & found.keys()
    truths = {
        "b_wt / sigma": stats.cauchy(0, 0.5),
        "b_hp": stats.truncnorm(-0.5, 99, 1, 2),
        "Intercept_centered": stats.norm(20, 5),
        "cor_cyl__wt__hp": stats.beta(2.5, 2.5, -1, 2),
    }
    for name, truth in truths.items():
        (x, prior), (grid, drawn) = found[name].prior, found[name].posterior
        assert prior == pytest.approx(truth.pdf(x), abs=1e-9)
        assert drawn == pytest.approx(truth.pdf(grid), abs=0.15 * prior.max())


def test_an_ordered_threshold_has_the_prior_of_an_order_statistic():
    found = curves("I(gear - 2) ~ 1", {"Intercept": "normal(0, 1)"}, "cumulative")
    x, prior = found["Intercept_centered[2]"].prior
    known = np.isfinite(prior)
    assert prior[known] == pytest.approx((2 * stats.norm.pdf(x) * stats.norm.cdf(x))[known], abs=0.025)


def test_a_shrunken_coefficient_has_its_marginal_prior():
    found = curves("am ~ wt + qsec", {"b": "horseshoe(1)"}, "bernoulli")["b_wt"]
    (x, prior), rng = found.prior, np.random.default_rng(2)
    spread = np.abs(rng.standard_cauchy((2, 200_000))).prod(axis=0)
    slab = 4 * stats.invgamma(2, scale=2).rvs(200_000, random_state=rng)
    drawn = np.abs(rng.normal(size=200_000)) * np.sqrt(slab * spread**2 / (slab + spread**2))
    band = (x > 0.3) & (x < 2)
    assert np.trapezoid(prior[band], x[band]) == pytest.approx(
        np.mean((drawn > 0.3) & (drawn < 2)) / 2, abs=0.02
    )
