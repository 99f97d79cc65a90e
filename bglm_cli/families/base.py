"""What every family provides. `p` maps each parameter's name, and "trials", to its values."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from bglm_cli.arrays import Array
from bglm_cli.errors import InputError, Where
from bglm_cli.families.dpars import STRUCTURES, Dpar, SimplexParameter, VectorParameter
from bglm_cli.families.exponential_form import ExponentialForm
from bglm_cli.families.links import Link
from bglm_cli.families.log_space import log1m_exp
from bglm_cli.families.outcome import REAL, Outcome, Support
from bglm_cli.families.stan_run import BuiltIn, ReadableRow, StanRun
from bglm_cli.families.values import Terms, Values
from bglm_cli.formula.syntax import Node
from bglm_cli.stan.syntax import Expr, Lines, call

Shape = tuple[int, ...]
Moments = tuple[Array, Array]  # mean and variance
SteinKernel = tuple[Array | float, Array | float, Array | float]

CONTINUOUS_ADDITIONS = ("weights", "cens", "trunc", "mi")
COUNT_ADDITIONS = ("weights", "cens", "trunc")


@dataclass(frozen=True, eq=False)
class Window:
    """The interval (start, end] of each row, and the log of its probability. Either end may be infinite."""

    start: Array
    end: Array
    log_mass: Array


@dataclass(frozen=True)
class Family:
    """A response distribution with its links, in NumPy and in Stan side by side.

    A subclass that sets `name` is found by the registry, and its docstring goes into the manual.
    """

    chosen_links: Mapping[str, Link] = field(default_factory=dict)
    categories: tuple[str, ...] = ()  # labels of a binary, ordinal or categorical response
    reference: str | None = None  # the category whose linear predictor is 0
    strata: tuple[str, ...] = ()  # the levels of an addition's `gr`, which `Outcome.strata` counts from 0
    structure: str = STRUCTURES[0]  # of an ordinal family's thresholds
    threshold_counts: tuple[int, ...] = ()  # in each stratum

    name: ClassVar[str]
    aliases: ClassVar[tuple[str, ...]] = ()
    # continuous, circular, count, binary, ordinal, categorical, multinomial or composition
    kind: ClassVar[str] = "continuous"
    parameters: ClassVar[tuple[Dpar, ...]]
    support: ClassVar[Support] = REAL
    additions: ClassVar[tuple[str, ...]] = CONTINUOUS_ADDITIONS
    on_log_scale: ClassVar[bool] = False  # mu and sigma describe log(y)
    is_lifetime: ClassVar[bool] = False  # y is a time to an event, even if no row is censored
    has_proportional_hazards: ClassVar[bool] = False  # mu multiplies the hazard, and so shortens y
    mu_locates_y: ClassVar[bool] = True  # as a mean or a median does, and a hazard or a drift rate does not
    covers_windows: ClassVar[bool] = False  # its own Stan code applies censoring and truncation
    n_hurdles: ClassVar[int] = 0  # the first categories of an ordinal family that lie off its latent scale
    has_residuals: ClassVar[bool] = False  # y is mu plus sigma times a normal or t, as rescor and ar() need
    # Links under which the log density is concave in the means' predictors and any thresholds (Pratt 1981).
    log_concave_links: ClassVar[tuple[str, ...]] = ()
    exponential_form: ClassVar[ExponentialForm | None] = None  # with one, its terms can be selected
    discounts_outliers: ClassVar[bool] = False  # far rows lose their pull, so subsets have their own modes
    account: ClassVar[str] = ""  # what a paper's methods say of it, where its name is not enough
    stan_functions: ClassVar[tuple[str, ...]] = ()  # only those called are written
    stan_name: ClassVar[str] = ""  # of its own `_lpdf` and `_rng`, if Stan has other ones under its name
    stan_comment: ClassVar[str] = ""  # what the readable program says above them

    @property
    def discrete(self) -> bool:
        """Whether the response is a whole number."""
        return self.support.whole

    @property
    def has_columns(self) -> bool:
        """Whether y is (N, K), with a column for each category."""
        return self.kind in ("multinomial", "composition")

    @property
    def has_reference(self) -> bool:
        """Whether each category but a reference has a mean of its own, `mu<level>`."""
        return self.has_columns or self.kind == "categorical"

    @property
    def last_time(self) -> float | None:
        """The value beyond which the distribution is unknown, if any. Draws and moments are cut off there."""
        return None

    @property
    def components(self) -> tuple["Family", ...]:
        """The families that it mixes, if it is a mixture."""
        return ()

    @property
    def ordered_means(self) -> tuple[str, ...]:
        """The parameters whose centred intercepts must rise."""
        return ()

    @property
    def notes(self) -> tuple[str, ...]:
        """What a reader must know so as not to misread its parameters."""
        return ()

    def owner(self, dpar: str) -> "Family":
        """The component of a mixture that has this parameter; otherwise the family itself."""
        return self

    def with_formulas(self, predicted: Collection[str], where: Where) -> "Family":
        """The family, once it is known which of its parameters have formulas."""
        return self

    def with_exposure(self) -> "Family":
        """The family of the sum over a row's units of exposure, under rate()."""
        return self

    def with_specific(self, where: Where) -> "Family":
        """The family with the parameters that cs() terms predict."""
        remedy = "Use it with the families acat, cratio, sratio, cumulative or hurdle_cumulative."
        raise InputError(f"The {self.name} family has no thresholds for cs() to shift.", where, remedy)

    @property
    def specific(self) -> tuple[str, ...]:
        """Under cs(), the parameters that are added to mu, one at each threshold."""
        return ()

    def fitted(self, outcome: Outcome, options: Mapping[str, Node], recall: Callable[..., Any]) -> "Family":
        """The family with what it learns from the rows, given the additions' arguments.

        `recall` takes a function that learns it, as JSON, and gives what was learned from the fitted rows.
        """
        return self

    @property
    def link(self) -> Link:
        """The link that the spec names: of the mean, or of an ordinal family's probabilities."""
        return self.chosen_links.get("mu", self.parameters[0].links[0])

    @property
    def reference_index(self) -> int:
        """The position of the reference among the categories."""
        return 0 if self.reference is None else self.categories.index(self.reference)

    def link_of(self, dpar: Dpar) -> Link:
        """From a parameter to its linear predictor."""
        return self.chosen_links.get(dpar.name, dpar.links[0])

    def dpars(self, least_y: Callable[[], float]) -> tuple[Dpar, ...]:
        """The parameters, once the data have settled their number and bounds."""
        return self.parameters

    @property
    def vectors(self) -> tuple[VectorParameter, ...]:
        """Its own vector parameters. Among the values `p`, each is (S, 1, all its sizes)."""
        return ()

    @property
    def simplexes(self) -> tuple[SimplexParameter, ...]:
        """Its own weights, which leave the intercept alone. Among the values `p`, each is (S, 1, size)."""
        return ()

    # NumPy. `y` broadcasts against the parameters, and lies in the support.

    def on_rows(self, outcome: Outcome, p: Values) -> Values:
        """The values that the methods below take, from the model's and from what is known of each row."""
        return p

    @property
    def derived(self) -> dict[str, str]:
        """The probabilities that follow from its parameters and may be asked for like them, with meanings."""
        return {}

    def derive(self, name: str, p: Values) -> Array:
        """One of those."""
        raise NotImplementedError

    def memberships(self, outcome: Outcome, p: Values, shape: Shape) -> Array:
        """(S, N, components) the probability that each row came from each component, given its response."""
        raise NotImplementedError

    def draw_decisions(self, y: Array, p: Values, rng: np.random.Generator) -> Array:
        """Under dec(): random decisions, 0 or 1, to go with these (S, N) draws."""
        raise NotImplementedError

    def log_density(self, y: Array, p: Values) -> Array:
        """(S, N) the pointwise log density or mass, with every constant."""
        raise NotImplementedError

    def log_cdf(self, y: Array, p: Values) -> Array:
        """log P(Y <= y). This default needs a log survival that keeps its precision near 0."""
        return log1m_exp(self.log_survival(y, p))

    def log_survival(self, y: Array, p: Values) -> Array:
        """log P(Y > y)."""
        raise NotImplementedError

    def mean(self, p: Values) -> Array:
        """E[Y]; for categories, their probabilities on a last axis."""
        return p["mu"].value

    def variance(self, p: Values) -> Array:
        """Var[Y], in the shape of the mean."""
        raise NotImplementedError

    def draw(self, p: Values, rng: np.random.Generator, shape: Shape) -> Array:
        """Random responses of this shape."""
        raise NotImplementedError

    def stein_kernel(self, p: Values) -> SteinKernel:
        """Coefficients of the quadratic q(y - mean) for which E[mean - Y; Y <= y] = q f(y).

        Pearson's and Ord's families have one, and it gives their truncated moments.
        """
        raise NotImplementedError

    def moments_within(self, window: Window, p: Values) -> Moments:
        """Mean and variance given that Y is in the window, by integrating or summing the kernel by parts."""
        mean = self.mean(p)
        constant, slope, curve = self.stein_kernel(p)
        shift, square = np.zeros(()), np.zeros(())
        for y, density in self.edges(window, p):
            gap = y - mean
            flow = (constant + gap * (slope + gap * curve)) * density
            shift, square = shift + flow, square + (gap + self.discrete) * flow
        return mean + shift, (square + constant + slope * shift) / (1 - curve) - shift**2

    def edges(self, window: Window, p: Values) -> list[tuple[Array, Array]]:
        """Each end of the window with the truncated density there, negated at the upper end."""
        found = []
        for y, sign in ((window.start, 1), (window.end, -1)):
            finite = np.isfinite(y)
            if finite.any():
                y = np.where(finite, y, y[finite][0])
                density = np.exp(self.log_density(y, p) - window.log_mass)
                found.append((y, np.where(finite, sign * density, 0)))
        return found

    def start(self, outcome: Outcome) -> dict[str, float | Array]:
        """Rough values of the parameters, on their own scales, from rows that are all observed."""
        raise NotImplementedError

    def as_normal(self, y: Array) -> tuple[Array, Array] | None:
        """The transformed y that is normal(mu, sigma), and the log Jacobian; None if there is none."""
        return None

    def escapes(self, outcome: Outcome) -> Array | None:
        """For each row, +1 or -1 if its likelihood never falls as mu's predictor goes that way, else 0."""
        return np.zeros(len(outcome), int)

    def margins(self, designs: Sequence[Array], outcome: Outcome, most_cells: float) -> Array | None:
        """Separation among categories, as that of a binary response (Albert and Anderson, 1984).

        From the design matrices of the means and of `specific`, a matrix M with a column for each coefficient
        and each element of `vectors`. The likelihood never falls in a direction d with M d >= 0.
        None where `escapes` tells all, or where M would be too large to search.
        """
        return None

    # Stan

    def branches(self, y: Array) -> Array:
        """A code from 0 up for each row; rows that need different Stan expressions differ in it."""
        return np.zeros(len(y), int)

    def outcome_branches(self, outcome: Outcome) -> Array:
        """The same, for a family whose branches depend on more than y."""
        return self.branches(outcome.y)

    def fuses(self, predicted: Collection[str]) -> bool:
        """Whether one of Stan's fused GLM densities serves when these parameters have formulas."""
        return False

    def stan_built_in(self, run: StanRun) -> BuiltIn | None:
        """Stan's own distribution, if one serves. A family with none defines `stan` and `stan_draw`."""
        return None

    def stan(self, run: StanRun) -> Lines:
        """Statements that add the run's log density to the target. They may be quicker than the built-in."""
        built_in = self.stan_built_in(run)
        assert built_in
        return run.add(built_in.density(run.counts if self.discrete else run.y))

    def stan_pointwise(self, run: StanRun) -> Expr | None:
        """The log density of each row of the run as one vector, which speeds a mixture. Scalars go first."""
        return None

    def stan_draw(self, row: ReadableRow, lines: Lines) -> Expr:
        """A random value for one row, after any statements that it adds to `lines`."""
        built_in = self.stan_built_in(row)
        assert built_in
        return built_in.draw

    def stan_log_zero(self, run: StanRun) -> Expr:
        """log P(Y = 0) for each row of a run of counts, for zero inflation and hurdles."""
        raise NotImplementedError

    def stan_log_cdf(self, y: Expr, p: Terms) -> Expr:
        """Of one row, with the same default as `log_cdf`."""
        return call("log1m_exp", self.stan_log_survival(y, p))

    def stan_log_survival(self, y: Expr, p: Terms) -> Expr:
        """Of one row."""
        raise NotImplementedError

    def stan_survivors(self, run: StanRun) -> Expr | None:
        """The summed log survival of a right-censored run, where a vector form beats a loop over rows."""
        return None


def spread(y: Array) -> float:
    """A standard deviation to start from, positive even when y is constant."""
    return float(np.std(y)) or 1.0
