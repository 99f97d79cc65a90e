"""The `multinomial` family."""

from dataclasses import replace

import numpy as np
from scipy import special

from bglm_cli.arrays import Array
from bglm_cli.families.base import Shape
from bglm_cli.families.catalog.categorical import Categorical
from bglm_cli.families.outcome import COUNTS, Outcome
from bglm_cli.families.stan_run import BuiltIn, StanRun
from bglm_cli.families.values import Values
from bglm_cli.stan.syntax import Expr, Lines, call


class Multinomial(Categorical):
    """Counts of several categories out of a known number of trials: `cbind(a, b, c) | trials(n)`."""

    name = "multinomial"
    kind = "multinomial"
    support = replace(COUNTS, description="a column of counts for each category")
    additions = ("trials", "weights")

    def log_density(self, y: Array, p: Values) -> Array:
        log_chances = self.log_chances(p)
        return sum((y[..., index] * each for index, each in enumerate(log_chances)), _log_orderings(y))

    def mean(self, p: Values) -> Array:
        return p["trials"].value[:, None] * super().mean(p)

    def variance(self, p: Values) -> Array:
        return self.mean(p) * (1 - super().mean(p))

    def draw(self, p: Values, rng: np.random.Generator, shape: Shape) -> Array:
        return rng.multinomial(p["trials"].value.astype(np.int64), super().mean(p), size=shape)

    def smoothed_counts(self, outcome: Outcome) -> Array:
        return outcome.y.sum(axis=0) + 0.5

    def stan_built_in(self, run: StanRun) -> BuiltIn:
        log_odds = self.stan_log_odds(run)
        draw = call("multinomial_logit_rng", log_odds, run["trials"].value)
        return BuiltIn("multinomial_logit", (log_odds,), True, is_vectorised=False, other_draw=draw)

    def stan(self, run: StanRun) -> Lines:
        constant = run.summed("log_orderings", _log_orderings(run.outcome.y), "multinomial coefficients")
        return super().stan(run) + run.add(constant)

    def stan_row(self, run: StanRun) -> Lines:
        chosen = run.dot(self.stan_table(run, "counts", run.outcome.y), Expr("log_odds", True))
        return run.add(chosen - run.term("trials", run.row).value * Expr("log_total"))


def _log_orderings(y: Array) -> Array:
    return special.gammaln(y.sum(axis=-1) + 1) - special.gammaln(y + 1).sum(axis=-1)
