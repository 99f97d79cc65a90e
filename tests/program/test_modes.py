"""The search must find every mode that holds some of the mass, and cost nothing where there is only one."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from benchmarks.modes import fit_verdict, search_verdict
from benchmarks.multimodal import problem_of
from bglm_cli.fitting.fit import fit_model
from bglm_cli.model.model import Constraint
from bglm_cli.program import modes
from bglm_cli.program.modes import dispersed_start, find_modes, misses_a_mode
from bglm_cli.program.search import multistart, restarts
from tests.models import grouped_table, model_of

TABLE = grouped_table()


def model_with(shift, scale):
    priors = {"Intercept": f"normal(0, {scale})", "sigma": "student_t(3, 0, 2.5)"}
    return model_of(TABLE.assign(y=TABLE.y + shift), "y ~ 1", priors=priors)


def exact_posterior(shift, scale):
    """The intercept's grid and its weights, with sigma summed out."""
    y, mu = TABLE.y + shift, np.linspace(-6 * scale, shift + 3, 20_001)
    sigma = np.geomspace(0.5, 3 * shift, 300)[:, None]
    squares = len(y) * (y.var(ddof=0) + (y.mean() - mu) ** 2)
    log = (1 - len(y)) * np.log(sigma) - squares / (2 * sigma**2)
    log += stats.t.logpdf(sigma, 3, 0, 2.5) + stats.norm.logpdf(mu, 0, scale)
    weights = np.exp(log - log.max()).sum(axis=0)
    return mu, weights / weights.sum()


@pytest.mark.parametrize(("shift", "scale"), [(1000, 10), (30, 1), (1000, 100)])
def test_the_fit_is_of_the_heavier_mode(shift, scale):
    model = model_with(shift, scale)
    draws = fit_model(model, model.spec.sampler).draws(["b_Intercept"])
    mu, weights = exact_posterior(shift, scale)
    mean = weights @ mu
    sd = np.sqrt(weights @ (mu - mean) ** 2)
    assert draws.mean() == pytest.approx(mean, abs=0.1 * sd)
    assert draws.std() == pytest.approx(sd, rel=0.1)


def centre(model, path, name):
    return find_modes(model, path).modes[0].program.centre.values[0, position(model, name)]


def position(model, name):
    return [parameter.name for parameter in model.parameters].index(name)


@pytest.mark.parametrize("path", ["fast", "rough", "plain"])
def test_a_group_sd_takes_up_the_misfit_on_every_path(path):
    """At 100 the prior costs 200 in log density; widening 15 effects a hundredfold costs about 90."""
    model = model_of(TABLE.assign(y=TABLE.y + 100), "y ~ x + (1 | g)", priors={"Intercept": "normal(0, 5)"})
    assert centre(model, path, "Intercept_centered") < 15


def test_a_slope_follows_the_data_when_that_is_the_heavier_mode():
    """At 100 the prior costs 200 in log density; widening sigma for 90 rows costs about 370."""
    model = model_of(TABLE.assign(y=TABLE.y + 100 * TABLE.x), "y ~ x", priors={"b": "normal(0, 5)"})
    assert centre(model, "fast", "b_x") > 95


@pytest.mark.parametrize(("spread", "scale"), [(60, 60), (400, 400), (100, 5)])
def test_sigma_and_a_group_sd_share_the_variance_as_a_grid_says(spread, scale):
    y = TABLE.y + spread * np.random.default_rng(0).normal(size=15).repeat(6)
    means = y.groupby(TABLE.g).transform("mean")
    sigma = np.geomspace(0.01, 1e4, 1000)
    sd, variance = sigma[:, None], sigma**2 + 6 * sigma[:, None] ** 2
    within = -75 * np.log(sigma) - ((y - means) ** 2).sum() / (2 * sigma**2)
    between = -7 * np.log(variance) - ((means - y.mean()) ** 2).sum() / (2 * variance)
    log = within + between - sd**2 / 2 - (sigma / scale) ** 2 / 2 + np.log(sd * sigma)
    priors = {"Intercept": "flat", "sd": "normal(0, 1)", "sigma": f"normal(0, {scale})"}
    model = model_of(TABLE.assign(y=y), "y ~ 1 + (1 | g)", priors=priors)
    assert centre(model, "fast", "sigma") == pytest.approx(sigma[log.max(axis=0).argmax()], rel=0.05)


def test_two_modes_of_like_mass_are_both_found_and_weighed():
    mu, weights = exact_posterior(100, 3.6)
    model = model_with(100, 3.6)
    search = find_modes(model, "fast")
    far, near = sorted(search.modes, key=lambda mode: mode.values[position(model, "Intercept_centered")])
    odds = weights[mu > 90].sum() / weights[mu <= 90].sum()
    assert search.trusted and near.log_mass - far.log_mass == pytest.approx(np.log(odds), abs=0.3)


def with_outliers(n=100, width=1, groups=10, sd=0.0):
    """The slope of x0 is 2, but a tenth as many rows lie together far out, where they suggest 0."""
    rng, m = np.random.default_rng(3), n // 10
    x, g = rng.normal(size=(n + m, width)), rng.integers(groups, size=n + m)
    y = 2 * x[:, 0] + 0.5 * rng.normal(size=n + m)
    x[n:, 0], y[n:] = 10 + 0.3 * rng.normal(size=m), 0.5 * rng.normal(size=m)
    table = pd.DataFrame(x).add_prefix("x")
    return table.assign(y=y + sd * rng.normal(size=groups)[g], g=[f"g{level}" for level in g])


@pytest.mark.parametrize(
    ("table", "formula", "spec"),
    [
        (with_outliers(), "y ~ x0", {}),
        (with_outliers(5000), "y ~ x0", {}),
        (with_outliers(200, 8), "y ~ " + " + ".join(f"x{number}" for number in range(8)), {}),
        (with_outliers(), "y ~ x0", {"priors": {"b": {"prior": "normal(0, 5)", "lb": -1}}}),
        (with_outliers(sd=1), "y ~ x0 + (1 | g)", {}),
        (with_outliers(300, groups=30, sd=20), "y ~ x0 + (1 | g)", {}),
        (with_outliers(width=3), "y ~ x0 + x1 + x2", {"priors": {"b": "horseshoe(1)"}}),
        (with_outliers(width=3), "y ~ x0 + x1 + x2", {"priors": {"b": "R2D2()"}}),
        (with_outliers(width=2), ["y ~ x0", "sigma ~ x1"], {}),
    ],
)
def test_a_cluster_of_outliers_does_not_capture_a_student_regression(table, formula, spec):
    model = model_of(table, formula, family="student", **spec)
    for path in ("fast", "rough"):
        assert centre(model, path, "b_x0") == pytest.approx(2, abs=0.2)


def test_the_search_keeps_a_constraint():
    free = model_of(with_outliers(width=2), "y ~ x0 + x1", family="student")
    values = (
        find_modes(free.constrained(Constraint({position(free, "b_x1"): 1.0}, 0.1)), "fast").modes[0].values
    )
    assert values[position(free, "b_x0")] == pytest.approx(2, abs=0.2)
    assert values[position(free, "b_x1")] == pytest.approx(0.1)


def test_priors_that_are_strained_only_together_give_way():
    """At 10 the six priors cost 300 in log density; widening sigma fiftyfold for 100 rows costs about 340."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(100, 6))).add_prefix("x")
    table["y"] = 10 * table.sum(axis=1) + 0.3 * rng.normal(size=100)
    model = model_of(table, "y ~ x0 + x1 + x2 + x3 + x4 + x5", priors={"b": "normal(0, 1)"})
    assert centre(model, "fast", "sigma") < 0.4


@pytest.mark.parametrize("shrinkage", ["horseshoe(1)", "R2D2()"])
def test_a_strained_intercept_is_found_under_a_shrinkage_prior(shrinkage):
    """At 1,000 the prior costs 5,000 in log density; widening sigma for 90 rows costs about 600."""
    priors = {"Intercept": "normal(0, 10)", "b": shrinkage}
    model = model_of(TABLE.assign(y=TABLE.y + 1000), "y ~ x + t + w", priors=priors)
    assert centre(model, "fast", "Intercept_centered") < 60


def test_both_signs_of_a_squared_parameter_are_found_from_the_saddle_between_them():
    formula, priors = ["y ~ a * a * x", "a ~ 1"], {"b_a": "normal(0, 3)"}
    model = model_of(TABLE.assign(y=TABLE.y + 3.5 * TABLE.x), formula, nonlinear=True, priors=priors)
    found = [mode.values[position(model, "b_a_Intercept")] for mode in find_modes(model, "fast").modes]
    assert sorted(found) == pytest.approx([-2, 2], abs=0.2)


def test_swapped_labels_are_found_with_group_effects():
    rng, t = np.random.default_rng(0), np.tile(np.geomspace(0.1, 20, 10), 8)
    y = np.exp(-t) + np.exp(-0.1 * t) + 0.2 * rng.normal(size=8).repeat(10) + 0.03 * rng.normal(size=80)
    table = pd.DataFrame({"t": t, "y": y, "g": np.repeat(list("abcdefgh"), 10)})
    formula = ["y ~ c + exp(-exp(u) * t) + exp(-exp(v) * t)", "u + v ~ 1", "c ~ 1 + (1 | g)"]
    priors = {f"b_{name}": "normal(0, 2)" for name in "cuv"}
    model = model_of(table, formula, nonlinear=True, priors=priors)
    found = [mode.values[position(model, "b_u_Intercept")] for mode in find_modes(model, "fast").modes]
    assert sorted(found) == pytest.approx([np.log(0.1), 0], abs=0.2)


def test_a_distributional_model_may_follow_either_of_two_groups():
    """They share a mean but not a sigma, so that either can be the precise one (Behrens and Fisher)."""
    y = np.tile(np.random.default_rng(0).normal(size=30), 2) + np.repeat([-5, 5], 30)
    model = model_of(pd.DataFrame({"y": y, "f": np.repeat(["a", "b"], 30)}), ["y ~ 1", "sigma ~ f"])
    found = [mode.values[position(model, "Intercept_centered")] for mode in find_modes(model, "fast").modes]
    assert sorted(found) == pytest.approx([-5, 5], abs=0.5)


@pytest.mark.parametrize(
    ("kind", "seed"), [("contaminated", 3), ("periodic", 0), ("absorption", 0), ("bumps", 0), ("conflict", 0)]
)
def test_no_mode_that_quadrature_finds_is_missed(kind, seed, tmp_path):
    assert search_verdict(problem_of(kind, seed), tmp_path) == "found"


@pytest.mark.parametrize(("kind", "seed"), [("conflict", 1), ("conflict_in_groups", 1)])
def test_a_fit_agrees_with_quadrature(kind, seed, tmp_path):
    assert fit_verdict(problem_of(kind, seed), tmp_path) == "right, exit 0"


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("y ~ x + f", "gaussian"),
        ("y ~ x + (1 + x | g)", "gaussian"),
        ("yes ~ x + (1 | g)", "bernoulli"),
        ("count ~ x", "negbinomial"),
        ("rating ~ x", "cumulative"),
    ],
)
def test_a_log_concave_model_with_easy_priors_is_not_searched(formula, family, monkeypatch):
    monkeypatch.setattr(modes, "Multistart", None)
    monkeypatch.setattr(restarts, "fitted_program", None)
    search = find_modes(model_of(TABLE, formula, family=family), "fast")
    assert search.trusted and len(search.modes) == 1


def test_a_search_that_cannot_be_afforded_is_not_trusted_and_starts_lie_far_apart(monkeypatch):
    monkeypatch.setattr(multistart, "_MOST_WORK", 0)
    model, rng = model_of(with_outliers(), "y ~ x0", family="student"), np.random.default_rng(0)
    search = find_modes(model, "rough")
    program = search.modes[0].program
    z = np.array([dispersed_start(program, rng) for _ in range(40)])
    slopes = program.geometry.place(z, program.space, ())[0].values[:, position(model, "b_x0")]
    assert not search.trusted and slopes.std() > 0.3


def test_draws_from_a_minor_mode_are_told_from_draws_of_the_main_one():
    model = model_of(with_outliers(), "y ~ x0", family="student")
    minor = modes.fitted_program(model, None)
    assert minor.centre.values[0, position(model, "b_x0")] < 0.5
    assert misses_a_mode(model, minor.normal_draws)
    assert not misses_a_mode(model, find_modes(model, "fast").modes[0].program.normal_draws)


@pytest.mark.parametrize(("n", "reliability", "mean"), [(150, 0.67, 0), (1000, 0.5, 2), (150, 0.99, 0)])
def test_the_slope_of_a_noisy_predictor_is_near_its_moment_estimate(n, reliability, mean):
    rng, error = np.random.default_rng(n), (1 / reliability - 1) ** 0.5
    true = rng.normal(size=n)
    x, y = mean + true + error * rng.normal(size=n), true + rng.normal(size=n)
    model = model_of(pd.DataFrame({"x": x, "s": error, "y": y}), "y ~ me(x, s)")
    (mode,) = find_modes(model, "fast").modes
    expected = np.cov(x, y)[0, 1] / (x.var(ddof=1) - error**2)
    assert mode.path == "fast" and mode.values[position(model, "bsp_mexs")] == pytest.approx(
        expected, rel=0.1
    )


@pytest.mark.parametrize("seed", range(4))
def test_two_clusters_may_be_skewed_either_way(seed):
    noise = np.random.default_rng(seed).normal(size=40)
    model = model_of(pd.DataFrame({"y": np.append(noise - 3, 3 - noise)}), "y ~ 1", family="skew_normal")
    slants = [mode.values[position(model, "alpha")] for mode in find_modes(model, "fast").modes[:2]]
    assert max(slants) > 3 and sum(slants) == pytest.approx(0, abs=0.5)


def with_a_stray_group(shift, rows=slice(4)):
    table = grouped_table(groups=15, per_group=4, sd=0)
    table["y"] += np.random.default_rng(0).normal(size=15).repeat(4)
    table.loc[table.index[rows], "y"] += shift
    return table


def test_a_stray_group_is_all_outliers_at_one_mode_and_has_its_own_effect_at_another():
    model = model_of(with_a_stray_group(30), "y ~ 1 + (1 | g)", family="student")
    sds = [mode.values[position(model, "sd_g__Intercept")] for mode in find_modes(model, "fast").modes]
    assert min(sds) < 2 and max(sds) > 5


def test_a_level_with_two_modes_of_its_own_is_not_trusted():
    """Group effects are wide enough for the first level to follow either half of its rows."""
    table = with_a_stray_group(60, slice(2))
    table["y"] += np.append(-30, 50 * np.random.default_rng(1).normal(size=14)).repeat(4)
    assert not find_modes(model_of(table, "y ~ 1 + (1 | g)", family="student"), "fast").trusted
    assert find_modes(model_of(TABLE, "y ~ x + (1 + x | g)", family="student"), "fast").trusted


def test_an_sd_far_beyond_its_default_prior_has_a_mode_there_and_one_near_zero():
    """In small units the slopes' SD must be 1,700, where the prior costs about what the data gain."""
    table = grouped_table(groups=20, sd=0)
    table["y"] += 1.7 * table.x * np.random.default_rng(0).normal(size=20).repeat(6)
    priors = {"sd": "student_t(3, 0, 2.5)"}
    model = model_of(table.assign(x=table.x / 1000), "y ~ x + (0 + x | g)", priors=priors)
    sds = [mode.values[position(model, "sd_g__x")] for mode in find_modes(model, "fast").modes]
    assert min(sds) < 10 and max(sds) > 200
