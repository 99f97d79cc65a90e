"""Many categories, thresholds and monotonic steps."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

from bglm_cli.engine.stan_program import log_prob
from bglm_cli.program.differences import expand_rows
from bglm_cli.program.evaluation import collapse
from bglm_cli.program.likelihoods.wide import expand_wide
from bglm_cli.program.modes import find_modes
from bglm_cli.program.plan import fitted_program, noncentred_program
from tests.models import model_of


def categories(count, n=300):
    rng = np.random.default_rng(count)
    x, step = rng.normal(size=n), np.arange(n) % count
    chances = softmax(0.5 * x[:, None] * rng.normal(size=count), axis=1)
    counts, shares = rng.multinomial(9, chances), rng.gamma(3 * count * chances)
    table = pd.DataFrame(np.hstack([counts, shares / shares.sum(axis=1, keepdims=True)]))
    table.columns = [f"{kind}{k}" for kind in "ns" for k in range(count)]
    latent = x + rng.logistic(size=n)
    table = table.assign(x=x, step=step, g=np.arange(n) % 5, w=rng.choice([1, 2], n), trials=9)
    table = table.assign(rating=1 + latent.argsort().argsort() * count // n, y=latent + 4 * step / count)
    return table.assign(choice=[f"c{k}" for k in rng.permutation(step)])


def left_of(family, count):
    columns = ", ".join(f"{family == 'dirichlet' and 's' or 'n'}{k}" for k in range(count))
    sides = {"categorical": "choice |", "multinomial": f"cbind({columns}) | trials(trials) +"}
    return sides.get(family, f"cbind({columns}) |") + " weights(w)"


@pytest.mark.parametrize("family", ["categorical", "multinomial", "dirichlet"])
def test_a_softmax_has_the_derivatives_that_differences_give(family):
    formulas = [f"{left_of(family, 6)} ~ x + (1 | g)", *["phi ~ x"] * (family == "dirichlet")]
    model, rng = model_of(categories(6), formulas, family=family), np.random.default_rng(0)
    program, effects = noncentred_program(model, "rough")[0], 0.1 * rng.normal(size=model.n_effects)
    point = (collapse(model), program.space, program.geometry.centre, effects, np.zeros(0, int))
    found = expand_wide(model, *point)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("bglm_cli.program.differences._STEP", 1e-4)
        patch.setattr("bglm_cli.program.differences._make_convex", lambda _: None)
        expected = expand_rows(model, *point)
    assert found.gradient == pytest.approx(expected.gradient, rel=1e-2, abs=0.1)
    # The block of phi is made convex row by row, and comes from the same differences anyway.
    kept = np.flatnonzero(["phi" not in p.name for p in model.parameters] + [True] * model.n_effects)
    assert found.curvature[kept].toarray() == pytest.approx(
        expected.curvature[kept].toarray(), rel=1e-2, abs=0.1
    )


@pytest.mark.parametrize("family", ["sratio", "cratio(cloglog)", "acat", "acat(probit)"])
@pytest.mark.parametrize("more", [[], ["disc ~ 0 + w"]])
def test_thresholds_moved_in_one_pass_give_what_they_give_one_by_one(family, more, monkeypatch):
    model = model_of(categories(15), ["rating | weights(w) ~ x + (1 | g)", *more], family=family)
    program, effects = noncentred_program(model, "rough")[0], np.linspace(-0.3, 0.3, model.n_effects)
    thresholds = np.array(model.submodels[0].vectors["thresholds"].indices)
    point = (collapse(model), program.space, program.geometry.centre + 0.05, effects, thresholds)
    found = expand_wide(model, *point)
    monkeypatch.setattr("bglm_cli.program.likelihoods.wide._Stepwise", bytes)
    expected = expand_wide(model, *point)
    assert found.gradient == pytest.approx(expected.gradient, rel=1e-6, abs=1e-6)
    assert found.curvature.toarray() == pytest.approx(expected.curvature.toarray(), rel=1e-4, abs=1e-4)


@pytest.mark.parametrize(
    ("formula", "family", "count"),
    [
        ("choice ~ x", "categorical", 20),
        ("rating ~ x", "cumulative", 70),
        ("rating | weights(w) ~ x + (1 | g)", "cumulative", 20),
        ("rating ~ x", "sratio", 14),
    ],
)
def test_the_sampler_sees_about_a_standard_normal(formula, family, count):
    search = find_modes(model_of(categories(count, 40 * count), formula, family=family), "fast")
    (mode,) = search.modes
    z = np.random.default_rng(0).normal(size=(100, size := mode.program.geometry.size))
    assert search.trusted and mode.path == "fast"
    assert np.std(mode.program.log_density(z) + 0.5 * (z**2).sum(axis=1)) < 0.5 * np.sqrt(size)


def test_many_steps_have_the_mode_that_differences_in_pairs_give(monkeypatch):
    model = model_of(categories(16), "y ~ mo(step)")
    found = fitted_program(model, None).geometry
    monkeypatch.setattr("bglm_cli.program.likelihoods.wide._MOST_IN_VECTOR", 99)
    expected = fitted_program(model, None).geometry
    sds, expected_sds = (np.linalg.norm(each.rotation.toarray(), axis=1) for each in (found, expected))
    assert (np.abs(found.centre - expected.centre) < 0.3 * sds).all()
    assert sds == pytest.approx(expected_sds, rel=0.3)


@pytest.mark.parametrize("family", ["categorical", "multinomial", "dirichlet"])
def test_stan_text_does_not_grow_with_the_categories(family):
    models = (
        model_of(categories(count), f"{left_of(family, count)} ~ x", family=family) for count in (3, 12)
    )
    assert len({noncentred_program(model, "rough")[0].code for model in models}) == 1


def test_stan_stacks_the_means_as_numpy_evaluates_them():
    """The last response has mo(), so its means stay apart."""
    responses = {
        "choice | weights(w) ~ x": "categorical(refcat = 'c2')",
        "other ~ x + offset(y) + (1 | g)": "categorical",
        f"{left_of('multinomial', 3)} ~ x + offset(y)": "multinomial",
        f"{left_of('dirichlet', 3)} ~ x": "dirichlet",
        "third ~ mo(g)": "categorical",
    }
    table = categories(3, 40).assign(
        other=lambda t: np.roll(t.choice, 1), third=lambda t: np.roll(t.choice, 2)
    )
    model = model_of(table, list(responses), family=list(responses.values()))
    program, _ = noncentred_program(model, "rough")
    z = 0.5 * np.random.default_rng(0).normal(size=(3, program.geometry.size))
    assert log_prob(program.code, program.data, {"z": z})[0] == pytest.approx(
        program.log_density(z), abs=1e-4
    )
