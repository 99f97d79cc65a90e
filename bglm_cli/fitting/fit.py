"""From a model to a fit."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from bglm_cli.engine.settings import Resources
from bglm_cli.engine.stages import stage
from bglm_cli.errors import InputError
from bglm_cli.fitting.approximations import approximate
from bglm_cli.fitting.pooling import ModeSampler, cells_of, confine, disagreement, pool
from bglm_cli.fitting.prior_draws import draw_prior
from bglm_cli.fitting.runs import ModeAttempts, extend_run, sample_mode
from bglm_cli.model.model import Model
from bglm_cli.posterior.approximation import check_algorithm, require_nuts
from bglm_cli.posterior.fit import Draws, Fit, Part, Refit, stack_chains
from bglm_cli.program.modes import find_modes, plan_at
from bglm_cli.program.plan import Path as SamplerPath
from bglm_cli.program.search.components import label_failures
from bglm_cli.program.shrinkage_plan import exchange_failures
from bglm_cli.spec.schema import SamplerSpec

Sampled = tuple[Draws, Part]  # of one copy of the data
_ONE_PROCESS = (
    "An approximation has no chains to spread over a cluster. Run it without --executor, inside one job."
)


def fit_model(
    model: Model,
    sampler: SamplerSpec,
    resources: Resources | None = None,
    copies: Sequence[Model] = (),
) -> Fit:
    """Sample the posterior for each imputed copy of the data.

    `copies` has the model on each copy, if there are several.
    """
    copies = copies or [model]
    check_algorithm(model.spec)
    if resources and resources.spread:
        require_nuts(model.spec, _ONE_PROCESS)
    if resources and resources.spread and len(copies) > 1:
        folder = resources.checkpoints
        resources.spread([partial(_checkpoint, m, sampler, folder, (0, k)) for k, m in enumerate(copies)])
    sampled = []
    for number, copy in enumerate(copies):
        draws, part = _sample(copy, sampler, resources, (0, number))
        sampled.append((draws, replace(part, failures=(*part.failures, *label_failures(copy, draws.state)))))
    return _fit(model, sampler, sampled)


def refitter(sampler: SamplerSpec, resources: Resources | None = None) -> Refit:
    """Refits are of the one model given, whatever other imputed copies there are.

    Those of a plain fit take the rough path: a null model has no readable program, and each other variant
    would have to be compiled.
    """
    return lambda model, number: _fit(
        model, sampler, [_sample(model, sampler, resources, (1, number), "rough")]
    )


def extend_fit(fit: Fit, more: int, resources: Resources | None = None, copies: Sequence[Model] = ()) -> Fit:
    """`more` draws for each chain, after those it has. Modes are weighed and pooled again."""
    if fit.approximations:
        raise InputError("An approximate fit has no chains to extend.", remedy="Fit again with more --draws.")
    sampler = fit.sampler.model_copy(update={"draws": fit.n_draws + more})
    if fit.stage == "prior":
        return draw_prior(fit.model, sampler)
    sampled = []
    for model, part in zip(copies or [fit.model], fit.parts, strict=True):
        runs = [extend_run(model, run, more, resources or Resources()) for run in part.runs]
        if part.partition is not None:
            runs = [confine(model, run, cells_of(model, part.partition, run)) for run in runs]
        sampled.append(pool(model, replace(part, runs=tuple(runs)), fit.seed))
    return _fit(fit.model, sampler, sampled)


@stage("Fitting the model")
def _sample(
    model: Model,
    sampler: SamplerSpec,
    resources: Resources | None,
    stream: tuple[int, ...],
    if_plain: SamplerPath = "plain",
) -> Sampled:
    if sampler.algorithm != "nuts":
        with stage("Approximating the posterior"):
            return approximate(model, sampler, resources or Resources(), stream)
    with stage("Searching for modes and coordinates"):
        search = find_modes(model, if_plain if sampler.path == "plain" else "fast")
    mode, *others = search.modes
    if others:
        return ModeSampler(model, search, sampler, resources or Resources(), stream).sample()
    if not search.trusted and mode.path == "fast":  # a fitted geometry suits only its own mode
        mode = plan_at(mode, "rough")
    run, apart = sample_mode(
        ModeAttempts(mode, sampler, stream), resources or Resources(), not search.trusted
    )
    unseen = exchange_failures(model, run.geometry, run.draws.state.values)
    failures = (*([disagreement(apart)] if apart else []), *unseen)
    return run.draws, Part((run,), search.trusted, failures=failures)


def _checkpoint(model: Model, sampler: SamplerSpec, folder: Path | None, stream: tuple[int, ...]) -> None:
    """Sample, perhaps on another node, for the sake of the checkpoints."""
    _sample(model, sampler, Resources(checkpoints=folder), stream)


def _fit(model: Model, sampler: SamplerSpec, sampled: Sequence[Sampled]) -> Fit:
    return Fit(
        model, sampler, stack_chains([draws for draws, _ in sampled]), tuple(part for _, part in sampled)
    )
