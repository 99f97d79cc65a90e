"""The numerical parts by themselves, on densities whose integrals are known."""

import numpy as np
import pytest
from scipy import integrate, stats

from bglm_cli.analysis.comparison.predictive import pseudo_bma_weights, stacking_weights
from bglm_cli.analysis.hypotheses.prior_sums import log_density_of_sums
from bglm_cli.analysis.sensitivity import power
from bglm_cli.posterior.bridge import bridge
from bglm_cli.posterior.estimate import Unreliable
from bglm_cli.posterior.importance import reweighted_mean
from bglm_cli.priors.distributions import read_prior


def test_bridge_errors_are_honest_on_a_skewed_density():
    def density(z):
        return (3 * z - np.exp(z)).sum(axis=1)  # log-gamma, whose integral is 2 in each dimension

    rng = np.random.default_rng(1)
    found = [bridge(density, np.log(rng.gamma(3, size=(2, 250, 8))), rng).estimate for _ in range(40)]
    scores = np.array([(each.value - 8 * np.log(2)) / each.error for each in found])
    assert abs(scores.mean()) < 0.5 and 0.6 < scores.std() < 1.3


def test_bridge_serves_a_thousand_dimensions():
    rng = np.random.default_rng(2)
    found = bridge(lambda z: -0.5 * (z**2).sum(axis=1), rng.standard_normal((4, 500, 1000)), rng).estimate
    assert found.value == pytest.approx(500 * np.log(2 * np.pi), abs=0.05)


def test_bridge_withholds_an_estimate_without_overlap():
    rng = np.random.default_rng(3)
    with pytest.raises(Unreliable, match="did not converge"):
        bridge(lambda z: -np.log1p(z**2).sum(axis=1), rng.standard_cauchy((2, 100, 200)), rng)


def test_reweighting_is_refused_where_it_would_be_biased():
    z = np.random.default_rng(4).standard_normal(4000)
    assert reweighted_mean(0.5 * z, 4).value == pytest.approx(0.125, abs=0.03)
    assert reweighted_mean(0.49 * z**2, 4) is None
    assert reweighted_mean(5 * z, 4) is None


def test_the_prior_density_is_exact():
    assert np.exp(read_prior("cauchy(1, 1)").log_density(0)) == pytest.approx(1 / (2 * np.pi))


@pytest.mark.parametrize("at", [0.0, 3.0, 500.0])
@pytest.mark.parametrize("weights", [[1, -1], [1, 0.001], [1, -2, 30, 0.5, 4]])
def test_a_sum_of_cauchy_priors_is_cauchy(weights, at):
    priors = [read_prior("cauchy(0, 1)")] * len(weights)
    found = log_density_of_sums(priors, np.array([weights], float), np.array([at]), 1)
    assert found.value == pytest.approx(stats.cauchy.logpdf(at, scale=np.abs(weights).sum()), abs=0.015)


def test_the_density_that_three_unlike_parameters_are_equal():
    priors = [read_prior(text) for text in ("student_t(3, 1, 2)", "normal(0, 1)", "exponential(2)")]
    truth = integrate.quad(lambda x: stats.t.pdf(x, 3, 1, 2) * stats.norm.pdf(x) * 2 * np.exp(-2 * x), 0, 20)[
        0
    ]
    found = log_density_of_sums(priors, np.array([[1.0, -1, 0], [0, 1, -1]]), np.zeros(2), 1)
    assert found.value == pytest.approx(np.log(truth), abs=1e-3)


def test_weights():
    # Each of two models alone explains its own rows, 30% and 70% of them; a third is poor everywhere.
    elpd = np.where(np.arange(100)[:, None] < 30, [0.0, -50, -9], [-50.0, 0, -9])
    assert stacking_weights(elpd) == pytest.approx([0.3, 0.7, 0], abs=1e-5)
    for count in (500, 5000):
        gaps = stats.norm.ppf((np.arange(count) + 0.5) / count) * 2 / count**0.5 + 1 / count
        truth = stats.norm(1, 2).expect(lambda total: stats.logistic.cdf(total))
        assert pseudo_bma_weights(np.column_stack([0 * gaps, gaps]), 1)[1] == pytest.approx(truth, abs=0.015)


def test_power_scaling_sensitivity_equals_arviz():
    from arviz_stats.base import array_stats

    draws = np.random.default_rng(5).gamma(4, size=4000)
    near = [power.reweight(-0.5 * (draws - 2) ** 2 / 9, each) for each in power.NEAR_POWERS]
    weights = [each.weights.reshape(4, -1) for each in near]
    expected = array_stats.power_scale_sense(draws.reshape(4, -1), *weights, *power.NEAR_POWERS)
    assert power.sensitivities(draws[None], near)[0] == pytest.approx(expected, rel=0.01)
