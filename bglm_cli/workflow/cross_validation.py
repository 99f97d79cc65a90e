"""Scoring a job's rows, with whatever refits that takes. They go through `job.map`, and so to a cluster."""

from collections.abc import Sequence

import numpy as np

from bglm_cli.analysis.comparison.folds import Fold, check_fold, make_folds, score_fold
from bglm_cli.analysis.comparison.matching import ComparedModel
from bglm_cli.analysis.comparison.scores import Scores, Scoring, over_imputations, score_rows
from bglm_cli.analysis.monte_carlo.psis import pareto_k_limit
from bglm_cli.arrays import Array
from bglm_cli.workflow.copies import models_of_copies, refit_of
from bglm_cli.workflow.job import Job

_FIRST_ROW = 1_000_000  # of the refits' random streams


def score_by_folds(
    job: Job, compared: ComparedModel, scored: Array, assigned: Array
) -> tuple[Scores, list[str]]:
    """The scores, and the failures of the refits."""
    each = _within_sample(job, compared, scored, "plain")
    for scores in each:
        scores["lpd"] = scores["elpd"].copy()
    folds = make_folds(compared.shared, scored, assigned, len(each))
    failures = _overwrite(job, compared, scored, each, folds)
    return over_imputations(each) | {"fold": assigned[scored] + 1}, failures


def score_by_loo(job: Job, compared: ComparedModel, scored: Array, reloo: bool) -> tuple[Scores, list[str]]:
    each, positions = _within_sample(job, compared, scored, "loo"), compared.shared[scored]
    pareto_k = over_imputations(each)["pareto_k"]
    is_refitted = reloo & (pareto_k > pareto_k_limit(len(compared.fits[0].state)))
    folds = [
        Fold(
            f"{compared.row_word} {line}",
            _FIRST_ROW + line * len(each) + copy,
            copy,
            compared.shared[compared.shared != position],
            np.array([position]),
        )
        for copy in range(len(each))
        for position, line in zip(positions[is_refitted], compared.lines(positions[is_refitted]), strict=True)
    ]
    for fold in folds:
        check_fold(compared.models[fold.copy], fold)
    failures = _overwrite(job, compared, scored, each, folds) if folds else []
    return over_imputations(each) | {"refitted": is_refitted}, failures


def score_by_waic(job: Job, compared: ComparedModel, scored: Array) -> tuple[Scores, list[str]]:
    return over_imputations(_within_sample(job, compared, scored, "waic")), []


def _within_sample(job: Job, compared: ComparedModel, scored: Array, scoring: Scoring) -> list[Scores]:
    pairs = zip(compared.models, compared.fits, strict=True)
    return [score_rows(model, fit.state, compared.shared[scored], scoring, job.cores) for model, fit in pairs]


def _overwrite(
    job: Job, compared: ComparedModel, scored: Array, each: list[Scores], folds: Sequence[Fold]
) -> list[str]:
    """Put the exact scores of the folds' rows in place of those in `each`."""
    job.options.say(f"{compared.name}: {len(folds)} refit{'s' * (len(folds) > 1)}")
    place = np.zeros(len(compared.model.rows), dtype=int)
    place[compared.shared[scored]] = np.arange(scored.sum())
    failures = []
    for fold, (exact, problems) in zip(folds, job.map(_refit_fold, folds, "Folds"), strict=True):
        for key, values in exact.items():
            each[fold.copy][key][place[fold.held_out]] = values
        if problems:
            failures.append(refit_failure(compared.name, f"without {fold.label}", problems))
    return failures


def _refit_fold(job: Job, fold: Fold) -> tuple[Scores, str]:
    job.fit  # noqa: B018 (the model must be encoded as the saved fit's is)
    return score_fold(models_of_copies(job)[fold.copy], fold, refit_of(job, f"Without {fold.label}"))


def refit_failure(name: str, which: str, problems: str) -> str:
    return (
        f"{name}: the refit {which} had {problems}. Try more draws, a higher adapt_delta or tighter priors."
    )
