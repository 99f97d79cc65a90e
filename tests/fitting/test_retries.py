"""Geometries learned from draws, and the attempts that use them."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse, stats

from bglm_cli.engine.settings import Resources
from bglm_cli.fitting import runs
from bglm_cli.fitting.fit import extend_fit, fit_model
from bglm_cli.fitting.retries import PILOT_DRAWS
from bglm_cli.program.modes import find_modes, make_program
from bglm_cli.program.tuning.refine import rescaled
from bglm_cli.program.tuning.relearn import relearned
from tests.models import grouped_table, model_of

TABLE = grouped_table()


@pytest.mark.parametrize("formula", ["count ~ x + (1 + x | g)", "count ~ x + (1 | g) + (1 | h)", "count ~ x"])
def test_a_learned_geometry_keeps_the_points_and_their_exact_jacobian(formula):
    program, rng = make_program(model_of(TABLE, formula, family="poisson")), np.random.default_rng(1)
    size = program.geometry.size
    z = rng.standard_normal((2000, size)) * rng.uniform(0.3, 1.6, size)
    z[:, 1] += 0.8 * z[:, 0]
    z[:, 0] = np.expm1(z[:, 0] / 4)
    new, moved = relearned(program, z, 2000, z)
    assert np.abs(np.log(moved.std(axis=0))).max() < 0.3 and abs(stats.skew(moved[:, 0])) < 0.3
    assert abs(np.corrcoef(moved[:, :2].T)[0, 1]) < 0.2

    def placed(each, points):
        state, log_jacobian = each.geometry.place(points, each.space, each.model.blocks)
        return np.hstack([state.values, state.effects]), log_jacobian

    np.testing.assert_allclose(placed(new, moved[:5])[0], placed(program, z[:5])[0], atol=1e-3)
    slopes = (placed(new, moved[0] + 1e-6 * np.eye(size))[0] - placed(new, moved[:1])[0]) / 1e-6
    assert placed(new, moved[:1])[1][0] == pytest.approx(np.linalg.slogdet(slopes)[1], abs=1e-3)


def test_a_badly_shaped_first_attempt_is_given_up_early_and_the_next_is_right(monkeypatch, tmp_path):
    def skewed(model, path):
        search = find_modes(model, path)
        (mode,), mixing = search.modes, np.array([[10, 9.5, 0], [9.5, 10, 0], [0, 0, 1]])
        geometry = rescaled(mode.program.geometry, sparse.csr_array(mixing), np.linalg.slogdet(mixing)[1])
        return replace(search, modes=(replace(mode, program=replace(mode.program, geometry=geometry)),))

    monkeypatch.setattr("bglm_cli.fitting.fit.find_modes", skewed)
    model = model_of(TABLE, "y ~ x")
    fit = fit_model(model, model.spec.sampler, Resources(checkpoints=tmp_path))
    first, last = fit.runs[0].attempts
    assert first.settings.draws == PILOT_DRAWS and first.problems and not last.problems
    assert last.settings.warmup == 150 and fit.sample.transitions.leapfrogs.mean() < 8
    line = stats.linregress(TABLE.x, TABLE.y)
    exact = stats.t(len(TABLE) - 3, line.slope, line.stderr)
    assert stats.kstest(fit.draws(["b_x"]).ravel()[::2], exact.cdf).pvalue > 0.001
    assert (extend_fit(fit, 50).runs[0].z[:, :1000] == fit.runs[0].z).all()
    monkeypatch.setattr("bglm_cli.engine.sampling.run_segment", None)
    again = fit_model(model, model.spec.sampler, Resources(checkpoints=tmp_path))
    assert (again.state.values == fit.state.values).all()


def test_a_sound_first_stretch_goes_on_and_extends_like_any_run(monkeypatch):
    monkeypatch.setattr("bglm_cli.fitting.attempts._roughness", lambda program: np.inf)
    models = (model_of(TABLE, "y ~ x", sampler={"draws": draws}) for draws in (1000, 1200))
    short, long = (fit_model(model, model.spec.sampler) for model in models)
    assert len(short.runs[0].attempts) == 1
    assert (extend_fit(short, 200).state.values == long.state.values).all()


@pytest.mark.parametrize(
    ("sampler", "expected"),
    [
        ({}, [*(("fast", 150, delta) for delta in (0.93, 0.98, 0.999, 0.999)), ("rough", 1000, 0.995)]),
        ({"adapt_delta": 0.9}, [("fast", 150, 0.9), ("fast", 150, 0.9), ("rough", 1000, 0.9)]),
    ],
)
def test_divergences_that_never_end_get_shorter_steps_and_then_fail(monkeypatch, sampler, expected):
    judge = runs.judge

    def diverging(model, draws, attempt):
        draws.transitions.divergent[0, 0] = True
        return judge(model, draws, attempt)

    monkeypatch.setattr(runs, "judge", diverging)
    model = model_of(TABLE, "y ~ x", sampler=sampler)
    (run,) = fit_model(model, model.spec.sampler).runs
    assert [(each.path, each.settings.warmup, each.settings.adapt_delta) for each in run.attempts] == expected
    assert run.attempt.divergences
