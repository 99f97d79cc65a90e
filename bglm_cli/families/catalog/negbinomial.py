"""The `negbinomial` family."""

import numpy as np
from scipy import special

from bglm_cli.arrays import Array
from bglm_cli.families import dpars
from bglm_cli.families.base import COUNT_ADDITIONS, Family, Shape, SteinKernel
from bglm_cli.families.catalog.poisson import Poisson, draw_poisson
from bglm_cli.families.links import LOG
from bglm_cli.families.log_space import log1p_exp
from bglm_cli.families.outcome import COUNTS, Outcome
from bglm_cli.families.stan_run import BuiltIn, StanRun
from bglm_cli.families.values import StanTerm, Terms, Values
from bglm_cli.stan.syntax import Expr, Lines, call, density, reduce

POISSON = Poisson()
# Data with no overdispersion leave the shape a very long tail. From here on the density changes by next to
# nothing, while its gradient is soon all rounding error, at which trajectories diverge at any step size.
_POISSON_SHAPE = 1e10


class Negbinomial(Family):
    """Overdispersed counts: the variance is mu + mu^2 / shape."""

    name = "negbinomial"
    log_concave_links = ("log",)
    kind = "count"
    parameters = (
        dpars.COUNT_MEAN,
        dpars.positive("shape", "the variance is mu + mu^2 / shape", "inv_gamma(0.4, 0.3)"),
    )
    support = COUNTS
    additions = (*COUNT_ADDITIONS, "rate")

    def log_density(self, y: Array, p: Values) -> Array:
        shape, log_odds = p["shape"].value, p["mu"].log - p["shape"].log
        return _log_arrangements(y, shape) + y * log_odds - (y + shape) * log1p_exp(log_odds)

    def log_cdf(self, y: Array, p: Values) -> Array:
        mu, shape = p["mu"].value, p["shape"].value
        return np.log(special.betainc(shape, y + 1, shape / (mu + shape)))

    def log_survival(self, y: Array, p: Values) -> Array:
        mu, shape = p["mu"].value, p["shape"].value
        return np.log(special.betainc(y + 1, shape, mu / (mu + shape)))

    def variance(self, p: Values) -> Array:
        return p["mu"].value * (1 + p["mu"].value / p["shape"].value)

    def stein_kernel(self, p: Values) -> SteinKernel:
        return self.variance(p), p["mu"].value / p["shape"].value, 0

    def draw(self, p: Values, rng: np.random.Generator, shape: Shape) -> Array:
        rate = p["mu"].value / p["shape"].value * rng.standard_gamma(p["shape"].value, shape)
        return draw_poisson(rate, rng, shape)

    def start(self, outcome: Outcome) -> dict[str, float | Array]:
        mean = POISSON.start(outcome)["mu"]
        excess = max(float(np.var(outcome.y) - mean), float(mean**2) / 20)
        return {"mu": mean, "shape": mean**2 / excess}

    def escapes(self, outcome: Outcome) -> Array:
        return POISSON.escapes(outcome)

    def stan_built_in(self, run: StanRun) -> BuiltIn:
        return built_in_negbinomial(run["mu"], run["shape"].value)

    def stan(self, run: StanRun) -> Lines:
        mu, shape = run["mu"], run["shape"]
        if run.outcome.exposure is not None or run.values["shape"].is_vector:
            return super().stan(run)
        # With one shape, the gamma functions are needed once for each distinct count, not for each row.
        # That takes two thirds of the time of the fused built-in, so this family does not fuse.
        counts, weights = run.tally()
        shape = StanTerm(call("fmin", shape.value, _POISSON_SHAPE))
        arrangements = call("lbeta", counts, shape.value) + call("log", counts)
        run.after += [
            "// The negative binomial's coefficients, once for each distinct count.",
            f"target += -{reduce('dot_product', weights, arrangements)};",
        ]
        lines: Lines = []
        log_odds = run.local(lines, "log_odds", mu.log - shape.log)
        log_total = run.local(lines, "log_total", call("log1p_exp", log_odds))
        return lines + run.add(
            run.dot(run.y, log_odds) - run.dot(run.y, log_total) - shape.value * run.total(log_total)
        )

    def stan_log_zero(self, run: StanRun) -> Expr:
        return -run["shape"].value * call("log1p_exp", run["mu"].log - run["shape"].log)

    def stan_log_cdf(self, y: Expr, p: Terms) -> Expr:
        mu, shape = p["mu"].value, p["shape"].value
        return density("beta_lcdf", shape / (mu + shape), shape, y + 1)

    def stan_log_survival(self, y: Expr, p: Terms) -> Expr:
        mu, shape = p["mu"].value, p["shape"].value
        return density("beta_lcdf", mu / (mu + shape), y + 1, shape)


def built_in_negbinomial(mu: StanTerm, shape: Expr) -> BuiltIn:
    """Stan's negative binomial with this mean and shape."""
    if mu.link is LOG:
        return BuiltIn("neg_binomial_2_log", (mu.linear, shape), True)
    return BuiltIn("neg_binomial_2", (mu.value, shape), True)


def _log_arrangements(y: Array, shape: Array) -> Array:
    """log choose(y + shape - 1, y); once for each distinct count when all rows share a shape."""
    if np.ndim(y) == 1 and np.shape(shape)[1:] == (1,):
        distinct, positions = np.unique(y, return_inverse=True)
        return _log_arrangements(distinct[None], shape)[:, positions]
    return -special.betaln(y + 1, shape) - np.log(y + shape)
