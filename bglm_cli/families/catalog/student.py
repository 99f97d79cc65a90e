"""The `student` family."""

import numpy as np
from scipy import special

from bglm_cli.arrays import Array
from bglm_cli.families import dpars
from bglm_cli.families.base import CONTINUOUS_ADDITIONS, Family, Moments, Shape, SteinKernel, Window, spread
from bglm_cli.families.catalog.gaussian import standard
from bglm_cli.families.dpars import Dpar
from bglm_cli.families.links import IDENTITY, LOGM1
from bglm_cli.families.outcome import Outcome
from bglm_cli.families.stan_run import BuiltIn, StanRun
from bglm_cli.families.values import Terms, Values
from bglm_cli.stan.syntax import Expr, density

NU_PRIOR = "gamma(2, 0.1)"
NU = Dpar(
    "nu",
    "degrees of freedom",
    (LOGM1, IDENTITY),
    1,
    default_prior=NU_PRIOR,
    intercept_prior="normal(2.7, 0.8)",
    rstanarm_prior=NU_PRIOR,
)


class Student(Family):
    """Student's t distribution, for responses with outliers."""

    name = "student"
    discounts_outliers = True
    has_residuals = True
    parameters = (dpars.REAL_MEAN, dpars.scale("scale"), NU)
    additions = (*CONTINUOUS_ADDITIONS, "se")

    def log_density(self, y: Array, p: Values) -> Array:
        nu = p["nu"].value
        constant = special.betaln(nu / 2, 0.5) + 0.5 * p["nu"].log + p["sigma"].log
        return -(nu + 1) / 2 * np.log1p(np.square(standard(y, p)) / nu) - constant

    def log_cdf(self, y: Array, p: Values) -> Array:
        return np.log(special.stdtr(p["nu"].value, standard(y, p)))

    def log_survival(self, y: Array, p: Values) -> Array:
        return np.log(special.stdtr(p["nu"].value, -standard(y, p)))

    def variance(self, p: Values) -> Array:
        nu = p["nu"].value
        return np.where(nu > 2, p["sigma"].value ** 2 * nu / (nu - 2), np.inf)

    def stein_kernel(self, p: Values) -> SteinKernel:
        nu = p["nu"].value
        return nu * p["sigma"].value ** 2 / (nu - 1), 0, 1 / (nu - 1)

    def moments_within(self, window: Window, p: Values) -> Moments:
        mean, variance = super().moments_within(window, p)
        bounded = np.isfinite(window.start) & np.isfinite(window.end)
        return mean, np.where(bounded | (p["nu"].value > 2), variance, np.inf)

    def draw(self, p: Values, rng: np.random.Generator, shape: Shape) -> Array:
        return p["mu"].value + p["sigma"].value * rng.standard_t(p["nu"].value, shape)

    def start(self, outcome: Outcome) -> dict[str, float | Array]:
        return {"mu": float(np.median(outcome.y)), "sigma": spread(outcome.y), "nu": 10.0}

    def stan_built_in(self, run: StanRun) -> BuiltIn:
        return BuiltIn("student_t", (run["nu"].value, run["mu"].value, run["sigma"].value))

    def stan_log_cdf(self, y: Expr, p: Terms) -> Expr:
        return density("student_t_lcdf", y, p["nu"].value, p["mu"].value, p["sigma"].value)

    def stan_log_survival(self, y: Expr, p: Terms) -> Expr:
        # By symmetry: Stan's own lccdf subtracts from 1.
        return density("student_t_lcdf", -y, p["nu"].value, -p["mu"].value, p["sigma"].value)
