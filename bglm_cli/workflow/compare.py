"""`bglm compare`. Whatever can be refused is refused before any sampling."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from bglm_cli.analysis.comparison.folds import (
    assign_folds,
    check_fold,
    check_leaving_out,
    group_units,
    make_folds,
    restricted_to,
)
from bglm_cli.analysis.comparison.marginal import check_marginal_likelihoods, compare_marginal_likelihoods
from bglm_cli.analysis.comparison.matching import ComparedModel, complete_rows, match_rows
from bglm_cli.analysis.comparison.measure import log_jacobians
from bglm_cli.analysis.comparison.predictive import Pointwise, PredictiveComparison, compare_predictions
from bglm_cli.analysis.comparison.result import ByMethod, Comparison, join_comparisons
from bglm_cli.analysis.finding import Finding
from bglm_cli.analysis.monte_carlo.estimate import sampling_problems
from bglm_cli.analysis.result import Result
from bglm_cli.arrays import Array
from bglm_cli.errors import BglmError, InputError, Where, listing
from bglm_cli.model.model import Model
from bglm_cli.report.findings.comparison import comparison_finding
from bglm_cli.spec.text import shown
from bglm_cli.store.files import unmark
from bglm_cli.workflow import cross_validation
from bglm_cli.workflow.commands import marked
from bglm_cli.workflow.copies import fits_of_copies, models_of_copies, refit_of
from bglm_cli.workflow.delivery import save_finding, with_convergence
from bglm_cli.workflow.job import Job
from bglm_cli.workflow.opening import open_jobs
from bglm_cli.workflow.options import Options

_LONGEST_FOLDER = 200  # bytes
_COMMON_ROWS_STREAM = 2000


@dataclass(frozen=True)
class Request:
    methods: tuple[str, ...] = ()  # of loo, waic, kfold and bridge; none means loo, or kfold with a group
    folds: int | None = None
    group: str | None = None
    reloo: bool = False
    common_rows: bool = False


def compare(specs: Sequence[Path], options: Options, request: Request | None = None) -> Finding:
    try:
        jobs = open_jobs(specs, options)
    except BglmError:
        unmark(comparison_folder([spec.stem for spec in specs], options), "compare")
        raise
    folder = comparison_folder([job.label for job in jobs], options)

    def work() -> Finding:
        finding = with_convergence(comparison_finding(_Comparison(jobs, request or Request()).result()), jobs)
        for job in jobs:
            job.require_unreplaced()
        save_finding(folder, finding, replace(options, plots=False))
        if options.plots:
            from bglm_cli.workflow.report import write_finding_report

            write_finding_report(folder, finding, options, jobs)
        return finding

    finding = marked(folder, "compare", work)
    options.say(f"Results are in {shown(folder)}")
    return finding


def comparison_folder(names: Sequence[str], options: Options) -> Path:
    joined = "_vs_".join(names).encode()
    if len(joined) > _LONGEST_FOLDER:
        joined = joined[: _LONGEST_FOLDER - 9] + b"_" + hashlib.sha256(joined).hexdigest()[:8].encode()
    return options.out / "compare" / joined.decode(errors="ignore")


@dataclass(frozen=True, eq=False)
class _Comparison:
    jobs: Sequence[Job]
    request: Request

    def result(self) -> Comparison:
        warnings = self._check()
        jacobians, notes = log_jacobians(self.models, self.shared)
        entered = [self._enter(job, jacobians[job.label]) for job in self.jobs]
        compared = [each for each, _ in entered]
        parts: ByMethod = {
            m: compare_marginal_likelihoods(compared) if m == "bridge" else self._predict(m, compared)
            for m in self.methods
        }
        failures = tuple(chain(*(own for _, own in entered)))
        messages = Result(notes=tuple(notes), warnings=tuple(warnings), failures=failures)
        return join_comparisons(compared, parts, self._setting("group"), messages)

    @cached_property
    def models(self) -> dict[str, Model]:
        if len({job.label for job in self.jobs}) < len(self.jobs):
            raise InputError(
                "Two of the models have the same name.", remedy="Give each a `name:` of its own."
            )
        return {job.label: job.model for job in self.jobs}

    @cached_property
    def methods(self) -> tuple[str, ...]:
        wants_folds = self._setting("group") or self.request.folds
        return tuple(dict.fromkeys(self.request.methods)) or ("kfold" if wants_folds else "loo",)

    def _setting(self, key: str) -> Any:
        """The call's, or else that of whichever specs have one."""
        declared = {value for job in self.jobs if (value := getattr(job.written.compare, key))}
        if len(declared) > 1 and not getattr(self.request, key):
            problem = f"The specs disagree on compare.{key}: {listing(sorted(map(str, declared)))}."
            raise InputError(problem, remedy=f"Settle it with --{key}.")
        return getattr(self.request, key) or next(iter(declared), None)

    @cached_property
    def shared(self) -> dict[str, Array]:
        return match_rows(self.models, self.request.common_rows)

    @cached_property
    def scored(self) -> Array:
        first, *others = (complete_rows(model, self.shared[name]) for name, model in self.models.items())
        if not first.any() or any((own != first).any() for own in others):
            raise InputError("The models share no complete rows, or do not impute the same ones.")
        return first

    @cached_property
    def units(self) -> Array:
        job, group = self.jobs[0], self._setting("group")
        if not group:
            return np.arange(len(self.scored))
        declaring = next((each for each in self.jobs if each.written.compare.group == group), None)
        where = declaring.written.where("compare", "group") if declaring else Where(key="--group")
        return group_units(job.model, self.shared[job.label], group, where)

    @cached_property
    def assigned(self) -> Array:
        return assign_folds(self.units, self.scored, self._setting("folds"), self.jobs[0].spec.sampler.seed)

    def _check(self) -> list[str]:
        """Raises for what cannot be done, and returns warnings."""
        request, warnings = self.request, []
        if self.jobs[0].options.prior:
            raise InputError("Models are compared by their posteriors.", remedy="Leave out --prior.")
        if request.reloo and "loo" not in self.methods:
            raise InputError(
                "--reloo mends leave-one-out alone.", remedy="Add --method loo, or leave it out."
            )
        if (request.group or request.folds) and "kfold" not in self.methods:
            raise InputError(
                "--group and --folds are for K-fold.", remedy="Add --method kfold, or leave them out."
            )
        if "bridge" in self.methods:
            check_marginal_likelihoods(self.models)
        for name, model in self.models.items():
            check_leaving_out(name, model, self.shared[name], request.reloo or "kfold" in self.methods)
            if "kfold" in self.methods:
                for fold in make_folds(self.shared[name], self.scored, self.assigned, 1):
                    warnings += [f"{name}: {warning}" for warning in check_fold(model, fold)]
        return warnings

    def _enter(self, job: Job, log_jacobian: Array) -> tuple[ComparedModel, list[str]]:
        fits, shared, failures = fits_of_copies(job), self.shared[job.label], []
        models = models_of_copies(job)
        if len(shared) < len(job.model.rows):
            job.options.say(f"{job.label}: refitting on {len(shared):,} of its {len(job.model.rows):,} rows")
            refit = refit_of(job, "Common rows")
            fits = [
                refit(restricted_to(m, shared), _COMMON_ROWS_STREAM + copy) for copy, m in enumerate(models)
            ]
            problems = filter(None, map(sampling_problems, fits))
            failures = [cross_validation.refit_failure(job.label, "on the common rows", p) for p in problems]
        return ComparedModel(job.label, models, fits, shared, log_jacobian), failures

    def _predict(self, method: str, compared: Sequence[ComparedModel]) -> PredictiveComparison:
        pairs, scored = zip(self.jobs, compared, strict=True), self.scored
        units, unit_name = np.arange(scored.sum()), "row"
        if method == "kfold":
            results = [cross_validation.score_by_folds(*pair, scored, self.assigned) for pair in pairs]
            units, unit_name = (
                np.unique(self.units[scored], return_inverse=True)[1],
                self._setting("group") or "row",
            )
        elif method == "loo":
            results = [cross_validation.score_by_loo(*pair, scored, self.request.reloo) for pair in pairs]
        else:
            results = [cross_validation.score_by_waic(*pair, scored) for pair in pairs]
        pointwise = Pointwise(method, compared, [scores for scores, _ in results], scored, units, unit_name)
        return compare_predictions(
            pointwise, self.jobs[0].fit.seed, list(chain(*(own for _, own in results)))
        )
