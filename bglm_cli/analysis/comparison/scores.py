"""How well a model predicts each row: by PSIS leave-one-out, by WAIC, or by a fit that never saw the row."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

import numpy as np

from bglm_cli.analysis.monte_carlo.estimate import log_mean_exp
from bglm_cli.analysis.monte_carlo.psis import smooth_ratios
from bglm_cli.analysis.summary.r_squared import has_r2
from bglm_cli.arrays import Array
from bglm_cli.errors import InputError
from bglm_cli.model.distinct import distinct_rows
from bglm_cli.model.model import Model
from bglm_cli.model.submodel import Submodel
from bglm_cli.posterior.prediction import Block, row_blocks
from bglm_cli.terms.parameters import State

# (N,) arrays by name: "elpd"; "lpd", the same within the sample; a method's diagnostic; and for each numeric
# response its expectation, `prediction_key(submodel)`.
Scores = dict[str, Array]
Scoring = Literal["loo", "waic", "plain"]


def prediction_key(submodel: Submodel) -> str:
    """The key of a response's expectation among a model's scores."""
    return f"expected {submodel.name}"


def numeric_responses(model: Model) -> list[Submodel]:
    """The responses that have an R2."""

    return [submodel for submodel in model.submodels if has_r2(model, submodel)]


def score_rows(model: Model, state: State, positions: Array, scoring: Scoring, cores: int = 1) -> Scores:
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
                log_likelihood, lpd, {prediction_key(s): block.expected(s) for s in responses}
            )

    with ThreadPoolExecutor(cores) as pool:
        parts = list(pool.map(score, row_blocks(model, state, distinct.of(rows))))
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
