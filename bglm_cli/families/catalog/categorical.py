"""The `categorical` family."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import ClassVar

import numpy as np
from scipy.special import log_softmax

from bglm_cli.arrays import Array
from bglm_cli.families import dpars
from bglm_cli.families.dpars import Dpar
from bglm_cli.families.links import LOGIT
from bglm_cli.families.ordinal import Categories
from bglm_cli.families.outcome import Outcome
from bglm_cli.families.stan_run import BuiltIn, StanRun
from bglm_cli.families.values import Values
from bglm_cli.stan.syntax import Expr, Lines, call, density, vector_of

MEANS = "all means"  # in Stan, the matrix of every category's log odds


class Categorical(Categories):
    """Unordered categories: each but the reference has its own log odds against the reference."""

    name = "categorical"
    log_concave_links: ClassVar[tuple[str, ...]] = ("logit",)
    kind = "categorical"
    parameters: ClassVar[tuple[Dpar, ...]] = (
        dpars.mean((LOGIT,), meaning="log odds against the reference; one `mu<level>` for each other level"),
    )
    additions: ClassVar[tuple[str, ...]] = ("weights",)

    @property
    def means(self) -> dict[str, int]:
        """Each mean's name, and the position of its category."""
        reference = self.reference_index
        return {f"mu{label}": index for index, label in enumerate(self.categories) if index != reference}

    def dpars(self, least_y: Callable[[], float]) -> tuple[Dpar, ...]:
        labels, reference = self.categories, self.categories[self.reference_index]
        return tuple(
            replace(self.parameters[0], name=name, subject=f"{{y}} = {labels[index]} against {reference}")
            for name, index in self.means.items()
        )

    def log_chances(self, p: Values) -> Array:
        log_odds = [p[name].linear for name in self.means]
        log_odds.insert(self.reference_index, np.zeros((1, 1)))
        return log_softmax(np.stack(np.broadcast_arrays(*log_odds)), axis=0)

    def start(self, outcome: Outcome) -> dict[str, float | Array]:
        log_counts = np.log(self.smoothed_counts(outcome))
        return {
            name: float(log_counts[index] - log_counts[self.reference_index])
            for name, index in self.means.items()
        }

    def escapes(self, outcome: Outcome) -> None:
        return None

    def margins(self, designs: Sequence[Array], outcome: Outcome, most_cells: float) -> Array | None:
        """The log odds of each chosen category against each other one. The reference has no columns."""
        count, y = len(self.categories), outcome.y
        if count * sum(design.size for design in designs) > most_cells:
            return None
        row, chosen = np.nonzero(self.by_category(y))
        row, chosen = np.repeat(row, count - 1), np.repeat(chosen, count - 1)
        other = (chosen + 1 + np.arange(len(row)) % (count - 1)) % count
        signs = [(chosen == k).astype(float) - (other == k) for k in self.means.values()]
        return np.hstack([sign[:, None] * design[row] for sign, design in zip(signs, designs, strict=True)])

    def by_category(self, y: Array) -> Array:
        """(N, K) what each row has of each category."""
        return y if y.ndim == 2 else 1.0 * (y[:, None] == 1 + np.arange(len(self.categories)))

    def by_log_chance(self, y: Array, p: Values) -> tuple[Array, Array]:
        """The log density's (K, S, N) derivatives by each log chance, and minus the second ones."""
        counts = self.by_category(y).T[:, None]
        return counts, np.zeros_like(counts)

    def fuses(self, predicted: Collection[str]) -> bool:
        return not self.has_columns

    def stan_built_in(self, run: StanRun) -> BuiltIn:
        return BuiltIn("categorical_logit", (self.stan_log_odds(run),), True, is_vectorised=False)

    def stan(self, run: StanRun) -> Lines:
        if MEANS not in run.values:
            return self.stan_by_mean(run)
        if glm := run.values[MEANS].glm:
            matrix, alpha, beta = glm
            arguments = (Expr(f"{matrix}[{run.rows}]"), Expr(alpha), Expr(beta))
            return run.add(density("categorical_logit_glm_lpmf", run.counts, *arguments))
        opening = (
            f"row_vector[cols({run.values[MEANS].linear})] log_odds = {run.values[MEANS].linear}[{run.row}];"
        )
        return run.for_each_row([opening, "real log_total = log_sum_exp(log_odds);", *self.stan_row(run)])

    def stan_row(self, run: StanRun) -> Lines:
        """For one row, given the `log_odds` of all categories and their `log_total`."""
        return run.add(Expr(f"log_odds[{run.integers('count', run.outcome.y, run.row)}]") - Expr("log_total"))

    def stan_table(self, run: StanRun, name: str, table: Array) -> Expr:
        """One row of data that have a column for each category."""
        size = run.declare("int", "n_categories", len(self.categories))
        return Expr(f"{run.declare(f'matrix[{run.row_count}, {size}]', name, table)}[{run.row}]", True)

    def stan_by_mean(self, run: StanRun) -> Lines:
        """Where each mean is a vector of its own."""
        lines: Lines = []
        log_total, counts = self.stan_log_total(run, lines), self.by_category(run.outcome.y)
        for number, (name, index) in enumerate(self.means.items(), 1):
            own = run.column(f"count{number}_of_category", counts[:, index])
            lines += run.add(run.dot(own, run[name].linear))
        return lines + run.add(-run.dot(run.column("n_trials", counts.sum(axis=1)), log_total))

    def stan_log_odds(self, run: StanRun) -> Expr:
        """Of every category, in their order, for one row."""
        log_odds = [run[name].linear for name in self.means]
        log_odds.insert(self.reference_index, Expr("0"))
        return vector_of(log_odds)

    def stan_log_total(self, run: StanRun, lines: Lines) -> Expr:
        """Adds the lines that compute the softmax's denominator, log(1 + sum of exp(mu))."""
        first, *others = sorted((run[name].linear for name in self.means), key=lambda mu: not mu.is_vector)
        log_total = run.local(lines, "log_total", call("log1p_exp", first))
        lines += [f"{log_total} = {call('log_sum_exp', log_total, mu)};" for mu in others]
        return log_total
