"""Missing values: integrated out of Gaussian models, and given fitted coordinates in any other."""

import numpy as np
import pandas as pd
import pytest

from bglm_cli.analysis.comparison.folds import restricted_to
from bglm_cli.engine.stan_program import log_prob
from bglm_cli.model.model import Constraint
from bglm_cli.program.latents import n_missing
from bglm_cli.program.modes import find_modes, make_program
from bglm_cli.program.plan import noncentred_program, restore_program
from bglm_cli.terms.parameters import State
from tests.models import model_of


def incomplete(n, share=0.2):
    """The variables a, b and c predict each other, and each is missing by itself."""
    rng = np.random.default_rng(n)
    z, g = rng.normal(size=n), np.arange(n) % max(4, n // 20)
    a = 5 + 0.5 * z + rng.normal(size=n)
    b = 0.4 * a + rng.normal(size=n)
    eta = 0.6 * (a - 5) - 0.5 * (b - 2) + 0.5 * rng.normal(size=n)[g]
    table = pd.DataFrame({"a": a, "b": b, "c": eta + rng.normal(size=n), "time": rng.gamma(4, np.exp(z / 3))})
    table = table.mask(rng.random(table.shape) < share).assign(z=z, g=g, t=np.arange(n) % 3)
    table = table.assign(
        w=rng.choice([0.5, 2], n), s=rng.choice([0, 0.3, 0.6], n), se=rng.uniform(0.3, 0.6, n)
    )
    return table.assign(y=eta + rng.normal(size=n), yes=1 * (eta + rng.logistic(size=n) > 0))


CHAIN = ["c | mi() ~ mi(a) + mi(b)", "b | mi() ~ mi(a) + z", "a | mi() ~ z"]
GAUSSIAN = {
    "chain": (CHAIN, False),
    "circle": (["y ~ mi(a) + mi(b)", "a | mi() ~ mi(b)", "b | mi() ~ mi(a)"], False),
    "correlated": ([each.replace("mi() ~", "mi() + weights(w) ~") for each in CHAIN], True),
    "everything": (
        [
            "c | mi() + weights(w) ~ mi(a) * z + mi(a):mo(t) + me(y, se) + (1 | g)",
            "sigma ~ t",
            "a | mi(s) ~ z",
            "b | mi(s) ~ 1",
        ],
        False,
    ),
}


def gaussian(name, n=24):
    formula, rescor = GAUSSIAN[name]
    return model_of(incomplete(n), formula, rescor=rescor)


@pytest.mark.parametrize("name", GAUSSIAN)
@pytest.mark.parametrize("rows", [np.arange(24), np.arange(5, 24)])
def test_the_integral_and_the_draws_agree_with_the_joint_density(name, rows):
    """The plain density is a quadratic in the latent values, so differences give its integral exactly."""
    whole, rng = gaussian(name), np.random.default_rng(0)
    model, geometry = restricted_to(whole, rows), noncentred_program(whole, "rough")[0].geometry
    program, plain = (
        restore_program(model, "rough", geometry.to_arrays()),
        noncentred_program(model, "plain")[0],
    )
    z = 0.5 * rng.standard_normal((1, geometry.size))
    drawn = np.vstack(
        [np.hstack([s.values, s.effects]) for _, s in program.states(z.repeat(6000, axis=0), rng)]
    )
    size, kept = len(model.parameters), program.n_sampled_effects
    latent = np.r_[np.flatnonzero(program.space.is_sampled[: n_missing(model)]), size + kept : drawn.shape[1]]
    assert np.flatnonzero(np.ptp(drawn, axis=0) > 1e-9).tolist() == latent.tolist()

    def joint(own):
        x = drawn[:1].repeat(np.size(own) // len(latent), axis=0)
        x[:, latent] = np.reshape(own, (len(x), -1))
        return plain.log_joint(State(*np.hsplit(x, [size])))

    unit = np.eye(len(latent))
    precision = joint(unit)[:, None] + joint(unit) - joint(unit[:, None] + unit).reshape(unit.shape)
    precision -= joint(0 * unit[0])
    mean = np.linalg.solve(precision, (joint(unit) - joint(-unit)) / 2)
    integral = joint(mean) - 0.5 * np.linalg.slogdet(precision / (2 * np.pi))[1]
    assert program.log_joint(State(drawn[:1, :size], drawn[:1, size : size + kept])) == pytest.approx(
        integral
    )
    white = (drawn[:, latent] - mean) @ np.linalg.cholesky(precision)
    assert white.T @ white / len(white) == pytest.approx(unit, abs=0.08)


def test_stan_integrates_as_numpy_does():
    table = incomplete(30)
    formula = ["c | mi() ~ mi(a) * z + me(y, se) + me(z, se) + (1 | g)", "sigma ~ t", "a | mi(s) ~ t"]
    program = make_program(model_of(table, formula, rescor=True))
    z = np.random.default_rng(0).normal(size=(3, program.geometry.size))
    assert log_prob(program.code, program.data, {"z": z})[0] == pytest.approx(
        program.log_density(z), abs=1e-5
    )


def test_a_gradient_does_not_grow_with_the_rows():
    small, large = (make_program(gaussian("chain", n)) for n in (1000, 4000))
    assert small.evaluation.work == large.evaluation.work and small.code == large.code


def departure(program):
    z = np.random.default_rng(0).normal(size=(200, program.geometry.size))
    return np.std(program.log_density(z) + 0.5 * (z**2).sum(axis=1)) / np.sqrt(program.geometry.size)


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        (CHAIN, "gaussian"),
        (["y ~ mi(a) + (1 | g)", "a | mi() ~ z"], "gaussian"),
        (["y ~ mi(a) * mi(b)", "a | mi() ~ z", "b | mi() ~ mi(a)"], "gaussian"),
        (["yes ~ mi(a) + mi(time)", "a | mi() ~ z", "time | mi() ~ z"], ["bernoulli", "gaussian", "gamma"]),
    ],
)
def test_the_sampler_sees_about_a_standard_normal(formula, family):
    (mode,) = find_modes(model_of(incomplete(500), formula, family=family, rescor=False), "fast").modes
    assert mode.path == "fast" and departure(mode.program) < 0.25


@pytest.mark.parametrize("constrained", [False, True])
def test_sampled_missing_values_have_an_exact_jacobian(constrained):
    formula = ["yes ~ mi(a) + mi(time) + (1 | g)", "a | mi() ~ z", "time | mi() ~ mi(a)"]
    model = model_of(incomplete(40, 0.3), formula, family=["bernoulli", "gaussian", "gamma"])
    slopes = [index for index, each in enumerate(model.parameters) if each.name.startswith("bsp_yes")]
    model = model.constrained(Constraint(dict.fromkeys(slopes, 1.0), 0.2)) if constrained else model
    program = restore_program(model, "fast", make_program(model).geometry.to_arrays())
    z = 0.7 * np.random.default_rng(0).normal(size=(1, program.geometry.size))

    def flat(z):
        state, _ = program.geometry.place(z, program.space, model.blocks)
        assert not constrained or state.values[:, slopes].sum(axis=1) == pytest.approx(0.2)
        return np.delete(np.hstack([state.values, state.effects]), slopes[:constrained], axis=1)

    steps = 1e-5 * np.eye(z.size)
    log_volume = np.linalg.slogdet((flat(z + steps) - flat(z - steps)) / 2e-5)[1]
    joint = noncentred_program(model, "plain")[0].log_joint(next(program.states(z, None))[1])
    assert program.log_density(z) == pytest.approx(joint + log_volume, abs=1e-4)


def test_a_saved_geometry_that_moves_the_missing_values_still_does():
    plain, _ = noncentred_program(gaussian("chain"), "plain")
    z = 0.3 * np.random.default_rng(0).normal(size=(3, plain.geometry.size))
    restored = restore_program(plain.model, "rough", plain.geometry.to_arrays())
    assert restored.log_density(z) == pytest.approx(plain.log_density(z))
