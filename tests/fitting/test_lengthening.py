"""Chains that are only short are run on, and those that are unsound are not."""

from dataclasses import replace

import numpy as np
import pytest

from bglm_cli.analysis.summary.diagnostics import diagnose
from bglm_cli.engine.settings import Resources, Settings
from bglm_cli.fitting import runs
from bglm_cli.fitting.fit import extend_fit, fit_model
from bglm_cli.fitting.lengthening import lengthening
from bglm_cli.posterior.fit import STATISTICS, Attempt, Draws, Run, Transitions
from tests.models import grouped_table, model_of


def run_with(ess, rhat, divergences=0, thin=1, depth=3, problems=("some",)):
    transitions = Transitions(*(np.full((4, 1000), depth) for _ in STATISTICS))
    attempt = Attempt("fast", Settings(thin=thin, stride=thin), divergences, rhat, ess, problems)
    none = np.zeros(0)
    return Run(Draws(none, none, transitions), none, none, none, {}, "", attempt, ())


@pytest.mark.parametrize(
    ("run", "factor"),
    [
        (run_with(260, 1.012), 4),
        (run_with(900, 1.011), 2),
        (run_with(60, 1.06), 12),
        (run_with(500, 1.005, problems=()), 1),
        (run_with(260, 1.012, divergences=1), 1),
        (run_with(260, 1.012, depth=10), 1),
        (run_with(7, 1.5), 1),
        (run_with(300, 1.012, thin=8), 1),
    ],
)
def test_the_length_follows_from_the_diagnostics(run, factor):
    assert lengthening(run, None, 1) == factor


def test_chains_that_gained_nothing_from_length_get_no_more():
    before = run_with(260, 1.012).attempt
    assert lengthening(run_with(300, 1.012, thin=4), before, 1) == 1
    assert lengthening(run_with(900, 1.012, thin=4), before, 1) == 2


@pytest.fixture
def slow(monkeypatch):
    """A model whose first attempt takes single short steps."""
    ladder = runs.ladder

    def crawling(*arguments):
        rungs = ladder(*arguments)
        first = next(rungs)
        yield replace(first, settings=replace(first.settings, warmup=0, step_size=0.45, max_treedepth=1))
        yield from rungs

    monkeypatch.setattr(runs, "ladder", crawling)
    monkeypatch.setattr("bglm_cli.fitting.lengthening._MOST_CUT_SHORT", 1)
    return model_of(grouped_table(), "y ~ x")


def test_a_short_run_is_lengthened_and_resumes_and_extends_exactly(slow, tmp_path, monkeypatch):
    resources = Resources(checkpoints=tmp_path)
    fit = fit_model(slow, slow.spec.sampler, resources)
    (attempt,) = fit.runs[0].attempts
    assert fit.n_draws == 1000 and attempt.settings.thin > 2 and not attempt.problems
    assert diagnose(fit, slow.spec.checks.convergence).details["ebfmi"] == list(attempt.ebfmi)
    longer = extend_fit(fit, 100)
    assert (longer.runs[0].z[:, :1000] == fit.runs[0].z).all()
    assert longer.runs[0].attempt.settings == replace(attempt.settings, draws=1100)
    monkeypatch.setattr("bglm_cli.engine.sampling.run_segment", None)
    assert (fit_model(slow, slow.spec.sampler, resources).state.values == fit.state.values).all()
