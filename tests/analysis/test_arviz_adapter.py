"""ArviZ's diagnostics, against what is known of an AR(1) process."""

import numpy as np
import pytest
from scipy.signal import lfilter

from bglm_cli.analysis.arviz_adapter import chain_diagnostics


@pytest.mark.parametrize("unit", [1, 1e-20, 1e20])
def test_diagnostics_of_an_autoregressive_chain_in_any_unit(unit):
    chains = lfilter([1], [1, -0.5], np.random.default_rng(1).normal(size=(4, 5000)))
    found = chain_diagnostics({"x": unit * chains, "stuck": unit * (chains + np.arange(4)[:, None])})
    size = 20_000 * (1 - 0.5) / (1 + 0.5)
    assert found["x"].ess_bulk == pytest.approx(size, rel=0.1)
    assert found["x"].mcse_mean / unit == pytest.approx(np.sqrt(1 / (1 - 0.25) / size), rel=0.1)
    assert found["x"].rhat < 1.005 < 1.3 < found["stuck"].rhat


def test_a_constant_has_no_diagnostics_and_one_chain_no_rhat():
    found = chain_diagnostics({"c": np.ones((4, 100)), "one": np.random.default_rng(1).normal(size=(1, 500))})
    assert np.isnan(list(vars(found["c"]).values())).all()
    assert np.isnan(found["one"].rhat) and found["one"].ess_bulk > 300
