"""From each row's scores to a comparison: totals, differences, weights, and when to distrust them.

The ELPD and its standard error are those of Vehtari, Gelman and Gabry (2017).
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
from scipy.special import softmax

from bglm_cli.analysis.comparison.matching import ComparedModel
from bglm_cli.analysis.comparison.scores import Scores, numeric_responses, prediction_key
from bglm_cli.analysis.result import Result, record
from bglm_cli.analysis.summary.r_squared import bayes_r2
from bglm_cli.arrays import Array
from bglm_cli.errors import numbered
from bglm_cli.posterior.importance import pareto_k_limit

SMALL_DIFFERENCE = 4.0  # in elpd; below it the standard error is unreliable and the gap of no account
_FEW_UNITS, _MANY_MODELS, _WAIC_LIMIT = 100, 10, 0.4
_RESAMPLES = 4000
_MOST_RESAMPLED = 2000  # units; a total of more is normal, for all that the weights can tell
_CRITERIA = {"loo": "looic", "waic": "waic", "kfold": "kfoldic", "lfo": "lfoic"}
_FEWEST_EFFECTIVE = 20  # draws behind a joint density, whose log is then right to about 0.2


@dataclass(frozen=True, eq=False)
class Pointwise:
    """The scores of all the models under one method, on the same rows."""

    method: str
    compared: Sequence[ComparedModel]
    scores: Sequence[Scores]  # for each model, on the scored rows
    scored: Array  # a mask of the shared rows
    units: Array  # each scored row's unit, which is left out whole
    unit_name: str
    is_joint: bool = False  # a unit's rows share the log of their joint density equally

    def positions(self, compared: ComparedModel) -> Array:
        """Where the scored rows are among one model's own."""
        return compared.shared[self.scored]

    @cached_property
    def by_row(self) -> Array:
        """(rows, models) log predictive densities, on the common measure."""
        pairs = zip(self.scores, self.compared, strict=True)
        return np.column_stack([scores["elpd"] + each.log_jacobian[self.scored] for scores, each in pairs])

    @cached_property
    def elpd(self) -> Array:
        """(units, models) their totals in each unit."""
        return np.column_stack([np.bincount(self.units, own) for own in self.by_row.T])

    @property
    def best(self) -> int:
        """The position of the model with the largest total."""
        return int(self.elpd.sum(axis=0).argmax())


@dataclass(frozen=True)
class ParetoK:
    """How far importance sampling can be trusted. Rows are lines of the data file."""

    pareto_k_limit: float
    pareto_k_max: float
    high_pareto_k_rows: list[int]  # that are still unreliable
    moment_matched_rows: list[int]
    refitted_rows: list[int]


@dataclass(frozen=True)
class Difference:
    """A model's standing against the best one, and its weights in an average of predictions."""

    elpd_diff: float
    se_diff: float
    stacking_weight: float
    pseudo_bma_weight: float
    verdict: Literal["best", "worse", "indistinguishable"]


@dataclass(frozen=True)
class Accuracy:
    """R2 of one numeric response within the sample, then R2 and RMSE on rows held out."""

    response: str
    r2_bayes: float | None
    r2: float | None = None
    se_r2: float | None = None
    rmse: float | None = None

    def record(self, method: str) -> dict[str, Any]:
        """Its fields, with the held-out ones named after the method."""
        held_out = {f"{key}_{method}": getattr(self, key) for key in ("r2", "se_r2", "rmse")}
        return {"response": self.response, "r2_bayes": self.r2_bayes} | ({} if self.r2 is None else held_out)


@dataclass(frozen=True)
class ModelScore:
    """One model's expected log predictive density (ELPD) under one method."""

    name: str
    elpd: float
    se: float
    effective_parameters: float
    accuracy: list[Accuracy]
    difference: Difference | None  # None for a model on its own
    pareto_k: ParetoK | None  # of leave-one-out
    high_variance_rows: list[int] | None  # of WAIC


@dataclass(frozen=True, eq=False)
class PredictiveComparison(Result):
    """Models side by side under leave-one-out, WAIC or K-fold cross-validation."""

    pointwise: Pointwise
    models: list[ModelScore]

    @property
    def folds(self) -> int | None:
        """The number of folds, under K-fold."""
        return int(self.pointwise.scores[0]["fold"].max()) if self.pointwise.method == "kfold" else None

    def records(self) -> list[dict[str, Any]]:
        """A row for each model, under the names that R's loo uses."""
        method = self.pointwise.method
        return [
            {"name": each.name, f"elpd_{method}": each.elpd, f"se_elpd_{method}": each.se}
            | {f"p_{method}": each.effective_parameters, _CRITERIA[method]: -2 * each.elpd}
            | ({} if each.high_variance_rows is None else {"high_variance_rows": each.high_variance_rows})
            | (record(each.pareto_k) if each.pareto_k else {})
            | (record(each.difference) if each.difference else {})
            for each in self.models
        ]


def compare_predictions(
    pointwise: Pointwise, seed: int, failures: Sequence[str] = ()
) -> PredictiveComparison:
    """Total each model's scores and set them against the best. `failures` are those of any refits."""
    differences = _differences(pointwise, seed) if len(pointwise.compared) > 1 else [None]
    models = [_score(pointwise, index, difference) for index, difference in enumerate(differences)]
    warnings = (*_row_warnings(pointwise, models), *_difference_warnings(pointwise))
    notes = tuple(_mending_notes(models))
    return PredictiveComparison(pointwise, models, notes=notes, warnings=warnings, failures=tuple(failures))


def _standard_error(each: Array) -> float:
    """Of the sum."""
    return math.sqrt(len(each) * each.var(ddof=1)) if len(each) > 1 else math.nan


def _score(pointwise: Pointwise, index: int, difference: Difference | None) -> ModelScore:
    compared, scores, elpd = pointwise.compared[index], pointwise.scores[index], pointwise.elpd[:, index]
    positions, penalties, pareto_k = pointwise.positions(compared), scores["lpd"] - scores["elpd"], None
    if pointwise.method == "loo":
        limit, k, is_exact = (
            pareto_k_limit(len(compared.fits[0].state)),
            scores["pareto_k"],
            scores["refitted"] > 0,
        )
        high = compared.lines(positions[(k > limit) & ~is_exact])
        matched = compared.lines(positions[scores["moment_matched"]])
        pareto_k = ParetoK(limit, float(k.max()), high, matched, compared.lines(positions[is_exact]))
    unstable = compared.lines(positions[penalties > _WAIC_LIMIT]) if pointwise.method == "waic" else None
    totals = float(elpd.sum()), _standard_error(elpd), float(penalties.sum())
    return ModelScore(
        compared.name, *totals, list(_accuracy(pointwise, index)), difference, pareto_k, unstable
    )


def _accuracy(pointwise: Pointwise, index: int) -> Iterator[Accuracy]:
    compared, scores = pointwise.compared[index], pointwise.scores[index]
    for submodel in numeric_responses(compared.model):
        place = compared.model.submodels.index(submodel)
        shares = [bayes_r2(fit.model, fit.state, fit.model.submodels[place]) for fit in compared.fits]
        known = [share for share in shares if share is not None]
        within = float(np.mean(known)) if known else None
        if prediction_key(submodel) not in scores:
            yield Accuracy(submodel.name, within)
            continue
        y = np.mean([model.rows.outcomes[submodel.name].y for model in compared.models], axis=0)
        y = y[pointwise.positions(compared)]
        errors = y - scores[prediction_key(submodel)]
        with np.errstate(all="ignore"):
            missed, whole = (errors - errors.mean()) ** 2, (y - y.mean()) ** 2
            share = missed.sum() / whole.sum()
            error = _standard_error(np.bincount(pointwise.units, missed - share * whole)) / whole.sum()
        yield Accuracy(submodel.name, within, float(1 - share), float(error), math.sqrt(np.mean(errors**2)))


def _differences(pointwise: Pointwise, seed: int) -> Iterator[Difference]:
    elpd, best = pointwise.elpd, pointwise.best
    weights = zip(stacking_weights(elpd).tolist(), pseudo_bma_weights(elpd, seed).tolist(), strict=True)
    for index, (stacking, pseudo_bma) in enumerate(weights):
        gaps = elpd[:, index] - elpd[:, best]
        gap, error = float(gaps.sum()), _standard_error(gaps)
        is_clear = -gap > max(SMALL_DIFFERENCE, 2 * error)
        yield Difference(
            gap,
            error,
            stacking,
            pseudo_bma,
            "best" if index == best else "worse" if is_clear else "indistinguishable",
        )


def stacking_weights(elpd: Array) -> Array:
    """The weights of the mixture that predicts best (Yao et al., 2018), from (units, models) scores."""
    from scipy.optimize import minimize

    densities, count = np.exp(elpd - elpd.max(axis=1, keepdims=True)), elpd.shape[1]

    def loss(weights: Array) -> tuple[float, Array]:
        """Its minimum over positive weights has them sum to 1, so bounds are the only constraint."""
        mixture = densities @ weights
        return weights.sum() - np.log(mixture).mean(), 1 - (densities / mixture[:, None]).mean(axis=0)

    options = {"ftol": 1e-15, "gtol": 1e-10}
    found = minimize(
        loss, np.full(count, 1 / count), jac=True, bounds=[(1e-12, None)] * count, options=options
    )
    weights = np.where(found.x > 1e-10, found.x, 0)
    return weights / weights.sum()


def pseudo_bma_weights(elpd: Array, seed: int) -> Array:
    """Pseudo-BMA+: weights in proportion to exp(elpd), averaged over a Bayesian bootstrap of the units."""
    rng, count, gaps = np.random.default_rng([seed, 7]), len(elpd), elpd - elpd[:, :1]
    if count <= _MOST_RESAMPLED:
        totals = count * rng.dirichlet(np.ones(count), _RESAMPLES) @ gaps
    else:
        totals = rng.multivariate_normal(gaps.sum(axis=0), count * np.cov(gaps.T), _RESAMPLES)
    return softmax(totals, axis=1).mean(axis=0)


def _mending_notes(models: Sequence[ModelScore]) -> Iterator[str]:
    for score in models:
        if (rows := score.pareto_k) and (mended := len(rows.moment_matched_rows)):
            total = mended + len(rows.high_pareto_k_rows) + len(rows.refitted_rows)
            counted = f"{mended:,} of {total:,} row{'s' * (total > 1)}"
            yield f"{score.name}: moment matching mended {counted} with a high Pareto k."


def _why_unmended(compared: ComparedModel, scores: Scores, limit: float) -> str:
    if "tried" not in scores:
        return ""
    if compared.fits[0].approximations:
        return " An approximate fit gets no moment matching."
    if compared.has_several_modes:
        return " Moment matching does not suit a posterior with several modes."
    if untried := int(((scores["pareto_k"] > limit) & ~scores["tried"]).sum()):
        return f" Moment matching for {untried:,} of them would have taken too long."
    return " Moment matching could not mend them."


def _row_warnings(pointwise: Pointwise, models: Sequence[ModelScore]) -> Iterator[str]:
    for compared, scores, score in zip(pointwise.compared, pointwise.scores, models, strict=True):
        lines = score.pareto_k.high_pareto_k_rows if score.pareto_k else score.high_variance_rows or []
        place = f"{compared.model.dataset.source.name}, {numbered(compared.row_word, lines)}"
        if noisy := len(
            np.unique(pointwise.units[np.flatnonzero(scores.get("effective", np.inf) < _FEWEST_EFFECTIVE)])
        ):
            yield (
                f"{score.name}: the joint density of {noisy:,} held-out group(s) rests on fewer than "
                f"{_FEWEST_EFFECTIVE} draws, so its ELPD may be too low. Take more draws, or in place of "
                "group effects use cosy() or unstr(), which need none."
            )
        if lines and score.pareto_k:
            limit = score.pareto_k.pareto_k_limit
            remedy = "add --reloo to refit without each of them, or use --method kfold if they are many"
            if any(each.fits[0].approximations for each in pointwise.compared):
                remedy = "use --method kfold, or compare fits by NUTS"
            elif pointwise.is_joint:
                remedy = "add --reloo to refit without each of their groups, or use --method kfold"
            elif compared.given == "earlier" and compared.model.rows.series is not None:
                remedy = "try a family with heavier tails, --method lfo, or a --group of whole series"
            yield (
                f"{score.name}: Pareto k is above {limit:.2f} for {len(lines):,} of {len(pointwise.units):,} "
                f"rows ({place}), so its ELPD may be too high.{_why_unmended(compared, scores, limit)} "
                f"Check those rows for mistakes; then {remedy}."
            )
        elif lines:
            yield f"{score.name}: WAIC is unreliable at {place} (p_waic > {_WAIC_LIMIT}). Use --method loo."


def _difference_warnings(pointwise: Pointwise) -> Iterator[str]:
    (n_units, n_models), elpd = pointwise.elpd.shape, pointwise.elpd
    if n_models > 1 and n_units < _FEW_UNITS:
        yield (
            f"With {n_units} units left out, fewer than {_FEW_UNITS}, the SE of a difference tends to be too "
            "small."
        )
    if n_models > _MANY_MODELS:
        yield f"The best of {n_models} models may lead by chance. Prefer the stacking weights to a winner."
    for compared, gaps in zip(pointwise.compared, (elpd - elpd[:, [pointwise.best]]).T, strict=True):
        squares = (gaps - gaps.mean()) ** 2
        if n_units >= 10 and squares.max() > max(0.5 * squares.sum(), 1):
            line = compared.lines(pointwise.positions(compared)[pointwise.units == squares.argmax()])[0]
            yield (
                f"{compared.name}: one {pointwise.unit_name} (at {compared.row_word} {line}) makes up most "
                "of the SE of its difference, which is therefore unreliable."
            )
