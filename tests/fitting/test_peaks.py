"""A prior far from the data gives two peaks; the fit must be of the one that holds the mass."""

import numpy as np
import pytest
from scipy import stats

from bglm_cli.errors import InputError
from bglm_cli.fitting.fit import fit_model
from bglm_cli.program.plan import plan_program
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
def test_the_fit_is_of_the_higher_peak(shift, scale):
    model = model_with(shift, scale)
    draws = fit_model(model, model.spec.sampler).draws(["b_Intercept"])
    mu, weights = exact_posterior(shift, scale)
    mean = weights @ mu
    sd = np.sqrt(weights @ (mu - mean) ** 2)
    assert draws.mean() == pytest.approx(mean, abs=0.1 * sd)
    assert draws.std() == pytest.approx(sd, rel=0.1)


def centre(model, path, name):
    program, _ = plan_program(model, path)
    state, _ = program.geometry.place(np.zeros((1, program.geometry.size)), program.space, model.blocks)
    return state.values[0, [parameter.name for parameter in model.parameters].index(name)]


@pytest.mark.parametrize("path", ["fast", "rough", "plain"])
def test_a_group_sd_takes_up_the_misfit_on_every_path(path):
    """At 100 the prior costs 200 in log density; widening 15 effects a hundredfold costs about 90."""
    model = model_of(TABLE.assign(y=TABLE.y + 100), "y ~ x + (1 | g)", priors={"Intercept": "normal(0, 5)"})
    assert centre(model, path, "Intercept_centered") < 15


def test_a_slope_follows_the_data_when_that_is_the_higher_peak():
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


def test_two_peaks_of_like_mass_are_refused():
    mu, weights = exact_posterior(100, 3.6)
    assert 0.05 < weights[mu > 90].sum() < 0.95
    with pytest.raises(InputError, match="two separate peaks"):
        plan_program(model_with(100, 3.6), "fast")
