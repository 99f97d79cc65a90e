"""Weights for averaging models (Yao, Vehtari, Simpson and Gelman, 2018). Scores are (units, models)."""

import numpy as np
from scipy.special import softmax

from bglm_cli.arrays import Array

_RESAMPLES = 4000
_MOST_RESAMPLED = 2000  # units; a total of more is normal, for all that the weights can tell


def stacking_weights(elpd: Array) -> Array:
    """Those of the mixture that predicts best."""
    from scipy.optimize import minimize

    densities, count = np.exp(elpd - elpd.max(axis=1, keepdims=True)), elpd.shape[1]

    def loss(weights: Array) -> tuple[float, Array]:
        """Its minimum over positive weights has them sum to 1, so bounds are the only constraint."""
        mixture = densities @ weights
        return weights.sum() - np.log(mixture).mean(), 1 - (densities / mixture[:, None]).mean(axis=0)

    options = {"ftol": 1e-15, "gtol": 1e-10}
    found = minimize(
        loss, np.full(count, 1 / count), jac=True, bounds=[(1e-12, None)] * count, options=options
    )
    weights = np.where(found.x > 1e-10, found.x, 0)
    return weights / weights.sum()


def pseudo_bma_weights(elpd: Array, seed: int) -> Array:
    """Pseudo-BMA+: weights in proportion to exp(elpd), averaged over a Bayesian bootstrap of the units."""
    rng, count, gaps = np.random.default_rng([seed, 7]), len(elpd), elpd - elpd[:, :1]
    if count <= _MOST_RESAMPLED:
        totals = count * rng.dirichlet(np.ones(count), _RESAMPLES) @ gaps
    else:
        totals = rng.multivariate_normal(gaps.sum(axis=0), count * np.cov(gaps.T), _RESAMPLES)
    return softmax(totals, axis=1).mean(axis=0)
