"""Gaussian processes against brms's standata(), dense normal densities and kriging; and their Stan."""

import math

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

from bglm_cli.analysis.effects.plan import check_effects
from bglm_cli.analysis.summary.description import FactorCoding, describe_model
from bglm_cli.data.processes import _distance_range
from bglm_cli.engine.stan_program import log_prob
from bglm_cli.errors import InputError
from bglm_cli.model.readable import ReadableProgram
from bglm_cli.program.modes import make_program
from bglm_cli.program.plan import restore_program
from bglm_cli.program.tuning import refine
from bglm_cli.terms.parameters import State
from bglm_cli.terms.process import Process
from tests.data.test_smooth_bases import REFERENCE, TABLE
from tests.families.programs import unoptimised
from tests.model.test_readable import assert_valid, somewhere
from tests.models import model_of, priors_of

CURVED = TABLE.assign(y=np.sin(TABLE.x) + 0.3 * TABLE.y, count=np.round(np.exp(1 + np.sin(TABLE.x))))[:30]
SMOOTHNESS = {"exp_quad": None, "matern52": 2.5, "matern32": 1.5, "exponential": 0.5}


def kernel(cov, these, those, lscales):
    """The general Matérn form, with a Bessel function."""
    r, nu = np.linalg.norm((these[:, None] - those) / lscales, axis=2), SMOOTHNESS[cov]
    if nu is None:
        return np.exp(-r * r / 2)
    scaled = np.maximum(np.sqrt(2 * nu) * r, 1e-30)
    return 2 ** (1 - nu) / math.gamma(nu) * scaled**nu * special.kv(nu, scaled)


def values_of(model, **given):
    return np.array([[given.get(p.name, p.start or 0.0) for p in model.parameters]], dtype=float)


def term_of(model):
    return next(term for term in model.predictors["mu"].terms if isinstance(term, Process))


def scaled(table, names, fitted=CURVED):
    points = fitted[names].to_numpy()
    return table[names].to_numpy() / np.linalg.norm(points[:, None] - points, axis=2).max()


@pytest.mark.parametrize("case", REFERENCE["processes"], ids=lambda case: case["term"])
def test_names_priors_and_bases_are_brmss(case):
    model = model_of(TABLE, f"y ~ {case['term']}")
    priors = {name.replace("(", "").replace(")", ""): text for name, text in priors_of(model).items()}
    assert {name[5:] for name in priors if name.startswith("sdgp_")} == set(case["sds"])
    assert {priors[f"sdgp_{name}"] for name in case["sds"]} == {"student_t(3, 0, 2.5)"}
    assert {name[7:] for name in priors if name.startswith("lscale_")} == set(case["lscales"])
    for name, text in case["lscales"].items():
        own, theirs = (np.array(each[10:-1].split(","), float) for each in (priors[f"lscale_{name}"], text))
        assert own == pytest.approx(theirs, rel=2e-5)
    parts = term_of(model).parts(model.dataset.frame, model.encoder)
    for (own, _), frequencies, first in zip(parts, case["frequencies"], case["first_rows"], strict=False):
        row = np.flatnonzero(own.multiplier)[0]
        np.testing.assert_allclose(own.frequencies, frequencies, rtol=1e-6)
        np.testing.assert_allclose(own.basis()[row] / own.multiplier[row], first, atol=1e-7)


@pytest.mark.parametrize("dimension", [1, 2, 3])
def test_the_range_of_distances_is_that_of_all_pairs(dimension):
    points = np.unique(np.random.default_rng(dimension).exponential(size=(9, dimension)), axis=0)
    distances = np.linalg.norm(points[:, None] - points, axis=2)[np.triu_indices(9, 1)]
    assert _distance_range(points) == pytest.approx(
        (max(distances.min(), distances.max() / 100), distances.max())
    )


@pytest.mark.parametrize("cov", SMOOTHNESS)
@pytest.mark.parametrize("names", [["x"], ["x", "z"]])
def test_a_large_basis_gives_the_kernel(cov, names):
    k = 600 if len(names) == 1 else 44
    model = model_of(CURVED, f"y ~ gp({', '.join(names)}, k = {k}, cov = '{cov}', iso = FALSE, c = 1.5)")
    (block,), (columns,) = model.blocks, model.rows.predictors["mu"].effects
    values, lscales = values_of(model), [0.3, 0.4][: len(names)]
    values[0, list(block.covariance.parameters)] = [2, *lscales]
    root = columns.basis * block.covariance.level_roots(values).ravel()
    points = scaled(CURVED, names)
    tolerance = 0.1 if cov == "exponential" and len(names) == 2 else 0.01
    np.testing.assert_allclose(root @ root.T / 4, kernel(cov, points, points, lscales), atol=tolerance)


@pytest.mark.parametrize("cov", SMOOTHNESS)
def test_an_exact_process_is_integrated_out_of_a_gaussian_likelihood(cov):
    model = model_of(CURVED, f"y ~ w + gp(x, z, by = w, cov = '{cov}', iso = FALSE)")
    values = values_of(model, sdgp_gpxzw=1.5, lscale_gpxzwx=0.1, lscale_gpxzwz=0.5, sigma=0.4)
    points, w = scaled(CURVED, ["x", "z"]), CURVED.w.to_numpy()
    covariance = 1.5**2 * np.outer(w, w) * kernel(cov, points, points, [0.1, 0.5]) + 0.16 * np.eye(30)
    residuals = CURVED.y - model.rows.linear(State(values, np.zeros((1, model.n_effects))))["mu"][0]
    for kept in np.arange(30), np.arange(5, 30):  # as in cross-validation, where some points lose their rows
        program = make_program(model.on_rows(kept))
        truth = stats.multivariate_normal(cov=covariance[np.ix_(kept, kept)]).logpdf(residuals[kept])
        assert program.n_sampled_effects == 0
        assert program.evaluation.log_likelihood(State(values, np.zeros((1, 0))))[0] == pytest.approx(truth)


@pytest.mark.parametrize("cov", SMOOTHNESS)
@pytest.mark.parametrize("names", [["x"], ["x", "z"]])
def test_the_process_at_new_points_has_the_mean_and_covariance_of_kriging(cov, names):
    table, count, rng = CURVED[:12], 3000, np.random.default_rng(0)
    model = model_of(table, f"y ~ 0 + gp({', '.join(names)}, cov = '{cov}')")
    program, (block,) = make_program(model), model.blocks
    values = values_of(model, sigma=0.05).repeat(count, 0)
    values[:, list(block.covariance.parameters)] = 2, 0.25
    gaussian = program.evaluation
    x = gaussian.deviations(State(values, np.zeros((count, 0))))
    effects = gaussian.levels.draw(
        values, gaussian.sigma(values), x, rng.standard_normal((count, block.size))
    )
    new = pd.DataFrame({"x": [table.x[0], 3, 3.05, 6.5, 10, 40], "z": [table.z[0], 1, 1, 4, 2, 2]})
    rows = model.encode(new)
    drawn = rows.linear(State(values, effects))["mu"]

    old, fresh = scaled(table, names, table), scaled(new, names, table)
    across = 4 * kernel(cov, fresh, old, 0.25)
    gain = across @ np.linalg.inv(4 * kernel(cov, old, old, 0.25) + 0.05**2 * np.eye(12))
    covariance = 4 * kernel(cov, fresh, fresh, 0.25) - gain @ across.T
    standard = np.linalg.solve(np.linalg.cholesky(covariance), (drawn - gain @ table.y).T)
    assert np.abs(standard.mean(axis=1)).max() < 0.08
    np.testing.assert_allclose(np.cov(standard), np.eye(6), atol=0.13)
    assert np.abs((np.abs(standard) < 1.96).mean(axis=1) - 0.95).max() < 0.02
    # A row's draws depend neither on the other rows nor on the other draws.
    alone = model.encode(new[3:4]).linear(State(values[5:9], effects[5:9]))["mu"]
    np.testing.assert_allclose(alone[:, 0], drawn[5:9, 3], atol=1e-6)


def test_a_point_beyond_the_basis_is_refused_with_a_c_that_reaches_it():
    far = CURVED.assign(x=30)
    with pytest.raises(InputError, match="x = 30 lies outside") as caught:
        model_of(CURVED, "y ~ gp(x, k = 5)").encode(far)
    wider = caught.value.remedy.split()[4]
    assert len(model_of(CURVED, f"y ~ gp(x, k = 5, c = {wider})").encode(far)) == len(far)


@pytest.mark.parametrize(("lscale", "words"), [(0.05, "Refit with k = 44"), (0.3, None), (1.0, "too near")])
def test_a_basis_that_does_not_suit_the_length_scale_is_named(lscale, words):
    model = model_of(CURVED, "y ~ gp(x, k = 10)")
    found = list(term_of(model).warnings(CURVED, model.encoder, values_of(model, lscale_gpx=lscale)))
    assert [words in each for each in found] == [True] * bool(words)


def test_a_key_reaches_all_the_parameters_of_its_term():
    priors = {"lscale_gpxz": "gamma(2, 4)", "sdgp_gpxzhv": "exponential(2)", "sds_t2xw": "exponential(3)"}
    found = priors_of(model_of(TABLE, "y ~ gp(x, z, by = h, iso = FALSE, k = 3) + t2(x, w)", priors=priors))
    assert [list(found.values()).count(text) for text in priors.values()] == [4, 1, 3]


@pytest.mark.parametrize(
    ("right", "spec", "message"),
    [
        ("gp(x, cov = 'periodic')", {}, "is unknown"),
        ("gp(x, m = 3)", {}, "no option 'm'"),
        ("gp(x, z, k = 50)", {}, "from 1 to 44"),
        ("gp(x, k = 5, c = 0.3)", {}, "lies outside"),
        ("gp(x, iso = 2)", {}, "TRUE or FALSE"),
        ("gp(I(0 * x))", {}, "do not vary"),
        ("gp(x):w", {}, "cannot be an interaction"),
        ("gp(g)", {}, "is text"),
        ("s(x)", {"knots": {"xx": [0, 1]}}, "no smooth takes the knots of 'xx'"),
    ],
)
def test_what_cannot_be_built_is_refused(right, spec, message):
    with pytest.raises(InputError, match=message):
        model_of(CURVED, f"y ~ {right}", **spec)


EVERY_KIND = (
    "y ~ gp(x, by = h, cov = 'matern32') + gp(z, k = 6) + gp(x, w, k = 3, iso = FALSE, cov = 'matern52')"
    " + gp(z, w, iso = FALSE) + s(x, g, bs = 'fs', k = 4) + s(w, bs = 'cc', k = 5) + s(h, bs = 're')"
)


@pytest.fixture(scope="module")
def mixed():
    return make_program(model_of(CURVED, EVERY_KIND))


def test_the_fast_path_is_numpys_in_stan(mixed):
    z = 0.5 * np.random.default_rng(0).normal(size=(3, mixed.geometry.size))
    with unoptimised():
        assert log_prob(mixed.code, mixed.data, {"z": z})[0] == pytest.approx(mixed.log_density(z), abs=1e-4)
    restored = restore_program(mixed.model, "fast", mixed.geometry.to_arrays())
    assert (restored.log_density(z) == mixed.log_density(z)).all()


def test_the_readable_program_is_numpys(mixed):
    program = ReadableProgram(mixed.model)
    parameters = program.parameters(somewhere(mixed.model))
    with unoptimised():
        density, _ = log_prob(program.code, program.data, parameters, False)
    assert density == pytest.approx(program.log_density(parameters), abs=1e-5)


@pytest.mark.parametrize("right", ["gp(x, by = h, cov = 'matern32')", "gp(x, k = 6, cov = 'matern52')"])
def test_the_density_is_the_models_times_the_jacobian(right):
    program = make_program(model_of(CURVED[:12], f"count ~ {right}", family="poisson"))
    model, point = program.model, 0.5 * np.random.default_rng(0).normal(size=program.geometry.size)
    moves = 1e-5 * np.eye(len(point))
    ((_, state),) = program.states(point + np.vstack([0 * point, moves, -moves]), None)
    up, down = np.split(np.hstack([state.values, state.effects])[1:], 2)
    state = state.take(slice(1))
    joint = model.prior.log_density(state.values)[0]
    joint += stats.poisson(np.exp(model.rows.linear(state)["mu"][0])).logpmf(CURVED["count"][:12]).sum()
    for block in model.blocks:
        own = block.covariance
        sd, lscale = state.values[0, list(own.parameters)]
        if block.one_level_per_row:
            covariance = kernel("matern32", own.points, own.points, lscale)
        else:
            covariance = np.diag(16 / 3 * 5**2.5 * lscale / (5 + (lscale * own.frequencies[:, 0]) ** 2) ** 3)
        joint += stats.multivariate_normal(cov=sd**2 * covariance).logpdf(state.effects[0, block.span])
    found = program.log_density(point[None])[0]
    assert found == pytest.approx(joint + np.linalg.slogdet((up - down) / 2e-5)[1], abs=1e-4)


def test_bends_bring_the_ridge_nearer_to_a_standard_normal(monkeypatch):
    rng = np.random.default_rng(1)
    table = pd.DataFrame({"x": rng.uniform(size=40)})
    model = model_of(table.assign(y=rng.normal(np.sin(9 * table.x), 0.3)), "y ~ gp(x)")
    z = rng.normal(size=(500, len(model.parameters)))

    def departure():
        return np.std(make_program(model).log_density(z) + 0.5 * (z**2).sum(axis=1))

    bent = departure()
    monkeypatch.setattr(refine, "_straightened", lambda program: program)
    assert bent < 0.8 * departure()


def test_a_process_without_a_slope_is_asked_for_none():
    right, effects = "w + gp(x, cov = 'exponential')", {"of": {"slopes": "w"}}
    check_effects(model_of(CURVED, f"y ~ {right}", effects=effects))
    with pytest.raises(InputError, match="too rough"):
        check_effects(model_of(CURVED, f"y ~ {right}", effects={"of": {"slopes": "x"}}))


def test_a_state_without_the_integrated_process_has_its_marginal_density():
    program = make_program(model_of(CURVED, "y ~ w + gp(x)"))
    state = program.centre
    marginal = program.model.prior.log_density(state.values) + program.evaluation.log_likelihood(state)
    assert state.effects.size == 0 and program.log_joint(state) == pytest.approx(marginal)


def test_a_process_is_sampled_only_if_nothing_else_is(tmp_path):
    fixed, shrunk = dict.fromkeys(("sdgp", "lscale", "sigma"), "constant(0.5)"), {"b": "horseshoe(1)"}
    for right, priors, sampled in ("0 + gp(x)", fixed, CURVED.x.nunique()), ("z + w + gp(x)", shrunk, 0):
        program = make_program(model_of(CURVED, f"y ~ {right}", priors=priors))
        assert program.n_sampled_effects == sampled
        assert_valid(program.code, tmp_path)


@pytest.mark.parametrize(("cmc", "coding"), [("TRUE", "none"), ("FALSE", "treatment")])
def test_a_factor_is_described_with_the_contrasts_that_a_process_gives_it(cmc, coding):
    factors = describe_model(model_of(CURVED, f"y ~ gp(x, by = h, cmc = {cmc})")).factors
    assert factors["h"] == FactorCoding(["u", "v"], coding)
