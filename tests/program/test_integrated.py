"""Effects that are integrated out of a Gaussian model, against dense multivariate normals."""

import numpy as np
import pandas as pd
import pytest
from scipy import linalg, stats

from bglm_cli.engine.stan_program import log_prob
from bglm_cli.program.likelihoods import spectrum
from bglm_cli.program.modes import make_program
from bglm_cli.program.plan import restore_program
from bglm_cli.program.tuning import elimination
from bglm_cli.terms.parameters import State
from tests.models import model_of


def schools(count=6, seed=0, keep=0.85):
    """Three classes in each school, four pupils in each class, and three visits, of which some are missed."""
    rng, row = np.random.default_rng(seed), np.arange(36 * count)
    table = pd.DataFrame({"school": row // 36, "room": row // 12, "pupil": row // 3, "t": row % 3})
    table["teacher"] = np.where(rng.random(len(row)) < 0.9, table.room, table.room[::-1]) * 3 + table.t
    table["district"], table["other"] = table.teacher // 9, rng.integers(3 * count, size=len(row))
    table["size"] = rng.normal(size=9 * count)[table.teacher]
    table["x"], table["w"] = rng.normal(size=len(row)), rng.choice([0.5, 1, 2], len(row))
    table["arm"], table["rater"] = table.pupil % 2, rng.integers(4, size=len(row))
    effects = (rng.normal(size=len(row))[table[name]] for name in ("school", "room", "pupil", "teacher"))
    table["y"] = sum(effects) + 0.5 * table.x + rng.normal(size=len(row))
    return table[rng.random(len(row)) < keep].reset_index(drop=True)


TABLE = schools()
CASES = {  # with the number of blocks that are sampled
    "one factor": ("y ~ x + (1 + t | pupil)", 0),
    "three nested": ("y ~ x + (1 | school) + (1 | room) + (1 | pupil)", 0),
    "nested slopes": ("y | weights(w) ~ x + (1 + x | school) + (0 + t | room) + (1 + t | pupil)", 0),
    "known errors": ("y | se(w) ~ 0 + (1 | room) + (1 | pupil)", 0),
    "nested and crossed": ("y ~ x + (1 | rater) + (1 + t | room) + (1 | pupil)", 1),
    "crossed": ("y ~ size + t + (1 + t | district) + (1 | teacher) + (1 + t | pupil)", 2),
    "memberships": ("y ~ x + (1 | mm(room, other))", 0),
    "strata": ("y ~ x + (1 | room) + (1 + t | gr(pupil, by = arm))", 0),
}


@pytest.fixture(scope="module")
def programs():
    return {name: make_program(model_of(TABLE, formula)) for name, (formula, _) in CASES.items()}


def somewhere(program, spread=1.0):
    z = spread * np.random.default_rng(1).normal(size=(1, program.geometry.size))
    return program.geometry.place(z, program.space, program.model.blocks)[0]


def dense_form(program, state):
    """The log likelihood, and the mean and covariance of the integrated effects, from the rows."""
    model, values, n = program.model, state.values, state.effects.shape[1]
    (columns,), (outcome,) = model.rows.predictors.values(), model.rows.outcomes.values()
    (submodel,) = model.submodels
    form, loadings = (
        submodel.response.gaussian_form(outcome),
        columns.sparse_effects(model.n_effects).toarray(),
    )
    noise = (
        np.ones(len(columns)) * (values[0, submodel.scalars["sigma"]] if form.se is None else form.se) ** 2
    )
    weights = np.ones(len(columns)) if outcome.weights is None else outcome.weights
    residuals = form.y - columns.matrix @ values[0, columns.coefficients] - loadings[:, :n] @ state.effects[0]
    precisions = [
        each.covariance.precision_matrix(values).toarray() for each in model.blocks if each.start >= n
    ]
    across = np.linalg.solve(linalg.block_diag(*precisions), loadings[:, n:].T)
    total = loadings[:, n:] @ across + np.diag(noise / weights)
    powers = ((1 - weights) * np.log(2 * np.pi * noise) - np.log(weights)).sum() / 2
    posterior = linalg.block_diag(*precisions) + loadings[:, n:].T * (weights / noise) @ loadings[:, n:]
    density = stats.multivariate_normal(cov=stats.Covariance.from_cholesky(np.linalg.cholesky(total)))
    return (
        density.logpdf(residuals) + powers,
        across @ np.linalg.solve(total, residuals),
        np.linalg.inv(posterior),
    )


def assert_is_exact(program, state):
    """Draws are linear in their normals, so unit vectors give their mean and covariance without noise."""
    gaussian, (density, mean, covariance) = program.evaluation, dense_form(program, state)
    assert gaussian.log_likelihood(state)[0] == pytest.approx(density, abs=1e-5)
    white = np.eye(gaussian.levels.n_normals + 1)[:, 1:]
    values, x = (each.repeat(len(white), 0) for each in (state.values, gaussian.deviations(state)))
    drawn = gaussian.levels.draw(values, gaussian.sigma(values), x, white)
    sds = np.sqrt(covariance.diagonal())
    root = (drawn[1:] - drawn[0]) / sds
    np.testing.assert_allclose(drawn[0] / sds, mean / sds, atol=1e-4)
    np.testing.assert_allclose(root.T @ root, covariance / np.outer(sds, sds), atol=1e-5)


@pytest.mark.parametrize("name", CASES)
def test_the_likelihood_and_the_drawn_effects_are_those_of_a_multivariate_normal(programs, name):
    program = programs[name]
    assert program.geometry.n_blocks == CASES[name][1]
    assert_is_exact(program, somewhere(program))


@pytest.mark.parametrize("name", CASES)
def test_a_saved_geometry_serves_rows_that_leave_some_levels_empty(programs, name):
    program = programs[name]
    fewer = program.model.on_rows(
        np.flatnonzero((TABLE.school != 2) & (TABLE.room != 1) & (TABLE.pupil != 50))
    )
    restored = restore_program(fewer, "fast", program.geometry.to_arrays())
    assert somewhere(restored).values == pytest.approx(somewhere(program).values)
    assert_is_exact(restored, somewhere(restored))


@pytest.mark.parametrize("name", [name for name in CASES if name != "strata"])
def test_stan_agrees_with_numpy_in_one_program(programs, name):
    program = programs[name]
    z = np.random.default_rng(0).normal(size=(2, program.geometry.size))
    assert program.code == programs["one factor"].code
    assert log_prob(program.code, program.data, {"z": z})[0] == pytest.approx(
        program.log_density(z), abs=1e-6
    )


def test_one_stray_row_ends_the_nesting():
    table = TABLE.assign(school=np.where(TABLE.index == 0, 3, TABLE.school))
    program = make_program(model_of(table, CASES["three nested"][0]))
    assert program.geometry.n_blocks == 1
    assert_is_exact(program, somewhere(program))


def test_more_pupils_in_each_class_cost_a_gradient_nothing():
    def work(table):
        return make_program(model_of(table, "y ~ x + (1 | school) + (1 | pupil)")).work

    few, many = (schools(count, keep=1) for count in (6, 60))
    assert work(many.assign(school=many.school % 6)) == work(few)


def test_a_class_and_its_district_reach_the_pupils_through_their_teacher(programs):
    gaussian = programs["crossed"].evaluation
    assert gaussian.integrated.tiers[0].cross.nnz < 0.7 * gaussian.levels.tiers[0].cross.nnz


def test_an_intercept_over_few_schools_leaves_no_funnel(programs):
    program = programs["three nested"]
    names, steps = [each.name for each in program.model.parameters], np.eye(program.geometry.size)
    sd, intercept = (
        steps[abs(program.geometry.rotation[[names.index(name)]]).argmax()]
        for name in ("sd_school__Intercept", names[0])
    )
    for z in (-2, 2):
        bend = program.log_density(z * sd + np.outer([-0.1, 0, 0.1], intercept)) @ [-1, 2, -1] / 0.01
        assert 0.7 < bend < 1.4


def random_tree(count, rng):
    """Its branches span eight orders of magnitude."""
    nodes = [f"{tip}" for tip in range(count)]
    while len(nodes) > 1:
        pair = [nodes.pop(rng.integers(len(nodes))) for _ in range(2)]
        nodes.append("(" + ",".join(f"{node}:{np.exp(-18 * rng.random() ** 4):.12f}" for node in pair) + ")")
    return nodes[0] + ";"


def random_pedigree(count, rng):
    """Generations of 30, with inbreeding."""
    generation = np.arange(count) // 30
    sire, dam = (30 * (generation - 1) + rng.integers(*span, count) + 1 for span in ((0, 10), (10, 30)))
    family = {"id": np.arange(count) + 1, "sire": sire * (generation > 0), "dam": dam * (generation > 0)}
    return pd.DataFrame(family).to_csv(index=False)


@pytest.mark.parametrize("text", [random_tree, random_pedigree])
@pytest.mark.parametrize("more", ["", " + (1 | rater)"])
def test_a_large_tree_or_pedigree_is_exact_at_any_heritability(tmp_path, monkeypatch, text, more):
    monkeypatch.setattr(spectrum, "_LEAST_LEVELS", 50)
    rng = np.random.default_rng(2)
    (tmp_path / "related.txt").write_text(text(210, rng))
    table = TABLE.assign(id=rng.integers(40, 210, len(TABLE)))
    model = model_of(table, f'y | weights(w) ~ x + (1 | gr(id, cov = "{tmp_path}/related.txt")){more}')
    program, (sd,) = make_program(model), model.blocks[-1].sds
    assert isinstance(program.evaluation.levels, spectrum.Inherited)
    state = somewhere(program)
    for ratio in (1e-4, 0.03, 0.7, 5, 300):
        state.values[0, sd] = ratio * program.evaluation.sigma(state.values)[0]
        assert_is_exact(program, state)

    gaussian, values = program.evaluation, state.values.repeat(3, 0)
    values[:, sd] = 0.01, 1, 10  # which one factor must serve together
    x = gaussian.deviations(State(values, state.effects.repeat(3, 0)))
    means = gaussian.levels.draw(values, gaussian.sigma(values), x, np.zeros((3, gaussian.levels.n_normals)))
    for own, found in zip(values, means, strict=True):
        truth = dense_form(program, State(own[None], state.effects))[1]
        np.testing.assert_allclose(found, truth, atol=1e-5 * np.abs(truth).max())


@pytest.mark.parametrize("terms", ["(1 | room) + (1 + t | pupil)", "(1 | school) + (1 | room) + (1 | pupil)"])
def test_like_schools_and_classes_are_pooled_with_all_that_they_hold(terms):
    table = schools(60, keep=1).query("t == 0 or school % 20 > 0")
    table = table[table.pupil % 4 < 2].assign(x=lambda rows: rows.x + rows.y)
    program = make_program(model_of(table, f"y ~ x + {terms}"))
    gaussian, state = program.evaluation, somewhere(program)
    assert len(gaussian.integrated.tiers[-1].pattern) < len(gaussian.levels.tiers[-1].pattern) / 2
    assert gaussian.log_likelihood(state)[0] == pytest.approx(dense_form(program, state)[0], abs=1e-6)


def test_a_large_crossed_factor_needs_no_dense_matrix(programs, monkeypatch):
    dense = programs["crossed"]
    monkeypatch.setattr(elimination, "_LEAST_ITERATED", 40)
    monkeypatch.setattr(elimination, "_MOST_DENSE", 40)
    iterated = make_program(dense.model)
    z = np.random.default_rng(0).normal(size=(400, dense.geometry.size))
    departures = [each.log_density(z) + 0.5 * (z**2).sum(axis=1) for each in (dense, iterated)]
    assert iterated.geometry.centre == pytest.approx(dense.geometry.centre, abs=1e-3)
    assert np.median(departures[1]) == pytest.approx(np.median(departures[0]), abs=0.3)
