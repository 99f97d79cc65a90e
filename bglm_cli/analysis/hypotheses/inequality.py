"""The odds of inequalities after and before the data, whose ratio is their Bayes factor."""

import math

import numpy as np

from bglm_cli.analysis.hypotheses.expression import parameters_in
from bglm_cli.analysis.hypotheses.factors import Odds
from bglm_cli.analysis.hypotheses.null import NoBayesFactor, refuse_centred, refuse_flat
from bglm_cli.analysis.hypotheses.prior_sums import exact_prior
from bglm_cli.analysis.hypotheses.quantities import Quantities
from bglm_cli.analysis.hypotheses.statement import Statement, holds
from bglm_cli.arrays import Array
from bglm_cli.posterior.convergence import ess_bulk, ess_mean
from bglm_cli.posterior.estimate import Estimate

_FEWEST_PRIOR_DRAWS = 25  # on the rarer side, for an error of 0.2 in the log odds
_ROUNDING_FLIPS = 0.02  # of those draws: overflow in a heavy tail can flip a few


def posterior_odds(statement: Statement, quantities: Quantities) -> Odds:
    """From the share of draws in which the statement holds."""
    assert statement.logic
    fit, draws = quantities.fit, quantities.posterior(statement.names)
    inside = holds(statement.logic, draws).reshape(1, fit.n_chains, -1).astype(float)
    probability = float(inside.mean())
    if probability in (0, 1):
        # The rule of three: what never came up in n effective draws has, with 95% confidence, p < 3 / n.
        parts = np.array([np.resize(e.evaluate(draws), inside.shape[1:]) for e in statement.estimands])
        most = sum(own.ess for own in fit.approximations) or inside.size
        least = max(_effective(ess_bulk(parts), most) / 3, 1.0)
        if probability:
            return Odds(probability, Estimate(math.log(least)), "_above")
        return Odds(probability, Estimate(-math.log(least)), "_below")
    effective = _effective(ess_mean(inside), inside.size)
    if fit.is_pooled or fit.approximations:  # the error is then partly that of the weights
        effective = probability * (1 - probability) / fit.mcse_mean(inside)[0] ** 2
    return Odds(probability, _log_odds(probability, effective))


def _effective(sizes: Array, count: float) -> float:
    return float(np.fmin.reduce(sizes, initial=count))


def _log_odds(probability: float, draws: float = math.inf) -> Estimate:
    error = 1 / math.sqrt(draws * probability * (1 - probability))
    return Estimate(math.log(probability) - math.log1p(-probability), error)


def prior_log_odds(statement: Statement, quantities: Quantities) -> Estimate:
    """Exact where the prior has a closed form, and otherwise counted in draws. Raises NoBayesFactor."""
    assert statement.logic
    model = quantities.fit.model
    forms = [quantities.linear(estimand) for estimand in statement.estimands]
    if not (is_linear := all(forms)):
        forms = [quantities.form(name) for name in statement.names]
    read = parameters_in(forms)
    refuse_flat(model, read)
    if is_linear:
        refuse_centred(model, read)
    if statement.limits and (exact := exact_prior(model, quantities.linear(statement.estimands[0]))):
        prior, slope, offset = exact
        probability = float(np.ptp(prior.cdf((np.array(statement.limits) - offset) / slope)))
        if not 1e-12 < probability < 1 - 1e-12:
            raise NoBayesFactor(
                f"the prior already makes it {'certain' if probability > 0.5 else 'impossible'}"
            )
        return _log_odds(probability)
    draws = quantities.prior(statement.names, flat_cancels=is_linear)
    if any(np.isnan(estimand.evaluate(draws)).any() for estimand in statement.estimands):
        if any(np.isnan(each).all() for each in draws.values()):
            refuse_flat(model, range(len(model.parameters)))
        raise NoBayesFactor("the expression is undefined for some values that the prior allows")
    inside = holds(statement.logic, draws)
    rarer = min(inside.sum(), (~inside).sum())
    for index, parameter in enumerate(() if is_linear else model.parameters):
        if parameter.prior.from_data == "centre":  # it is tested if moving it changes the statement's truth
            moved = holds(statement.logic, quantities.prior(statement.names, moved=index))
            if (moved != inside).sum() > _ROUNDING_FLIPS * rarer:
                refuse_centred(model, [index])
    if rarer < _FEWEST_PRIOR_DRAWS:
        raise NoBayesFactor(
            f"it holds in {inside.sum():,} of {len(inside):,} prior draws, too one-sided for odds"
        )
    return _log_odds(float(inside.mean()), len(inside))
