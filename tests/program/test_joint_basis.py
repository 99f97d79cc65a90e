"""The joint basis gives the same normal guess as the Cholesky factor, at any SD."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.sparse import csr_array

from bglm_cli.program.coordinates.geometry import Geometry
from bglm_cli.program.coordinates.joint_basis import with_joint_basis
from bglm_cli.program.modes import find_modes
from bglm_cli.terms.stan_columns import _distinct_loadings
from tests.models import grouped_table, model_of


def placed(program, geometry, scalars):
    """The mean and covariance of the parameters and effects given the scalars, and the log Jacobian."""
    latent = np.vstack([np.zeros(len(geometry.linear_term)), np.eye(len(geometry.linear_term))])
    z = np.column_stack([np.tile(scalars, (len(latent), 1)), latent])
    state, log_jacobian = geometry.place(z, program.space, program.model.blocks)
    x = np.hstack([state.values, state.effects])
    return x[0], (x[1:] - x[0]).T @ (x[1:] - x[0]), log_jacobian[0]


@pytest.mark.parametrize("formula", ["count ~ I(1000 * x) + f + (1 | h)", "count ~ 0 + (1 | h)"])
@pytest.mark.parametrize("scalar", [-6, 0, 4])
def test_it_places_as_the_cholesky_factor_does(formula, scalar):
    program = find_modes(model_of(grouped_table(), formula, family="poisson"), "fast").modes[0].program
    # Fits that were saved without a basis keep the factor.
    saved = {
        name: each for name, each in program.geometry.to_arrays().items() if "joint_spectrum" not in name
    }
    assert len(program.geometry.joint_spectrum) == len(saved.pop("joint_basis")) > 0
    factored = replace(Geometry.from_arrays(saved), log_volume=0.0)
    scalars = np.full(factored.n_scalars, scalar)
    found = placed(program, with_joint_basis(factored, program.model.blocks), scalars)
    for own, truth in zip(found, placed(program, factored, scalars), strict=True):
        np.testing.assert_allclose(own, truth, rtol=1e-6, atol=1e-9 * np.abs(truth).max())


@pytest.mark.parametrize(("small", "count"), [(0.5, 3), (1e-30, 4)])
def test_rows_of_loadings_merge_only_if_they_are_equal(small, count):
    dense = np.array([[1, 0], [0, 1], [1, small], [1, 0]])
    distinct, positions = _distinct_loadings(csr_array(dense))
    assert distinct.shape[0] == count
    assert (distinct.toarray()[positions] == dense).all()
