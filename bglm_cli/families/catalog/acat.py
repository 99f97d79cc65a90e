"""The `acat` family."""

import numpy as np
from scipy.special import log_softmax

from bglm_cli.arrays import Array
from bglm_cli.families.links import LOGIT, PROBABILITY_LINKS
from bglm_cli.families.ordinal import DISC, Ordinal, latent_mean
from bglm_cli.families.stan_run import StanRun
from bglm_cli.families.values import Value, Values
from bglm_cli.stan.syntax import Expr, Lines, call, density, loop


class Acat(Ordinal):
    """Adjacent categories: `P(y = k + 1 | y is k or k + 1) = F(disc * (mu - threshold[k]))`."""

    name = "acat"
    stan_comment = "Adjacent categories: P(y = k + 1 | y is k or k + 1) = F(disc * (mu - thresholds[k]))."
    parameters = (latent_mean(PROBABILITY_LINKS, "{y} being in a category and not the one below"), DISC)
    log_concave_links = ("logit",)
    specific_odds = "{y} being {high} and not {low}"

    def favouring(self, category: int, count: int) -> Array:
        """Its log odds against each other category."""
        below = np.tri(count + 1, count, -1)
        return np.delete(below - below[category], category, axis=0)

    def _steps_up(self, gaps: Array) -> Array:
        """The log odds of each category against the one below."""
        step = Value(-gaps, self.link)
        return step.linear if self.link is LOGIT else step.log - step.log1m

    def gains_by_threshold(self, y: Array, p: Values, moves: Array) -> Array:
        """(T, S, N) the change in the log density when each threshold alone makes its move."""
        gaps, places = self.gaps(p), np.arange(1, len(moves) + 1)[:, None, None]
        rises = self._steps_up(gaps + p["disc"].value * moves[:, None, None]) - self._steps_up(gaps)
        above = np.cumsum(np.exp(self.log_chances(p))[:0:-1], axis=0)[::-1]
        return rises * (y > places) - np.log1p(above * np.expm1(rises))

    def log_chances(self, p: Values) -> Array:
        log_odds = np.cumsum(self._steps_up(self.gaps(p)), axis=0)
        return log_softmax(np.concatenate([np.zeros_like(log_odds[:1]), log_odds]), axis=0)

    def start_thresholds(self, counts: Array) -> Array:
        return -self.link.forward(counts[1:] / (counts[1:] + counts[:-1]))

    def stan_category(self, run: StanRun) -> Lines:
        step = self.stan_scaled(run, run["mu"].linear - self.stan_threshold(run, "step_up"))
        if self.link is LOGIT and not run.by_row and step.linear.is_vector:
            is_plain = not self.is_specific and "disc" not in run.values
            return self._stan_on_mean(run) if is_plain else self._stan_fused(run, step.linear)
        zero = Expr(f"zeros_vector{run.size}", True) if step.is_vector else Expr("0")
        lines: Lines = ["// Each category's log odds against the first, and the log of their total."]
        log_odds, log_total = run.local(lines, "log_odds", zero), run.local(lines, "log_total", zero)
        body = [
            f"{log_odds} += {step.linear if self.link is LOGIT else step.log - step.log1m};",
            f"{log_total} = {call('log_sum_exp', log_total, log_odds)};",
            f"if (step_up + 1 == category) {run.add(run.total(log_odds))[0]}",
        ]
        return (
            lines
            + loop("step_up", f"1:{self.stan_threshold_count(run)}", body)
            + run.add(-run.total(log_total))
        )

    def _stan_on_mean(self, run: StanRun) -> Lines:
        """A categorical regression on mu: k steps up have log odds of k mu, less the first k thresholds."""
        count = self.stan_threshold_count(run)
        arguments = (
            f"to_matrix({run['mu'].linear})",
            f"append_row(0, -cumulative_sum({self._stan_thresholds(run)}))",
            f"to_matrix(linspaced_row_vector({count} + 1, 0, {count}))",
        )
        return run.add(density("categorical_logit_glm_lpmf", Expr("category"), *map(Expr, arguments)))

    def _stan_fused(self, run: StanRun, step: Expr) -> Lines:
        """A categorical regression on the steps, with coefficients that add up those below each category."""
        count, most = self.stan_threshold_count(run), run.declare("int", "most_steps", self.n_thresholds)
        is_below = np.tri(self.n_thresholds + 1, self.n_thresholds, -1).T
        below = run.declare(f"matrix[{most}, {most} + 1]", "steps_below", is_below)
        arguments = "steps", f"zeros_vector({count} + 1)", f"{below}[1:{count}, 1:({count} + 1)]"
        return [
            f"matrix[{run.size}, {count}] steps;",
            f"for (step_up in 1:{count}) steps[:, step_up] = {step};",
            *run.add(density("categorical_logit_glm_lpmf", Expr("category"), *map(Expr, arguments))),
        ]
