"""The true values of me(), integrated out of a Gaussian model."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import softmax

from bglm_cli.fitting.fit import fit_model
from bglm_cli.program.modes import find_modes, make_program
from bglm_cli.program.plan import noncentred_program, restore_program
from bglm_cli.terms.parameters import State
from tests.models import model_of


def noisy(n, error):
    rng = np.random.default_rng(n)
    true, errors = rng.normal(size=(2, n)), rng.uniform(0.3, 0.6, n)
    columns = {"x": 2 + true[0] + error * rng.normal(size=n), "z": true[1] + errors * rng.normal(size=n)}
    columns |= {"sx": error, "sz": errors, "w": rng.normal(size=n), "g": np.arange(n) % 5}
    return pd.DataFrame(columns).assign(y=true[0] + rng.normal(size=n))


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("y ~ me(x, sx)", "gaussian"),
        ("y | weights(sz) ~ me(x, sx)", "gaussian"),
        ("exp(y) ~ me(z, sz) * w + me(x, sx) + (1 | g)", "lognormal"),
    ],
)
@pytest.mark.parametrize("rows", [np.arange(20), np.arange(17, 0, -1)])
def test_the_integral_and_the_draws_agree_with_the_joint_density(formula, family, rows):
    """The joint density is a quadratic in the true values, so differences give its integral exactly."""
    model, rng = model_of(noisy(20, 0.5), formula, family=family), np.random.default_rng(0)
    geometry, last = noncentred_program(model, "rough")[0].geometry, model.blocks[-1]
    program = restore_program(model.on_rows(rows), "rough", geometry.to_arrays())
    assert program.n_sampled_effects == last.start
    z = 0.3 * rng.standard_normal((1, program.geometry.size))
    states = [state for _, state in program.states(z.repeat(4000, axis=0), rng)]
    values, earlier = states[0].values[:1], states[0].effects[:1, : last.start]

    def joint(own):
        own = np.reshape(own, (-1, last.size))
        effects = np.hstack([earlier.repeat(len(own), axis=0), own])
        return program.log_joint(State(values.repeat(len(own), axis=0), effects))

    unit, base = np.eye(last.size), joint(np.zeros(last.size))[0]
    precision = joint(unit)[:, None] + joint(unit) - joint(unit[:, None] + unit).reshape(unit.shape) - base
    mean = np.linalg.solve(precision, (joint(unit) - joint(-unit)) / 2)
    integral = joint(mean) - 0.5 * np.linalg.slogdet(precision / (2 * np.pi))[1]
    assert program.log_joint(State(values, earlier)) == pytest.approx(integral)
    white = (np.vstack([s.effects[:, last.span] for s in states]) - mean) @ np.linalg.cholesky(precision)
    assert white.T @ white / len(white) == pytest.approx(unit, abs=0.1)


@pytest.mark.parametrize("formula", ["y ~ me(x, sx) * me(z, sz)", "y | trunc(lb = -9) ~ me(x, sx)"])
def test_other_models_sample_their_true_values(formula):
    model = model_of(noisy(20, 0.3), formula)
    assert make_program(model).n_sampled_effects == model.n_effects


@pytest.mark.parametrize(
    ("weight", "prior", "is_improper"),
    [(1.2, "normal(0, 2)", True), (1.0, "normal(0, 2)", False), (1.2, "lognormal(0, 1)", False)],
)
def test_weights_that_leave_sigma_improper_are_noted(weight, prior, is_improper):
    table = noisy(20, 0.5).assign(w=weight)
    model = model_of(table, "y | weights(w) ~ me(x, sx)", priors={"sigma": prior})
    assert any("improper" in note for note in model.notes) == is_improper
    program, _ = noncentred_program(model, "rough")
    values, index = program.centre.values.repeat(2, axis=0), model.submodels[0].scalars["sigma"]
    values[:, index] = 1e-4, 1e-8
    values[:, [each.name == "bsp_mexsx" for each in model.parameters]] = 1
    larger, smaller = program.log_joint(State(values, np.zeros((2, 0)))) + np.log(values[:, index])
    assert (smaller > larger) == is_improper


def test_an_intercept_far_from_its_prior_gives_way_to_sigma():
    table = noisy(120, 0.5).eval("y = y + 1000")
    model = model_of(table, "y ~ me(x, sx)", priors={"Intercept": "normal(0, 10)", "b": "normal(0, 2)"})
    assert find_modes(model, "fast").modes[0].values[model.submodels[0].scalars["sigma"]] > 900


def test_a_weakly_identified_slope_matches_quadrature():
    table = noisy(40, 1.0)
    priors = {"Intercept": "constant(-2)", "meanme": "constant(2)", "b": "normal(0, 2)"}
    priors |= {"sdme": "normal(0, 2)", "sigma": "normal(0, 2)"}
    model = model_of(table, "y ~ me(x, sx)", priors=priors)
    fit = fit_model(model, model.spec.sampler)
    axes = np.linspace(-1, 4, 200), np.linspace(0.01, 2.5, 60), np.linspace(0.015, 2.5, 80)
    slope, sd, sigma = np.meshgrid(*axes, indexing="ij")
    share, log = sd**2 / (sd**2 + 1), -(slope**2 + sd**2 + sigma**2) / 8
    for x, y in zip(table.x, table.y, strict=True):
        log += stats.norm.logpdf(x, 2, np.sqrt(sd**2 + 1))
        log += stats.norm.logpdf(y, slope * (2 + share * (x - 2)) - 2, np.sqrt(sigma**2 + slope**2 * share))
    draws = fit.draws(["bsp_mexsx", "sdme_mex", "sigma"])
    exact = [(softmax(log) * each).sum() for each in (slope, sd, sigma)]
    assert (np.abs(draws.reshape(3, -1).mean(axis=1) - exact) < 4 * fit.mcse_mean(draws)).all()
    assert not fit.parts[0].runs[0].attempt.problems
