"""Leave-future-out cross-validation (Bürkner, Gabry and Vehtari, 2020): each row, given all earlier times.

The model is fitted to the first times. Later ones join by importance sampling, until k calls for a refit.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import logsumexp

from bglm_cli.analysis.comparison.folds import Fold
from bglm_cli.analysis.comparison.scores import Scores, numeric_responses, prediction_key
from bglm_cli.analysis.summary.diagnostics import sampling_problems
from bglm_cli.arrays import Array
from bglm_cli.errors import InputError, Where
from bglm_cli.model.model import Model
from bglm_cli.posterior.fit import Refit
from bglm_cli.posterior.importance import pareto_k_limit, smooth_ratios
from bglm_cli.posterior.prediction import row_blocks

_FIRST_STREAM = 500_000


@dataclass(frozen=True, eq=False)
class Future:
    """The order in time of the rows that the models share."""

    times: Array  # numbered from 0
    history: int  # the number of times that are never predicted

    @property
    def is_scored(self) -> Array:
        """Which of the rows are predicted."""
        return self.times >= self.history

    def fold(self, shared: Array, time: int, copy: int = 0) -> Fold:
        """The rows before this time, and then the rest in order of time."""
        order = np.argsort(self.times, kind="stable")
        later = shared[order[self.times[order] >= time]]
        label = f"the last {self.times.max() + 1 - time:,} times"
        return Fold(label, _FIRST_STREAM + copy * len(shared) + time, copy, shared[self.times < time], later)


def plan_future(models: Mapping[str, Model], shared: Mapping[str, Array], history: int | None) -> Future:
    """The times are those of the models' terms such as ar(), which must agree."""
    found = []
    for name, model in models.items():
        for term in model.autocorrelations.values():
            _, times = replace(term.timeline, role="order").read(model.dataset.frame, model.learned)
            found.append(np.unique(times[shared[name]], return_inverse=True)[1])
    if not found or any((each != found[0]).any() for each in found):
        problem = "Leave-future-out takes its times from terms such as ar(), and "
        problem += "these put the rows in different orders." if found else "no model has one."
        raise InputError(problem, Where(key="--method"), "Give those terms one time, or use another method.")
    count = int(found[0].max()) + 1
    history = history or -(-count // 2)
    if history >= count:
        problem = f"The data have {count:,} times, so a history of {history:,} leaves none to predict."
        raise InputError(problem, Where(key="--history"), "Give a shorter one.")
    return Future(found[0], history)


def score_future(
    model: Model, shared: Array, future: Future, refit: Refit, copy: int
) -> tuple[Scores, dict[str, str]]:
    """The scores of the predicted rows; and what was wrong with each refit, if anything, by its label."""
    responses, counts = numeric_responses(model), np.bincount(future.times)
    found = np.full((1 + len(responses), len(model.rows)), np.nan)
    time, problems = future.history, {}
    while time < len(counts):
        fold = future.fold(shared, time, copy)
        fit = refit(fold.training(model), fold.number)
        problems[fold.label], draws = sampling_problems(fit), len(fit.state)
        by_row = (
            own
            for block in row_blocks(model, fit.state, positions=fold.held_out)
            for own in np.array([block.log_likelihood(), *map(block.predicted, responses)]).transpose(2, 0, 1)
        )
        log_ratios, weights, done = np.zeros(draws), np.full(draws, 1 / draws), 0
        while time < len(counts):
            for position in fold.held_out[done : done + counts[time]]:
                log_likelihood, *means = next(by_row)
                found[:, position] = logsumexp(log_likelihood, b=weights), *(weights @ mean for mean in means)
                log_ratios += log_likelihood
            done, time, smoothed = done + counts[time], time + 1, smooth_ratios(log_ratios)
            if not smoothed.pareto_k[0] <= pareto_k_limit(draws):
                break
            weights = smoothed.weights[0]
    keys = ["elpd", *map(prediction_key, responses)]
    return dict(zip(keys, found[:, shared[future.is_scored]], strict=True)), problems
