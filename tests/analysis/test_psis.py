import numpy as np
import pytest
from scipy.special import ndtri

from bglm_cli.posterior.importance import pareto_k_limit, smooth_ratios

SHARES = (np.arange(4000) + 0.5) / 4000
NORMAL = ndtri(SHARES)


def test_equals_the_r_package_loo():
    """Figures from tests/reference/psis.R."""
    ratios = [0.3 * NORMAL, 2 * NORMAL, 0.5 * NORMAL**2, -0.9 * np.log1p(-SHARES), -((NORMAL + 3) ** 2)]
    smoothed = smooth_ratios(np.random.default_rng(1).permuted(ratios, axis=1))
    pareto_k = [0.01916347518, 0.62374878136, 0.87169127421, 0.87032083416, -0.18118562758]
    largest = [0.000716899880, 0.052458759068, 0.066977140443, 0.114480790684, 0.008617279142]
    elpd = [-0.04510514846, -1.97843451562, -1.11598785232, -1.82858213276, 3.54170694403]
    assert smoothed.pareto_k == pytest.approx(pareto_k, abs=1e-8)
    assert smoothed.weights.max(axis=1) == pytest.approx(largest, rel=1e-7)
    assert smoothed.log_gain - smoothed.log_mean == pytest.approx(elpd, abs=1e-8)
    assert smoothed.weights.sum(axis=1) == pytest.approx(1)


def test_equal_ratios_are_harmless_and_one_huge_ratio_is_not():
    ratios = np.zeros((2, 1000))
    ratios[1, 7] = 5000
    smoothed = smooth_ratios(ratios)
    assert smoothed.pareto_k.tolist() == [0, np.inf]
    assert smoothed.effective_draws == pytest.approx([1000, 1])
    assert smoothed.log_mean == pytest.approx([0, 5000 - np.log(1000)])


def test_too_few_draws_are_never_reliable():
    assert smooth_ratios(NORMAL[::400]).pareto_k[0] == np.inf
    assert [pareto_k_limit(100), pareto_k_limit(4000)] == [0.5, 0.7]
