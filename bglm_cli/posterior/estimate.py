"""Logarithms estimated by simulation, each with its Monte Carlo error."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from bglm_cli.arrays import Array
from bglm_cli.posterior.convergence import mcse_mean


class Unreliable(Exception):
    """A number that is withheld. The message says why."""


@dataclass(frozen=True)
class Estimate:
    """A value and its Monte Carlo standard error. Sums and differences take the errors as independent."""

    value: float
    error: float = 0.0

    def __add__(self, other: "Estimate") -> "Estimate":
        return Estimate(self.value + other.value, math.hypot(self.error, other.error))

    def __neg__(self) -> "Estimate":
        return Estimate(-self.value, self.error)

    def __sub__(self, other: "Estimate") -> "Estimate":
        return self + -other


def log_mean_exp(log_values: Array, axis: int = 0) -> Array:
    """The log of the mean of the quantities whose logs these are, without overflow."""
    largest = np.max(log_values, axis=axis, keepdims=True)
    largest[~np.isfinite(largest)] = 0
    with np.errstate(divide="ignore"):
        return np.log(np.exp(log_values - largest).mean(axis=axis)) + largest.squeeze(axis)


def mean_of(estimates: Sequence[Estimate]) -> Estimate:
    """The log of the mean of the quantities whose logs these are."""
    values, errors = np.array([(each.value, each.error) for each in estimates]).T
    return Estimate(float(log_mean_exp(values)), float(np.linalg.norm(softmax(values) * errors)))


def relative_error(draws: Array) -> float:
    """Of the mean of (chains, draws) positive numbers. No credit is taken for antithetic draws."""
    scaled = draws / draws.mean()
    return float(np.fmax(mcse_mean(scaled[None])[0], scaled.std() / math.sqrt(scaled.size)))


def share_covariance(log_masses: Sequence[Estimate]) -> Array:
    """Of the Monte Carlo errors in each mass's share of their sum, by the delta method."""
    values, errors = np.array([(each.value, each.error) for each in log_masses]).T
    shares = softmax(values)
    jacobian = (np.diag(shares) - np.outer(shares, shares)) * errors
    return jacobian @ jacobian.T
