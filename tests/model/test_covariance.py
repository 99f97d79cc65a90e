import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats

from bglm_cli.errors import NOWHERE, InputError
from bglm_cli.posterior.population import population_average
from bglm_cli.posterior.prediction import row_blocks
from bglm_cli.posterior.targets import make_targets
from bglm_cli.terms.columns import Groups
from bglm_cli.terms.covariance import Covariance, KnownCovariance
from bglm_cli.terms.parameters import State
from tests.models import model_of

VALUES = np.array([[0.7, 1.9, -0.4]])  # two SDs and their correlation
SIGMA = np.array([[0.7**2, -0.4 * 0.7 * 1.9], [-0.4 * 0.7 * 1.9, 1.9**2]])
RELATED = np.array([[4.0, 1, 0.5], [1, 2, -0.3], [0.5, -0.3, 1]])
KNOWN = KnownCovariance((0, 1), (2,), 3, np.linalg.cholesky(RELATED))
each_structure = pytest.mark.parametrize(
    ("covariance", "between"), [(Covariance((0, 1), (2,), 3), np.eye(3)), (KNOWN, RELATED)]
)


@each_structure
def test_the_density_is_that_of_the_kronecker_product(covariance, between):
    effects = np.random.default_rng(1).normal(size=(1, 2, 3))
    expected = stats.multivariate_normal(cov=np.kron(SIGMA, between)).logpdf(effects.ravel())
    found = covariance.decorrelated_log_density(VALUES, covariance.decorrelate(effects))[0]
    assert found - np.log(np.linalg.det(between)) == pytest.approx(expected)  # the Jacobian, for q = 2
    assert covariance.level_variances == pytest.approx(np.diag(between))


@each_structure
def test_draws_have_that_covariance(covariance, between):
    drawn = covariance.draw(np.repeat(VALUES, 100_000, axis=0), np.random.default_rng(2)).reshape(-1, 6)
    assert np.cov(drawn.T) == pytest.approx(np.kron(SIGMA, between), rel=0.03, abs=0.05)


@each_structure
def test_decorrelated_effects_give_the_same_predictor(covariance, between):
    rng = np.random.default_rng(3)
    loadings, effects = sparse.csr_array(rng.normal(size=(4, 6))), rng.normal(size=(1, 2, 3))
    found = covariance.decorrelated_loadings(loadings) @ covariance.decorrelate(effects).ravel()
    assert found == pytest.approx(loadings @ effects.ravel())


def test_a_known_covariance_has_no_new_levels():
    with pytest.raises(InputError, match="no known covariance"):
        KNOWN.draw_new(VALUES, "species", ["dodo"], 1)


def test_a_population_average_allows_for_the_known_variance_of_the_levels(tmp_path):
    pd.DataFrame(25 * np.eye(3), list("abc"), list("abc")).to_csv(tmp_path / "known.csv")
    table = pd.DataFrame({"y": [1, 0, 4, 2, 3, 1], "g": list("abcabc")})
    model = model_of(table, f'y ~ (1 | gr(g, cov = "{tmp_path}/known.csv"))', family="poisson")
    state = State(np.array([[0.0, 1.0]]), np.zeros((1, 3)))  # the intercept and the SD
    (target,) = make_targets(model.submodels, False, None, NOWHERE)
    typical = next(row_blocks(model, state, groups=Groups("typical")))
    assert population_average(model, state, target).read(typical) == pytest.approx(np.exp(25 / 2))
