"""The `zero_one_inflated_beta` family."""

from dataclasses import replace

import numpy as np

from bglm_cli.arrays import Array
from bglm_cli.families import dpars
from bglm_cli.families.base import Family, Shape
from bglm_cli.families.catalog.beta import Beta
from bglm_cli.families.outcome import Outcome, Support
from bglm_cli.families.stan_run import ReadableRow, StanRun
from bglm_cli.families.values import Values
from bglm_cli.stan.syntax import Expr, Lines, call, choose, either

BETA = Beta()
BETWEEN, ZERO, ONE = range(3)


class ZeroOneInflatedBeta(Family):
    """Proportions that may be exactly 0 or 1, such as ratings on a slider."""

    name = "zero_one_inflated_beta"
    stan_comment = (
        "0 or 1 with probability zoi, and then 1 with probability coi. Otherwise beta with mean mu."
    )
    parameters = (
        replace(dpars.UNIT_MEAN, meaning="mean of the values between 0 and 1", subject="{y} between 0 and 1"),
        *Beta.parameters[1:],
        dpars.probability("zoi", "probability of 0 or 1"),
        dpars.probability("coi", "probability of 1, given 0 or 1"),
    )
    support = Support("numbers from 0 to 1", 0, 1, includes_lower=True, includes_upper=True)
    additions = ("weights",)

    def log_density(self, y: Array, p: Values) -> Array:
        at_end = p["zoi"].log + np.where(y == 1, p["coi"].log, p["coi"].log1m)
        return np.where((y == 0) | (y == 1), at_end, p["zoi"].log1m + BETA.log_density(y, p))

    def log_cdf(self, y: Array, p: Values) -> Array:
        below_one = np.logaddexp(p["zoi"].log + p["coi"].log1m, p["zoi"].log1m + BETA.log_cdf(y, p))
        return np.where(y >= 1, 0, below_one)

    def mean(self, p: Values) -> Array:
        zoi = p["zoi"].value
        return zoi * p["coi"].value + (1 - zoi) * p["mu"].value

    def variance(self, p: Values) -> Array:
        zoi = p["zoi"].value
        return zoi * p["coi"].value + (1 - zoi) * (BETA.variance(p) + p["mu"].value ** 2) - self.mean(p) ** 2

    def draw(self, p: Values, rng: np.random.Generator, shape: Shape) -> Array:
        uniform, zoi = rng.random(shape), p["zoi"].value
        return np.where(uniform < zoi, uniform < zoi * p["coi"].value, BETA.draw(p, rng, shape))

    def start(self, outcome: Outcome) -> dict[str, float | Array]:
        branches = self.branches(outcome.y)
        between, zeros, ones = (np.bincount(branches, minlength=3) + 0.5).tolist()
        inner = outcome.y[branches == BETWEEN]
        ends = {"zoi": (zeros + ones) / (between + zeros + ones), "coi": ones / (zeros + ones)}
        return BETA.start(Outcome(inner if len(inner) else np.array([0.5]))) | ends

    def branches(self, y: Array) -> Array:
        return np.where(y == 0, ZERO, np.where(y == 1, ONE, BETWEEN))

    def stan_draw(self, row: ReadableRow, lines: Lines) -> Expr:
        at_end, at_one = (call("bernoulli_rng", row[name].value) for name in ("zoi", "coi"))
        return either(str(at_end), at_one, BETA.stan_draw(row, lines))

    def stan(self, run: StanRun) -> Lines:
        zoi, coi = run["zoi"], run["coi"]
        at_end = run.log_chance(zoi, True)
        return choose(
            (run.is_branch(ZERO, 0), "zeros", run.add(at_end + run.log_chance(coi, False))),
            (run.is_branch(ONE, 1), "ones", run.add(at_end + run.log_chance(coi, True))),
            ("", "values between", run.add(run.log_chance(zoi, False)) + BETA.stan(run)),
        )
