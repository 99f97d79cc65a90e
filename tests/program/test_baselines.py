"""The coordinates of a Cox model's baseline hazards: an exact Jacobian, and a posterior nearer to normal."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from bglm_cli.program.coordinates.baselines import Baselines
from bglm_cli.program.modes import find_modes, make_program
from bglm_cli.program.plan import noncentred_program, restore_program
from tests.models import model_of


def lifetimes(rows=240, strata=3):
    rng = np.random.default_rng(0)
    x, g, end = rng.normal(size=rows), np.arange(rows) % strata, rng.uniform(2, 10, rows)
    event = 5 * rng.weibull(1 + g / strata) * np.exp(-0.4 * x)
    columns = {"t": np.minimum(event, end), "late": (event > end).astype(int), "x": x}
    return pd.DataFrame(columns | {"g": [f"g{k}" for k in g], "site": (np.arange(rows) % 5).astype(str)})


@pytest.mark.parametrize(
    ("formula", "priors", "n_totals"),
    [
        ("t | cens(late) ~ x", {}, 1),
        ("t | cens(late) ~ x", {"Intercept": "constant(0.5)"}, 0),
        ("t | cens(late) ~ x + (1 | site)", {}, 0),
        ("t | cens(late) + bhaz(gr = g) ~ x", {}, 0),
        ("t | cens(late) + trunc(lb = t / 4) + bhaz(gr = g) ~ x + g", {}, 3),
    ],
)
def test_the_jacobian_is_that_of_the_map(formula, priors, n_totals):
    model = model_of(lifetimes(), formula, family="cox", priors=priors)
    program = make_program(model)
    geometry, space = program.geometry, program.space
    assert (
        len(geometry.baselines.rates) and (abs(geometry.baselines.totals).sum(axis=0) > 0).sum() == n_totals
    )
    z, steps = np.random.default_rng(1).normal(0, 1.5, geometry.size), 1e-5 * np.eye(geometry.size)
    state, log_jacobian = geometry.place(np.vstack([z, z + steps, z - steps]), space, model.blocks)
    up, down = np.split(np.hstack([state.values[:, space.is_sampled], state.effects])[1:], 2)
    assert log_jacobian[0] == pytest.approx(np.linalg.slogdet((up - down) / 2e-5)[1], abs=1e-5)
    restored = restore_program(model, "fast", geometry.to_arrays())
    assert restored.log_density(z[None]) == program.log_density(z[None])
    assert noncentred_program(model, "rough")[0].code == program.code


def test_the_posterior_is_nearer_to_normal():
    program = make_program(model_of(lifetimes(), "t | cens(late) + bhaz(gr = g) ~ x + g", family="cox"))
    logits = replace(program, geometry=replace(program.geometry, baselines=Baselines()))
    z = np.random.default_rng(0).standard_normal((400, program.geometry.size))
    ours, theirs = (np.std(each.log_density(z) + 0.5 * (z**2).sum(axis=1)) for each in (program, logits))
    assert ours < 0.7 * theirs


def test_many_strata_keep_the_fast_path():
    model = model_of(lifetimes(600, 20), "t | cens(late) + bhaz(gr = g) ~ x", family="cox")
    assert find_modes(model, "fast").modes[0].path == "fast"
