"""Comparing fitted models, in memory, with whatever refits that takes."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain
from typing import Any

import numpy as np

from bglm_cli.analysis.comparison.averaging import AveragePlan, Weighting, plan_average
from bglm_cli.analysis.comparison.folds import (
    Fold,
    WholeEvidence,
    assign_folds,
    check_fold,
    check_leaving_out,
    group_units,
    make_folds,
    restricted_to,
    score_fold,
    splits_a_series,
    whole_evidence,
)
from bglm_cli.analysis.comparison.future import Future, plan_future, score_future
from bglm_cli.analysis.comparison.inclusion import ModelPrior
from bglm_cli.analysis.comparison.marginal import check_marginal_likelihoods, compare_marginal_likelihoods
from bglm_cli.analysis.comparison.matching import ComparedModel, complete_rows, match_rows
from bglm_cli.analysis.comparison.measure import log_jacobians
from bglm_cli.analysis.comparison.moment_matching import mend_scores
from bglm_cli.analysis.comparison.predictive import Pointwise, PredictiveComparison, compare_predictions
from bglm_cli.analysis.comparison.result import ByMethod, Comparison, join_comparisons
from bglm_cli.analysis.comparison.scores import Scores, Scoring, over_imputations, score_fit, score_jointly
from bglm_cli.analysis.predict.request import Request
from bglm_cli.analysis.result import Result
from bglm_cli.analysis.summary.diagnostics import sampling_problems
from bglm_cli.arrays import Array
from bglm_cli.errors import InputError, Where, listing
from bglm_cli.model.model import Model
from bglm_cli.model.series import Given
from bglm_cli.posterior.approximation import USE_NUTS, require_nuts
from bglm_cli.posterior.fit import Stage
from bglm_cli.posterior.importance import pareto_k_limit
from bglm_cli.posterior.prediction import leave_one_out_given
from bglm_cli.spec.schema import SamplerSpec
from bglm_cli.workflow.fitted import FittedModel, Inputs, Runner
from bglm_cli.workflow.tasks import Tasks, fit_identity, in_every_shard, run_tasks

_COMMON_ROWS_STREAM, _FIRST_ROW = 2000, 1_000_000  # of the refits' random streams
_OF_AVERAGE = ("new_data", "type", "groups")
_OWN_METHOD = "does not go with --terms, which weighs sub-models by their marginal likelihoods"


@dataclass(frozen=True)
class CompareRequest:
    """How to compare. The fields are the command's flags."""

    methods: tuple[str, ...] = ()  # of loo, waic, kfold, lfo and bridge; none is loo, or kfold with a group
    folds: int | None = None
    group: str | None = None
    moment_match: bool = True
    reloo: bool = False
    common_rows: bool = False
    history: int | None = None
    terms: bool = False
    keep: tuple[str, ...] = ()
    model_prior: ModelPrior | None = None
    average: Weighting | None = None
    new_data: Any = None  # this and the next two choose the average's predictions, as for `predict`
    type: Any = None
    groups: Any = None

    @property
    def prediction(self) -> Request:
        """What the average is to predict."""
        return Request(**{key: value for key in _OF_AVERAGE if (value := getattr(self, key)) is not None})

    def check(self) -> None:
        """Refuse a flag that would be ignored."""
        for keys, applies, problem in (
            (("keep", "model_prior"), self.terms, "goes with --terms"),
            (_OF_AVERAGE, self.average, "goes with --average"),
            (("methods", "folds", "group", "reloo", "common_rows", "history"), not self.terms, _OWN_METHOD),
        ):
            given = (key for key in keys if not applies and getattr(self, key) not in (None, False, ()))
            if key := next(given, None):
                flag = "--" + key.replace("methods", "method").replace("_", "-")
                raise InputError(f"{flag} {problem}.", remedy="Leave it out.")


def plan_comparison(
    inputs: Sequence[Inputs], request: CompareRequest, stages: Collection[Stage]
) -> "ComparisonPlan":
    """Refuse whatever can be refused before any sampling."""
    if "prior" in stages:
        raise InputError("Models are compared by their posteriors.", remedy="Leave out --prior.")
    request.check()
    plan = ComparisonPlan(inputs, request)
    _ = plan.warnings, plan.jacobians, plan.average  # finding them makes the checks
    return plan


@dataclass(frozen=True, eq=False)
class ComparisonPlan:
    """The methods, the shared rows and the folds of a comparison."""

    inputs: Sequence[Inputs]
    request: CompareRequest

    def result(self, fits: Sequence[FittedModel], runner: Runner) -> Comparison:
        """Compare the fits of the planned models, in the same order."""
        jacobians, notes = self.jacobians
        entered = [self._enter(fitted, jacobians[fitted.inputs.label], runner) for fitted in fits]
        compared = [each for each, _ in entered]
        predictive = [method for method in self.methods if method != "bridge"]
        found = iter(in_every_shard(partial(self._predict, each, compared, runner) for each in predictive))
        parts: ByMethod = {
            m: compare_marginal_likelihoods(compared) if m == "bridge" else next(found) for m in self.methods
        }
        failures = tuple(chain(*(own for _, own in entered)))
        messages = Result(notes=tuple(notes), warnings=tuple(self.warnings), failures=failures)
        comparison = join_comparisons(compared, parts, self._setting("group"), messages)
        if not (self.average and (weighting := self.request.average)):
            return comparison
        method = predictive[0] if weighting == "stacking" else "bridge"
        key = "stacking_weight" if weighting == "stacking" else "posterior_probability"
        weights = [row[key] for row in parts[method].records()]
        if None in weights:  # the method has failed, and says so
            return comparison
        average = self.average.result(weighting, np.array(weights), [each.fits[0] for each in compared])
        return replace(comparison, average=average)

    @cached_property
    def average(self) -> AveragePlan | None:
        """What the models' mixture is to give, if one is asked for."""
        return (
            plan_average(self.models, self.shared, self.request.prediction) if self.request.average else None
        )

    @cached_property
    def models(self) -> dict[str, Model]:
        """The models, by their labels."""
        if len({each.label for each in self.inputs}) < len(self.inputs):
            raise InputError(
                "Two of the models have the same name.", remedy="Give each a `name:` of its own."
            )
        return {each.label: each.model for each in self.inputs}

    @cached_property
    def methods(self) -> tuple[str, ...]:
        """Those asked for and any that the average's weights need, or else the default."""
        wants_folds = self._setting("group") or self.request.folds
        asked = (*self.request.methods, *["bridge"] * (self.request.average == "probability"))
        is_short = not asked or (self.request.average == "stacking" and set(asked) == {"bridge"})
        return tuple(dict.fromkeys((*asked, *["kfold" if wants_folds else "loo"] * is_short)))

    def _setting(self, key: str) -> Any:
        """The call's, or else that of whichever specs have one."""
        declared = {value for model in self.models.values() if (value := getattr(model.spec.compare, key))}
        if len(declared) > 1 and not getattr(self.request, key):
            problem = f"The specs disagree on compare.{key}: {listing(sorted(map(str, declared)))}."
            raise InputError(problem, remedy=f"Settle it with --{key}.")
        return getattr(self.request, key) or next(iter(declared), None)

    @cached_property
    def shared(self) -> dict[str, Array]:
        """Each model's positions of the rows that all share."""
        return match_rows(self.models, self.request.common_rows)

    @cached_property
    def jacobians(self) -> tuple[dict[str, Array], list[str]]:
        """What puts each model's rows on one scale, with notes. Unlike responses are refused."""
        return log_jacobians(self.models, self.shared)

    @cached_property
    def scored(self) -> Array:
        """Which of the shared rows have an observed response to predict."""
        first, *others = (complete_rows(model, self.shared[name]) for name, model in self.models.items())
        if not first.any() or any((own != first).any() for own in others):
            problem = "The models share no rows that were observed exactly, or do not impute the same ones."
            raise InputError(problem, remedy="With proper priors, --method bridge compares the whole data.")
        return first

    @cached_property
    def units(self) -> Array:
        """For each shared row, the unit that is left out whole: its group, or itself."""
        first, group = self.inputs[0], self._setting("group")
        if not group:
            return np.arange(len(self.scored))
        declaring = next((m.spec for m in self.models.values() if m.spec.compare.group == group), None)
        where = declaring.where("compare", "group") if declaring else Where(key="--group")
        return group_units(first.model, self.shared[first.label], group, where)

    @cached_property
    def assigned(self) -> Array:
        """Each shared row's fold."""
        return assign_folds(
            self.units, self.scored, self._setting("folds"), self.inputs[0].model.spec.sampler.seed
        )

    @cached_property
    def future(self) -> Future:
        """The rows' order in time, for leave-future-out."""
        return plan_future(self.models, self.shared, self.request.history)

    @cached_property
    def given(self) -> Given:
        """What predicts a row of a series that is left out alone. It is the same in all, to be fair."""
        return leave_one_out_given(*self.models.values())

    def _is_joint(self, method: str) -> bool:
        """Whether it scores each group by its joint density, which is what tells series models apart."""
        has_series = any(model.rows.series is not None for model in self.models.values())
        return bool(self.request.group) if method == "loo" else method == "kfold" and has_series

    def _check_series(self, name: str, model: Model) -> None:
        """Refuses to split a series, but where the rest of it can be fitted and then predict that part."""
        series, is_joint = model.rows.units[self.shared[name]], any(map(self._is_joint, self.methods))
        splits_groups = is_joint and len(np.unique([series, self.units], axis=1).T) > len(np.unique(series))
        splits_rows = self.request.reloo and self.given == "earlier" and not self._is_joint("loo")
        if model.rows.series is not None and (splits_groups or splits_rows):
            raise splits_a_series(model)
        if (is_joint or "lfo" in self.methods) and not self.scored.all():
            problem = (
                "Rows that are predicted together or in order of time cannot have values that mi() imputes."
            )
            raise InputError(
                problem, model.spec.where("formula"), "Leave out mi(), or use --method loo alone."
            )

    @cached_property
    def warnings(self) -> list[str]:
        """What the user should know of the plan. What cannot be done is refused."""
        request, warnings = self.request, []
        if request.reloo and "loo" not in self.methods:
            raise InputError(
                "--reloo mends leave-one-out alone.", remedy="Add --method loo, or leave it out."
            )
        if "kfold" not in self.methods and (request.folds or (request.group and "loo" not in self.methods)):
            raise InputError(
                "--group and --folds are for K-fold.", remedy="Add --method kfold, or leave them out."
            )
        if request.history and "lfo" not in self.methods:
            raise InputError(
                "--history is for leave-future-out.", remedy="Add --method lfo, or leave it out."
            )
        for name, model in self.models.items():
            if "bridge" in self.methods:
                require_nuts(model.spec, f"Bridge sampling needs exact draws, and {name} is approximate.")
            if request.reloo:  # it may have to bridge, for a row far from the others
                require_nuts(model.spec, f"--reloo needs exact refits, and {name} is approximate.")
        if "bridge" in self.methods:
            check_marginal_likelihoods(self.models)
        for name, model in self.models.items():
            check_leaving_out(name, model, self.shared[name])
            self._check_series(name, model)
            if "lfo" in self.methods:
                first = self.future.fold(self.shared[name], self.future.history)
                warnings += [f"{name}: {warning}" for warning in check_fold(model, first)]
            if "kfold" in self.methods:
                for fold in make_folds(self.shared[name], self.scored, self.assigned, 1):
                    warnings += [f"{name}: {warning}" for warning in check_fold(model, fold)]
        return warnings

    def _enter(
        self, fitted: FittedModel, log_jacobian: Array, runner: Runner
    ) -> tuple[ComparedModel, list[str]]:
        name, models, count = fitted.inputs.label, fitted.inputs.models, len(fitted.model.rows)
        fits, shared, failures = fitted.copies, self.shared[name], []
        if len(shared) < count:
            runner.say(f"{name}: refitting on {len(shared):,} of its {count:,} rows")
            refit = runner.refit(fitted.fit.sampler, "Common rows")
            fits = [
                refit(restricted_to(m, shared), _COMMON_ROWS_STREAM + copy) for copy, m in enumerate(models)
            ]
            problems = filter(None, map(sampling_problems, fits))
            failures = [_refit_failure(name, fits[0].sampler, "on the common rows", p) for p in problems]
        return ComparedModel(name, models, fits, shared, log_jacobian, self.given), failures

    def _predict(
        self, method: str, compared: Sequence[ComparedModel], runner: Runner
    ) -> PredictiveComparison:
        scored = self.future.is_scored if method == "lfo" else self.scored
        units, unit_name = np.arange(scored.sum()), "future row" if method == "lfo" else "row"
        joint = self.units if self._is_joint(method) else None
        if method == "kfold" or joint is not None:
            units = np.unique(self.units[scored], return_inverse=True)[1]
            unit_name = self._setting("group") or "row"
        if method == "kfold":
            results = in_every_shard(
                partial(_score_by_folds, runner, each, scored, self.assigned, joint) for each in compared
            )
        elif method == "loo":
            results = in_every_shard(
                partial(_score_by_loo, runner, each, scored, self.request, joint) for each in compared
            )
        elif method == "lfo":
            results = [_score_by_future(runner, each, self.future) for each in compared]
        else:
            results = [_score_by_waic(runner, each, scored) for each in compared]
        scores = [own for own, _ in results]
        pointwise = Pointwise(method, compared, scores, scored, units, unit_name, joint is not None)
        return compare_predictions(
            pointwise, compared[0].fits[0].seed, list(chain(*(own for _, own in results)))
        )


def _score_by_folds(
    runner: Runner, compared: ComparedModel, scored: Array, assigned: Array, joint: Array | None
) -> tuple[Scores, list[str]]:
    """The scores, and the failures of the refits."""
    each = _within_sample(runner, compared, scored, "plain", joint)
    for scores in each:
        scores["lpd"] = scores["elpd"].copy()
    folds = make_folds(compared.shared, scored, assigned, len(each), joint)
    failures = _overwrite(runner, compared, scored, each, folds)
    return over_imputations(each) | {"fold": assigned[scored] + 1}, failures


def _score_by_loo(
    runner: Runner, compared: ComparedModel, scored: Array, request: CompareRequest, joint: Array | None
) -> tuple[Scores, list[str]]:
    """Leaves out each row; or with `joint`, each of those units."""
    each, positions = _within_sample(runner, compared, scored, "loo", joint), compared.shared[scored]
    limit = pareto_k_limit(len(compared.fits[0].state))
    was_high = over_imputations(each)["pareto_k"] > limit
    is_tried = np.zeros_like(was_high)
    mends = request.moment_match and joint is None
    if mends and was_high.any():
        is_tried = mend_scores(compared, positions, each, runner.cores)
    is_high = over_imputations(each)["pareto_k"] > limit
    is_refitted = request.reloo & is_high
    units = np.arange(len(scored)) if joint is None else joint
    left_out = [units == unit for unit in np.unique(units[scored][is_refitted])]
    lines = [compared.lines(compared.shared[mask][:1])[0] for mask in left_out]
    folds = [
        Fold(
            "the group of " * (joint is not None) + f"{compared.row_word} {line}",
            _FIRST_ROW + line * len(each) + copy,
            copy,
            compared.shared[~mask],
            compared.shared[mask],
            compared.given,
            None if joint is None else joint[mask],
        )
        for copy in range(len(each))
        for mask, line in zip(left_out, lines, strict=True)
    ]
    for fold in folds:
        check_fold(compared.models[fold.copy], fold)
    failures = _overwrite(runner, compared, scored, each, folds) if folds else []
    marks = {"moment_matched": was_high & ~is_high, "refitted": is_refitted}
    return over_imputations(each) | marks | ({"tried": is_tried} if mends else {}), failures


def _score_by_waic(runner: Runner, compared: ComparedModel, scored: Array) -> tuple[Scores, list[str]]:
    return over_imputations(_within_sample(runner, compared, scored, "waic")), []


def _score_by_future(runner: Runner, compared: ComparedModel, future: Future) -> tuple[Scores, list[str]]:
    each, failures = [], []
    for copy, (model, fit) in enumerate(zip(compared.models, compared.fits, strict=True)):
        scores, problems = score_future(
            model, compared.shared, future, runner.refit(fit.sampler, "Earlier times"), copy
        )
        within = score_fit(model, fit, compared.shared[future.is_scored], "plain", runner.cores)
        each.append(scores | {"lpd": within["elpd"]})
        failures += [
            _refit_failure(compared.name, fit.sampler, f"without {k}", own)
            for k, own in problems.items()
            if own
        ]
        runner.say(f"{compared.name}: {len(problems)} refit{'s' * (len(problems) > 1)}")
    return over_imputations(each), failures


def _within_sample(
    runner: Runner, compared: ComparedModel, scored: Array, scoring: Scoring, joint: Array | None = None
) -> list[Scores]:
    """With the fit to all the rows. Leaving out `joint` units by importance sampling gives no means."""
    positions, each = compared.shared[scored], []
    for model, fit in zip(compared.models, compared.fits, strict=True):
        is_by_row = joint is None or scoring == "plain"
        scores = score_fit(model, fit, positions, scoring, runner.cores, compared.given) if is_by_row else {}
        each.append(
            scores | ({} if joint is None else score_jointly(model, fit, positions, joint[scored], scoring))
        )
    return each


def _overwrite(
    runner: Runner, compared: ComparedModel, scored: Array, each: list[Scores], folds: Sequence[Fold]
) -> list[str]:
    """Put the exact scores of the folds' rows in place of those in `each`."""
    runner.say(f"{compared.name}: {len(folds)} refit{'s' * (len(folds) > 1)}")
    place = np.zeros(len(compared.model.rows), dtype=int)
    place[compared.shared[scored]] = np.arange(scored.sum())
    kinds = {(fold.copy, len(fold.kept)): fold for fold in folds}
    whole = {kind: whole_evidence(compared.fits[fold.copy], fold) for kind, fold in kinds.items()}
    sampler, described = compared.fits[0].sampler, [vars(fold) | {"kept": len(fold.kept)} for fold in folds]
    identity = [*map(fit_identity, compared.fits), compared.shared, described]
    work = partial(_score_fold, compared.models, sampler, folds, whole)
    (results,) = run_tasks(runner, "Folds", Tasks(identity, range(len(folds)), work, sampler.chains))
    failures = []
    for fold, (exact, problems) in zip(folds, results, strict=True):
        for key in exact.keys() & each[fold.copy].keys():
            each[fold.copy][key][place[fold.held_out]] = exact[key]
        if problems:
            failures.append(_refit_failure(compared.name, sampler, f"without {fold.label}", problems))
    return failures


def _score_fold(
    models: Sequence[Model],
    sampler: SamplerSpec,
    folds: Sequence[Fold],
    whole: Mapping[tuple[int, int], WholeEvidence | None],
    number: int,
    runner: Runner,
) -> tuple[Scores, str]:
    fold = folds[number]
    refit = runner.refit(sampler, f"Without {fold.label}")
    return score_fold(models[fold.copy], fold, refit, whole[fold.copy, len(fold.kept)])


def _refit_failure(name: str, sampler: SamplerSpec, which: str, problems: str) -> str:
    remedy = "Try more draws, a higher adapt_delta or tighter priors."
    return f"{name}: the refit {which} had {problems}. {remedy if sampler.algorithm == 'nuts' else USE_NUTS}"
