"""The few densities behind every prior, each in NumPy and in Stan.

A kernel takes the value x and arguments a, b, c, d. It leaves out the normalising constant, which is
computed once, truncation included, and reaches Stan as data.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import inf, lgamma, log, pi

import numpy as np
from scipy import special

from bglm_cli.arrays import Array


@dataclass(frozen=True)
class Kernel:
    """A density in NumPy and in Stan, with its normalising constant, CDF, quantiles and support."""

    name: str
    stan: str
    log_kernel: Callable[..., Array]
    log_constant: Callable[..., float]
    cdf: Callable[..., Array]
    quantile: Callable[..., Array]
    support: Callable[..., tuple[float, float]] = lambda *_: (-inf, inf)

    def __reduce__(self) -> tuple[Callable[[str], "Kernel"], tuple[str]]:
        return kernel_named, (self.name,)


def _positive(*_: float) -> tuple[float, float]:
    return 0.0, inf


NORMAL = Kernel(
    "normal",
    "-0.5 * square((x - a) / b)",
    lambda x, a, b: -0.5 * ((x - a) / b) ** 2,
    lambda a, b: -log(b) - 0.5 * log(2 * pi),
    lambda x, a, b: special.ndtr((x - a) / b),
    lambda p, a, b: a + b * special.ndtri(p),
)
STUDENT_T = Kernel(
    "student_t",
    "-0.5 * (a + 1) * log1p(square((x - b) / c) / a)",
    lambda x, a, b, c: -0.5 * (a + 1) * np.log1p(((x - b) / c) ** 2 / a),
    lambda a, b, c: lgamma((a + 1) / 2) - lgamma(a / 2) - 0.5 * log(a * pi) - log(c),
    lambda x, a, b, c: special.stdtr(a, (x - b) / c),
    lambda p, a, b, c: b + c * special.stdtrit(a, p),
)
LOGISTIC = Kernel(
    "logistic",
    "(x - a) / b - 2 * log1p_exp((x - a) / b)",
    lambda x, a, b: (x - a) / b - 2 * np.logaddexp(0, (x - a) / b),
    lambda a, b: -log(b),
    lambda x, a, b: special.expit((x - a) / b),
    lambda p, a, b: a + b * special.logit(p),
)
DOUBLE_EXPONENTIAL = Kernel(
    "double_exponential",
    "-abs(x - a) / b",
    lambda x, a, b: -np.abs(x - a) / b,
    lambda a, b: -log(2 * b),
    lambda x, a, b: 0.5 - 0.5 * np.sign(x - a) * np.expm1(-np.abs(x - a) / b),
    lambda p, a, b: a - b * np.sign(p - 0.5) * np.log1p(-2 * np.abs(p - 0.5)),
)
LOGNORMAL = Kernel(
    "lognormal",
    "-0.5 * square((log(x) - a) / b) - log(x)",
    lambda x, a, b: np.where(x > 0, -0.5 * ((np.log(x) - a) / b) ** 2 - np.log(x), -inf),
    NORMAL.log_constant,
    lambda x, a, b: special.ndtr((np.log(x) - a) / b),
    lambda p, a, b: np.exp(a + b * special.ndtri(p)),
    _positive,
)
GAMMA = Kernel(
    "gamma",
    "(a - 1) * log(x) - b * x",
    lambda x, a, b: special.xlogy(a - 1, x) - b * x,
    lambda a, b: a * log(b) - lgamma(a),
    lambda x, a, b: special.gammainc(a, b * x),
    lambda p, a, b: special.gammaincinv(a, p) / b,
    _positive,
)
INV_GAMMA = Kernel(
    "inv_gamma",
    "-(a + 1) * log(x) - b / x",
    lambda x, a, b: np.where(x > 0, -(a + 1) * np.log(x) - b / x, -inf),
    GAMMA.log_constant,
    lambda x, a, b: special.gammaincc(a, b / x),
    lambda p, a, b: b / special.gammainccinv(a, p),
    _positive,
)
BETA = Kernel(
    "beta, stretched over (c, d)",
    "(a - 1) * log(x - c) + (b - 1) * log(d - x)",
    lambda x, a, b, c, d: special.xlogy(a - 1, x - c) + special.xlogy(b - 1, d - x),
    lambda a, b, c, d: -float(special.betaln(a, b)) - (a + b - 1) * log(d - c),
    lambda x, a, b, c, d: special.betainc(a, b, (x - c) / (d - c)),
    lambda p, a, b, c, d: c + (d - c) * special.betaincinv(a, b, p),
    lambda a, b, c, d: (c, d),
)
UNIFORM = Kernel(
    "uniform",
    "0",
    lambda x, a, b: np.zeros_like(x),
    lambda a, b: -log(b - a),
    lambda x, a, b: (x - a) / (b - a),
    lambda p, a, b: a + p * (b - a),
    lambda a, b: (a, b),
)

# Stan knows a kernel by its position here, counted from 1.
KERNELS = (NORMAL, STUDENT_T, LOGISTIC, DOUBLE_EXPONENTIAL, LOGNORMAL, GAMMA, INV_GAMMA, BETA, UNIFORM)


def kernel_named(name: str) -> Kernel:
    """The kernel with this name."""
    return next(kernel for kernel in KERNELS if kernel.name == name)
