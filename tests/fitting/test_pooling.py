"""Posteriors with several modes, against quadrature."""

import json
import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import logsumexp

from bglm_cli.analysis.comparison.scores import score_fit, score_rows
from bglm_cli.analysis.summary.diagnostics import diagnose
from bglm_cli.engine.failures import StartError
from bglm_cli.engine.settings import Resources
from bglm_cli.fitting import pooling
from bglm_cli.fitting.fit import extend_fit, fit_model
from bglm_cli.fitting.runs import has_valley
from bglm_cli.posterior.bridge import log_marginal_likelihood
from bglm_cli.posterior.estimate import Unreliable
from bglm_cli.posterior.record import fit_arrays, fit_record, open_fit
from bglm_cli.program.modes import Mode, ModeSearch, make_program, plan_at
from tests.models import model_of

GRID = np.linspace(-60, 60, 24_001)


def clusters(gap, each, tilt=0.0, **sampler):
    """A Cauchy location between two clusters of `each` points. `tilt` moves the prior towards one."""
    y = np.repeat([-gap / 2, gap / 2], each) + np.tile(np.linspace(-0.2, 0.2, each), 2)
    priors = {"Intercept": f"normal({tilt}, 10)", "sigma": "constant(1)", "nu": "constant(1.001)"}
    model = model_of(pd.DataFrame({"y": y}), "y ~ 1", family="student", priors=priors, sampler=sampler)
    log = stats.t.logpdf(y[:, None] - GRID, 1.001).sum(axis=0) + stats.norm.logpdf(GRID, tilt, 10)
    return model, log


def search_of(model, log, trusted=True, most=None):
    """What a perfect search would give, so that these tests are of the sampling alone."""
    peaks = 1 + np.flatnonzero((log[1:-1] > log[:-2]) & (log[1:-1] > log[2:]))
    program, modes = make_program(model, plain=True), []
    for peak in sorted(peaks, key=lambda peak: -log[peak])[:most]:
        values = np.array(
            [GRID[peak] if p.prior.constant is None else p.prior.constant for p in model.parameters]
        )
        modes.append(plan_at(Mode(program, "plain", values, log[peak]), "fast"))
    return ModeSearch(tuple(modes), trusted)


@pytest.fixture
def fit_with(monkeypatch):
    def fit(model, search, resources=None):
        monkeypatch.setattr("bglm_cli.fitting.fit.find_modes", lambda *_: search)
        return fit_model(model, model.spec.sampler, resources)

    return fit


def failures(fit):
    return diagnose(fit, fit.model.spec.checks.convergence).failures


def assert_right(fit, log):
    weights = np.exp(log - logsumexp(log))
    draws = fit.draws(["b_Intercept"])
    assert not failures(fit)
    assert abs(draws.mean() - weights @ GRID) < 4 * fit.mcse_mean(draws)[0]
    assert abs((draws > 0).mean() - weights[GRID > 0].sum()) < 4 * fit.mcse_mean(1.0 * (draws > 0))[0] + 5e-4
    evidence = log_marginal_likelihood(fit).estimate
    assert evidence.value == pytest.approx(logsumexp(log) + np.log(GRID[1] - GRID[0]), abs=4 * evidence.error)


def test_separate_modes_are_pooled_by_their_masses(fit_with):
    model, log = clusters(30, 8, tilt=5)
    fit = fit_with(model, search_of(model, log))
    assert_right(fit, log)
    assert fit.parts[0].weights == pytest.approx([0.81, 0.19], abs=0.01)
    assert ((fit.draws(["b_Intercept"])[0] < 0) == fit.mode_of_draw).all()
    for some in fit.mode_of_draw[0], fit.mode_of_draw[:, :100], fit.mode_of_draw[:, ::5]:
        assert some.mean() == pytest.approx(0.19, abs=0.07)


def test_modes_that_chains_cross_between_are_one_region(fit_with):
    model, log = clusters(3, 2, tilt=3)
    search = search_of(model, log)
    fit = fit_with(model, search)
    assert len(search.modes) == 2 and not fit.is_pooled
    assert_right(fit, log)


@pytest.mark.parametrize(("gap", "each", "tilt"), [(6, 3, 0), (8, 3, 10), (12, 3, 5)])
def test_a_few_crossings_count_nothing_twice(fit_with, gap, each, tilt):
    model, log = clusters(gap, each, tilt)
    assert_right(fit_with(model, search_of(model, log)), log)


def test_longer_runs_end_when_their_work_is_spent(fit_with, monkeypatch):
    model, log = clusters(8, 3, 10)
    search, thinnings, sample_rung = search_of(model, log), [], pooling.sample_rung

    def sample(rung, *rest):
        thinnings.append(rung.settings.thin)
        return sample_rung(rung, *rest)

    monkeypatch.setattr(pooling, "sample_rung", sample)
    monkeypatch.setattr(pooling, "_MOST_WORK", 20_000)
    monkeypatch.setattr(pooling, "_needs_longer", lambda run: True)
    fit_with(model, search)
    assert 10 in thinnings and sum(each for each in thinnings if each > 1) < 100


def test_a_mode_too_light_for_one_draw_is_left_out(fit_with):
    model, log = clusters(30, 8, tilt=36)
    fit = fit_with(model, search_of(model, log))
    assert not fit.is_pooled and not failures(fit) and (fit.draws(["b_Intercept"]) > 0).all()


def test_the_weights_error_enters_the_monte_carlo_error(fit_with):
    model, log = clusters(30, 8)
    fit = fit_with(model, search_of(model, log))
    (part,) = fit.parts
    vague = [replace(run, log_mass=replace(run.log_mass, error=0.1)) for run in part.runs]
    fit = replace(fit, parts=(replace(part, runs=tuple(vague)),))
    assert fit.mcse_mean(fit.draws(["b_Intercept"]))[0] == pytest.approx(30 * 0.25 * 0.1 * 2**0.5, rel=0.05)
    assert "weights are only as precise" in failures(fit)[0]


def test_a_mode_that_cannot_be_bridged_fails_until_there_are_draws_enough(fit_with):
    model, log = clusters(30, 8, tilt=5, draws=15)
    fit = fit_with(model, search_of(model, log))
    assert any("The mass in mode 1 is not known" in text for text in failures(fit))
    longer = extend_fit(fit, 985)
    assert longer.n_draws == 1000 and (longer.runs[0].z[:, :15] == fit.runs[0].z).all()
    assert_right(longer, log)


def test_chains_from_far_apart_that_disagree_are_not_tried_again(fit_with, monkeypatch):
    model, log = clusters(30, 8)
    search = search_of(model, log, trusted=False, most=1)
    far = iter(np.tile([-15.0, 15.0], 2))

    def start(program, rng):
        geometry = program.geometry
        (row,), _ = geometry.rotation.nonzero()
        return np.array([(next(far) - geometry.centre[row]) / geometry.rotation[row, 0]])

    monkeypatch.setattr("bglm_cli.fitting.attempts.dispersed_start", start)
    fit = fit_with(model, search)
    assert len(fit.runs[0].attempts) == 1
    assert any("found separate modes, which differ in b_Intercept" in text for text in failures(fit))
    with pytest.raises(Unreliable, match="could not be weighed"):
        log_marginal_likelihood(fit)


def test_a_pooled_fit_is_saved_whole_and_resumes_exactly(fit_with, tmp_path, monkeypatch):
    model, log = clusters(12, 3, tilt=5)
    search, resources = search_of(model, log), Resources(checkpoints=tmp_path)
    fit = fit_with(model, search, resources)
    opened = open_fit(model, fit_arrays(fit), json.loads(json.dumps(fit_record(fit))))
    monkeypatch.setattr("bglm_cli.engine.sampling.run_segment", None)  # all must come from the checkpoints
    for other in opened, fit_with(model, search, resources):
        assert fit_record(other) == fit_record(fit)
        assert all(np.array_equal(fit_arrays(other)[name], array) for name, array in fit_arrays(fit).items())


def test_chains_spread_over_other_machines_give_the_same_draws(fit_with, tmp_path):
    model, log = clusters(30, 8, tilt=5)
    search, sent = search_of(model, log), []

    def spread(tasks):
        sent.extend(pickle.loads(pickle.dumps(task))() for task in tasks)

    fit = fit_with(model, search, Resources(checkpoints=tmp_path, spread=spread))
    assert len(sent) == 8 and (fit.sample.values == fit_with(model, search).sample.values).all()


@pytest.mark.parametrize(("tilt", "passes"), [(5, False), (45, True)])
def test_a_mode_where_no_chain_can_start_fails_unless_it_is_negligible(fit_with, monkeypatch, tilt, passes):
    model, log = clusters(30, 8, tilt)
    search, sample = search_of(model, log), pooling.sample_rung

    def refusing(rung, *arguments):
        if rung.program is search.modes[1].program:
            raise StartError("Rejecting initial value")
        return sample(rung, *arguments)

    monkeypatch.setattr(pooling, "sample_rung", refusing)
    assert ["no chain could start" in text for text in failures(fit_with(model, search))] == [True] * (
        not passes
    )


def test_loo_counts_a_mode_that_has_no_draws_until_a_row_is_left_out(fit_with):
    model, log = clusters(30, 8, tilt=32)
    fit, y = fit_with(model, search_of(model, log)), model.dataset.frame["y"].to_numpy()
    exact = logsumexp(log) - logsumexp(log - stats.t.logpdf(y[:, None] - GRID, 1.001), axis=1)
    rows = np.arange(len(y))
    assert (
        not fit.is_pooled and np.abs(score_rows(model, fit.state, rows, "loo")["elpd"] - exact).max() > 0.04
    )
    assert score_fit(model, fit, rows, "loo")["elpd"] == pytest.approx(exact, abs=0.015)


def test_an_untrusted_search_is_checked_by_chains_from_far_apart(fit_with):
    """Of three clusters, the search has found two, or all."""
    y = np.repeat([-12.0, 0, 12], 12) + np.tile(np.linspace(-0.1, 0.1, 12), 3)
    priors = {"Intercept": "normal(0, 30)", "sigma": "constant(0.05)", "nu": "constant(1.001)"}
    model = model_of(pd.DataFrame({"y": y}), "y ~ 1", family="student", priors=priors, sampler={"chains": 8})
    log = stats.t.logpdf(y[:, None], 1.001, GRID, 0.05).sum(axis=0) + stats.norm.logpdf(GRID, 0, 30)
    search = search_of(model, log, trusted=False)
    assert not failures(fit_with(model, search))
    assert "separate modes" in failures(fit_with(model, replace(search, modes=search.modes[1:])))[0]


def test_chains_that_warm_up_throws_out_of_a_mode_do_not_lose_it(fit_with, monkeypatch):
    model, log = clusters(30, 8, tilt=5)
    search, sample = search_of(model, log), pooling.sample_rung
    geometry = search.modes[1].program.geometry

    def thrown(rung, starts, resources):
        if rung.program.geometry is geometry and rung.settings.warmup:
            starts = starts + 30 / geometry.rotation.data[0]
        return sample(rung, starts, resources)

    monkeypatch.setattr(pooling, "sample_rung", thrown)
    fit = fit_with(model, search)
    assert [run.attempt.settings.warmup > 0 for run in fit.runs] == [True, False]
    assert_right(fit, log)


@pytest.mark.parametrize(("visits", "gap", "is_apart"), [(0, 0, False), (2000, 6, True), (100, 6, True)])
def test_a_slow_walk_over_one_mode_is_not_taken_for_two(visits, gap, is_apart):
    draws = np.random.default_rng(0).normal(size=4000)
    draws[:visits] += gap
    assert has_valley(draws, *((0, gap) if gap else (-2, 2))) == is_apart
