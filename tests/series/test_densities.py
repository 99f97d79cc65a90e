"""Residual structures against dense multivariate densities, and Stan against NumPy."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from bglm_cli.engine.stan_program import log_prob
from bglm_cli.errors import InputError
from bglm_cli.model.readable import ReadableProgram
from bglm_cli.posterior import prediction, series
from bglm_cli.posterior.prediction import row_blocks
from bglm_cli.program.evaluation import collapse
from bglm_cli.program.likelihoods.by_rows import ByRows
from bglm_cli.program.likelihoods.series import compress_series
from bglm_cli.program.modes import make_program
from bglm_cli.program.plan import noncentred_program
from bglm_cli.program.space import Space
from bglm_cli.terms.parameters import State
from tests.families.programs import sample_near, unoptimised
from tests.models import model_of, priors_of
from tests.series.truth import correlation, log_density, moments, named, panel, some_state

TABLE = panel()
COVARIANCES = [
    "ar(t, g, cov = TRUE)",
    "ma(t, g, cov = TRUE, step = 1)",
    "arma(t, g, cov = TRUE)",
    "arma(t, g, cov = TRUE, step = 1)",
    "cosy(t, g)",
    "unstr(t, g)",
]
LATENT = ["ar(t, g)", "arma(t, g)", "ma(t, g, cov = TRUE)", "arma(t, g, cov = TRUE, step = 1)", "cosy(t, g)"]


def pointwise(model, state, **keywords):
    return np.hstack([block.log_likelihood() for block in row_blocks(model, state, **keywords)])


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(prediction, "BLOCK_CELLS", 6)
    monkeypatch.setattr(series, "_CELLS", 20)
    monkeypatch.setattr(series, "_MOST_IN_MEMORY", 30)


@pytest.mark.parametrize("term", COVARIANCES)
@pytest.mark.parametrize(("family", "left"), [("gaussian", "y"), ("student", "y | se(se, sigma = TRUE)")])
def test_joint_and_conditional_densities(term, family, left, small_blocks):
    model = model_of(TABLE, [f"{left} ~ x + {term}", "sigma ~ x"], family=family)
    state, everything = some_state(model), np.ones(len(TABLE), bool)
    earlier, others = pointwise(model, state), pointwise(model, state, given="others")
    for draw in range(2):
        found = named(model, state, draw)
        given = TABLE, *moments(left + term, TABLE, found), found.get("nu")
        whole = log_density(*given, everything)
        assert earlier[draw].sum() == pytest.approx(whole, abs=1e-9)
        for row in (0, 7, 20, int(np.flatnonzero(TABLE.g == 1)[0])):
            rest = np.arange(len(TABLE)) != row
            assert others[draw, row] == pytest.approx(whole - log_density(*given, rest), abs=1e-9)
            without = pointwise(model.on_rows(np.flatnonzero(rest)), state)[draw].sum()
            assert without == pytest.approx(log_density(*given, rest), abs=1e-9)


@pytest.mark.parametrize("term", ["ar(t, g, p = 2)", "ma(t, g, q = 2)", "arma(t, g, 2, 3)", "arma(t, g)"])
@pytest.mark.parametrize("table", [TABLE, TABLE.sort_values(["g", "t"])], ids=["shuffled", "sorted"])
def test_the_regression_form_starts_from_nothing(term, table, small_blocks):
    model = model_of(table, f"y ~ x + {term}")
    state, picked = some_state(model), np.array([3, 30, 11])
    whole = log_density(table, *moments(term, table, named(model, state)), None, np.ones(len(table), bool))
    direct = model.log_likelihood(state.values, model.rows.linear(state), model.rows)
    assert direct[0].sum() == pytest.approx(whole, abs=1e-9)
    np.testing.assert_allclose(pointwise(model, state), direct)
    for positions in (picked, np.sort(picked)):
        np.testing.assert_allclose(pointwise(model, state, positions=positions), direct[:, positions])


def test_an_overflow_stays_in_its_own_draw():
    table = pd.DataFrame({"y": np.random.default_rng(0).normal(size=800)})
    for formula, wild in (("y ~ ma()", 30.0), ("y ~ ar(cov = TRUE)", 1.0)):
        model = model_of(table, formula)
        state = some_state(model, 3)
        state.values[1, -1] = wild
        with np.errstate(all="ignore"):
            found = pointwise(model, state).sum(axis=1)
        assert not np.isfinite(found[1])
        np.testing.assert_allclose(found[::2], pointwise(model, state.take(slice(0, 3, 2))).sum(axis=1))


@pytest.mark.parametrize("term", ["unstr(t, g)", "arma(t, g, cov = TRUE)"])
def test_a_few_artificial_series_stand_for_many(term):
    table = panel(series=600, times=3).assign(y=lambda d: d.y + 1e6, base=lambda d: np.sin(d.g))
    model = model_of(table, [f"y ~ arm * t + base + offset(x) + {term}", "sigma ~ arm"])
    state, fewer = some_state(model), compress_series(model, collapse(model))
    state.values[:, model.rows.predictors["mu"].coefficients[0]] += 1e6
    assert len(fewer) < len(table) / 10
    expected = ByRows(model, model.rows).log_likelihood(state)
    np.testing.assert_allclose(ByRows(model, fewer).log_likelihood(state), expected, rtol=1e-8)


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        (["y ~ x + (1 + x | g) + (1 | t) + arma(t, g, cov = TRUE)", "sigma ~ x + (1 | g)"], "student"),
        (["y ~ x + unstr(t, g)", "sigma ~ x"], "gaussian"),
        ("y ~ x + (1 | g) + arma(t, g)", "gaussian"),
    ],
)
def test_the_gradient_that_finds_the_mode(formula, family):
    model = model_of(TABLE, formula, family=family)
    space, state, rows = Space(model.prior), some_state(model, 1), ByRows(model, collapse(model))
    theta, size = space.unconstrain(state.values)[0], len(model.parameters)
    others = np.setdiff1d(
        range(size), np.concatenate([c.coefficients for c in model.rows.predictors.values()])
    )
    point = np.append(theta, state.effects)
    up, down = (point + step * np.eye(len(point)) for step in (1e-5, -1e-5))
    up, down = (rows.log_likelihood(State(space.constrain(x[:, :size])[0], x[:, size:])) for x in (up, down))
    found = rows.expand(space, theta, state.effects[0], others).gradient
    np.testing.assert_allclose(found, (up - down) / 2e-5, rtol=0.01, atol=0.01)


@pytest.mark.parametrize("term", LATENT)
def test_latent_residuals_are_placed_at_their_conditional_normal(term):
    table, rng = TABLE.sort_values(["g", "t"]), np.random.default_rng(0)
    model = model_of(table, f"k ~ x + {term}", family="poisson")
    (block,), state, size = model.blocks, some_state(model, 1), len(table)
    found = named(model, state)
    prior = found["sderr"] ** 2 * correlation(term, table, found)
    expected = stats.multivariate_normal(cov=prior).logpdf(state.effects[0])
    assert block.log_density(state.values, state.effects)[0] == pytest.approx(expected)
    curvature, pull = rng.exponential(5, size), rng.normal(size=size)
    z = np.vstack([np.zeros(size), np.eye(size)])[:, None]
    placed, log_jacobian = block.covariance.place(
        state.values.repeat(size + 1, 0), curvature + 0 * z, pull + 0 * z, z
    )
    posterior, root = np.linalg.inv(np.linalg.inv(prior) + np.diag(curvature)), (placed[1:] - placed[0])[:, 0]
    np.testing.assert_allclose(placed[0, 0], posterior @ pull, atol=1e-12)
    np.testing.assert_allclose(root.T @ root, posterior, atol=1e-12)
    assert log_jacobian[0] == pytest.approx(np.linalg.slogdet(root)[1])


def test_a_non_linear_formula_takes_the_term_at_its_end():
    linear = model_of(TABLE, "y ~ 0 + x + cosy(t, g)")
    curved = model_of(
        TABLE, "bf(y ~ a * x, a ~ 1, nl = TRUE, autocor = ~cosy(t, g))", priors={"b_a": "normal(0, 1)"}
    )
    np.testing.assert_allclose(*(pointwise(each, some_state(linear)) for each in (linear, curved)))


@pytest.mark.parametrize(("term", "family"), [("ar", "gaussian"), ("ar", "poisson"), ("unstr", "poisson")])
def test_a_refit_has_a_readable_program_of_its_own_rows(term, family):
    model = model_of(TABLE, f"k ~ x + {term}(t, g)", family=family).on_rows(np.flatnonzero(TABLE.g > 2))
    data = ReadableProgram(model).data
    assert {len(data[name]) for name in data.keys() & {"row_before", "residual_number", "cell"}} == {
        data["N"]
    }


def test_names_and_default_priors_are_brmss():
    formulas = ["y ~ arma(t, g)", "y2 ~ unstr(t, g)", "k ~ cosy(t, g)", "k2 ~ ar(t, g)"]
    model = model_of(TABLE, formulas, family=["gaussian", "student", "poisson", "poisson"], rescor=False)
    expected = {"ar_y[1]": "flat", "ma_y[1]": "flat", "cortime_y2__1__2": "lkj(1)", "cosy_k": "uniform(0, 1)"}
    expected |= {"sderr_k": "student_t(3, 0, 2.5)", "ar_k2[1]": "uniform(-1, 1)"}
    assert expected.items() <= priors_of(model).items() and "err_k[1]" in model.effect_names


@pytest.mark.parametrize(
    ("formula", "words"),
    [
        ("y ~ ar(t, g, p = 2, cov = TRUE)", "one lag at most"),
        ("y ~ ar(t, g) + ma(t, g)", "write arma"),
        ("y ~ arma(t, g, 0, 0)", "no lags"),
        ("y ~ unstr(t)", "gr"),
        ("y ~ unstr(x, g)", "scheduled visit|at most|2 to"),
        ("y ~ ar(word, g)", "alphabetical"),
        ("y ~ ar(t, g, step = 1)", "cov = TRUE"),
        ("y ~ ar(t, g, cov = TRUE, step = 0.7)", "divides"),
        ("y | se(se) ~ cosy(t, g)", "sigma = TRUE"),
        ("y | se(se, sigma = TRUE) ~ ar(t, g)", "cov = TRUE"),
        ("y | weights(se) ~ cosy(t, g)", "weights"),
        (["y ~ 1", "sigma ~ ar(t, g)"], "no residuals"),
        (["y ~ cosy(t, g)", "y2 ~ 1"], "rescor: false"),
    ],
)
def test_refusals(formula, words):
    table = panel(series=12).assign(word=lambda d: "week " + (d.t * 3).astype(str))
    with pytest.raises(InputError) as caught:
        model_of(table, formula)
    assert pd.Series([f"{caught.value.problem} {caught.value.remedy}"]).str.contains(words).item()


def test_gaps_that_are_not_counted_get_a_warning_whose_remedy_works():
    (note,) = model_of(TABLE, "y ~ ar(t, g)").notes
    assert not model_of(TABLE, f"y ~ {note.rpartition('write ')[2].removesuffix('.')}").notes
    assert not model_of(TABLE, "y ~ cosy(t, g)").notes
    whole = panel(missing=0).sort_values(["g", "t"]).reset_index(drop=True)
    assert not model_of(whole, "y ~ ar(t, g)").notes and not model_of(whole, "y ~ ar(gr = g)").notes
    assert "left out" in model_of(whole.assign(y=whole.y.mask(whole.index == 2)), "y ~ ar(gr = g)").notes[0]


@pytest.fixture(scope="module")
def everything():
    """One model with a response of each form."""
    formulas = [
        "y | se(se, sigma = TRUE) ~ x + arma(t, g, cov = TRUE, step = 1)",
        "y2 | se(se, sigma = TRUE) ~ unstr(t, g)",
        "sigma ~ x",
        "y3 ~ x + arma(t, g, 2, 2)",
        "k ~ arma(t, g)",
        "k2 ~ ar(t, g, cov = TRUE, step = 1)",
    ]
    families = ["student", "gaussian", "gaussian", "poisson", "poisson"]
    return model_of(TABLE, formulas, family=families, rescor=False)


def test_the_fast_path_is_numpys(everything):
    program, rng = noncentred_program(everything, "rough")[0], np.random.default_rng(0)
    program.geometry.level_curvature[-2 * len(TABLE) :] = rng.exponential(size=2 * len(TABLE))
    program.geometry.linear_term[:] = rng.normal(size=len(program.geometry.linear_term))
    z = 0.5 * rng.standard_normal((3, program.geometry.size))
    with unoptimised():
        found, _ = log_prob(program.code, program.data, {"z": z}, False)
    assert found == pytest.approx(program.log_density(z), rel=1e-9)


@pytest.mark.parametrize(
    ("formula", "table"),
    [
        ("y ~ x + offset(se) + (1 + x | g) + ar(t, g, cov = TRUE, step = 1)", TABLE),
        ("y ~ x + (1 | g) + (1 | arm) + ar(t, g, cov = TRUE)", TABLE.assign(y=TABLE.y + 1e6)),
        ("y ~ x + ar(t, g, p = 3)", TABLE),
        ("y | weights(se) ~ 0 + ar(t, g)", TABLE),
    ],
)
def test_lagged_cross_products_give_the_likelihood_of_the_rows(formula, table):
    whole, rng = model_of(table, formula), np.random.default_rng(0)
    for model in (whole, whole.on_rows(np.flatnonzero(table.g > 2))):
        program = noncentred_program(model, "rough")[0]
        assert "lagged_entries" in program.data
        z = rng.standard_normal((3, program.geometry.size))
        with unoptimised():
            found, _ = log_prob(program.code, program.data, {"z": z}, False)
        assert found == pytest.approx(program.log_density(z), rel=1e-8)


def test_the_readable_program_is_numpys(everything):
    program, start = ReadableProgram(everything), some_state(everything, 1)
    draws, density = sample_near(program, start, 600, step_size=1e-7)
    state, rows = program.state(draws), everything.rows
    assert density == pytest.approx(program.log_density(draws)[:3], rel=1e-10)
    np.testing.assert_allclose(draws["log_lik"], pointwise(everything, state), rtol=1e-7)
    distributions = everything.distributions(state.values, rows.linear(state))
    for likelihood in everything.likelihoods[:2]:  # a replicate is as probable as one of NumPy's
        name = likelihood.submodel.name
        ours = likelihood.simulate(state.values, distributions, rows, np.random.default_rng(0))[name]
        own = likelihood.moments(distributions, rows)
        scores = [
            likelihood.log_density(
                likelihood.conditional(
                    state.values, type(own)(y, own.mu, own.sigma, own.se), rows.layouts[name], "earlier"
                )
            ).sum(axis=1)
            for y in (ours, draws[f"{name}_rep"])
        ]
        assert stats.ks_2samp(*scores).pvalue > 1e-3, name


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        (["y ~ arm * factor(t) + unstr(t, g)", "sigma ~ 0 + factor(t)"], "gaussian"),
        ("y ~ x + (1 | g) + arma(t, g)", "gaussian"),
        ("y ~ x + cosy(t, g)", "student"),
        ("k ~ x + ar(t, g, cov = TRUE)", "poisson"),
        ("k ~ x + unstr(t, g)", "poisson"),
    ],
)
def test_the_geometry_fits(formula, family):
    program = make_program(model_of(panel(series=60, times=4), formula, family=family))
    z = np.random.default_rng(0).standard_normal((100, program.geometry.size))
    assert np.std(program.log_density(z) + 0.5 * (z**2).sum(axis=1)) < 1 + 0.7 * z.shape[1] ** 0.5
