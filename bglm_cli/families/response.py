"""One response's likelihood: its family, its additions, and everything the other packages ask of them."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bglm_cli.arrays import Array
from bglm_cli.data.encoder_state import EncoderState
from bglm_cli.errors import InputError, Where
from bglm_cli.families.additions import Additions, bind_additions
from bglm_cli.families.base import Family, Moments, Shape
from bglm_cli.families.default_priors import (
    auto_priors,
    brms_priors,
    exposure_priors,
    response_scale,
    rstanarm_priors,
)
from bglm_cli.families.dpars import Dpar, VectorParameter
from bglm_cli.families.links import IDENTITY, LOG, Link
from bglm_cli.families.outcome import EXPOSED, LEFT, OBSERVED, REAL, RIGHT, GaussianForm, Outcome
from bglm_cli.families.reading import (
    LABELLED_KINDS,
    ResponseTable,
    learn_categories,
    learn_strata,
    learn_threshold_counts,
    read_outcome,
)
from bglm_cli.families.registry import parse_family
from bglm_cli.families.stan_likelihood import likelihood_fragment, row_branches
from bglm_cli.families.stan_run import StanRun
from bglm_cli.families.values import StanValue, Value, Values
from bglm_cli.families.windows import (
    censoring_window,
    draw_within,
    largest_value,
    log_mass,
    truncation_window,
    window_of,
)
from bglm_cli.formula.deparse import deparse
from bglm_cli.formula.syntax import Call, Node
from bglm_cli.priors.keys import Default
from bglm_cli.stan import Fragment

SHORT_RUN = 4  # rows: a vector call on fewer costs more than a loop over them
FEW_RUNS = 100  # up to this many, the saving would not repay compiling another shape

# Both sides of np.where are computed, and a far-out draw may overflow; callers judge the results.
quietly = np.errstate(all="ignore")


@dataclass(frozen=True)
class Response:
    """A family bound to a response and its additions: censoring, truncation, trials and known errors."""

    family: Family
    node: Node
    additions: Additions
    dpars: tuple[Dpar, ...]
    by_row: bool = False  # nearly every row has its own weight, so Stan loops over rows
    integrates_error: bool = False  # the true values behind mi(sdy) are no parameters
    is_complete: bool = False  # and no value is missing either

    @property
    def categories(self) -> tuple[str, ...]:
        """The labels of a binary, ordinal or categorical response."""
        return self.family.categories

    @property
    def vectors(self) -> tuple[VectorParameter, ...]:
        """The family's own vector parameters."""
        return self.family.vectors

    @property
    def imputes(self) -> bool:
        """Whether mi() makes parameters of its missing values, or of its true ones."""
        return "mi" in self.additions and not self.is_complete

    @property
    def samples_true_values(self) -> bool:
        """Whether the true values behind mi(sdy) are parameters."""
        return self.additions.argument("mi", "sdy") is not None and not self.integrates_error

    def with_error_integrated(self, outcome: Outcome) -> "Response":
        """Under mi(sdy), a normal true value plus its normal error is normal. Other responses stay as is."""
        is_normal = self.family.has_residuals and self.family.as_normal(outcome.y) is not None
        if outcome.error is None or not is_normal or outcome.weights is not None:
            return self
        return replace(self, integrates_error=True, is_complete=not outcome.is_missing.any())

    def with_specific(self, where: Where) -> "Response":
        """With the parameters that cs() terms predict."""
        family = self.family.with_specific(where)
        return replace(self, family=family, dpars=family.dpars(float))

    @property
    def moving_nodes(self) -> tuple[Node, ...]:
        """The additions' expressions that always move the mean: an exposure, or the strata."""
        return tuple(
            node for node in (self.additions.argument("rate", "denom"), self.additions.strata) if node
        )

    @property
    def prediction_nodes(self) -> tuple[Node, ...]:
        """The expressions that `read` evaluates even without y."""
        given = self.additions.given
        nodes = (node for name in ("trials", "se", "trunc") for node in given.get(name, {}).values())
        return (*nodes, *self.moving_nodes)

    def link(self, dpar_name: str) -> Link:
        """Identity for the latent mu of ordinal and categorical families, whose link is `family.link`."""
        return self.family.link_of(next(dpar for dpar in self.dpars if dpar.name == dpar_name))

    def read(self, frame: pd.DataFrame, learned: EncoderState, with_y: bool = True) -> Outcome:
        """What these rows say of the response."""
        outcome = read_outcome(self.family, self.node, self.additions, ResponseTable(frame, learned), with_y)
        if self.integrates_error and outcome.error is not None:
            return replace(
                outcome, se=np.hypot(outcome.error, 0 if outcome.se is None else outcome.se), error=None
            )
        return outcome

    @quietly
    def log_likelihood(self, outcome: Outcome, values: Values, y: Array | None = None) -> Array:
        """(S, N), with every constant, censoring and truncation, but not the weights. `y` is imputed."""
        p, shape = self.on_rows(outcome, self._in_range(values))
        result = self.family.log_density(outcome.y if y is None else y, p)
        if outcome.censoring is not None:
            censored = outcome.censoring != OBSERVED
            start, end = censoring_window(self.family, outcome)
            start, end = np.where(censored, start, -np.inf), np.where(censored, end, np.inf)
            result = np.where(censored, log_mass(self.family, start, end, p, shape), result)
        if outcome.truncated:
            result = result - log_mass(self.family, *truncation_window(self.family, outcome), p, shape)
        return _filled(result, shape)

    @quietly
    def expectation(self, outcome: Outcome, values: Values) -> Array:
        """(S, N); or (S, N, K) for categories: their probabilities, or a multinomial's expected counts."""
        p, shape = self.on_rows(outcome, values)
        return _filled(
            self._truncated(outcome, p, shape)[0] if outcome.truncated else self.family.mean(p), shape
        )

    @quietly
    def variance(self, outcome: Outcome, values: Values) -> Array:
        """In the shape of `expectation`."""
        p, shape = self.on_rows(outcome, values)
        found = self._truncated(outcome, p, shape)[1] if outcome.truncated else self.family.variance(p)
        return _filled(found, shape)

    @quietly
    def simulate(self, outcome: Outcome, values: Values, rng: np.random.Generator) -> Array:
        """(S, N) new observations, coded as `Outcome.y` is: truncated, but not censored."""
        p, shape = self.on_rows(outcome, self._in_range(values))
        if outcome.truncated:
            return draw_within(self.family, *truncation_window(self.family, outcome), p, rng, shape)
        return np.asarray(self.family.draw(p, rng, shape), float)

    @quietly
    def cdf(self, outcome: Outcome, values: Values) -> Array:
        """(S, N) of P(Y <= y), given any truncation. y may lie below the support, as y - 1 does."""
        if outcome.y.ndim > 1:
            problem = f"A {self.family.name} response has several columns, and so no distribution function."
            raise InputError(problem, self.node.where, "Use a check that does not need one.")
        if outcome.error is not None:
            problem = (
                f"The recorded values of {deparse(self.node)} have no distribution function in closed form."
            )
            raise InputError(problem, self.node.where, "Use a check that does not need one.")
        p, shape = self.on_rows(outcome, self._in_range(values))
        family = self.family
        start, end = truncation_window(family, outcome)
        possible = (outcome.y >= family.support.lower) & (outcome.y > start)
        if outcome.truncated or outcome.trials is not None:
            up_to_y = truncation_window(family, replace(outcome, upper=np.minimum(outcome.y, end)))[1]
            log_cdf = log_mass(family, start, np.where(possible, up_to_y, end), p, shape)
            log_cdf = log_cdf - log_mass(family, start, end, p, shape)
        else:
            log_cdf = family.log_cdf(np.maximum(outcome.y, family.support.lower), p)
        return _filled(np.where(possible | np.isnan(outcome.y), np.minimum(np.exp(log_cdf), 1), 0), shape)

    @quietly
    def survival(self, outcome: Outcome, values: Values, y: Array) -> Array:
        """(S, N) of P(Y > y), given any truncation, for any (N,) or (S, N) numbers y."""
        family, (p, shape) = self.family, self.on_rows(outcome, self._in_range(values))
        start, end = truncation_window(family, outcome)
        y, least = np.floor(y) if family.discrete else y, np.maximum(start, family.support.lower)
        is_early = (y <= start) | (y < least) | ((y == least) & (not family.support.includes_lower))
        is_late = y >= np.minimum(end, largest_value(family, outcome))
        y = np.where(is_early | is_late, np.where(np.isfinite(least), least, np.minimum(end, 0)), y)
        if outcome.truncated:
            log_survival = log_mass(family, y, end, p, shape) - log_mass(family, start, end, p, shape)
        elif "cens" in family.additions:
            log_survival = family.log_survival(y, p)
        else:  # without censoring, a family needs only its distribution function
            log_survival = np.log1p(-np.minimum(np.exp(family.log_cdf(y, p)), 1))
        return _filled(np.where(is_early, 1.0, np.where(is_late, 0.0, np.exp(log_survival))), shape)

    @quietly
    def restricted_mean(self, outcome: Outcome, values: Values, ends: Array) -> Array:
        """(S, N) of E min(Y, h) = P(Y <= h) E(Y | Y <= h) + h P(Y > h), for (N,) values h."""
        chance = 1 - self.survival(outcome, values, ends)
        upper = ends if outcome.upper is None else np.minimum(outcome.upper, ends)
        # The horizon is no part of the model's own truncation, on which a mixture's weights depend.
        within = self._truncated(replace(outcome, upper=upper), *self.on_rows(outcome, values))[0]
        return np.where(chance <= 1e-12, 0, chance * within) + (1 - chance) * ends

    @quietly
    def derive(self, name: str, outcome: Outcome, values: Values) -> Array:
        """(S, N) one of the family's `derived` probabilities."""
        p, shape = self.on_rows(outcome, values)
        return _filled(self.family.derive(name, p), shape)

    @quietly
    def memberships(self, outcome: Outcome, values: Values) -> Array:
        """(S, N, components) the probability that each row came from each component of a mixture."""
        return self.family.memberships(outcome, *self.on_rows(outcome, self._in_range(values)))

    @quietly
    def simulate_decisions(
        self, outcome: Outcome, values: Values, y: Array, rng: np.random.Generator
    ) -> Array:
        """(S, N) new decisions, to go with the times `y` that `simulate` gave."""
        return self.family.draw_decisions(y, self.on_rows(outcome, values)[0], rng)

    def _in_range(self, values: Values) -> Values:
        """NaN where a link lets a parameter leave its range, as Stan would reject it."""
        checked = dict(values)
        for dpar in self.family.parameters:
            if dpar.name in values:
                checked[dpar.name] = values[dpar.name].within(dpar.lower, dpar.upper)
        return checked

    def on_rows(self, outcome: Outcome, values: Values) -> tuple[Values, Shape]:
        """The parameters as the family takes them, with fixed ones and the rows' own; and (S, N)."""
        p = {dpar.name: Value(np.array(dpar.fixed)) for dpar in self.dpars if dpar.fixed is not None}
        p.update(values)
        if outcome.trials is not None:
            p["trials"] = Value(outcome.trials)
        if outcome.se is not None:
            p["sigma"] = Value(np.hypot(p["sigma"].value, outcome.se) if "sigma" in p else outcome.se)
        if outcome.exposure is not None:
            for name in (dpar.name for dpar in self.family.parameters if dpar.name in EXPOSED):
                p[name] = Value(np.log(outcome.exposure) + (p[name].log if name in p else 0), LOG)
        on_rows = self.family.on_rows(outcome, p)
        shapes = (np.shape(each.linear)[:2] for each in on_rows.values())
        return on_rows, np.broadcast_shapes((1, len(outcome)), *shapes)

    def _truncated(self, outcome: Outcome, p: Values, shape: Shape) -> Moments:
        window = window_of(self.family, *truncation_window(self.family, outcome), p, shape)
        return self.family.moments_within(window, p)

    def start(self, outcome: Outcome) -> dict[str, Any]:
        """Rough values on the parameters' own scales, at which the density is finite."""
        found = self.family.start(outcome.take(~np.isnan(outcome.y)) if self.imputes else outcome)
        start = {each.name: found[each.name] for each in self.dpars + self.vectors + self.family.simplexes}
        if outcome.exposure is not None:
            start |= {name: start[name] / outcome.exposure.mean() for name in EXPOSED if name in start}
        for name in (dpar.name for dpar in self.dpars if dpar.is_mean):
            limits = self.link(name).limits
            if limits and not limits[0] < start[name] < limits[1]:  # say, a log link and a negative mean
                start[name] = float(self.link(name).inverse(np.zeros(())))
        return start

    def default_priors(
        self,
        outcome: Outcome,
        style: str,
        predicted: Collection[str],
        mean_offset: float = 0.0,
        residuals: Callable[[Array], Array] | None = None,
    ) -> dict[str, Default]:
        """The prior of each parameter, or of its Intercept if it is a mean or in `predicted`; and of "sd".

        `mean_offset` is the average offset of the mean's formula, by which brms moves the Intercept's prior.
        An ordinal family's thresholds take the prior under "mu". `residuals` roughly regresses values on the
        mean's predictors.
        """
        if self.family.components:
            return self._component_priors(outcome, style, predicted, mean_offset, residuals)
        if style == "rstanarm":
            return rstanarm_priors(self.family, self.dpars, outcome.y, predicted)
        if style == "auto":
            rough = self.start(outcome), self._given_predictors(outcome, residuals) if residuals else {}
            priors = auto_priors(self.family, self.dpars, outcome.y, predicted, mean_offset, *rough)
            if outcome.exposure is not None:
                priors |= exposure_priors(self.family, self.dpars, outcome, predicted, mean_offset)
            return priors
        return brms_priors(self.family, self.dpars, outcome.y, predicted, mean_offset)

    def _component_priors(
        self, outcome: Outcome, style: str, predicted: Collection[str], mean_offset: float, *rough: Any
    ) -> dict[str, Default]:
        """Each component of a mixture has the priors that it would have alone.

        Under brms's own defaults, one lognormal component puts those of all on the log scale.
        """
        takes_logs = style == "brms" and any(each.on_log_scale for each in self.family.components)
        priors = {dpar.name: Default(dpar.intercept_prior) for dpar in self.dpars}  # stands for the shares'
        for number, family in enumerate(self.family.components, 1):
            names = {dpar.name: f"{dpar.name}{number}" for dpar in family.parameters}
            dpars = tuple(replace(d, name=own) for own in names for d in self.dpars if d.name == names[own])
            with_formulas = [own for own, name in names.items() if name in predicted]
            if takes_logs:
                found = brms_priors(family, dpars, outcome.y, with_formulas, mean_offset, takes_logs=True)
            else:
                alone = replace(self, family=family, dpars=dpars)
                found = alone.default_priors(outcome, style, with_formulas, mean_offset, *rough)
            priors.setdefault("sd", found["sd"])
            for own, name in names.items():
                priors |= {name: found[own], f"sd of {name}": found["sd"]}
        return priors

    @quietly
    def _given_predictors(self, outcome: Outcome, residuals: Callable[[Array], Array]) -> dict[str, Any]:
        """Rough values of a continuous family's shape, once each row is moved to the average prediction."""
        family = self.family
        is_located = family.mu_locates_y and not (
            family.discrete or family.has_columns or family.support is REAL
        )
        if not is_located or not any(each.default_prior for each in self.dpars):
            return {}
        linked = family.link.forward(outcome.y)
        linked = np.where(np.isfinite(linked), linked, np.nan)  # such as the zeros of a hurdle
        if np.isnan(linked).all():
            return {}
        moved = family.link.inverse(np.nanmean(linked) + residuals(linked))
        kept = np.isfinite(moved) & family.support.contains(moved)
        return self.start(replace(outcome, y=moved).take(kept)) if kept.sum() > 1 else {}

    def link_scale(self, outcome: Outcome, mean: str = "mu") -> float:
        """A typical spread of the response on the scale of a mean's linear predictor."""
        return response_scale(self.family.owner(mean), outcome.y)

    def gaussian_form(self, outcome: Outcome) -> GaussianForm | None:
        """The likelihood as a normal linear model, if it is exactly one."""
        is_cut = outcome.censoring is not None or outcome.truncated
        has_two_errors = (
            self.additions.flag("se", "sigma") or self.additions.argument("mi", "sdy") is not None
        )
        if is_cut or has_two_errors or self.family.link is not IDENTITY:
            return None
        normal = self.family.as_normal(outcome.y)
        return None if normal is None else GaussianForm(*normal, outcome.se)

    def escapes(self, outcome: Outcome) -> Array | None:
        """For each row, +1 or -1 if its likelihood never falls as mu's predictor goes that way, else 0."""
        directions = self.family.escapes(outcome)
        limits, mu = self.family.link.limits, self.family.parameters[0]
        if directions is None or limits is None:
            return None
        if outcome.censoring is not None:
            sides = (outcome.censoring == RIGHT).astype(int) - (outcome.censoring == LEFT)
            sides = -sides if self.family.has_proportional_hazards else sides
            directions = np.where(outcome.censoring == OBSERVED, directions, sides)
        # A predictor cannot run off in a direction that takes mu out of its range.
        is_open = np.where(directions > 0, limits[1] <= mu.upper, limits[0] >= mu.lower)
        return np.where(is_open, directions, 0)

    def branches(self, outcome: Outcome) -> Array:
        """(N,) codes, equal for rows that share one Stan expression."""
        return row_branches(self.family, outcome)

    def fuses(self, predicted: Collection[str]) -> bool:
        """Whether one of Stan's fused GLM densities serves, given the additions."""
        needs_mu = self.by_row or "cens" in self.additions or "trunc" in self.additions
        return not needs_mu and self.family.fuses(predicted)

    @quietly
    def stan(
        self, outcome: Outcome, values: Mapping[str, StanValue], suffix: str = "", y: str | None = None
    ) -> Fragment:
        """Correct for rows in any order; fast when sorted by branch and weight.

        `y` names a Stan vector[N] to use in place of the data. A fixed parameter may be left out of `values`.
        """
        run = StanRun(outcome, self.branches(outcome), values, suffix, y, self.by_row)
        return likelihood_fragment(self.family, run)


def _filled(array: Array, shape: Shape) -> Array:
    full = shape + np.shape(array)[2:]
    return array if np.shape(array) == full else np.broadcast_to(array, full).copy()


def make_response(
    family_text: str,
    where: Where,
    response: Node,
    additions: tuple[Call, ...],
    frame: pd.DataFrame,
    learned: EncoderState,
    predicted: Collection[str] = (),
) -> Response:
    """Every check of the response and its additions is made here.

    `where` is that of the family, and `predicted` names the parameters that have formulas of their own.
    """
    family = parse_family(family_text, where).with_formulas(predicted, where)
    bound = bind_additions(additions, family, response.where)
    rows = ResponseTable(frame, learned)
    if family.kind in LABELLED_KINDS:
        family = replace(family, categories=learn_categories(family, response, bound, rows))
    if bound.strata:
        family = replace(family, strata=learn_strata(bound.strata, rows))
    if bound.strata and family.vectors:
        family = replace(family, threshold_counts=learn_threshold_counts(family, response, bound, rows))
    if "rate" in bound:
        family = family.with_exposure()
    outcome = read_outcome(family, response, bound, rows, with_y=True)
    subject = f"{family.name} {deparse(response)} | {' + '.join(sorted(map(deparse, additions)))}"
    family = family.fitted(outcome, bound.given.get("bhaz", {}), partial(learned.calls.recall, subject))
    dpars = family.dpars(
        lambda: learned.least_responses.recall(deparse(response), lambda: float(outcome.y.min()))
    )
    if "se" in bound and not bound.flag("se", "sigma"):
        dpars = tuple(dpar for dpar in dpars if dpar.name != "sigma")
    runs = 0 if outcome.weights is None else len(np.unique(outcome.weights))
    return Response(family, response, bound, dpars, by_row=runs > max(FEW_RUNS, len(outcome) / SHORT_RUN))
