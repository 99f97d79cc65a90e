from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from arviz_stats.base import array_stats
from scipy import signal, stats

from bglm_cli.posterior.convergence import convergence, ess_bulk, ess_mean, mcse_mean, rhat


def autoregressive(phi, chains=4, length=1000, seed=0):
    draws = np.random.default_rng(seed).normal(size=(chains, length))
    for step in range(1, length):
        draws[:, step] += phi * draws[:, step - 1]
    return draws


def varied(length):
    mixing = [autoregressive(phi, length=length, seed=i) for i, phi in enumerate((-0.6, 0, 0.5, 0.95))]
    apart = mixing[1] + np.arange(4)[:, None]
    wider = mixing[1] * np.array([1, 1, 1, 4])[:, None]
    return np.stack([*mixing, apart, wider, np.exp(3 * mixing[2]), np.round(mixing[2], 1)])


def test_diagnostics_equal_rs_posterior_package():
    for case in pd.read_csv(Path(__file__).parents[1] / "reference" / "convergence.csv").itertuples():
        states = [pow(16807, step, 2**31 - 1) for step in range(1, 4 * case.length + 1)]
        noise = stats.norm.ppf(np.array(states) / (2**31 - 1)).reshape(4, -1)
        chains = signal.lfilter([1], [1, -case.phi], noise) + case.shift * np.arange(4)[:, None]
        draws = np.round(chains, case.digits)[None]
        found = np.ravel([*convergence(draws), mcse_mean(draws)])
        expected = [case.rhat, case.ess_bulk, case.ess_tail, case.mcse_mean]
        np.testing.assert_allclose(found, expected, rtol=1e-5, err_msg=str(case))


def test_diagnostics_equal_arviz():
    draws = varied(1000)
    np.testing.assert_allclose(rhat(draws), array_stats.rhat(draws), rtol=1e-5)
    np.testing.assert_allclose(ess_bulk(draws), array_stats.ess(draws, method="bulk"), rtol=1e-6)
    np.testing.assert_allclose(ess_mean(draws), array_stats.ess(draws, method="mean"), rtol=1e-6)
    tail = array_stats.ess(draws, method="tail", prob=(0.05, 0.95))
    np.testing.assert_allclose(convergence(draws)[2], tail, rtol=1e-6)
    np.testing.assert_allclose(mcse_mean(draws), array_stats.mcse(draws, method="mean"), rtol=1e-6)


def test_sharing_the_work_and_splitting_it_into_blocks_changes_nothing():
    draws = np.tile(varied(999), (10, 1, 1))
    each = (rhat, ess_bulk, lambda one: convergence(one)[2])
    alone = [np.concatenate([f(one[None]) for one in draws]) for f in each]
    np.testing.assert_allclose(convergence(draws), alone, rtol=1e-12)


def test_ess_of_an_autoregressive_chain_is_near_its_closed_form():
    assert ess_mean(autoregressive(0.5, length=20_000)[None])[0] == pytest.approx(80_000 / 3, rel=0.06)


def test_constant_infinite_and_short_draws_give_nan():
    draws = np.stack([np.ones((4, 100)), np.full((4, 100), np.inf), autoregressive(0, length=100)])
    assert np.isnan(convergence(draws)).tolist() == [[True, True, False]] * 3
    assert np.isnan(convergence(draws[:, :, :4])).all()


def test_chains_stuck_at_different_values_fail():
    assert rhat(np.repeat(np.arange(4.0), 100).reshape(1, 4, 100))[0] > 2
