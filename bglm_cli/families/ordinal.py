"""What families of categories share; ordinal ones add thresholds on a latent scale."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar

import numpy as np

from bglm_cli.arrays import Array
from bglm_cli.errors import InputError, Where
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

_STRATUM = 10_000  # a branch is a category plus this many for each stratum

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


@dataclass(frozen=True)
class Ordinal(Categories):
    """Ordered categories, divided by thresholds on a latent scale (Buerkner and Vuorre, 2019)."""

    is_specific: bool = False  # it has cs() terms

    kind = "ordinal"
    parameters: ClassVar[tuple[Dpar, ...]] = (latent_mean(PROBABILITY_LINKS), DISC)
    additions = ("weights", "thres")
    ordered_thresholds: ClassVar[bool] = False
    specific_odds: ClassVar[str]  # whose odds a cs() coefficient multiplies, with {low} and {high} categories

    @property
    def n_thresholds(self) -> int:
        """Their number, in the stratum that has most."""
        return len(self.categories) - 1 - self.n_hurdles

    @property
    def vectors(self) -> tuple[VectorParameter, ...]:
        sizes, is_ordered = self.threshold_counts or (self.n_thresholds,), self.ordered_thresholds
        return (VectorParameter("thresholds", sizes, is_ordered, "τ", self.structure, self.strata),)

    def with_specific(self, where: Where) -> "Ordinal":
        if self.strata:
            problem = "cs() cannot be combined with thres(gr = ), whose strata share no thresholds."
            raise InputError(problem, where, "Use one or the other, or give each item a formula of its own.")
        return replace(self, is_specific=True)

    @property
    def specific(self) -> tuple[str, ...]:
        return tuple(f"cs{k + 1}" for k in range(self.n_thresholds * self.is_specific))

    def dpars(self, least_y: Callable[[], float]) -> tuple[Dpar, ...]:
        labels = self.categories[self.n_hurdles :]
        return self.parameters + tuple(
            Dpar(
                name,
                f"what is added to μ at the threshold between {low} and {high}",
                (IDENTITY,),
                fixed=0.0,
                subject=self.specific_odds.replace("{low}", low).replace("{high}", high),
            )
            for name, low, high in zip(self.specific, labels, labels[1:], strict=False)
        )

    def on_rows(self, outcome: Outcome, p: Values) -> Values:
        """Gives each row its own thresholds, as (S, N, T). Those that its stratum lacks are infinite."""
        thresholds = p["thresholds"].value
        if self.strata:
            sizes, places = np.array(self.threshold_counts)[:, None], np.arange(self.n_thresholds)
            table = np.where(places < sizes, np.cumsum(sizes, axis=0) - sizes + places, -1)
            thresholds = np.pad(thresholds[:, 0], [(0, 0), (0, 1)], constant_values=np.inf)[:, table]
            return {**p, "thresholds": Value(thresholds[:, outcome.strata])}
        if not self.is_specific:
            return p
        thresholds = thresholds - np.stack(
            np.broadcast_arrays(*(p[k].linear for k in self.specific)), axis=-1
        )
        if self.ordered_thresholds:  # where they would cross, the category between has no probability
            thresholds = np.maximum.accumulate(thresholds, axis=-1)
        return {**p, "thresholds": Value(thresholds)}

    def gaps(self, p: Values) -> Array:
        """disc * (threshold - mu), as (T, S, N)."""
        return p["disc"].value * (np.moveaxis(p["thresholds"].value, -1, 0) - p["mu"].linear)

    def start_thresholds(self, counts: Array) -> Array:
        """Those that reproduce the counts of the categories at mu = 0."""
        raise NotImplementedError

    def start(self, outcome: Outcome) -> dict[str, float | Array]:
        (vector,), strata = self.vectors, np.zeros(len(outcome)) if outcome.strata is None else outcome.strata
        counts = (self.smoothed_counts(Outcome(outcome.y[strata == k])) for k in range(len(vector.sizes)))
        each = (own[self.n_hurdles :][: size + 1] for own, size in zip(counts, vector.sizes, strict=True))
        thresholds = np.concatenate([self.start_thresholds(own) for own in each])
        return {"mu": 0.0, "disc": 1.0, "thresholds": thresholds, **dict.fromkeys(self.specific, 0.0)}

    def escapes(self, outcome: Outcome) -> Array:
        category = outcome.y - self.n_hurdles
        directions = np.where(category == 1, -1, category > self._counts(outcome))
        return np.where(category < 1, np.nan, directions) if self.n_hurdles else directions

    def _counts(self, outcome: Outcome) -> Array:
        """(N,) the number of thresholds that each row has."""
        return np.array(self.vectors[0].sizes)[
            np.zeros(len(outcome), int) if outcome.strata is None else outcome.strata
        ]

    def favouring(self, category: int, count: int) -> Array:
        """(sums, count) sums of the gaps, none of which may fall if a category (from 0) is to stay likely."""
        return np.vstack(
            [np.eye(count)[category : category + 1], -np.eye(count)[max(category - 1, 0) : category]]
        )

    def margins(self, designs: Sequence[Array], outcome: Outcome, most_cells: float) -> Array | None:
        """A row stays on its category's side of the thresholds, and without cs() those stay in order."""
        (design, *specific), sizes = designs, self.vectors[0].sizes
        width = sum(each.shape[1] for each in designs) + sum(sizes)
        if len(outcome) * width * (self.n_thresholds if specific else 2) > most_cells:
            return None
        unit, firsts, blocks = np.eye(sum(sizes)), np.cumsum([0, *sizes]), []
        codes = self.outcome_branches(outcome)
        for code in np.unique(codes[outcome.y > self.n_hurdles]):
            (stratum, y), rows = divmod(int(code), _STRATUM), codes == code
            favouring = self.favouring if specific else partial(Ordinal.favouring, self)
            for sums in favouring(y - 1 - self.n_hurdles, sizes[stratum]):
                own = [-weight * each[rows] for weight, each in zip(sums, specific, strict=False)]
                thresholds = np.tile(sums @ unit[firsts[stratum] : firsts[stratum + 1]], (rows.sum(), 1))
                blocks.append(np.hstack([-sums.sum() * design[rows], *own, thresholds]))
        if self.ordered_thresholds or not specific:
            rises = np.delete(np.diff(unit, axis=0), firsts[1:-1] - 1, axis=0)
            blocks.append(np.pad(rises, [(0, 0), (width - len(unit), 0)]))
        return np.vstack(blocks)

    def outcome_branches(self, outcome: Outcome) -> Array:
        return outcome.y.astype(int) + (0 if outcome.strata is None else _STRATUM * outcome.strata)

    def _stan_thresholds(self, run: StanRun) -> str:
        """The readable program passes each row the thresholds of its stratum. The fast path finds them."""
        is_found = self.strata and not isinstance(run, ReadableRow)
        return "own_thresholds" if is_found else run.values["thresholds"].linear

    def stan_threshold(self, run: StanRun, index: str) -> Expr:
        """One threshold in Stan."""
        if self.is_specific:
            return Expr(f"shifted[{index}]", not run.by_row)
        return Expr(f"{self._stan_thresholds(run)}[{index}]")

    def stan_threshold_count(self, run: StanRun) -> str:
        """The number of thresholds in Stan."""
        return f"rows({self._stan_thresholds(run)})"

    def stan_scaled(self, run: StanRun, gap: Expr) -> StanTerm:
        """disc times a distance on the latent scale, with the link that makes it a probability."""
        return StanTerm(run.positive("disc") * gap if "disc" in run.values else gap, self.link)

    def stan(self, run: StanRun) -> Lines:
        category, thresholds, lines = run.branch, run.values["thresholds"].linear, []
        if self._stan_thresholds(run) != thresholds:
            strata, sizes = run.branches[run.starts] // _STRATUM, np.array(self.threshold_counts)
            first, count = (
                run.declare(f"array[{run.run_count}] int", f"threshold_{name}", each[strata]) + "[run]"
                for name, each in (("first", np.cumsum(sizes) - sizes + 1), ("count", sizes))
            )
            lines.append(f"vector[{count}] own_thresholds = segment({thresholds}, {first}, {count});")
            category = Expr(f"{category} % {_STRATUM}")
        if self.is_specific:
            each = [Expr(f"{thresholds}[{k}]") - run[name].linear for k, name in enumerate(self.specific, 1)]
            kind = "real" if run.by_row else f"vector[{run.size.text[1:-1]}]"
            lines.append(f"array[{len(each)}] {kind} shifted = {{{', '.join(map(str, each))}}};")
            if self.ordered_thresholds:
                lines.append(f"for (k in 2:{len(each)}) shifted[k] = fmax(shifted[k], shifted[k - 1]);")
        category = category - self.n_hurdles if self.n_hurdles else category
        return [f"int category = {category};", *lines, *self.stan_category(run)]

    def stan_draw(self, row: ReadableRow, lines: Lines) -> Expr:
        count = f"{self.stan_threshold_count(row)} + {1 + self.n_hurdles}"
        lines += [
            f"vector[{count}] chances;",
            f"for (k in 1:({count})) chances[k] = exp({row.own_density(Expr('k'))});",
        ]
        return Expr("categorical_rng(chances / sum(chances))")

    def stan_category(self, run: StanRun) -> Lines:
        """For a run whose rows are all in `category`, counted along the latent scale."""
        raise NotImplementedError


class Sequential(Ordinal):
    """At each category in turn the response stops there or goes on."""

    parameters = (
        latent_mean((LOGIT, PROBIT, CLOGLOG, CAUCHIT), "{y} passing a category once it is reached"),
        DISC,
    )
    # F(threshold - mu) is the chance to stop; else F(mu - threshold) to go on
    models_stopping: ClassVar[bool]
    specific_odds = "{y} passing {low} once it is reached"

    def favouring(self, category: int, count: int) -> Array:
        return np.vstack([np.eye(count)[category : category + 1], -np.eye(count)[:category]])

    def _log_chance(self, gaps: Array, stops: bool) -> Array:
        """Of stopping, or of going on, at a category that has been reached."""
        step = Value(gaps if self.models_stopping else -gaps, self.link)
        return step.log if stops == self.models_stopping else step.log1m

    def _terms(self, y: Array, gaps: Array) -> Array:
        """(T, S, N) what each threshold adds to the log density."""
        places, own = np.arange(1, len(gaps) + 1)[:, None, None], _of_category(gaps, np.minimum(y, len(gaps)))
        stop = np.where(y == places, self._log_chance(own, stops=True), 0)
        return np.where(y > places, self._log_chance(gaps, stops=False), stop)

    def log_density(self, y: Array, p: Values) -> Array:
        return self._terms(y, self.gaps(p)).sum(axis=0)

    def gains_by_threshold(self, y: Array, p: Values, moves: Array) -> Array:
        """(T, S, N) the change in the log density when each threshold alone makes its move."""
        gaps = self.gaps(p)
        return self._terms(y, gaps + p["disc"].value * moves[:, None, None]) - self._terms(y, gaps)

    def log_chances(self, p: Values) -> Array:
        gaps = self.gaps(p)
        stop, go_on = self._log_chance(gaps, stops=True), self._log_chance(gaps, stops=False)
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
