"""From a model to a fit."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from bglm_cli.engine.chains import Chains
from bglm_cli.engine.notices import notice
from bglm_cli.engine.sampling import extend, sample
from bglm_cli.engine.settings import Resources, Settings
from bglm_cli.errors import InputError
from bglm_cli.fitting.attempts import Attempt, attempts, starting_points
from bglm_cli.fitting.prior_draws import draw_prior
from bglm_cli.fitting.runs import Run
from bglm_cli.model.build import load_model
from bglm_cli.model.model import Model
from bglm_cli.posterior.fit import SAMPLER_ARRAYS, Fit, Refit
from bglm_cli.spec.schema import SamplerSpec

Part = tuple[Run, dict[str, Any]]  # the run kept for one copy of the data, and its record


def fit_model(
    model: Model, sampler: SamplerSpec, resources: Resources | None = None, prior_only: bool = False
) -> Fit:
    if prior_only:
        return draw_prior(model, sampler)
    copies = list(imputed_models(model))
    if resources and resources.spread and len(copies) > 1:
        folder = resources.checkpoints
        resources.spread([partial(_checkpoint, m, sampler, folder, (0, k)) for k, m in enumerate(copies)])
    return _pool(model, sampler, [_sample(m, sampler, resources, (0, copy)) for copy, m in enumerate(copies)])


def refitter(fit: Fit, resources: Resources | None = None) -> Refit:
    """Refits are of the one model given, whatever other imputed copies there are."""
    sampler = SamplerSpec(**fit.record["sampler"])
    return lambda model, number: _pool(model, sampler, [_sample(model, sampler, resources, (1, number))])


def imputed_models(model: Model) -> Iterator[Model]:
    """The model on each copy of the data. All share the first copy's centres, levels and default priors."""
    yield model
    for copy in range(1, len(model.spec.data.paths)):
        other = load_model(model.spec, model.memory, copy, model.dataset.frame.index)
        if not other.dataset.frame.index.equals(model.dataset.frame.index):
            raise InputError(
                f"{other.dataset.source.name} and {model.dataset.source.name} have different complete rows",
                model.spec.where("data", "path"),
                "Imputed copies must hold the same rows in the same order, after any filter.",
            )
        yield other


def extend_fit(fit: Fit, more: int, resources: Resources | None = None) -> Fit:
    """`more` draws for each chain, after those it has."""
    sampler = SamplerSpec(**fit.record["sampler"] | {"draws": fit.n_draws + more})
    if fit.prior_only:
        return draw_prior(fit.model, sampler)
    parts = []
    for copy, model in enumerate(imputed_models(fit.model)):
        own, record = fit.imputation(copy, model), fit.record["parts"][copy]
        settings = Settings(**record["settings"] | {"stream": tuple(record["settings"]["stream"])})
        adapted = {name: own.arrays[f"part0.{name}"] for name in ("z", "step_sizes", "inverse_metrics")}
        chains = Chains(**adapted, **{name: own.arrays[name] for name in SAMPLER_ARRAYS})
        chains = extend(own.program.code, own.program.data, chains, settings, more, resources)
        attempt = Attempt(record["path"], own.program, replace(settings, draws=sampler.draws))
        run = Run(attempt, chains, (resources or Resources()).cores)
        run.verify()
        parts.append((run, record | run.describe()))
    return _pool(fit.model, sampler, parts)


def _sample(model: Model, sampler: SamplerSpec, resources: Resources | None, stream: tuple[int, ...]) -> Part:
    best: Run | None = None
    history: list[dict[str, Any]] = []

    def only_diverged() -> bool:
        return bool(history[-1]["divergences"]) and len(history[-1]["problems"]) == 1

    for attempt in attempts(model, sampler, stream, only_diverged):
        if history:
            notice(f"That run had {' and '.join(history[-1]['problems'])}; sampling again with more care")
        program = attempt.program
        chains = sample(program.code, program.data, starting_points(attempt), attempt.settings, resources)
        run = Run(attempt, chains, (resources or Resources()).cores)
        run.verify()
        history.append(run.describe())
        if best is None or not run.problems or run.badness < best.badness:
            best = run
        if not run.problems:
            break
    assert best
    return best, best.describe() | {"code": best.attempt.program.code, "attempts": history}


def _checkpoint(model: Model, sampler: SamplerSpec, folder: Path | None, stream: tuple[int, ...]) -> None:
    """Sample, perhaps on another node, for the sake of the checkpoints."""
    _sample(model, sampler, Resources(checkpoints=folder), stream)


def _pool(model: Model, sampler: SamplerSpec, parts: Sequence[Part]) -> Fit:
    each = [run.arrays(copy) for copy, (run, _) in enumerate(parts)]
    arrays = {name: array for own in each for name, array in own.items()}
    for name in ("values", "effects", *SAMPLER_ARRAYS) if len(each) > 1 else ():
        arrays[name] = np.concatenate([own[name] for own in each], axis=int(name == "effects"))
    record = {"prior_only": False, "sampler": sampler.model_dump(), "parts": [record for _, record in parts]}
    return Fit(model, arrays, record)
