"""Each fast path's density, as an absolute value, against the model's own."""

import numpy as np
import pytest
from scipy import stats

from bglm_cli.engine.stan_program import log_prob
from bglm_cli.model.model import Constraint
from bglm_cli.program.modes import find_modes, make_program
from bglm_cli.program.plan import fitted_program, restore_program
from bglm_cli.program.tuning import laplace
from bglm_cli.terms.parameters import State
from tests.models import grouped_table, model_of

TABLE = grouped_table()
CROSSED = grouped_table(groups=40, per_group=10, items=36, sd=4)
MIXED_PRIORS = {
    "b_x": {"prior": "normal(0, 1)", "lb": -1, "ub": 2},
    "b_fb": "constant(0.3)",
    "b_fc": {"prior": "cauchy(0, 1)", "scale": "sigma"},
    "b_t": {"prior": "logistic(0, 1)", "ub": 1},
}
CASES = {
    "sufficient statistics": (TABLE, "y | weights(w) ~ x + f + t + offset(se)", {"priors": MIXED_PRIORS}),
    "integrated": (TABLE, "y ~ x + (1 + t | g)", {}),
    "integrated, unlike levels": (TABLE, "exp(y) ~ f + (1 + x || g)", {"family": "lognormal"}),
    "integrated and joint": (TABLE, "y | se(se) ~ x + (1 | g) + (1 + x | h)", {}),
    "joint": (TABLE, "y ~ x + s(se, k = 5) + (1 | h)", {}),
    "crossed": (CROSSED, "y ~ x + (1 | g) + (1 | h)", {}),
    "merged rows": (TABLE, "yes | weights(w) ~ f", {"family": "bernoulli"}),
    "level by level": (TABLE, "count ~ x + (1 + x + t | g) + (1 | h)", {"family": "poisson"}),
    "thresholds": (TABLE, "rating ~ mo(t) + (1 | h)", {"family": "cumulative"}),
    "horseshoe": (TABLE, "y ~ x + t + f", {"priors": {"b": "horseshoe(1)"}}),
}


def planned(name, path="fast"):
    table, formula, spec = CASES[name]
    return find_modes(model_of(table, formula, **spec), path).modes[0].program


def log_joint(model, state):
    """From the unmerged rows, with SciPy's density for the effects."""
    total = model.prior.log_density(state.values)
    total += model.log_likelihood(state.values, model.rows.linear(state), model.rows).sum(axis=1)
    for block in model.blocks:
        root = block.covariance.root(state.values)[0]
        total += (
            stats.multivariate_normal(cov=root @ root.T)
            .logpdf(block.by_coefficient(state.effects)[0].T)
            .sum()
        )
    return total[0]


class Given:
    """Stands in for a generator, so that the integrated effects are a function of known normals."""

    def __init__(self, white):
        self.white = white

    def standard_normal(self, shape):
        return self.white.reshape(shape)


@pytest.mark.parametrize("path", ["fast", "plain"])
@pytest.mark.parametrize("name", CASES)
def test_density_is_the_models_times_the_jacobian(name, path):
    program = planned(name, path)
    model, size, is_sampled = program.model, program.geometry.size, program.space.is_sampled
    point = 0.7 * np.random.default_rng(0).normal(size=size + model.n_effects - program.n_sampled_effects)

    def state_at(point):
        ((_, state),) = program.states(point[None, :size], Given(point[size:]))
        return state

    def flat(point):
        state = state_at(point)
        return np.append(state.values[0, is_sampled], state.effects)

    jacobian = [(flat(point + step) - flat(point - step)) / 2e-5 for step in 1e-5 * np.eye(len(point))]
    sampled = program.log_density(point[None, :size])[0] + stats.norm.logpdf(point[size:]).sum()
    joint = log_joint(model, state_at(point))
    assert sampled == pytest.approx(joint + np.linalg.slogdet(jacobian)[1], abs=1e-4)
    assert program.log_joint(state_at(point))[0] == pytest.approx(joint, abs=1e-6)


def test_the_integrated_likelihood_is_a_multivariate_normal():
    program = planned("integrated")
    model = program.model
    values = program.geometry.place(np.ones((1, program.geometry.size)), program.space, model.blocks)[
        0
    ].values
    root, columns = model.blocks[0].covariance.root(values)[0], model.rows.predictors["mu"]
    loadings = columns.sparse_effects(model.n_effects).toarray()
    sigma = values[0, model.submodels[0].scalars["sigma"]]
    covariance = loadings @ np.kron(root @ root.T, np.eye(15)) @ loadings.T + sigma**2 * np.eye(len(TABLE))
    truth = stats.multivariate_normal(columns.matrix @ values[0, columns.coefficients], covariance).logpdf(
        TABLE.y
    )
    assert len(program.evaluation.integrated.tiers[0].pattern) < 15
    assert program.evaluation.log_likelihood(State(values, np.zeros((1, 0))))[0] == pytest.approx(truth)


@pytest.mark.parametrize(
    "name", ["sufficient statistics", "integrated", "crossed", "merged rows", "thresholds"]
)
def test_the_sampler_sees_about_a_standard_normal(name):
    program = planned(name)
    size = program.geometry.size
    z = np.random.default_rng(0).normal(size=(20 * size, size))
    slopes = [program.log_density(z + step) - program.log_density(z - step) for step in 0.01 * np.eye(size)]
    curvature = -np.linalg.lstsq(z, np.transpose(slopes) / 0.02)[0]
    widths = np.linalg.eigvalsh((curvature + curvature.T) / 2) ** -0.5
    assert widths.min() > 0.4 and widths.max() < 2.5


@pytest.mark.parametrize("path", ["fast", "plain"])
def test_a_constrained_model_is_a_slice_of_the_free_one(path):
    free = model_of(TABLE, "y ~ 0 + x + t", priors={"sigma": "constant(1.5)", "b": "normal(0, 1)"})
    x, t = ([parameter.name for parameter in free.parameters].index(name) for name in ("b_x", "b_t"))
    program = find_modes(free.constrained(Constraint({x: 1.0, t: -3.0}, 0.4)), path).modes[0].program
    grid = np.linspace(-30, 30, 6001)
    found = np.log(np.trapezoid(np.exp(program.log_density(grid[:, None])), grid))
    design = np.vstack([TABLE[["x", "t"]], [1, -3]])  # the data and the sum are jointly normal
    covariance = design @ design.T + np.diag([1.5**2] * len(TABLE) + [0])
    assert found == pytest.approx(stats.multivariate_normal(cov=covariance).logpdf([*TABLE.y, 0.4]), abs=1e-6)


@pytest.mark.parametrize("name", ["crossed", "level by level"])
def test_a_saved_geometry_gives_the_same_program(name):
    program = planned(name)
    restored = restore_program(program.model, "fast", program.geometry.to_arrays())
    z = np.random.default_rng(0).normal(size=(3, program.geometry.size))
    assert (restored.log_density(z) == program.log_density(z)).all()


def test_a_point_too_far_out_has_no_density_and_spoils_no_other():
    program = planned("joint")
    z = np.zeros((3, program.geometry.size))
    z[1] = -1e6
    assert np.isfinite(program.log_density(z)).tolist() == [True, False, True]


def test_stan_text_depends_on_the_shape_alone():
    assert (
        len({planned(name).code for name in CASES if name.startswith(("integrated", "joint", "crossed"))})
        == 1
    )
    hostile = TABLE.rename(columns={"x": "a; b"}).assign(f=TABLE.f.replace("c", "*/ x"))
    other = model_of(hostile, "y2 ~ `a; b` * f", priors={"b": "student_t(4, 0, 2)", "sigma": "gamma(2, 1)"})
    assert make_program(other).code == planned("sufficient statistics").code


@pytest.mark.parametrize(("terms", "is_built_in"), [("1 + x", False), ("1 + x + t + se + w + y2", True)])
def test_stan_places_small_and_large_joint_blocks_as_numpy_does(terms, is_built_in):
    program = make_program(model_of(grouped_table(groups=11), f"y ~ x + ({terms} | g)"))
    z = np.random.default_rng(0).normal(size=(3, program.geometry.size))
    assert ("cholesky_decompose" in program.code) == is_built_in
    assert log_prob(program.code, program.data, {"z": z})[0] == pytest.approx(
        program.log_density(z), abs=1e-6
    )


def test_averaged_derivatives_bring_skewed_levels_nearer_to_a_standard_normal(monkeypatch):
    model = model_of(grouped_table(groups=150, per_group=4, sd=3), "yes ~ x + (1 | g)", family="bernoulli")

    def departure():
        program = fitted_program(model, None)  # without the map for clusters, which would hide the gain
        z = np.random.default_rng(0).normal(size=(500, program.geometry.size))
        return np.std(program.log_density(z) + 0.5 * (z**2).sum(axis=1))

    averaged = departure()
    monkeypatch.setattr(laplace, "_MOST_AVERAGINGS", 0)
    assert averaged < 0.8 * departure()
