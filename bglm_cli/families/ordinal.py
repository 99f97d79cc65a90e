"""What families of categories share; ordinal ones add thresholds on a latent scale."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from bglm_cli.arrays import Array
from bglm_cli.families import dpars
from bglm_cli.families.base import Family, Shape
from bglm_cli.families.dpars import Dpar, VectorParameter
from bglm_cli.families.links import (
    CAUCHIT,
    CLOGLOG,
    IDENTITY,
    LOGIT,
    POSITIVE_LINKS,
    PROBABILITY_LINKS,
    PROBIT,
    Link,
)
from bglm_cli.families.outcome import CATEGORIES, Outcome
from bglm_cli.families.stan_run import ReadableRow, StanRun
from bglm_cli.families.values import StanTerm, Value, Values
from bglm_cli.stan.syntax import Expr, Lines, choose, loop

DISC = Dpar(
    "disc",
    "discrimination: 1 / SD of the latent scale",
    POSITIVE_LINKS,
    0,
    default_prior="lognormal(0, 1)",
    intercept_prior="normal(0, 1)",
    fixed=1.0,
    rstanarm_prior="lognormal(0, 1)",
)


class Categories(Family):
    """y is coded 1 to K."""

    support = CATEGORIES

    def log_chances(self, p: Values) -> Array:
        """(K, S, N), or what broadcasts to it."""
        raise NotImplementedError

    def link_of(self, dpar: Dpar) -> Link:
        return IDENTITY if dpar.is_mean else super().link_of(dpar)

    def log_density(self, y: Array, p: Values) -> Array:
        return _of_category(self.log_chances(p), y)

    def log_cdf(self, y: Array, p: Values) -> Array:
        return np.log(_of_category(np.cumsum(np.exp(self.log_chances(p)), axis=0), y))

    def mean(self, p: Values) -> Array:
        return np.moveaxis(np.exp(self.log_chances(p)), 0, -1)

    def variance(self, p: Values) -> Array:
        chances = self.mean(p)
        return chances * (1 - chances)

    def draw(self, p: Values, rng: np.random.Generator, shape: Shape) -> Array:
        remaining, drawn = rng.random(shape), np.ones(shape)
        for chance in np.exp(self.log_chances(p)[:-1]):
            remaining -= chance
            drawn += remaining >= 0
        return np.where(np.isnan(remaining), np.nan, drawn)

    def smoothed_counts(self, outcome: Outcome) -> Array:
        """(K,) the rows in each category, plus a half so that none is empty."""
        return np.bincount(outcome.y.astype(int) - 1, minlength=len(self.categories)) + 0.5


def _of_category(table: Array, y: Array) -> Array:
    return np.take_along_axis(table, np.atleast_2d(y).astype(int)[None] - 1, axis=0)[0]


def latent_mean(links: tuple[Link, ...], odds_of: str = "{y} being above any given category") -> Dpar:
    """The mean of an ordinal family. `odds_of` is the event whose odds a coefficient multiplies."""
    return dpars.mean(links, meaning="position on the latent scale", subject=odds_of)


class Ordinal(Categories):
    """Ordered categories, divided by thresholds on a latent scale (Buerkner and Vuorre, 2019)."""

    kind = "ordinal"
    parameters = (latent_mean(PROBABILITY_LINKS), DISC)
    additions = ("weights", "thres")
    ordered_thresholds: ClassVar[bool] = False

    @property
    def vectors(self) -> tuple[VectorParameter, ...]:
        return (VectorParameter("thresholds", len(self.categories) - 1, self.ordered_thresholds, "τ"),)

    def gaps(self, p: Values) -> Array:
        """disc * (threshold - mu), as (T, S, N)."""
        return p["disc"].value * (np.moveaxis(p["thresholds"].value, -1, 0) - p["mu"].linear)

    def start_thresholds(self, counts: Array) -> Array:
        """Those that reproduce the counts of the categories at mu = 0."""
        raise NotImplementedError

    def start(self, outcome: Outcome) -> dict[str, float | Array]:
        return {"mu": 0.0, "disc": 1.0, "thresholds": self.start_thresholds(self.smoothed_counts(outcome))}

    def escapes(self, outcome: Outcome) -> Array:
        return np.where(outcome.y == 1, -1, outcome.y == len(self.categories))

    def margins(self, designs: Sequence[Array], y: Array, most_cells: float) -> Array | None:
        """A row lies between the thresholds of its category, and the thresholds stay in order."""
        (design,), category, unit = designs, y.astype(int) - 1, np.eye(len(self.categories) - 1)
        if 2 * design.size > most_cells:
            return None
        below, above = category < len(unit), category > 0
        return np.block([
            [-design[below], unit[category[below]]],
            [design[above], -unit[category[above] - 1]],
            [np.zeros((len(unit) - 1, design.shape[1])), np.diff(unit, axis=0)],
        ])  # fmt: skip

    def branches(self, y: Array) -> Array:
        return y.astype(int)

    def stan_threshold(self, run: StanRun, index: str) -> Expr:
        """One threshold in Stan."""
        return Expr(f"{run.values['thresholds'].linear}[{index}]")

    def stan_threshold_count(self, run: StanRun) -> str:
        """The number of thresholds in Stan."""
        return f"rows({run.values['thresholds'].linear})"

    def stan_scaled(self, run: StanRun, gap: Expr) -> StanTerm:
        """disc times a distance on the latent scale, with the link that makes it a probability."""
        return StanTerm(run.positive("disc") * gap if "disc" in run.values else gap, self.link)

    def stan(self, run: StanRun) -> Lines:
        return [f"int category = {run.branch};", *self.stan_category(run)]

    def stan_draw(self, row: ReadableRow, lines: Lines) -> Expr:
        count = f"{self.stan_threshold_count(row)} + 1"
        lines += [
            f"vector[{count}] chances;",
            f"for (k in 1:({count})) chances[k] = exp({row.own_density(Expr('k'))});",
        ]
        return Expr("categorical_rng(chances / sum(chances))")

    def stan_category(self, run: StanRun) -> Lines:
        """For a run whose rows are all in `category`."""
        raise NotImplementedError


class Sequential(Ordinal):
    """At each category in turn the response stops there or goes on."""

    parameters = (
        latent_mean((LOGIT, PROBIT, CLOGLOG, CAUCHIT), "{y} passing a category once it is reached"),
        DISC,
    )
    # F(threshold - mu) is the chance to stop; else F(mu - threshold) to go on
    models_stopping: ClassVar[bool]

    def log_chances(self, p: Values) -> Array:
        step = Value(self.gaps(p) if self.models_stopping else -self.gaps(p), self.link)
        stop, go_on = (step.log, step.log1m) if self.models_stopping else (step.log1m, step.log)
        certain = np.zeros_like(stop[:1])
        return np.concatenate([stop, certain]) + np.concatenate([certain, np.cumsum(go_on, axis=0)])

    def start_thresholds(self, counts: Array) -> Array:
        stop = (counts / np.cumsum(counts[::-1])[::-1])[:-1]
        return self.link.forward(stop) if self.models_stopping else -self.link.forward(1 - stop)

    def stan_category(self, run: StanRun) -> Lines:
        def log_chance(index: str, stops: bool) -> Lines:
            threshold, mu = self.stan_threshold(run, index), run["mu"].linear
            step = self.stan_scaled(run, threshold - mu if self.models_stopping else mu - threshold)
            return run.add(run.log_chance(step, stops == self.models_stopping))

        not_last = f"category <= {self.stan_threshold_count(run)}"
        return [
            *loop("passed", "1:(category - 1)", log_chance("passed", stops=False)),
            *choose((not_last, "the last category needs no stop", log_chance("category", stops=True))),
        ]
