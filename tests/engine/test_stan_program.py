import numpy as np
import pytest
from scipy import stats

from bglm_cli.engine.build import executable
from bglm_cli.engine.failures import StartError
from bglm_cli.engine.settings import Resources, Settings
from bglm_cli.engine.stan_program import log_prob, sample_program
from bglm_cli.errors import ToolchainError
from tests.engine.programs import NORMAL, eventually, normal_data, processes_naming, python

SHAPES = """
data { matrix[2, 3] centre; }
parameters { real<lower=0> rate; matrix[2, 3] m; vector[0] none; }
model {
  target += gamma_lpdf(rate | 4, 2);
  target += normal_lpdf(to_vector(m) | to_vector(centre), 0.1);
}
generated quantities { real third = rate / 3; }
"""
CENTRE = np.arange(6.0).reshape(2, 3)


def test_draws_are_named_shaped_and_exact():
    seen = []
    resources = Resources(cores=2, progress=lambda _, done, total: seen.append((done, total)))
    settings = Settings(chains=2, draws=600, warmup=200, thin=2)
    run = sample_program(SHAPES, {"centre": CENTRE}, settings, resources=resources)
    assert run.variables["m"].shape == (2, 600, 2, 3)
    np.testing.assert_allclose(run.variables["m"].mean(axis=(0, 1)), CENTRE, atol=0.02)
    assert run.variables["rate"].mean() == pytest.approx(2, abs=0.15)
    np.testing.assert_array_equal(run.variables["third"], run.variables["rate"] / 3)
    assert run.statistics["divergent"].shape == (2, 600)
    assert run.inverse_metrics.shape == (2, 7)
    assert seen[-1] == (2800, 2800)

    rate, m = run.variables["rate"][0], run.variables["m"][0]
    exact = stats.gamma.logpdf(rate, 4, scale=0.5) + stats.norm.logpdf(m, CENTRE, 0.1).sum(axis=(1, 2))
    np.testing.assert_allclose(run.log_prob[0], exact + np.log(rate), atol=1e-10)
    points = {"rate": rate, "m": m, "none": np.empty((600, 0))}
    density, gradient = log_prob(SHAPES, {"centre": CENTRE}, points, jacobian=False)
    np.testing.assert_allclose(density, exact, atol=1e-10)
    np.testing.assert_allclose(gradient[:, 0], 3 - 2 * rate, atol=1e-10)


def test_each_chain_starts_where_it_is_told(tmp_path, monkeypatch):
    monkeypatch.setenv("BGLM_SCRATCH", str(tmp_path / "one, two: 'three'"))
    settings = Settings(chains=2, draws=1, warmup=0, step_size=1e-6, max_treedepth=1)
    run = sample_program(NORMAL, normal_data([0.0]), settings, [{"z": [-30.0]}, {"z": [40.0]}])
    np.testing.assert_allclose(run.variables["z"].ravel(), [-30, 40], atol=1e-3)


def test_failures_give_stans_reason():
    with pytest.raises(StartError):
        sample_program(NORMAL, normal_data([0.0], sd=-1.0), Settings(chains=1))
    with pytest.raises(ToolchainError, match="variable name=D") as caught:
        sample_program(NORMAL, {}, Settings(chains=1))
    assert "Traceback" not in str(caught.value)


def test_a_kill_leaves_no_process_and_no_file(tmp_path, monkeypatch):
    program = executable(NORMAL)
    monkeypatch.setenv("BGLM_SCRATCH", str(tmp_path))
    script = """
from bglm_cli.engine.stan_program import sample_program
sample_program(NORMAL, normal_data(np.zeros(50)), Settings(chains=2, warmup=10**8))
"""
    with python(script) as parent:
        monkeypatch.delenv("BGLM_SCRATCH")  # or `ps` would name itself
        eventually(lambda: [line for line in processes_naming(tmp_path) if f"{program} id=" in line])
        parent.kill()
    eventually(lambda: not processes_naming(tmp_path) and not any(tmp_path.iterdir()))
