"""The fields of a row for inequalities: their probability, and their odds after and before the data."""

import math

import numpy as np

from bglm_cli.analysis.finding import Row
from bglm_cli.analysis.hypotheses.null import NoBayesFactor, refuse_flat
from bglm_cli.analysis.hypotheses.prior_sums import exact_prior
from bglm_cli.analysis.hypotheses.quantities import Quantities
from bglm_cli.analysis.hypotheses.statement import Statement, holds
from bglm_cli.analysis.monte_carlo.estimate import Estimate
from bglm_cli.arrays import Array
from bglm_cli.posterior.convergence import ess_bulk, ess_mean

_FEWEST_PRIOR_DRAWS = 25  # on the rarer side, for an error of 0.2 in the log odds


def weigh_inequality(statement: Statement, quantities: Quantities) -> Row:
    assert statement.logic
    fit, draws = quantities.fit, quantities.posterior(statement.names)
    inside = holds(statement.logic, draws).reshape(1, fit.n_chains, -1).astype(float)
    probability = float(inside.mean())
    row: Row = {"probability": probability}
    is_certain = probability in (0, 1)
    if is_certain:
        # The rule of three: what never came up in n effective draws has, with 95% confidence, p < 3 / n.
        parts = np.array([np.resize(e.evaluate(draws), inside.shape[1:]) for e in statement.estimands])
        least = max(_effective(ess_bulk(parts), inside.size) / 3, 1.0)
        posterior = Estimate(math.log(least) if probability else -math.log(least))
        side = "_above" if probability else "_below"
    else:
        posterior, side = _log_odds(probability, _effective(ess_mean(inside), inside.size)), ""
        row["probability_error"] = posterior.error * probability * (1 - probability)
    row[f"posterior_odds{side}"] = math.exp(posterior.value)
    try:
        prior = _prior_log_odds(statement, quantities)
    except NoBayesFactor as reason:
        return row | {"note": f"No Bayes factor: {reason}."}
    odds, log_bf10 = math.exp(prior.value), posterior - prior
    row |= {"prior_probability": odds / (1 + odds), "prior_odds": odds, "method": "ratio of odds"}
    row[f"log_bf10{side}"] = log_bf10.value
    if is_certain:
        return row | {
            "note": f"All {inside.size:,} draws agree, so the odds and the Bayes factor are bounds."
        }
    return row | {"log_bf10_error": log_bf10.error}


def _effective(sizes: Array, count: int) -> float:
    return float(np.fmin.reduce(sizes, initial=count))


def _log_odds(probability: float, draws: float = math.inf) -> Estimate:
    error = 1 / math.sqrt(draws * probability * (1 - probability))
    return Estimate(math.log(probability) - math.log1p(-probability), error)


def _prior_log_odds(statement: Statement, quantities: Quantities) -> Estimate:
    assert statement.logic
    model = quantities.fit.model
    forms = [quantities.linear(estimand) for estimand in statement.estimands]
    if not (is_linear := all(forms)):
        forms = [quantities.form(name) for name in statement.names]
    refuse_flat(model, sorted({int(i) for form in forms if form for i in np.flatnonzero(form.weights)}))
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
    if min(inside.sum(), (~inside).sum()) < _FEWEST_PRIOR_DRAWS:
        raise NoBayesFactor(
            f"it holds in {inside.sum():,} of {len(inside):,} prior draws, too one-sided for odds"
        )
    return _log_odds(float(inside.mean()), len(inside))
