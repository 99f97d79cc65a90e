"""The `beta_binomial` family."""

from dataclasses import replace

import numpy as np
from scipy import special

from bglm_cli.arrays import Array
from bglm_cli.families import dpars
from bglm_cli.families.base import Family, Shape, SteinKernel
from bglm_cli.families.catalog.beta import PHI, beta_shapes, draw_beta, stan_beta_shapes
from bglm_cli.families.catalog.binomial import Binomial, draw_binomial, log_choose, trials_of
from bglm_cli.families.links import IDENTITY, PROBABILITY_LINKS
from bglm_cli.families.outcome import COUNTS, Outcome
from bglm_cli.families.stan_run import BuiltIn, StanRun
from bglm_cli.families.values import Terms, Values
from bglm_cli.stan.syntax import Expr, Lines, call, density

BINOMIAL = Binomial()

LOG_UP_TO = """\
// log P(Y <= y) of the beta-binomial, term by term.
real beta_binomial_log_up_to(real y, real trials, real a, real b) {
  real term = lbeta(a, trials + b) - lbeta(a, b);
  real total = term;
  int k = 0;
  while (k < y) {
    term += log((trials - k) * (a + k) / ((k + 1) * (trials - k - 1 + b)));
    total = log_sum_exp(total, term);
    k += 1;
  }
  return total;
}"""


class BetaBinomial(Family):
    """Overdispersed successes out of trials: each row's probability is drawn from a beta distribution."""

    name = "beta_binomial"
    kind = "count"
    parameters = (replace(dpars.SUCCESS_CHANCE, links=(*PROBABILITY_LINKS, IDENTITY)), PHI)
    support = COUNTS
    additions = Binomial.additions
    stan_functions = (LOG_UP_TO,)

    def log_density(self, y: Array, p: Values) -> Array:
        (a, b), trials = beta_shapes(p), p["trials"].value
        return log_choose(trials, y) + special.betaln(y + a, trials - y + b) - special.betaln(a, b)

    def log_cdf(self, y: Array, p: Values) -> Array:
        return _log_up_to(y, p["trials"].value, *beta_shapes(p))

    def log_survival(self, y: Array, p: Values) -> Array:
        (a, b), trials = beta_shapes(p), p["trials"].value
        return _log_up_to(trials - y - 1, trials, b, a)

    def mean(self, p: Values) -> Array:
        return BINOMIAL.mean(p)

    def variance(self, p: Values) -> Array:
        return BINOMIAL.variance(p) * (p["phi"].value + p["trials"].value) / (p["phi"].value + 1)

    def stein_kernel(self, p: Values) -> SteinKernel:
        # q(y) = (trials - y) (a + y) / phi
        mean, phi = self.mean(p), p["phi"].value
        room, pull = p["trials"].value - mean, beta_shapes(p)[0] + mean
        return room * pull / phi, (room - pull) / phi, -1 / phi

    def draw(self, p: Values, rng: np.random.Generator, shape: Shape) -> Array:
        return draw_binomial(p["trials"].value, draw_beta(p, rng, shape), rng, shape)

    def start(self, outcome: Outcome) -> dict[str, float | Array]:
        return BINOMIAL.start(outcome) | {"phi": 5.0}

    def escapes(self, outcome: Outcome) -> Array:
        return BINOMIAL.escapes(outcome)

    def stan_built_in(self, run: StanRun) -> BuiltIn:
        return BuiltIn("beta_binomial", (run["trials"].value, *stan_beta_shapes(run["mu"], run["phi"])), True)

    def stan(self, run: StanRun) -> Lines:
        counts = run.counts, run.integers("trials", trials_of(run.outcome))
        return run.add(density("beta_binomial_lpmf", *counts, *stan_beta_shapes(run["mu"], run["phi"])))

    def stan_log_zero(self, run: StanRun) -> Expr:
        a, b = stan_beta_shapes(run["mu"], run["phi"])
        return call("lbeta", a, run["trials"].value + b) - call("lbeta", a, b)

    def stan_log_cdf(self, y: Expr, p: Terms) -> Expr:
        return call("beta_binomial_log_up_to", y, p["trials"].value, *stan_beta_shapes(p["mu"], p["phi"]))

    def stan_log_survival(self, y: Expr, p: Terms) -> Expr:
        (a, b), trials = stan_beta_shapes(p["mu"], p["phi"]), p["trials"].value
        return call("beta_binomial_log_up_to", trials - y - 1, trials, b, a)


def _log_up_to(y: Array, trials: Array, a: Array, b: Array) -> Array:
    total = term = special.betaln(a, trials + b) - special.betaln(a, b) + 0 * y
    for k in range(int(np.max(y, initial=0))):
        term = term + np.log((trials - k) * (a + k) / ((k + 1) * (trials - k - 1 + b)))
        total = np.where(k < y, np.logaddexp(total, term), total)
    return total
