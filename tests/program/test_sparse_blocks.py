"""The fast path and the readable program for maps, pedigrees and trees."""

import numpy as np
import pandas as pd
import pytest
from scipy import linalg, stats

from bglm_cli.engine.stan_program import log_prob
from bglm_cli.fitting.plain import PlainProgram
from bglm_cli.model.readable import ReadableProgram
from bglm_cli.program.coordinates import level_basis
from bglm_cli.program.modes import find_modes, make_program
from bglm_cli.program.plan import noncentred_program, restore_program
from bglm_cli.terms.blocks import decorrelate_levels
from bglm_cli.terms.parameters import State
from tests.families.programs import unoptimised
from tests.model.test_readable import somewhere
from tests.models import grouped_table, model_of
from tests.program.test_densities import Given
from tests.terms.test_related import PEDIGREE, TABULAR

CAR = 'car("@/map.csv", gr = area, type = "{}")'.format
MRF, ANIMAL = 's(area, bs = "mrf", xt = list(nb = "@/map.csv"))', 'gr(id, cov = "@/pedigree.csv")'
CASES = {
    "bym2": f"count ~ x + {CAR('bym2')}",
    "escar beside groups": f"count ~ x + (1 | h) + {CAR('escar')}",
    "mrf": f"count ~ x + {MRF}",
    "slopes": f"count ~ x + (1 + x | {ANIMAL})",
    "Gaussian bym2": f"y ~ x + {CAR('bym2')}",
    "rotated map": f"y ~ x + {CAR('icar')}",
    "rotated pedigree": f"y | weights(w) ~ x + (1 | {ANIMAL})",
    "rotated matrix": 'y | weights(w) ~ x + (1 | gr(id, cov = "@/matrix.csv"))',
}


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    """Models on a map of a 6 by 6 grid, a chain of three and an island; and on a pedigree."""
    folder, table = tmp_path_factory.mktemp("related"), grouped_table(groups=40, per_group=3, items=4, sd=0.5)
    edges = [(k, k + 1) for k in range(36) if k % 6 < 5] + [(k, k + 6) for k in range(30)]
    pd.DataFrame([*edges, (36, 37), (37, 38)], columns=["from", "to"]).to_csv(folder / "map.csv", index=False)
    PEDIGREE.to_csv(folder / "pedigree.csv", index=False)
    pd.DataFrame(TABULAR[1:, 1:], PEDIGREE.id, PEDIGREE.id).to_csv(folder / "matrix.csv")
    area = np.arange(120) // 3
    table = table.assign(
        area=area, id=area + 21, elder=area // 2 + 1, count=table["count"] + area // 8, y=table.y + area / 10
    )

    def model(*formulas, **spec):
        families = ["poisson" if formula.startswith("count") else "gaussian" for formula in formulas]
        texts = [formula.replace("@", str(folder)) for formula in formulas]
        return model_of(table.assign(count2=table["count"][::-1].to_numpy()), texts, family=families, **spec)

    return model


@pytest.fixture(autouse=True)
def with_stages(monkeypatch):
    monkeypatch.setattr(level_basis, "_WHOLE", 10)


@pytest.mark.parametrize(("name", "path"), [*((name, "fast") for name in CASES), ("bym2", "plain")])
def test_the_density_is_the_models_times_the_jacobian(build, name, path):
    """Each constraint leaves one coordinate that moves nothing, and is standard normal."""
    mode = find_modes(build(CASES[name]), path).modes[0]
    program, model, size = mode.program, mode.program.model, mode.program.geometry.size
    point = 0.7 * np.random.default_rng(0).normal(size=size + model.n_effects - program.n_sampled_effects)
    assert mode.path == path and (len(point) > size) == name.startswith(("rotated", "Gaussian"))

    def state_at(point):
        return next(program.states(point[None, :size], Given(point[size:])))[1]

    def flat(point):
        return np.append((state := state_at(point)).values, decorrelate_levels(model.blocks, state.effects))

    jacobian = (
        np.array([flat(point + step) - flat(point - step) for step in 1e-5 * np.eye(len(point))]) / 2e-5
    )
    is_spare = np.abs(jacobian).max(axis=1) < 1e-8
    assert is_spare.sum() == sum(block.covariance.constraints.shape[1] for block in model.blocks)
    sampled = program.log_density(point[None, :size])[0] + stats.norm.logpdf(point[size:]).sum()
    sampled -= stats.norm.logpdf(point[is_spare]).sum()
    log_volume = np.log(linalg.svdvals(jacobian[~is_spare])).sum()
    assert sampled == pytest.approx(program.log_joint(state_at(point))[0] + log_volume, abs=1e-4)
    restored = restore_program(model, path, program.geometry.to_arrays())
    assert restored.log_density(point[None, :size]) == pytest.approx(program.log_density(point[None, :size]))


@pytest.mark.parametrize("name", ["bym2", "mrf", "Gaussian bym2"])
def test_the_sampler_sees_about_a_standard_normal(build, name):
    program = make_program(build(CASES[name]))
    size = program.geometry.size
    z = 0.5 * np.random.default_rng(0).normal(size=(3 * size, size))
    slopes = [program.log_density(z + step) - program.log_density(z - step) for step in 0.01 * np.eye(size)]
    curvature = -np.linalg.lstsq(np.column_stack([z, z[:, 0] ** 0]), np.transpose(slopes) / 0.02)[0][:size]
    widths = np.linalg.eigvalsh((curvature + curvature.T) / 2) ** -0.5
    assert widths.min() > 0.5 and widths.max() < 2.5


def test_the_intercept_narrows_with_the_independent_half_of_a_bym2_effect(build):
    """Under precise counts nothing else blurs it, and a fixed scale would leave a funnel."""
    program = make_program(build(CASES["bym2"].replace("count ~ x", "count * 1000 + 1000 ~ 1")))
    geometry, step = program.geometry, 0.01 * np.eye(program.geometry.size)[0]
    for z in (-1.5, 1.5):
        point = z * np.eye(geometry.size)[geometry.n_scalars - 1]
        bend = program.log_density(np.array([point - step, point, point + step])) @ [-1, 2, -1] / 1e-4
        assert 0.5 < bend < 2


def test_a_known_matrix_of_moderate_size_takes_no_dense_factor_at_each_step(build):
    assert make_program(build('count ~ (1 | gr(id, cov = "@/matrix.csv"))')).geometry.n_joint_blocks == 0


def test_a_gaussian_model_of_related_levels_is_a_multivariate_normal(build):
    """It samples only its parameters, whether the file is a pedigree or that pedigree's matrix."""
    for name in ("pedigree", "matrix"):
        program = make_program(build(f'y ~ x + (1 | gr(id, cov = "@/{name}.csv"))'))
        values, frame = program.centre.values, program.model.dataset.frame
        named = dict(zip((each.name for each in program.model.parameters), values[0], strict=True))
        ids = frame.id.astype(int)
        covariance = named["sd_id__Intercept"] ** 2 * TABULAR[np.ix_(ids, ids)] + named[
            "sigma"
        ] ** 2 * np.eye(120)
        columns = program.model.rows.predictors["mu"]
        mean = columns.matrix @ values[0, columns.coefficients]
        found = program.evaluation.log_likelihood(State(values, np.zeros((1, 0))))[0]
        assert found == pytest.approx(stats.multivariate_normal(mean, covariance).logpdf(frame.y))
        assert program.geometry.size == 4 and program.code == make_program(build("y ~ (1 | g)")).code


@pytest.fixture(scope="module")
def every_kind(build):
    slopes = '(1 + x | gr(elder, cov = "@/pedigree.csv"))'
    formulas = f"count2 ~ {CAR('escar')} + {slopes}", f"y ~ {MRF}", CASES["bym2"]
    return build(*formulas, rescor=False)


def test_stan_agrees_with_numpy_on_the_fast_path(every_kind):
    program = make_program(every_kind)
    assert (
        program.geometry.placings[-1].follower_precision and len(program.geometry.placings[0].basis.ends) > 1
    )
    z = 0.7 * np.random.default_rng(0).normal(size=(3, program.geometry.size))
    with unoptimised():
        found, _ = log_prob(program.code, program.data, {"z": z})
    assert found == pytest.approx(program.log_density(z), abs=1e-6)


def test_stan_agrees_with_numpy_on_the_readable_program(every_kind):
    program, rng = ReadableProgram(every_kind), np.random.default_rng(0)
    parameters = program.parameters(somewhere(every_kind))
    parameters |= {
        name: rng.normal(size=own.shape) for name, own in parameters.items() if name.startswith("z_")
    }
    with unoptimised():
        found, _ = log_prob(program.code, program.data, parameters, False)
    assert found == pytest.approx(program.log_density(parameters), abs=1e-6)


@pytest.mark.parametrize("name", ["bym2", "escar beside groups", "mrf"])
def test_the_readable_programs_effects_have_a_density_that_integrates_to_one(build, name):
    model = build(CASES[name])
    values, block = somewhere(model).values, next(b for b in model.blocks if b.covariance.is_sparse)
    steps = np.vstack([np.zeros(40), (np.eye(40)[:, None] + np.eye(40)).reshape(-1, 40), np.eye(40)])
    found = block.covariance.standard_log_density(values.repeat(len(steps), 0), steps[:, None])
    precision = found[-40:, None] + found[-40:] - found[1:-40].reshape(40, 40) - found[0]
    assert found[0] == pytest.approx(0.5 * np.linalg.slogdet(precision / (2 * np.pi))[1])


def test_draws_of_the_readable_program_map_back_to_their_coordinates(every_kind):
    plain = PlainProgram(noncentred_program(every_kind, "plain")[0])
    z = np.random.default_rng(0).normal(size=(2, plain.program.geometry.size))
    n_spare = sum(block.covariance.constraints.shape[1] for block in every_kind.blocks)
    assert (np.abs(plain.coordinates(plain.parameters(z)) - z) > 1e-6).sum() == 2 * n_spare
