"""The `lognormal` family."""

import numpy as np

from bglm_cli.arrays import Array
from bglm_cli.families import dpars
from bglm_cli.families.base import Family, Moments, Shape, Window
from bglm_cli.families.catalog.gaussian import Gaussian, stan_normal
from bglm_cli.families.links import IDENTITY, INVERSE
from bglm_cli.families.outcome import POSITIVE, Outcome
from bglm_cli.families.stan_run import BuiltIn, StanRun
from bglm_cli.families.values import Terms, Value, Values
from bglm_cli.families.windows import log_mass
from bglm_cli.stan.syntax import Expr, Lines, call, density

NORMAL = Gaussian()


class Lognormal(Family):
    """The lognormal distribution: log(y) is normal."""

    name = "lognormal"
    log_concave_links = ("identity",)
    parameters = (
        dpars.mean((IDENTITY, INVERSE), meaning="mean of log(y)", measure="median"),
        dpars.scale("SD of log(y)"),
    )
    support = POSITIVE
    on_log_scale = True

    def log_density(self, y: Array, p: Values) -> Array:
        log_y = np.log(y)
        return NORMAL.log_density(log_y, p) - log_y

    def log_cdf(self, y: Array, p: Values) -> Array:
        return NORMAL.log_cdf(np.log(y), p)

    def log_survival(self, y: Array, p: Values) -> Array:
        return NORMAL.log_survival(np.log(y), p)

    def mean(self, p: Values) -> Array:
        return np.exp(p["mu"].value + p["sigma"].value ** 2 / 2)

    def variance(self, p: Values) -> Array:
        return np.expm1(p["sigma"].value ** 2) * self.mean(p) ** 2

    def moments_within(self, window: Window, p: Values) -> Moments:
        def moment(power: int) -> Array:
            # Weighting by y^k moves mu by k sigma^2.
            mu, shift = p["mu"].value, power * p["sigma"].value ** 2
            tilted = {**p, "mu": Value(mu + shift)}
            mass = log_mass(self, window.start, window.end, tilted, window.log_mass.shape)
            return np.exp(power * (mu + shift / 2) + mass - window.log_mass)

        mean = moment(1)
        return mean, moment(2) - mean**2

    def draw(self, p: Values, rng: np.random.Generator, shape: Shape) -> Array:
        return np.exp(NORMAL.draw(p, rng, shape))

    def start(self, outcome: Outcome) -> dict[str, float | Array]:
        return NORMAL.start(Outcome(np.log(outcome.y)))

    def as_normal(self, y: Array) -> tuple[Array, Array]:
        return np.log(y), -np.log(y)

    def stan_built_in(self, run: StanRun) -> BuiltIn:
        return BuiltIn("lognormal", (run["mu"].value, run["sigma"].value))

    def stan(self, run: StanRun) -> Lines:
        return run.add(density("normal_lpdf", run.log_y, run["mu"].value, run["sigma"].value) - run.sum_log_y)

    def stan_pointwise(self, run: StanRun) -> Expr:
        return stan_normal(run.log_y, run) - run.log_y

    def stan_log_cdf(self, y: Expr, p: Terms) -> Expr:
        return NORMAL.stan_log_cdf(call("log", y), p)

    def stan_log_survival(self, y: Expr, p: Terms) -> Expr:
        return NORMAL.stan_log_survival(call("log", y), p)
