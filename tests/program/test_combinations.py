"""The sampler's shortcuts in combination. Whichever a model takes, its density must stay the model's own."""

from functools import cache

import numpy as np
import pytest
from scipy import linalg, stats

from bglm_cli.analysis.comparison.folds import restricted_to
from bglm_cli.engine.settings import Resources
from bglm_cli.fitting.pooling import ModeSampler
from bglm_cli.model.model import Constraint
from bglm_cli.posterior.partition import coordinates
from bglm_cli.program.coordinates.noncentred import constraint_weights
from bglm_cli.program.coordinates.student import log_density_of_weights, weights_at
from bglm_cli.program.coordinates.warp import warp
from bglm_cli.program.latents import n_missing
from bglm_cli.program.modes import find_modes
from bglm_cli.program.plan import noncentred_program, restore_program
from bglm_cli.program.tuning import clusters
from bglm_cli.program.tuning.relearn import relearned
from bglm_cli.terms.blocks import decorrelate_levels
from bglm_cli.terms.shrinkage import R2D2
from tests.models import grouped_table, model_of


def _table():
    """The 36 levels of g lie within the 12 of room, and those within the 3 of school."""
    table, rng = grouped_table(groups=36, per_group=3, items=4, sd=1.5), np.random.default_rng(3)
    row = table.index
    table = table.assign(room=row // 9, school=row // 36, arm=row // 9 % 2, other=rng.permutation(table.g))
    table["side"] = table.h.isin(["h0", "h1"])
    table["y"] += rng.normal(size=12)[table.room]
    table["age"], table["time"] = 10 + table.t + table.w, rng.exponential(np.exp(table.y / 2))
    return table.assign(gappy=table.x.mask(row % 11 == 3), holed=table.y.mask(row % 13 == 3), error=0.4)


TABLE = _table()
NESTED, SHARED = "(1 | school) + (1 | room) + (1 | g)", {"b": "R2D2(main = TRUE)", "sd": "R2D2()"}
HELD = {"b_x": {"prior": "normal(0, 1)", "lb": 0}, "b_t": "constant(0.3)", "sd_room": "constant(0.7)"}
HORSESHOE, APART, BINARY = {"priors": {"b": "horseshoe()"}}, {"rescor": False}, {"family": "bernoulli"}
IMPUTED, COX = "gappy | mi() ~ t", "time | cens(yes) + bhaz(gr = arm)"
CASES = {  # with the shortcuts that each is there to meet
    "nested, weighted, held": (f"y | weights(w) ~ x + t + {NESTED}", {"priors": HELD}, "integrated widening"),
    "nested, by rows, null": ("y | se(se, sigma = TRUE) ~ x + t + (1 | room) + (1 | g)", {}, "transport"),
    "nested, known errors, null": (f"y | se(se) ~ x + t + {NESTED}", {}, "integrated"),
    "nested, uncentred": ("y ~ x + (1 + age | room) + (1 + age | g)", {}, "integrated widening totals"),
    "nested in strata": ("y ~ x + (1 | gr(room, by = arm)) + (1 | g)", {}, "integrated"),
    "few levels in strata": ("y ~ x + (1 | gr(h, by = side))", {}, ""),
    "nested in Student": ("y ~ x + (1 | gr(room, dist = 'student')) + (1 | g)", {}, "integrated scores"),
    "nested, smooth": ("y ~ s(x, k = 4) + (1 | room) + (1 + t | gr(g, by = arm))", {}, "integrated"),
    "nested, R2D2": (f"y ~ x + t + {NESTED}", {"priors": SHARED}, "integrated shrunken"),
    "memberships, horseshoe": ("y ~ x + t + (1 | mm(g, other))", HORSESHOE, "integrated shrunken"),
    "process, uncentred": ("y ~ gp(x, k = 5) + (1 + age | g)", {}, "integrated bends"),
    "exact process, horseshoe": ("y ~ t + w + gp(x, cov = 'exponential')", HORSESHOE, "integrated shrunken"),
    "known errors, basis": ("y | se(se) ~ x + (1 | h)", {}, "joint_spectrum"),
    "basis, horseshoe": ("yes ~ x + t + (1 | h) + (1 | g)", BINARY | HORSESHOE, "joint_spectrum shrunken"),
    "Student, horseshoe": ("y ~ x + t + (1 | gr(room, dist = 'student'))", HORSESHOE, "scores shrunken"),
    "clusters, uncentred": ("yes | weights(w) ~ x + (1 | h) + (1 + age | g)", BINARY, "transport"),
    "clusters, held": ("yes ~ x + t + (1 | room) + (1 | g)", BINARY | {"priors": HELD}, "transport"),
    "clusters, null": ("count ~ x + t + (1 | g)", {"family": "zero_inflated_poisson"}, "transport"),
    "clusters, two responses": (
        ["yes ~ x + (1 | p | g)", "rating ~ (1 | p | g)"],
        {"family": ["bernoulli", "cumulative"]},
        "transport",
    ),
    "frailties": (f"{COX} ~ x + arm + (1 | g)", {"family": "cox"}, "baselines transport"),
    "frailties, null": (f"{COX} ~ x + t + (1 | h)", {"family": "cox"}, "baselines joint_spectrum"),
    "missing, Cox": (
        [f"{COX} ~ mi(gappy) + arm", IMPUTED],
        {"family": ["cox", "gaussian"]},
        "baselines",
    ),
    "missing, basis": (
        ["yes ~ mi(gappy) + (1 | h)", IMPUTED],
        {"family": ["bernoulli", "gaussian"]},
        "joint_spectrum",
    ),
    "missing, uncentred, null": (
        ["holed | mi() ~ mi(gappy) + t + (1 + age | room)", IMPUTED],
        APART,
        "integrated",
    ),
    "missing, Student": (
        ["y | se(se, sigma = TRUE) ~ mi(gappy) + (1 | gr(room, dist = 'student'))", IMPUTED],
        APART,
        "integrated",
    ),
    "missing, correlated": (
        ["holed | mi() ~ x + (1 | p | h)", "y2 ~ (1 | p | h)", "sigma ~ t"],
        {"rescor": True},
        "integrated",
    ),
    "missing, horseshoe": (["y ~ mi(gappy) + t + w", IMPUTED], APART | HORSESHOE, "integrated"),
    "missing and noisy": (["y ~ mi(gappy) + me(y2, error) + (1 | h)", IMPUTED], APART, "integrated"),
    "noisy, null": ("y ~ x + t + me(y2, error) + (1 | room)", {}, "integrated"),
    "noisy times missing": (["y ~ mi(gappy):me(y2, error)", IMPUTED], APART, ""),
}


@cache
def planned(name):
    """Clusters get their map however little it gains. A null model holds the sum of its first two slopes."""
    formula, spec, _ = CASES[name]
    model = model_of(TABLE, formula, **spec)
    if name.endswith("null"):
        slopes = [i for i, each in enumerate(model.parameters) if each.name.endswith(("_x", "_t"))]
        model = model.constrained(Constraint(dict(zip(slopes, (1.0, -2.0), strict=True)), 0.2))
    with pytest.MonkeyPatch.context() as patch:
        misfits = iter([(9, 9), (0, 0), (0, 0)])
        patch.setattr(clusters, "_misfit", lambda *_: next(misfits))
        return find_modes(model, "fast").modes[0].program


def shortcuts(program):
    geometry = program.geometry
    found = {name: len(getattr(geometry, name)) for name in ("totals", "bends", "scores", "joint_spectrum")}
    found |= {name: getattr(geometry, name) for name in ("transport", "shrunken")}
    found |= {"widening": len(geometry.widening.into), "baselines": len(geometry.baselines.rates)}
    return {name for name, own in (found | {"integrated": is_drawn(program).any()}).items() if own}


def is_drawn(program):
    """(P + U,) the missing values and effects that are integrated out."""
    count, rotation = n_missing(program.model), program.geometry.rotation
    missing = (np.diff(rotation.indptr) == 0) & (np.arange(rotation.shape[0]) < count)
    effects = np.arange(program.model.n_effects) >= program.n_sampled_effects
    return np.append(missing & program.space.is_sampled, effects)


def spare(program, z, state):
    """The (S, n) coordinates that z holds beyond the model's own, and their (S,) log density."""
    geometry, model = program.geometry, program.model
    own, total = [z[:, :0]], np.zeros(len(z))
    scores, scales = np.hsplit(z[:, geometry.n_scalars :], [len(geometry.scores)])
    if len(geometry.scores):
        own.append(weights_at(model.blocks, state.values, geometry.scores + scores)[0])
        total += log_density_of_weights(model.blocks, state, own[-1])
    if (placing := geometry.shrunken) and isinstance(prior := model.shrinkages[0], R2D2):
        logs = warp(scales[:, : len(placing.warps)], placing.warps)[0]
        own.append(np.exp(logs + placing.shears * logs[:, placing.guides])[:, :-1].sum(axis=1, keepdims=True))
        total += stats.gamma.logpdf(own[-1][:, 0], sum(prior.shares.concentrations))
    return np.hstack(own), total


def assert_has_its_jacobian(program, z):
    """Under constraints, the volume is that of the parameters along them and of the sums across them."""
    model, steps = program.model, 1e-5 * np.eye(z.shape[1])
    points = np.vstack([z, z + steps, z - steps])
    state, log_jacobian = program.geometry.place(points, program.space, model.blocks)
    coordinates, log_density = spare(program, points, state)
    flat = np.hstack([state.values[:, program.space.is_sampled], state.effects, coordinates])
    up, down = np.split(flat[1:], 2)
    log_volume = np.log(linalg.svdvals((up - down) / 2e-5)).sum()
    if model.constraints:
        assert state.values @ constraint_weights(model).T == pytest.approx(model.constraints[0].value)
        log_volume -= np.log(np.linalg.norm(constraint_weights(model)))
    assert log_jacobian[0] == pytest.approx(log_volume + log_density[0], abs=1e-4)


class UnitNormals:
    """Stands in for a generator. The first of S draws gets zeros, and each later one a single 1."""

    def __init__(self, count):
        self.count, self.used = count, 0

    def standard_normal(self, shape):
        size = int(np.prod(shape)) // self.count
        white, self.used = np.eye(self.count, size, -1 - self.used), self.used + size
        return white if shape[0] == self.count else white.T


def assert_has_the_joint_density(program, z):
    """The density of z, times that of what is drawn given z, against the plain path's on every row."""
    model, drawn, count = program.model, is_drawn(program), 2 * is_drawn(program).sum() + 1
    ((_, state),) = program.states(z.repeat(count, axis=0), UnitNormals(count))
    flat = np.hstack([state.values, state.effects])[:, drawn]
    conditional = np.zeros(count)
    if drawn.any():
        root = flat[1:] - flat[0]
        conditional = stats.multivariate_normal.logpdf(flat, flat[0], root.T @ root)
    joint = model.prior.log_density(state.values)
    joint += model.log_likelihood(state.values, model.rows.linear(state), model.rows).sum(axis=1)
    joint += sum(each.log_density(state) for each in model.measurements)
    effects = decorrelate_levels(model.blocks, state.effects)
    joint += sum(block.log_density(state.values, effects) for block in model.blocks)
    marginal = program.log_density(z) - program.geometry.place(z, program.space, model.blocks)[1]
    assert marginal + conditional == pytest.approx(joint, abs=1e-5)


@pytest.mark.parametrize("name", CASES)
def test_the_density_is_the_models_when_fitted_relearned_saved_and_restored_on_fewer_rows(name):
    program, rng = planned(name), np.random.default_rng(0)
    assert shortcuts(program) >= set(CASES[name][2].split())
    model, size = program.model, program.geometry.size
    draws = np.expm1(rng.normal(size=(400, size)) / 3) * rng.uniform(1, 5, size)
    draws[:, 0] += draws[:, 1]
    z = 0.7 * rng.normal(size=(1, size))
    assert_has_its_jacobian(program, z)
    assert_has_the_joint_density(program, z)
    assert noncentred_program(model, "rough")[0].code

    learned, moved = relearned(program, draws, 400, z)
    arrays = learned.geometry.to_arrays()
    restored = restore_program(model, "fast", arrays)
    assert restored.log_density(moved) == learned.log_density(moved) and restored.code == program.code
    assert_has_its_jacobian(restored, moved)
    fewer = restricted_to(model, np.flatnonzero((TABLE.room != 0) & (TABLE.g != "g20") & (TABLE.index != 80)))
    assert_has_the_joint_density(restore_program(fewer, "fast", arrays), moved)


def test_a_point_has_one_cell_whatever_missing_values_are_drawn_for_it():
    """Bridge sampling weighs a mode over z alone, and draws those values again."""
    table = grouped_table(groups=100).assign(gappy=lambda rows: rows.x.mask(rows.index >= 200))
    priors = {"bsp_y_migappy": "0.5 * normal(0.45, 0.01) + 0.5 * normal(0.45, 0.3)"}
    model = model_of(table, ["y ~ mi(gappy)", IMPUTED], priors=priors, **APART)
    search, rng = find_modes(model, "fast"), np.random.default_rng(0)

    def states(program, z):
        return next(program.states(z, rng))[1]

    programs = [mode.program for mode in search.modes]
    z = rng.normal(size=(500, programs[0].geometry.size))
    sampler = ModeSampler(model, search, model.spec.sampler, Resources(), ())
    vars(sampler)["_pilot_points"] = [coordinates(model, states(each, z), 0) for each in programs]
    first, again = (sampler._partition.cell_of_state(model, states(programs[0], z)) for _ in range(2))
    assert len(programs) == 2 and len(set(first)) == 2 and (first != again).mean() == 0
