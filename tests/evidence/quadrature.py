"""Marginal likelihoods of normal linear models, by exact algebra and quadrature. It uses nothing of bglm."""

import numpy as np
from scipy import stats
from scipy.special import logsumexp

LOG_GRID = np.linspace(-7, 5, 601)
SIGMAS = np.exp(LOG_GRID)


def log_normal(y, covariance, sigmas=SIGMAS):
    """log N(y; 0, covariance + sigma^2 I) for each sigma; y may have leading axes."""
    values, vectors = np.linalg.eigh(covariance)
    variances = np.maximum(values, 0) + sigmas[:, None] ** 2
    return -0.5 * ((y @ vectors) ** 2 @ (1 / variances).T + np.log(2 * np.pi * variances).sum(axis=1))


def over_scale(log_values, prior):
    """The integral of the last axis, which runs along SIGMAS, against a scale's prior."""
    return logsumexp(log_values + prior.logpdf(SIGMAS) + LOG_GRID, axis=-1) + np.log(
        LOG_GRID[1] - LOG_GRID[0]
    )


def normal_priors(y, columns, covariance, sigma=stats.expon()):  # noqa: B008
    """y ~ N(columns b, sigma), with b ~ N(0, covariance)."""
    return over_scale(log_normal(y, columns @ covariance @ columns.T), sigma)


def any_prior(y, x, log_prior, grid, others, sigma=stats.expon()):  # noqa: B008
    """y ~ N(b x + the rest, sigma); the rest has covariance `others`, and b has `log_prior(b, sigma)`."""
    middles = (grid[1:] + grid[:-1]) / 2
    joint = log_normal(y - middles[:, None] * x, others) + log_prior(middles[:, None], SIGMAS)
    return over_scale(logsumexp(joint + np.log(np.diff(grid))[:, None], axis=0), sigma)


def mixed(y, fixed, groups, sd, sigma=stats.expon()):  # noqa: B008
    """With a group intercept whose SD has the prior `sd`."""
    together = (groups[:, None] == groups).astype(float)
    given_sd = [over_scale(log_normal(y, fixed + tau**2 * together), sigma) for tau in SIGMAS]
    return over_scale(np.array(given_sd), sd)
