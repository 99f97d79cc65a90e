"""The map for small clusters: that it changes no density, and that it frees the SD."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit, logsumexp, softmax

from bglm_cli.engine.stan_program import log_prob
from bglm_cli.model.model import Constraint
from bglm_cli.program.coordinates.transport import skewed
from bglm_cli.program.modes import make_program
from bglm_cli.program.plan import fitted_program, restore_program
from bglm_cli.program.tuning.clusters import TransportFit
from tests.models import model_of


def clustered(sizes, sd, intercept=-1.0, parents=1):
    rng, g = np.random.default_rng(1), np.repeat(np.arange(len(sizes)), sizes)
    x, h = rng.normal(size=len(g)), g % parents
    eta = intercept + sd * rng.normal(size=len(sizes))[g] + (parents > 1) * (rng.normal(size=parents)[h] + x)
    return pd.DataFrame(
        {
            "g": g,
            "h": h,
            "x": x,
            "t": np.arange(len(g)) % 4,
            "yes": rng.binomial(1, expit(eta)),
            "count": rng.poisson(np.exp(eta)),
            "rating": 1 + np.digitize(eta + rng.logistic(size=len(g)), [-1, 0, 1]),
        }
    )


SMALL = clustered([4] * 70, 3, parents=35)
MODELS = {
    "nested": ("yes ~ x + (1 | h) + (1 | g)", "bernoulli"),
    "slopes and a joint block": ("yes ~ x + (1 | t) + (1 + t | g)", "bernoulli"),
    "thresholds": ("rating ~ x + (1 | g)", "cumulative"),
    "a shape": ("count ~ x + (1 | g)", "negbinomial"),
}


@cache
def mapped(name):
    formula, family = MODELS[name]
    with np.errstate(all="ignore"):
        return TransportFit(fitted_program(model_of(SMALL, formula, family=family), None)).fitted()


@pytest.mark.parametrize("name", MODELS)
def test_the_jacobian_is_exact(name):
    program = mapped(name)
    size, blocks = program.geometry.size, program.model.blocks
    z = np.random.default_rng(0).normal(size=(1, size))
    up, down = (program.geometry.place(z + h * np.eye(size), program.space, blocks)[0] for h in (1e-5, -1e-5))
    slopes = np.hstack([(up.values - down.values)[:, program.space.is_sampled], up.effects - down.effects])
    _, log_jacobian = program.geometry.place(z, program.space, blocks)
    assert log_jacobian[0] == pytest.approx(np.linalg.slogdet(slopes / 2e-5)[1], abs=1e-4)


@pytest.mark.parametrize("name", MODELS)
def test_the_map_rises_at_every_sd_and_is_saved(name):
    program = mapped(name)
    ends = program.geometry.transport.skew @ [[1, 1], [0, 1]]
    assert np.isfinite(skewed(np.array([-1e9, 1e9])[:, None, None], ends)[1]).all()
    restored = restore_program(program.model, "fast", program.geometry.to_arrays())
    z = np.random.default_rng(0).normal(size=(3, program.geometry.size))
    assert (restored.log_density(z) == program.log_density(z)).all()


@pytest.mark.parametrize("name", ["nested", "slopes and a joint block"])
def test_stan_has_the_same_density(name):
    program = mapped(name)
    transport = program.geometry.transport
    partly = replace(program.geometry, transport=replace(transport, skew=transport.skew[70:]))
    z = np.random.default_rng(0).normal(size=(2, program.geometry.size))
    for each in (program, replace(program, geometry=partly)):
        assert log_prob(each.code, each.data, {"z": z})[0] == pytest.approx(each.log_density(z), abs=1e-6)


AWKWARD = {
    "an SD of 10": (clustered([4] * 90, 10), "yes", "bernoulli"),
    "mostly zeros": (clustered([5] * 200, 3.5, -5), "yes", "bernoulli"),
    "one huge cluster": (clustered([600] + [3] * 149, 3), "yes", "bernoulli"),
    "large counts beside zeros": (clustered([2] * 150, 3, 0), "count", "poisson"),
}


@pytest.mark.parametrize("name", AWKWARD)
def test_normal_draws_give_the_evidence_and_the_sd_of_exact_quadrature(name):
    """Importance sampling in so many dimensions works only if z is very nearly a standard normal."""
    table, y, family = AWKWARD[name]
    priors = {"Intercept": "constant(-2)", "sd": "lognormal(1, 1)"}
    program = make_program(model_of(table, f"{y} ~ 1 + (1 | g)", family=family, priors=priors))
    assert program.geometry.transport
    z = np.random.default_rng(0).normal(size=(6000, program.geometry.size))
    proposal = stats.norm.logpdf(z).sum(axis=1) - np.log(2)
    z[:, 0] *= 2  # so that the SD's own tails are covered
    ratios = program.log_density(z) - proposal
    (index,) = program.model.blocks[0].sds
    sds = program.geometry.place(z, program.space, program.model.blocks)[0].values[:, index]

    u, log_sd = np.linspace(-120, 120, 48001), np.linspace(0, 3.2, 81)
    rows, counts = np.unique(table.groupby("g")[y].agg(["sum", "size"]), axis=0, return_counts=True)
    cumulant = np.logaddexp(0, u - 2) if family == "bernoulli" else np.exp(u - 2)
    kernel = rows[:, :1] * (u - 2) - rows[:, 1:] * cumulant
    peaks = kernel.max(axis=1)
    integrals = np.exp(kernel - peaks[:, None]) @ stats.norm.pdf(u[:, None], 0, np.exp(log_sd)) * 0.005
    exact = counts @ (np.log(integrals) + peaks[:, None]) + stats.norm.logpdf(log_sd, 1, 1)
    exact += (stats.poisson.logpmf(table[y], 1) + 1).sum()  # the factorials

    weights = softmax(ratios)
    error = np.sqrt(weights @ weights)
    assert error < 0.12
    assert logsumexp(ratios) - np.log(len(z)) == pytest.approx(logsumexp(exact) + np.log(0.04), abs=3 * error)
    mean = softmax(exact) @ log_sd
    width = np.sqrt(softmax(exact) @ (log_sd - mean) ** 2)
    assert weights @ np.log(sds) == pytest.approx(mean, abs=3 * error * width)


def test_a_constrained_model_stays_on_its_plane():
    free = model_of(clustered([4] * 150, 5), "yes ~ x + t + (1 | g)", family="bernoulli")
    x, t = ([parameter.name for parameter in free.parameters].index(name) for name in ("b_x", "b_t"))
    program = make_program(free.constrained(Constraint({x: 1.0, t: -3.0}, 0.4)))
    assert program.geometry.transport
    assert program.normal_draws[:, [x, t]] @ [1, -3] == pytest.approx(0.4)


@pytest.mark.parametrize("sizes, sd", [([40] * 60, 0.7), ([1] * 200, 1.0)], ids=["normal", "maybe zero"])
def test_other_models_get_no_map_and_the_same_stan_text(sizes, sd):
    program = make_program(model_of(clustered(sizes, sd), "yes ~ x + (1 | g)", family="bernoulli"))
    assert program.geometry.transport is None
    assert program.code == mapped("nested").code
