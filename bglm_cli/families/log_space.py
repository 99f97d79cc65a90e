"""Arithmetic on logarithms that keeps its precision in the tails."""

import numpy as np

from bglm_cli.arrays import Array

LOG_HALF = -float(np.log(2))
LOG_ROOT_TWO_PI = 0.5 * float(np.log(2 * np.pi))


def log1p_exp(x: Array) -> Array:
    """log(1 + exp(x)), in whole-array steps: quicker than np.logaddexp."""
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


def log1m_exp(x: Array) -> Array:
    """log(1 - exp(x)) for x <= 0, in the two forms of Maechler (2012)."""
    with np.errstate(divide="ignore"):
        return np.where(x > LOG_HALF, np.log(-np.expm1(x)), np.log1p(-np.exp(x)))


def log_diff_exp(larger: Array, smaller: Array) -> Array:
    """log(exp(larger) - exp(smaller))."""
    with np.errstate(invalid="ignore"):
        gap = np.where(np.isneginf(smaller), -np.inf, np.minimum(smaller - larger, 0))
    return larger + log1m_exp(gap)


def log_normal_density(z: Array) -> Array:
    """The log density of the standard normal distribution."""
    return -0.5 * z * z - LOG_ROOT_TWO_PI
