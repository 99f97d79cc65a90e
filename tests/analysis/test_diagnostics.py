import numpy as np
import pytest

from bglm_cli.analysis.summary.diagnostics import diagnose, energy_fraction
from bglm_cli.analysis.summary.fit import summarise_fit
from bglm_cli.engine.settings import Settings
from bglm_cli.posterior.fit import Attempt, Draws, Fit, Part, Run, Transitions
from bglm_cli.spec.checks import ConvergenceSpec
from bglm_cli.workflow.specs import model_of


@pytest.fixture
def healthy(project):
    """A fit made of independent noise, for a test to spoil."""
    model = model_of(project.write("m.yaml", "data: sleepstudy.csv\nformula: Reaction ~ (1 | Subject)"))
    rng = np.random.default_rng(0)
    values, effects = rng.normal(50, 1, (4, 1000, len(model.parameters))), rng.normal(size=(18, 4, 1000))
    sample = Draws(values, effects, Transitions(*np.zeros((6, 4, 1000))))
    sample.transitions.energy[:] = rng.normal(size=(4, 1000))
    attempt = Attempt("fast", Settings(adapt_delta=0.9), 0, 1.0, 4000.0, ())
    run = Run(sample, values, None, None, {}, "", attempt, (attempt,))
    return Fit(model, model.spec.sampler, sample, (Part((run,)),))


def statuses(fit, **limits):
    checks = diagnose(fit, ConvergenceSpec(**limits)).checks
    return {check.check: check.status for check in checks if check.status != "ok"}


def test_divergences_fail_past_the_specs_limit(healthy):
    assert statuses(healthy) == {}
    healthy.sample.transitions.divergent[1, :2] = 1
    assert statuses(healthy, divergences=2) == {}
    (failure,) = diagnose(healthy, ConvergenceSpec()).failures
    assert "2 of 4,000" in failure and "adapt_delta: 0.99" in failure


def test_deep_trees_and_sticky_energy_only_warn(healthy):
    healthy.sample.transitions.treedepth[0, 0] = 10
    healthy.sample.transitions.energy[2] = healthy.sample.transitions.energy[2].cumsum()
    assert statuses(healthy) == {"Tree depth limit hits": "warning", "Smallest E-BFMI": "warning"}


def test_ebfmi_of_independent_energies_is_two():
    assert energy_fraction(np.random.default_rng(0).normal(size=(1, 50_000))) == pytest.approx(2, rel=0.02)


@pytest.mark.parametrize(
    ("chains", "advice"), [(slice(None), "never moved for sigma"), (0, "R-hat is above")]
)
def test_a_stuck_free_parameter_fails(healthy, chains, advice):
    sigma = [parameter.name for parameter in healthy.model.parameters].index("sigma")
    healthy.sample.values[chains, :, sigma] = 52
    assert advice in diagnose(healthy, ConvergenceSpec()).failures[0]


def test_a_group_effect_that_mixes_a_little_badly_only_warns(healthy):
    healthy.sample.effects[0, 0] += 0.45
    finding = summarise_fit(healthy, diagnose(healthy, ConvergenceSpec()))
    assert finding.passed
    assert any("1 of 18" in text and "r_Subject[308,Intercept]" in text for text in finding.warnings)


@pytest.mark.parametrize(("shift", "scale"), [(1.2, 1), (0, 0.01)])
def test_chains_that_plainly_disagree_on_a_group_effect_fail(healthy, shift, scale):
    healthy.sample.effects[3, 0] = shift + scale * healthy.sample.effects[3, 0]
    (failure,) = diagnose(healthy, ConvergenceSpec()).failures
    assert f"disagree on {healthy.effect_names[3]}:" in failure
    assert statuses(healthy, rhat=3) == {}


def test_an_intercept_alone_has_no_r2(healthy):
    assert summarise_fit(healthy, diagnose(healthy, ConvergenceSpec())).r2
    healthy.sample.effects[:] = 0
    assert not summarise_fit(healthy, diagnose(healthy, ConvergenceSpec())).r2
