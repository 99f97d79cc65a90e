"""What a family sees when it writes Stan: a run of rows that share a weight and a branch, or one row."""

from collections.abc import Callable, Collection, Mapping
from copy import copy
from dataclasses import dataclass

import numpy as np

from bglm_cli.arrays import Array
from bglm_cli.families.links import LOG, LOGIT
from bglm_cli.families.outcome import EXPOSED, Outcome
from bglm_cli.families.values import StanTerm, StanValue
from bglm_cli.stan import Datum
from bglm_cli.stan.syntax import PRODUCT, Expr, Lines, call, density, loop, reduce

SLICE = "first:last"


@dataclass(frozen=True)
class BuiltIn:
    """One of Stan's own distributions, with its arguments."""

    name: str
    arguments: tuple[Expr, ...]
    is_discrete: bool = False
    is_vectorised: bool = True  # one call can take all the rows
    other_draw: Expr | None = None  # where its `_rng` is missing, or takes other arguments

    def density(self, y: Expr) -> Expr:
        """The log density of y, with every constant."""
        return density(f"{self.name}_{'lpmf' if self.is_discrete else 'lpdf'}", y, *self.arguments)

    @property
    def draw(self) -> Expr:
        """A random value."""
        return self.other_draw or call(f"{self.name}_rng", *self.arguments)


class StanRun:
    """Hands out expressions for the rows `first:last`, and declares each datum when it is first used.

    With `by_row`, each row is a run of its own and every expression is a scalar.
    """

    def __init__(
        self,
        outcome: Outcome,
        branches: Array,
        values: Mapping[str, StanValue],
        suffix: str,
        y_variable: str | None,
        by_row: bool,
    ) -> None:
        self.by_row = by_row
        self.rows = "run" if by_row else SLICE
        self.row = "run" if by_row else "i"  # inside `for_each_row`
        self.outcome = outcome
        self.branches = branches
        self.values = values
        self.suffix = suffix
        self.y_variable = y_variable
        self.data: dict[str, Datum] = {}
        self.after: Lines = []  # statements that follow the loop over runs
        self.weights = np.ones(len(outcome)) if outcome.weights is None else outcome.weights
        changes = (np.diff(self.weights, prepend=np.nan) != 0) | (np.diff(branches, prepend=np.nan) != 0)
        self.starts = np.flatnonzero(changes | by_row)
        self.row_count = self.declare("int", "N", len(outcome), "rows, after merging identical ones")
        self.run_count = self.declare(
            "int", "n_runs", len(self.starts), "runs of rows that share a weight and a formula"
        )
        if not by_row:
            edges = np.append(self.starts, len(outcome)) + 1
            self.edges = self.declare(f"array[{self.run_count} + 1] int", "run_start", edges)
        self.weight = self.per_run("weight", self.weights[self.starts])

    def declare(self, stan_type: str, name: str, value: object, comment: str = "") -> str:
        """Add an entry to the data block, once, and return its name."""
        name += self.suffix
        self.data.setdefault(name, Datum(stan_type, name, value, comment))
        return name

    def with_values(self, values: Mapping[str, StanValue]) -> "StanRun":
        """The same rows and data, for a component of a mixture."""
        other = copy(self)
        other.values = values
        return other

    def _at(self, vector: str, rows: str = "") -> Expr:
        rows = rows or self.rows
        return Expr(f"{vector}[{rows}]", rows == SLICE)

    def column(self, name: str, values: Array, comment: str = "", rows: str = "") -> Expr:
        """A vector of data with an entry for each row, cut to this run."""
        name = self.declare(f"vector[{self.row_count}]", name, np.asarray(values, float), comment)
        return self._at(name, rows)

    def integers(self, name: str, values: Array, rows: str = "") -> Expr:
        """Like `column`, for an array of integers."""
        name = self.declare(f"array[{self.row_count}] int", name, np.asarray(values, np.int64))
        return self._at(name, rows)

    def per_run(self, name: str, values: Array, comment: str = "") -> Expr:
        """This run's entry of a vector of data that has one for each run."""
        return Expr(self.declare(f"vector[{self.run_count}]", name, values, comment) + "[run]")

    def summed(self, name: str, values: Array, comment: str = "") -> Expr:
        """The run's total of a term that depends on the data alone. Other branches may hold any value."""
        finite = np.where(np.isfinite(values), values, 0)
        return self.per_run(name, np.add.reduceat(finite, self.starts), comment)

    def tally(self) -> tuple[Expr, Expr]:
        """The distinct positive values of y in branch 0, and the total weight of each."""
        rows = (self.branches == 0) & (self.outcome.y > 0)
        distinct, positions = np.unique(self.outcome.y[rows], return_inverse=True)
        kind = f"vector[{self.declare('int', 'n_distinct', len(distinct))}]"
        values = self.declare(kind, "distinct_y", distinct, "positive counts")
        weights = self.declare(kind, "distinct_weight", np.bincount(positions, self.weights[rows]))
        return Expr(values, True), Expr(weights, True)

    @property
    def size(self) -> Expr:
        """The number of rows in the run."""
        return Expr("(last - first + 1)")

    @property
    def branch(self) -> Expr:
        """The code that `Family.branches` gave its rows."""
        codes = self.branches[self.starts]
        return Expr(self.declare(f"array[{self.run_count}] int", "branch", codes) + "[run]")

    def is_branch(self, code: int, y: int) -> str:
        """The condition that the rows are in this branch, which is that of this value of the response."""
        return f"{self.branch} == {code}"

    @property
    def y(self) -> Expr:
        """The response, as data or as imputed."""
        if self.y_variable:
            return self._at(self.y_variable)
        return self.column("y", self.outcome.y)

    @property
    def counts(self) -> Expr:
        """The response as integers."""
        return self.integers("count", self.outcome.y)

    @property
    def log_y(self) -> Expr:
        """log(y), computed beforehand where y is data."""
        return call("log", self.y) if self.y_variable else self.column("log_y", self._log_y())

    @property
    def sum_log_y(self) -> Expr:
        """The sum of log(y) over the run."""
        return self.total(self.log_y) if self.y_variable else self.summed("sum_log_y", self._log_y())

    def _log_y(self) -> Array:
        return np.log(np.where(self.outcome.y > 0, self.outcome.y, 1))  # zeros belong to another branch

    def term(self, name: str, rows: str = "") -> StanTerm:
        """A parameter of the family on these rows. Known standard errors are folded into sigma."""
        if name == "trials" and self.outcome.trials is not None:
            return StanTerm(self.column("n_trials", self.outcome.trials, rows=rows))
        if name == "sigma" and self.outcome.se is not None:
            se = self.column("se", self.outcome.se, "known standard errors", rows)
            if name not in self.values:
                return StanTerm(se)
            return StanTerm(call("hypot", self._given(name, rows).value, se))
        if name in EXPOSED and self.outcome.exposure is not None:
            log_exposure = self._log_exposure(rows)
            return StanTerm(
                self._given(name, rows).log + log_exposure if name in self.values else log_exposure, LOG
            )
        return self._given(name, rows)

    def _log_exposure(self, rows: str = "") -> Expr:
        assert self.outcome.exposure is not None
        return self.column("log_exposure", np.log(self.outcome.exposure), rows=rows)

    def _given(self, name: str, rows: str) -> StanTerm:
        given = self.values[name]
        if not given.is_vector:
            return StanTerm(Expr(given.linear), given.link)
        return StanTerm(self._at(given.linear, rows), given.link)

    def __getitem__(self, name: str) -> StanTerm:
        return self.term(name)

    def positive(self, name: str) -> Expr:
        """A parameter that must be positive: NaN, which Stan rejects, where its link lets it fall below 0."""
        term = self[name]
        stays_positive = term.link.limits is not None and term.link.limits[0] >= 0
        return term.value if stays_positive else call("exp", term.log)

    @property
    def glm(self) -> tuple[Expr, Expr, Expr] | None:
        """The arguments of a fused `*_glm` call, when the mean is given in that form."""
        mu = self.values["mu"]
        if mu.glm is None:
            return None
        matrix, alpha, beta = mu.glm
        intercept = f"{alpha}[{SLICE}]" if mu.alpha_is_vector else alpha
        if self.outcome.exposure is not None:
            intercept = f"{intercept} + {self._log_exposure()}"
        return Expr(f"{matrix}[{SLICE}]"), Expr(intercept), Expr(beta)

    def total(self, each: Expr) -> Expr:
        """The sum over the run; a scalar counts once for each row."""
        if self.by_row:
            return each
        return reduce("sum", each) if each.is_vector else self.size * each

    def dot(self, left: Expr, right: Expr) -> Expr:
        """The sum over the run of a product, either side of which may be a scalar."""
        if left.is_vector and right.is_vector:
            return reduce("dot_product", left, right)
        return self.total(left) * right if left.is_vector else left * self.total(right)

    def log_chance(self, chance: StanTerm, happened: bool) -> Expr:
        """The sum of log(chance), or of log(1 - chance)."""
        if chance.link is LOGIT:
            summed = density("bernoulli_logit_lpmf", int(happened), chance.linear)
        elif chance.link.gives_probability:
            return self.total(chance.log if happened else chance.log1m)
        else:  # the built-in rejects values outside [0, 1]
            summed = density("bernoulli_lpmf", int(happened), chance.value)
        return summed if chance.is_vector else self.total(summed)

    def add_density(
        self, own: Callable[["StanRun"], Lines], built_in: Callable[["StanRun"], BuiltIn | None]
    ) -> Lines:
        """Statements that add a family's log density, given its `stan` and its `stan_built_in`."""
        return own(self)

    def local(self, lines: Lines, name: str, value: Expr) -> Expr:
        """Adds the declaration of a variable to `lines`."""
        lines.append(f"{f'vector[{self.size.text[1:-1]}]' if value.is_vector else 'real'} {name} = {value};")
        return Expr(name, value.is_vector)

    def for_each_row(self, body: Lines) -> Lines:
        """The statements in a loop over the run's rows."""
        return body if self.by_row else loop(self.row, SLICE, body)

    def loop(self, body: Lines) -> Lines:
        """The whole likelihood, given the statements for one run."""
        if not self.by_row:
            body = [f"int first = {self.edges}[run];", f"int last = {self.edges}[run + 1] - 1;", *body]
        return loop("run", f"1:{self.run_count}", body) + self.after

    def add(self, log_density: Expr) -> Lines:
        """The statement that adds a log density to the target, times the run's weight."""
        return [f"target += {self.weight} * {log_density.bound(PRODUCT)};"]


class ReadableRow(StanRun):
    """A response and its parameters as the readable program names them, with no data prepared beforehand.

    Given scalars, a family's `stan` writes the body of its `_lpdf` or `_lpmf` function.
    """

    by_row = True
    own_density: Callable[[Expr], Expr]  # a call of that function, for the family's `_rng` to use

    def __init__(
        self,
        values: Mapping[str, StanValue],
        y: Expr,
        bounded: Collection[str] = (),
        total: str = "log_density",
    ) -> None:
        """`bounded` names the parameters whose declarations keep them in range. `add` adds to `total`."""
        self.values, self._y, self._bounded, self._total = values, y, bounded, total

    y = counts = branch = property(lambda self: self._y)
    log_y = sum_log_y = property(lambda self: call("log", self._y))

    def is_branch(self, code: int, y: int) -> str:
        return f"{self.y} == {y}"

    def term(self, name: str, rows: str = "") -> StanTerm:
        given = self.values[name]
        return StanTerm(Expr(given.linear, given.is_vector), given.link)

    def positive(self, name: str) -> Expr:
        return self[name].value if name in self._bounded else super().positive(name)

    def log_chance(self, chance: StanTerm, happened: bool) -> Expr:
        if chance.link.gives_probability:
            return chance.log if happened else chance.log1m
        return super().log_chance(chance, happened)

    def add_density(
        self, own: Callable[[StanRun], Lines], built_in: Callable[[StanRun], BuiltIn | None]
    ) -> Lines:
        return self.add(found.density(self.y)) if (found := built_in(self)) else own(self)

    def add(self, log_density: Expr) -> Lines:
        return [f"{self._total} += {log_density};".replace(" + -", " - ")]

    def function_body(self, lines: Lines) -> Lines:
        """Statements that return what these add up."""
        *others, last = lines
        if last.startswith(self._total) and not any(self._total in line for line in others):
            return [*others, last.replace(f"{self._total} +=", "return")]
        return [f"real {self._total} = 0;", *lines, f"return {self._total};"]
