"""How well a model predicts each row: by PSIS leave-one-out, by WAIC, or by a fit that never saw the row."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

import numpy as np
from scipy.special import logsumexp, softmax

from bglm_cli.analysis.summary.r_squared import has_r2
from bglm_cli.arrays import Array
from bglm_cli.engine.stages import stage
from bglm_cli.errors import InputError
from bglm_cli.model.model import Model
from bglm_cli.model.rows import distinct_rows
from bglm_cli.model.series import Given
from bglm_cli.model.submodel import Submodel
from bglm_cli.posterior.estimate import log_mean_exp
from bglm_cli.posterior.fit import Fit
from bglm_cli.posterior.importance import smooth_ratios
from bglm_cli.posterior.prediction import Block, row_blocks
from bglm_cli.terms.columns import GIVEN
from bglm_cli.terms.parameters import State

# (N,) arrays by name: "elpd"; "lpd", the same within the sample; a method's diagnostic; and for each numeric
# response its expectation, `prediction_key(submodel)`.
Scores = dict[str, Array]
Scoring = Literal["loo", "waic", "plain"]
_SLIGHT = 0.001  # the share of a mode whose Pareto k is of no account


def prediction_key(submodel: Submodel) -> str:
    """The key of a response's expectation among a model's scores."""
    return f"expected {submodel.name}"


def numeric_responses(model: Model) -> list[Submodel]:
    """The responses that have an R2."""

    return [submodel for submodel in model.submodels if has_r2(model, submodel)]


def score_fit(
    model: Model, fit: Fit, positions: Array, scoring: Scoring, cores: int = 1, given: Given = "earlier"
) -> Scores:
    """Score rows with a fit to one copy of the data. A row of a series is predicted from those `given`."""
    return _over_modes(fit, scoring, lambda state: score_rows(model, state, positions, scoring, cores, given))


def score_jointly(model: Model, fit: Fit, positions: Array, units: Array, scoring: Scoring) -> Scores:
    """Score each unit's rows by their joint density, of which each row then gets an equal share.

    Without importance sampling, "effective" is the number of draws on which that density rests.
    """
    _, members, sizes = np.unique(units, return_inverse=True, return_counts=True)

    def score(state: State) -> Scores:
        totals = np.zeros((len(sizes), len(state)))
        for block in row_blocks(model, state, positions=positions):
            np.add.at(totals, members[block.span], block.log_likelihood().T)
        found = _METHODS[scoring](totals.T, log_mean_exp(totals.T), {})
        return found | (
            {"effective": 1 / (softmax(totals, axis=1) ** 2).sum(axis=1)} if scoring == "plain" else {}
        )

    found = _over_modes(fit, scoring, score)
    return {key: (each / sizes if key in ("elpd", "lpd") else each)[members] for key, each in found.items()}


def _over_modes(fit: Fit, scoring: Scoring, score: Callable[[State], Scores]) -> Scores:
    """The scores under the whole posterior.

    A row's score may rest on a mode that has few of the pooled draws, or none. So each mode scores it with
    its own run. Leaving the row out moves mass between modes, which makes LOO a weighted harmonic mean.
    """
    runs = [run for part in fit.parts for run in part.runs + part.light]
    if scoring == "waic" or len(runs) < 2:
        return score(fit.state)
    each = [score(run.own_draws.state) for run in runs]
    by_run = {key: np.array([scores[key] for scores in each]) for key in each[0]}
    log_weights = np.array([[run.log_mass.value] for run in runs])
    log_weights -= logsumexp(log_weights)
    if scoring == "plain":
        means = {key: (np.exp(log_weights) * values).sum(axis=0) for key, values in by_run.items()}
        return means | {"elpd": logsumexp(log_weights + by_run["elpd"], axis=0)}
    left_out = log_weights - by_run["elpd"]
    shares = softmax(left_out, axis=0)
    return {key: (shares * values).sum(axis=0) for key, values in by_run.items()} | {
        "elpd": -logsumexp(left_out, axis=0),
        "lpd": logsumexp(log_weights + by_run["lpd"], axis=0),
        "pareto_k": np.where(shares > _SLIGHT, by_run["pareto_k"], -np.inf).max(axis=0),
    }


def score_rows(
    model: Model, state: State, positions: Array, scoring: Scoring, cores: int = 1, given: Given = "earlier"
) -> Scores:
    """Score the model's rows at `positions`. "plain" is for draws that are already free of those rows."""
    is_all = np.array_equal(positions, np.arange(len(model.rows)))
    rows, responses = model.rows if is_all else model.rows.take(positions), numeric_responses(model)
    distinct = distinct_rows(rows)

    def score(block: Block) -> Scores:
        log_likelihood = block.log_likelihood()
        lpd = log_mean_exp(log_likelihood)
        is_sound = np.isfinite(lpd if scoring == "plain" else log_likelihood.sum(axis=0))
        if not is_sound.all():
            where = model.dataset.where(positions[distinct.first][block.span][is_sound.argmin()])
            remedy = "Check the row for a mistake, or choose a family whose range includes it."
            raise InputError("Some draws give this row no likelihood at all.", where, remedy)
        with np.errstate(all="ignore"):
            return _METHODS[scoring](
                log_likelihood, lpd, {prediction_key(s): block.predicted(s) for s in responses}
            )

    parts, done = [], 0
    with stage("Scoring the rows") as scored, ThreadPoolExecutor(cores) as pool:
        for part in pool.map(score, row_blocks(model, state, None, GIVEN, positions[distinct.first], given)):
            parts.append(part)
            scored.reach(done := done + len(next(iter(part.values()))), len(distinct.first))
    return {key: np.concatenate([part[key] for part in parts])[distinct.kinds] for key in parts[0]}


def _loo(log_likelihood: Array, lpd: Array, expected: Scores) -> Scores:
    smoothed = smooth_ratios(-log_likelihood.T)
    # A raw ratio times the likelihood is 1, so the weighted mean likelihood needs no second pass.
    scores = {"elpd": smoothed.log_gain - smoothed.log_mean, "lpd": lpd, "pareto_k": smoothed.pareto_k}
    return scores | {key: np.einsum("ns,sn->n", smoothed.weights, draws) for key, draws in expected.items()}


def _waic(log_likelihood: Array, lpd: Array, expected: Scores) -> Scores:
    return {"elpd": lpd - log_likelihood.var(axis=0, ddof=1), "lpd": lpd}


def _plain(log_likelihood: Array, lpd: Array, expected: Scores) -> Scores:
    return {"elpd": lpd} | {key: draws.mean(axis=0) for key, draws in expected.items()}


_METHODS: dict[Scoring, Callable[[Array, Array, Scores], Scores]] = {
    "loo": _loo,
    "waic": _waic,
    "plain": _plain,
}


def over_imputations(each: Sequence[Scores]) -> Scores:
    """Each copy is scored with its own draws. A row's score is their mean, and its Pareto k their worst."""
    return {
        key: (np.max if key == "pareto_k" else np.mean)([scores[key] for scores in each], axis=0)
        for key in each[0]
    }
