"""Fitting a model's sub-models, to weigh its terms and to average over them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from bglm_cli.analysis.comparison.averaging import average_sub_models
from bglm_cli.analysis.comparison.inclusion import Inclusion, SubModels, plan_sub_models, weigh_terms
from bglm_cli.analysis.comparison.matching import ComparedModel, complete_rows
from bglm_cli.analysis.comparison.moment_matching import mend_scores
from bglm_cli.analysis.comparison.predictive import stacking_weights
from bglm_cli.analysis.comparison.scores import score_fit
from bglm_cli.analysis.effects.plan import check_effects
from bglm_cli.analysis.predict.request import Query, make_query
from bglm_cli.analysis.summary.diagnostics import sampling_problems
from bglm_cli.errors import InputError, Where, listing
from bglm_cli.posterior.approximation import require_nuts
from bglm_cli.posterior.bridge import log_marginal_likelihood
from bglm_cli.posterior.estimate import Estimate, Unreliable
from bglm_cli.posterior.fit import Fit
from bglm_cli.posterior.importance import pareto_k_limit
from bglm_cli.posterior.prediction import leave_one_out_given
from bglm_cli.posterior.record import fit_arrays, fit_record, open_fit
from bglm_cli.report.presentation import check_presentation
from bglm_cli.workflow.compare import CompareRequest
from bglm_cli.workflow.fitted import Inputs, Runner
from bglm_cli.workflow.tasks import Tasks, run_tasks

_FIRST_STREAM = 3_000_000_000
_PER_JOB = 8  # sub-models in one job of a Slurm array


@dataclass(frozen=True, eq=False)
class InclusionPlan:
    """The sub-models to fit, and the rows to predict if they are to be averaged."""

    inputs: Inputs
    request: CompareRequest
    space: SubModels
    query: Query | None

    def result(self, runner: Runner) -> Inclusion:
        """Fit the sub-models that are not yet saved, and weigh them."""
        space, request, model = self.space, self.request, self.space.model
        names, spec = [space.name(place) for place in range(len(space.sets))], model.spec
        identity: list[Any] = [self.inputs.fingerprint, model.learned.to_json(), spec.sampler.model_dump()]
        identity += [spec.checks.convergence.model_dump(), names, space.kept]
        identity += [request.average, request.moment_match]
        work = partial(_fit_sub_model, space, replace(request, new_data=None))
        # The weights need every sub-model's evidence, so the draws are read in a second pass.
        tasks = Tasks(identity, [*range(len(names))] * 2, work, spec.sampler.chains, _PER_JOB)
        runner.say(f"{self.inputs.label}: {len(names):,} sub-models")
        (results,) = run_tasks(runner, "Sub-models", tasks)
        found = [{key: own[key] for key in own if key != "fit"} for own in islice(results, len(names))]
        evidence = [own["evidence"] and Estimate(*own["evidence"]) for own in found]
        inclusion = weigh_terms(space, evidence, request.model_prior or "uniform")
        inclusion = replace(inclusion, failures=tuple(_failures(names, found, spec.sampler.draws)))
        if not (request.average and self.query and all(evidence)):
            return inclusion
        if request.average == "stacking":
            weights = stacking_weights(np.column_stack([own["elpd"] for own in found]))
        else:
            weights = np.array([each.posterior_probability for each in inclusion.models])
        fits = (open_fit(model, *own["fit"]) for own in results)
        average = average_sub_models(request.average, names, weights, fits, self.query)
        return replace(inclusion, average=average, warnings=tuple(_warnings(names, found)))


def plan_inclusion(inputs: Inputs, request: CompareRequest) -> InclusionPlan:
    """Refuse whatever can be refused before any sampling."""
    request.check()
    model = inputs.model
    require_nuts(model.spec, "--terms weighs sub-models by bridge sampling, which no approximate fit allows.")
    check_presentation(model)
    space = plan_sub_models(model, request.keep)
    if request.average:
        check_effects(model)
    if request.average == "stacking" and not complete_rows(model, np.arange(len(model.rows))).any():
        problem = "No row was observed exactly, so stacking has nothing to predict."
        raise InputError(problem, Where(key="--average"), "Use --average probability.")
    query = make_query(model, request.prediction) if request.average else None
    return InclusionPlan(inputs, request, space, query)


def _fit_sub_model(space: SubModels, request: CompareRequest, place: int, runner: Runner) -> dict[str, Any]:
    model, sampler = space.sub_model(place), space.model.spec.sampler
    fit = runner.refit(sampler, f"Sub-model {place + 1} of {len(space.sets)}")(model, _FIRST_STREAM + place)
    found: dict[str, Any] = {"problems": sampling_problems(fit), "evidence": None}
    try:  # each with proposals of its own, since the errors are taken to be independent
        apart = replace(fit, sampler=sampler.model_copy(update={"seed": sampler.seed + place}))
        estimate = log_marginal_likelihood(apart).estimate
        found["evidence"] = estimate.value, estimate.error
    except Unreliable as reason:
        found["unreliable"] = str(reason)
    if request.average == "stacking":
        found |= _leave_one_out(fit, request.moment_match, runner.cores)
    return found | ({"fit": (fit_arrays(fit), fit_record(fit))} if request.average else {})


def _leave_one_out(fit: Fit, moment_match: bool, cores: int) -> dict[str, Any]:
    model, given = fit.model, leave_one_out_given(fit.model)
    rows, limit = np.arange(len(model.rows)), pareto_k_limit(len(fit.state))
    scored = rows[complete_rows(model, rows)]
    scores = score_fit(model, fit, scored, "loo", cores, given)
    if moment_match and (scores["pareto_k"] > limit).any():
        compared = ComparedModel("", [model], [fit], rows, np.zeros(len(rows)), given)
        mend_scores(compared, scored, [scores], cores)
    return {"elpd": scores["elpd"], "high_pareto_k": int((scores["pareto_k"] > limit).sum())}


def _failures(names: Sequence[str], found: Sequence[dict[str, Any]], draws: int) -> Iterator[str]:
    for key, what, remedy in (
        ("problems", "were not sampled soundly", ", a higher adapt_delta or tighter priors"),
        ("unreliable", "have no marginal likelihood, so all probabilities and factors are withheld", ""),
    ):
        if failed := [(name, own[key]) for name, own in zip(names, found, strict=True) if own.get(key)]:
            examples = "; ".join(f"{name}: {why}" for name, why in failed[:3])
            yield (
                f"{len(failed):,} of {len(names):,} sub-models {what} ({examples}). "
                f"Try `draws: {max(4 * draws, 1000)}` under `sampler`{remedy}."
            )


def _warnings(names: Sequence[str], found: Sequence[dict[str, Any]]) -> Iterator[str]:
    if high := [name for name, own in zip(names, found, strict=True) if own.get("high_pareto_k")]:
        yield (
            f"Some rows have a high Pareto k in {len(high):,} of the sub-models ({listing(high, 3)}), so "
            "stacking may give those too much weight. `bglm compare` without --terms names such rows."
        )
