"""The geometry of horseshoe and R2D2 priors, against their definitions and against quadrature."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

from bglm_cli.program.modes import find_modes, make_program
from bglm_cli.program.plan import restore_program
from bglm_cli.program.shrinkage_plan import exchange_failures, shrinkage_program
from bglm_cli.terms.shrinkage import R2D2
from tests.models import grouped_table, model_of

TABLE = grouped_table().assign(twin=lambda table: table.x + 0.1 * np.sin(np.arange(len(table))))
HORSESHOE, SHARED = {"b": "horseshoe()"}, {"b": "R2D2(main = TRUE)", "sd": "R2D2()"}
CASES = {
    "collinear": ("y | weights(w) ~ x + twin + t + offset(se)", {"priors": HORSESHOE}),
    "no other parameter": ("yes ~ 0 + x + twin", {"family": "bernoulli", "priors": {"b": "R2D2()"}}),
    "one coefficient": ("y ~ x + t", {"priors": {"b_x": "R2D2()", "b_t": "constant(0.3)"}}),
    "shared and integrated": ("y ~ x + twin + (1 + t || g)", {"priors": SHARED}),
    "shared and joint": ("count ~ x + twin + (1 | h)", {"family": "poisson", "priors": SHARED}),
    "only SDs": ("y ~ x + (1 | g) + (1 | h)", {"priors": {"sd": "horseshoe(3)"}}),
    "thresholds": ("rating ~ x + mo(t) + (1 | g)", {"family": "cumulative", "priors": HORSESHOE}),
    "two priors": (["y ~ x + twin", "sigma ~ x + t"], {"priors": HORSESHOE | {"b_sigma": "R2D2()"}}),
}


def sparse_table(n_rows, n_columns):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(n_rows, n_columns))
    table = pd.DataFrame(x).add_prefix("x").assign(y=rng.normal(x[:, :3] @ [3, -2, 2]))
    return table, "y ~ " + " + ".join(table.columns[:-1])


@pytest.mark.parametrize("name", CASES)
def test_density_is_the_models_times_the_jacobian(name):
    formula, spec = CASES[name]
    program = make_program(model_of(TABLE, formula, **spec))
    model, geometry = program.model, program.geometry
    totals = [sum(each.shares.concentrations) for each in model.shrinkages if isinstance(each, R2D2)]
    assert geometry.shrunken and (len(geometry.shrunken.dense_curvature) > 1 or name != "collinear")

    def spare(z):
        """The sum of the gamma variables of R2D2, which is the last prior."""
        own = geometry.shrunken
        z = z[geometry.n_scalars :][: len(own.warps), None]
        logs = np.hstack([z**0, z, -(np.logaddexp(0, -z) ** 2), np.logaddexp(0, z) ** 2]) * own.warps
        logs = logs.sum(axis=1) + own.shears * logs.sum(axis=1)[own.guides]
        return [np.exp(logs[-1 - len(model.shrinkages[-1].hyperparameters) : -1]).sum() for _ in totals]

    def flat(z):
        state, _ = geometry.place(z[None], program.space, model.blocks)
        return np.concatenate([state.values[0, program.space.is_sampled], state.effects[0], spare(z)])

    z = 0.7 * np.random.default_rng(0).normal(size=geometry.size)
    jacobian = [(flat(z + step) - flat(z - step)) / 2e-5 for step in 1e-5 * np.eye(len(z))]
    joint = program.log_joint(geometry.place(z[None], program.space, model.blocks)[0])[0]
    joint += stats.gamma.logpdf(spare(z), totals).sum() + np.linalg.slogdet(jacobian)[1]
    assert program.log_density(z[None])[0] == pytest.approx(joint, abs=1e-4)
    restored = restore_program(model, "fast", geometry.to_arrays())
    assert restored.log_density(z[None]) == program.log_density(z[None])


def test_r2d2_has_the_evidence_and_the_means_of_quadrature():
    table = TABLE.head(25)
    priors = {"b": "R2D2(0.3, 4, 0.7)", "sigma": "constant(2)"}
    program = make_program(model_of(table, "y ~ 0 + x + twin", priors=priors))
    x, y, nodes = table[["x", "twin"]].to_numpy(), table.y.to_numpy(), (np.arange(400) + 0.5) / 400
    r2, share = np.meshgrid(stats.beta.ppf(nodes, 1.2, 2.8), stats.beta.ppf(nodes, 0.7, 0.7))
    variances = (4 * r2 / (1 - r2) * [share, 1 - share]).reshape(2, -1).T
    precisions = x.T @ x / 4 + np.eye(2) / variances[:, None]
    means = np.linalg.solve(precisions, x.T @ y / 4)
    logs = 0.5 * (means @ x.T @ y / 4 - np.linalg.slogdet(precisions * variances[:, None])[1])
    evidence = special.logsumexp(logs) - np.log(len(logs)) + stats.norm.logpdf(y, 0, 2).sum()

    z = np.random.default_rng(0).standard_t(8, size=(40_000, program.geometry.size))
    ratios = program.log_density(z) - stats.t.logpdf(z, 8).sum(axis=1)
    z, ratios = z[ratios > -50], ratios[ratios > -50]
    values = program.geometry.place(z, program.space, ())[0].values[:, program.model.prior.shrunken]
    assert special.logsumexp(ratios) - np.log(40_000) == pytest.approx(evidence, abs=0.03)
    assert special.softmax(ratios) @ values == pytest.approx(special.softmax(logs) @ means, abs=0.03)


@pytest.mark.parametrize("prior", ["horseshoe(par_ratio = 0.05)", "R2D2()"])
def test_more_columns_than_rows_get_one_geometry_that_has_found_the_signals(prior):
    search = find_modes(model_of(*sparse_table(50, 80), priors={"b": prior}), "fast")
    (mode,) = search.modes
    found = mode.values[mode.program.model.prior.shrunken]
    assert mode.path == "fast" and search.trusted
    assert found[:3] == pytest.approx([3, -2, 2], abs=0.7) and np.abs(found[3:]).max() < 1


def test_a_wide_regression_has_its_exact_covariance():
    table, formula = sparse_table(60, 120)
    priors = {"b": "normal(0, 0.5)", "sigma": "constant(2)"}
    geometry = make_program(model_of(table, formula + " + 0", priors=priors)).geometry
    x, root = table.to_numpy()[:, :-1], geometry.rotation.toarray()[geometry.rotation.sum(axis=1) != 0]
    assert root @ root.T == pytest.approx(np.linalg.inv(x.T @ x / 4 + 4 * np.eye(120)), abs=1e-6)
    assert geometry.log_volume == pytest.approx(np.linalg.slogdet(root)[1])


def twins(n_others):
    rng = np.random.default_rng(3)
    x = rng.normal(size=(100, 1)) + 0.03**0.5 * rng.normal(size=(2, 100)).T
    y = rng.normal(1.5 * np.random.default_rng(3).normal(size=100))
    table = pd.DataFrame(np.column_stack([x, rng.normal(size=(100, n_others))])).add_prefix("x")
    priors = {"b": "horseshoe(scale_global = 0.001, df_global = 30)", "sigma": "constant(1)"}
    return model_of(table.assign(y=y), "y ~ 0 + " + " + ".join(table.columns), priors=priors)


@pytest.mark.parametrize("n_others", [0, 60])
def test_draws_that_keep_just_one_of_two_twins_fail(n_others):
    """By quadrature, the first twin of the two alone is shrunk away with a chance of 0.77."""
    model = twins(n_others)
    geometry, pair = shrinkage_program(model, None).geometry, model.prior.shrunken[:2]
    values = np.zeros((100, len(model.parameters)))
    values[:, pair[1]] = 1.5
    (failure,) = exchange_failures(model, geometry.to_arrays(), values)
    assert "b_x0" in failure and "b_x1" in failure
    assert geometry.shrunken.exchanges[-1, 1] == pytest.approx(0.23, abs=0.08)
    values[:23, pair] = 1.5, 0
    assert not list(exchange_failures(model, geometry.to_arrays(), values))
