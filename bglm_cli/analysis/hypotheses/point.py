"""Bayes factors for point nulls. Every evidence below is a log marginal likelihood less the fitted model's.

The cheap estimates, from the fit's own draws, are kept only while their Pareto k and error are small. Far in
the tail they are biased, so the model in question is sampled and bridged instead. On large data, importance
sampling is cheaper than either, and is tried first. Each shortcut sees one mode only, so none is taken where
the search finds several.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bglm_cli.analysis.hypotheses.conditional import Ordinates, conditional_densities
from bglm_cli.analysis.hypotheses.null import NoBayesFactor, Null
from bglm_cli.analysis.summary.diagnostics import sampling_problems
from bglm_cli.arrays import Array
from bglm_cli.errors import InputError
from bglm_cli.model.model import Model
from bglm_cli.posterior.bridge import ERROR_LIMIT, log_marginal_likelihood
from bglm_cli.posterior.estimate import Estimate, Unreliable
from bglm_cli.posterior.fit import Fit, Refit
from bglm_cli.posterior.importance import LARGEST_ERROR, importance_evidence, reweighted_mean
from bglm_cli.posterior.prediction import row_blocks
from bglm_cli.priors.distributions import widened
from bglm_cli.program.coordinates.noncentred import prior_scale
from bglm_cli.program.modes import find_modes, is_log_concave
from bglm_cli.program.search.restarts import strains
from bglm_cli.terms.parameters import Quantity, State

IMPORTANCE, CONDITIONAL, BRIDGED = "importance sampling", "conditional density", "bridge sampling of the null"
_MANY_ROWS = 2000
_DATA_DOMINATE = 0.3  # a posterior SD over the prior's scale
_STRAINED = 3.0  # a fall in the priors' log density from their medians
_FIRST_PASS = 1000  # draws
# An SD of exactly 0 has no density. At this share of its posterior size the marginal likelihood is within
# about 1e-12 times the number of rows of its limit.
_VANISHED = 1e-6
_NULL_STREAM, _RESCALED_STREAM, _OWN_STREAM = 1000, 1001, 1002


@dataclass(frozen=True, eq=False)
class Baseline:
    """The fit to one copy of the data, against which variants of its model are weighed."""

    fit: Fit
    refit: Refit
    tolerance: float = LARGEST_ERROR  # of a log Bayes factor from the fit's own draws

    @cached_property
    def _own(self) -> Estimate:
        return log_marginal_likelihood(self.fit).estimate

    @cached_property
    def _own_by_importance(self) -> Estimate | None:
        fit = self.fit
        is_large = not fit.model.n_effects and len(fit.model.rows) >= _MANY_ROWS
        if not is_large or _has_several_modes(fit) or fit.runs[0].attempt.path != "fast":
            return None
        return importance_evidence(fit.program, np.random.default_rng([fit.seed, _OWN_STREAM]))

    def weigh_by_importance(self, model: Model) -> Estimate | None:
        """The evidence for a variant of the model, if both posteriors are all but normal."""
        if self._own_by_importance is None:
            return None
        try:
            search = find_modes(model, "fast")
        except InputError:  # `weigh` says why
            return None
        mode, *others = search.modes
        if others or not search.trusted or mode.path != "fast":
            return None
        found = importance_evidence(mode.program, np.random.default_rng([self.fit.seed, _NULL_STREAM]))
        return found - self._own_by_importance if found else None

    def covers(self, model: Model) -> bool:
        """Whether the draws reach all the mass under other priors, which may favour another mode."""
        if _has_several_modes(self.fit):
            return False
        values, own = self.fit.state.values, self.fit.model.parameters
        changed = [index for index, new in enumerate(model.parameters) if new.prior != own[index].prior]
        if (
            is_log_concave(model)
            and all(values[:, i].std() < _DATA_DOMINATE * prior_scale(own[i].prior) for i in changed)
            and strains(model, values.mean(axis=0))[changed].sum() < _STRAINED
        ):
            return True  # the data decide these parameters, and the new priors do not object
        mode, *others = find_modes(model, "fast").modes
        is_near = np.abs(mode.values - values.mean(axis=0)) <= np.ptp(values, axis=0) + 1e-9 * np.abs(
            mode.values
        )
        return not others and (mode.path != "fast" or bool(is_near.all()))

    def weigh(self, model: Model, stream: int) -> tuple[Estimate, Fit | None]:
        """The evidence for a variant of the model, by sampling and bridging it; and that fit."""
        own = self._own
        if not model.n_effects and all(p.prior.constant is not None for p in model.parameters):
            return Estimate(_log_likelihood_of_constants(self.fit, model)) - own, None
        try:
            variant = self.refit(model, stream)
        except InputError as error:  # the spec itself was fitted, so the fault is the variant's
            raise Unreliable(f"in a model that had to be sampled for it, {error.problem}") from None
        if problems := sampling_problems(variant):
            raise Unreliable(f"a model that had to be sampled for it had {problems}")
        return log_marginal_likelihood(variant).estimate - own, variant


def _has_several_modes(fit: Fit) -> bool:
    """However light: a narrow mode of little mass may have most of the density at a point."""
    return any(part.partition is not None for part in fit.parts)


def _draws_span_modes(fit: Fit) -> bool:
    """Then a conditional density may fall in the valley between them, where no draw can check it."""
    return fit.is_pooled or any(len(run.cells) > 1 for run in fit.runs)


def _log_likelihood_of_constants(fit: Fit, model: Model) -> float:
    state = State(np.array([[p.prior.constant for p in model.parameters]]), fit.state.effects[:1])
    return float(sum(block.log_likelihood().sum() for block in row_blocks(model, state)))


def rescaled(model: Model, indices: Sequence[int], factor: float) -> Model | None:
    """With the scales of these parameters' priors multiplied; None if none of them has a scale."""
    priors = {index: prior for index in indices if (prior := widened(model.parameters[index].prior, factor))}
    return model.with_priors(priors) if priors else None


@dataclass(frozen=True, eq=False)
class PointTest:
    """The Bayes factor against a point null, for one copy of the data."""

    baseline: Baseline
    null: Null

    @property
    def method(self) -> str:
        """How the Bayes factor under the fit's own priors is estimated."""
        if self._own_null_by_importance:
            return IMPORTANCE
        return CONDITIONAL if self._ordinates else BRIDGED

    def log_bf10(self, alternative: Model | None = None) -> Estimate:
        """Under the fit's priors, or under those of `alternative`."""
        if alternative is None:
            return -self._own_null
        null, is_covered = self._own_null, self.baseline.covers(alternative)
        if self.null.summed:
            null = self._by_importance(alternative) or self._null_evidence(alternative, is_covered)
        fit, values = self.baseline.fit, self.baseline.fit.state.values
        ratios = alternative.prior.log_density(values) - fit.model.prior.log_density(values)
        reweighted = reweighted_mean(ratios, fit.n_chains) if is_covered else None
        return (reweighted or self.baseline.weigh(alternative, _RESCALED_STREAM)[0]) - null

    @cached_property
    def _own_null(self) -> Estimate:
        return self._own_null_by_importance or self._null_evidence(self.baseline.fit.model)

    @cached_property
    def _own_null_by_importance(self) -> Estimate | None:
        return self._by_importance(self.baseline.fit.model)

    def _by_importance(self, priors: Model) -> Estimate | None:
        fit, null = self.baseline.fit, self.null
        has_divisor = any(index in priors.prior.divisors for index in null.summed)
        if has_divisor or not null.can_be_sampled(priors):
            return None
        found = self.baseline.weigh_by_importance(null.model(priors, {}))
        return found - null.log_ordinate(priors, fit.state.values, fit.seed)[0] if found else None

    def _null_evidence(self, priors: Model, can_reweight: bool = True) -> Estimate:
        fit = self.baseline.fit
        ordinates = self._ordinates if can_reweight else None
        if ordinates and (found := self._from_ordinates(ordinates, priors, self._tolerance)):
            return found
        if not self.null.can_be_sampled(fit.model):
            is_far = can_reweight and not _draws_span_modes(fit)
            cause = "the null lies too far out" if is_far else "the posterior has several modes"
            raise Unreliable(f"{cause}, and a sum of bounded parameters cannot be held fixed")
        if can_reweight and (found := self._from_null_draws(*self._sampled_null, priors)):
            return found
        if found := self._from_null_draws(*self._sample_null(priors), priors):
            return found
        raise Unreliable("the null model's draws are too few")

    @property
    def _tolerance(self) -> float:
        return (
            self.baseline.tolerance if self.null.can_be_sampled(self.baseline.fit.model) else ERROR_LIMIT / 2
        )

    @cached_property
    def _ordinates(self) -> Ordinates | None:
        fit, null = self.baseline.fit, self.null
        if null.vanishing_sds(fit.model) or _draws_span_modes(fit):
            return None
        if _has_several_modes(fit) and null.can_be_sampled(fit.model):
            return None
        enough = self.baseline.tolerance / 3
        passes = [(len(fit.state) // _FIRST_PASS, enough)] if len(fit.state) > 2 * _FIRST_PASS else []
        for thinning, tolerance in [*passes, (1, self._tolerance)]:
            ordinates = conditional_densities(fit, null.weights, lambda _: null.values, thinning)
            if ordinates and self._from_ordinates(ordinates, fit.model, tolerance):
                return ordinates
        return None

    def _from_ordinates(self, ordinates: Ordinates, priors: Model, tolerance: float) -> Estimate | None:
        """Savage and Dickey's ratio, with Verdinelli and Wasserman's correction for dependent priors."""
        fit, values = self.baseline.fit, ordinates.landings
        ordinate, by_draw = self.null.log_ordinate(priors, values, fit.seed)
        with np.errstate(invalid="ignore"):
            ratios = ordinates.log_densities - by_draw + self._change(priors, fit.model, values)
            ratios -= fit.model.prior.log_densities(values)[:, list(self.null.fixed)].sum(axis=1)
        ratios[np.isneginf(ordinates.log_densities)] = -np.inf
        found = reweighted_mean(ratios, fit.n_chains, tolerance)
        return found - ordinate if found else None

    @cached_property
    def _sampled_null(self) -> tuple[Estimate, Fit | None]:
        return self._sample_null(self.baseline.fit.model)

    def _sample_null(self, priors: Model) -> tuple[Estimate, Fit | None]:
        values = self.baseline.fit.state.values
        tiny = {i: _VANISHED * float(np.median(values[:, i])) for i in self.null.vanishing_sds(priors)}
        return self.baseline.weigh(self.null.model(priors, tiny), _NULL_STREAM)

    def _from_null_draws(self, evidence: Estimate, sampled: Fit | None, priors: Model) -> Estimate | None:
        if sampled is None or not self.null.summed:
            return evidence
        values = sampled.state.values
        ordinate, by_draw = self.null.log_ordinate(priors, values, sampled.seed)
        ratios = self._change(priors, sampled.model, values) - by_draw
        found = reweighted_mean(ratios, sampled.n_chains)
        if found and sampled.is_pooled:
            relative = np.exp(ratios - found.value).reshape(1, sampled.n_chains, -1)
            found = replace(found, error=float(np.fmax(found.error, sampled.mcse_mean(relative)[0])))
        return evidence + found - ordinate if found else None

    def _change(self, new: Model, old: Model, values: Array) -> Array:
        """(S,) the log ratio of two priors for the terms of the null's sums."""
        summed = self.null.summed
        change = new.prior.log_densities(values)[:, summed] - old.prior.log_densities(values)[:, summed]
        return change.sum(axis=1)


def correlation_log_bf10(fit: Fit, quantity: Quantity, value: float) -> Estimate:
    """For a correlation that is no parameter itself, but is linear in its partial one given the rest."""
    prior, names = quantity.marginal_prior, [parameter.name for parameter in fit.model.parameters]
    assert prior
    if not prior.lower < value < prior.upper:
        raise NoBayesFactor(f"{value:g} is not inside the range of {quantity.name}")
    if _draws_span_modes(fit):
        raise Unreliable(
            "the posterior has several modes. Compare models with `bglm compare --method bridge`"
        )
    own = np.arange(len(names)) == names.index(quantity.name)

    def at(values: Array, partial: float) -> Array:
        return quantity.evaluate(np.where(own, partial, values))

    def target(values: Array) -> Array:
        return ((value - at(values, 0)) / (at(values, 1) - at(values, 0)))[:, None]

    ordinates = conditional_densities(fit, own[None].astype(float), target)
    assert ordinates
    slopes = at(fit.state.values, 1) - at(fit.state.values, 0)
    density = reweighted_mean(ordinates.log_densities - np.log(slopes), fit.n_chains, ERROR_LIMIT / 2)
    if density is None:
        raise Unreliable(
            "its conditional densities are too uneven. Put one of the two terms first in the group's formula"
        )
    return Estimate(float(prior.log_density(value))) - density
