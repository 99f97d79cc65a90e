"""SDs that share a total variance."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from bglm_cli.fitting.fit import fit_model
from bglm_cli.posterior.convergence import mcse_mean
from bglm_cli.priors.correlation import correlation_root
from bglm_cli.program.coordinates.geometry import Geometry
from bglm_cli.program.coordinates.totals import fit_total, follow_totals
from bglm_cli.program.modes import make_program
from tests.models import model_of

PLACES = np.array([[1, -1, -1], [4, 2, -1], [5, 6, 3]])


def growth_table():
    rng, g, age = np.random.default_rng(0), np.repeat(np.arange(25), 4), np.tile([8.0, 10, 12, 14], 25)
    level, slope = rng.normal(size=(2, 25))
    return pd.DataFrame(
        {"g": g, "age": age, "y": 2 * level[g] + 0.2 * slope[g] * (age - 11) + rng.normal(size=100)}
    )


@pytest.mark.parametrize("unused", [[], [6], [4, 5, 6]])
def test_the_log_total_is_linear_and_the_jacobian_is_one(unused):
    rng, places = np.random.default_rng(0), np.where(np.isin(PLACES, unused), -1, PLACES)
    centre, points, own = rng.normal(size=7), 2 * rng.normal(size=(20, 7)), places[places >= 0]
    shape = fit_total(centre, places, rng.normal(size=len(own)) + 1)

    def moved(points):
        points = points.copy()
        padded = np.pad(places, (0, 1), constant_values=-1), np.pad(shape, ((0, 0), (0, 1), (0, 1)))
        follow_totals(points, centre, *(each[None] for each in padded))
        return points

    found, partials = moved(points), tuple(places[np.tril_indices(3, -1)])
    roots = np.exp(found[:, 1:4, None]) * correlation_root(np.tanh((centre + found) / 2), partials, 3)
    log_total = np.log(np.linalg.norm(shape[0] @ roots, axis=(1, 2)))
    np.testing.assert_allclose(log_total, points[:, own] @ shape[1, places >= 0], atol=1e-9)
    slopes = (moved(points[0] + 1e-6 * np.eye(7)) - moved(points[0] - 1e-6 * np.eye(7))) / 2e-6
    assert np.linalg.det(slopes) == pytest.approx(1, abs=1e-6)


def test_a_total_is_saved_and_older_fits_have_none():
    geometry = make_program(model_of(growth_table(), "y ~ age + (1 + age | g)")).geometry
    arrays = geometry.to_arrays()
    assert len(geometry.totals) == 1 and (Geometry.from_arrays(arrays).totals == geometry.totals).all()
    older = {name: array for name, array in arrays.items() if not name.startswith("total")}
    assert not len(Geometry.from_arrays(older).totals)


def test_sds_with_a_bound_or_a_fixed_value_have_no_total():
    for prior in ("uniform(0, 20)", "constant(2)"):
        model = model_of(growth_table(), "y ~ age + (1 + age | g)", priors={"sd_g__Intercept": prior})
        assert not len(make_program(model).geometry.totals)


def test_a_slope_on_an_uncentred_predictor_agrees_with_quadrature_in_few_steps():
    table, priors = growth_table(), {"sigma": "constant(1)", "sd_g__Intercept": "normal(0, 5)"}
    model = model_of(table, "y ~ 0 + (1 + age | g)", priors=priors | {"sd_g__age": "normal(0, 1)"})
    fit = fit_model(model, model.spec.sampler)
    assert fit.runs[0].geometry["totals"].size and fit.sample.transitions.leapfrogs.mean() < 16
    middles = (np.arange(120) + 0.5) / 120
    first, second, angle = (each.ravel() for each in np.meshgrid(8 * middles, 0.8 * middles, np.pi * middles))
    cor, design = np.cos(angle), np.column_stack([np.ones(4), table.age[:4]])
    # Each child's least-squares line is normal, with the effects' covariance plus its own.
    lines, noise = (
        np.linalg.lstsq(design, table.y.to_numpy().reshape(25, 4).T)[0],
        np.linalg.inv(design.T @ design),
    )
    a, b, c = first**2 + noise[0, 0], first * second * cor + noise[0, 1], second**2 + noise[1, 1]
    (xx, xy), (_, yy) = lines @ lines.T
    log_mass = -12.5 * np.log(a * c - b**2) - (c * xx - 2 * b * xy + a * yy) / (2 * (a * c - b**2))
    mass = (
        np.exp(log_mass - log_mass.max())
        * stats.norm.pdf(first, 0, 5)
        * stats.norm.pdf(second)
        * np.sin(angle)
    )
    exact = np.array([first, second, cor]) @ mass / mass.sum()
    draws = fit.draws(["sd_g__Intercept", "sd_g__age", "cor_g__Intercept__age"])
    assert (np.abs(draws.mean(axis=(1, 2)) - exact) < 4 * mcse_mean(draws)).all()


def test_a_geometry_with_totals_has_its_exact_jacobian():
    table = growth_table().assign(count=lambda own: np.exp(own.y / 3).round())
    program = make_program(model_of(table, "count ~ age + (1 + age | g)", family="poisson"))
    size = program.geometry.size
    z = 0.7 * np.random.default_rng(0).normal(size=size) + np.vstack([np.zeros(size), 1e-6 * np.eye(size)])
    state, log_jacobian = program.geometry.place(z, program.space, program.model.blocks)
    placed = np.hstack([state.values, state.effects])
    assert len(program.geometry.totals) == 1
    assert log_jacobian[0] == pytest.approx(np.linalg.slogdet((placed[1:] - placed[0]) / 1e-6)[1], abs=1e-3)
