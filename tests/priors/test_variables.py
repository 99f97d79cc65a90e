"""Typed parameters: their priors on their natural scales."""

import numpy as np
import pytest
from scipy import stats

from tests.models import grouped_table, model_of

PRIORS = {"simo": "dirichlet(1, 2, 3, 1, 4)", "cor": "lkj(2.5)"}
MODEL = model_of(grouped_table(), "rating ~ mo(t) + (1 + x + se + w | g)", family="cumulative", priors=PRIORS)


def natural(name):
    """Draws of a variable, and its log density there."""
    values = np.nan_to_num(MODEL.prior.draw(6, np.random.default_rng(0)))
    (variable,) = (each for each in MODEL.variables if each.name == name)
    return variable.natural(values), MODEL.prior.natural_log_densities(values)[:, variable.span].sum(axis=1)


def test_a_simplex_has_the_dirichlet_density():
    steps, density = natural("simo_mot1")
    assert density == pytest.approx(stats.dirichlet([1, 2, 3, 1, 4]).logpdf(steps.T))


def test_a_correlation_matrix_has_the_lkj_density():
    matrices, density = natural("cor_g")
    assert np.ptp(density - 1.5 * np.linalg.slogdet(matrices)[1]) < 1e-10
