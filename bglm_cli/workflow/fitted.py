"""From a spec to a fitted model, in memory. Nothing here knows of a results folder."""

import platform
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from bglm_cli.data.encoder_state import EncoderState
from bglm_cli.data.factors import has_stated_order
from bglm_cli.data.levels import as_factor
from bglm_cli.data.prepare import Dataset
from bglm_cli.engine import stages
from bglm_cli.engine.cores import available_cores
from bglm_cli.engine.notices import Progress, Say, silent
from bglm_cli.engine.settings import Resources
from bglm_cli.engine.toolchain import find_toolchain
from bglm_cli.errors import InputError
from bglm_cli.model.build import build_model, load_dataset, with_dots_expanded
from bglm_cli.model.model import Model
from bglm_cli.posterior.fit import Fit, Refit, Stage
from bglm_cli.spec.schema import SamplerSpec, Spec
from bglm_cli.store.fingerprint import data_hash, fingerprint
from bglm_cli.store.saved import Provenance
from bglm_cli.version import __version__
from bglm_cli.workflow.options import Subset, label_of

if TYPE_CHECKING:
    from bglm_cli.analysis.summary.diagnostics import Diagnosis

PRIOR = "prior"  # the name of the related fit that is drawn from the model's own prior


@dataclass(frozen=True, eq=False)
class Inputs:
    """A model, and the rows of each imputed copy of its data. Most models have just one copy."""

    model: Model
    datasets: tuple[Dataset, ...]
    subset: Subset | None = None

    @property
    def label(self) -> str:
        """The model's name, with its subset."""
        return label_of(self.model.spec.name, self.subset)

    @cached_property
    def models(self) -> list[Model]:
        """The model on each copy. All share the first copy's centres, levels and default priors."""
        first = self.model
        return [first, *(build_model(first.spec, dataset, first.learned) for dataset in self.datasets[1:])]

    @cached_property
    def fingerprint(self) -> dict[str, Any]:
        """All that decides the posterior."""
        return fingerprint(self.model, self.datasets)


@dataclass(frozen=True, eq=False)
class FittedModel:
    """A fit with all that analyses need beside it. `inputs.model` is the fit's own model."""

    inputs: Inputs
    fit: Fit
    provenance: Provenance

    @property
    def model(self) -> Model:
        """The model, whose spec holds the sampler's settings that were used."""
        return self.fit.model

    @cached_property
    def copies(self) -> list[Fit]:
        """The fit to each imputed copy of the data."""
        if self.fit.n_imputations == 1:
            return [self.fit]
        return [self.fit.imputation(copy, model) for copy, model in enumerate(self.inputs.models)]

    @cached_property
    def diagnosis(self) -> "Diagnosis":
        """The verdict on convergence, by the spec's limits."""
        from bglm_cli.analysis.summary.diagnostics import diagnose

        with stages.stage("Checking convergence"):
            return diagnose(self.fit, self.model.spec.checks.convergence)


@dataclass(frozen=True)
class Runner:
    """The means of doing work. None of them changes a number."""

    cores: int = field(default_factory=available_cores)
    say: Say = silent  # news, such as the number of refits
    progress: Progress = silent
    # Runs picklable tasks on other machines, under the name of a stage, and returns their results.
    spread: Callable[[Sequence[Callable[[], Any]], str], list[Any]] | None = None
    spread_cores: int = 1  # of each such task
    # Stands in for `sample` where related fits are kept: it takes the inputs and their name.
    keeper: Callable[[Inputs, str], FittedModel] | None = None
    journals: Path | None = None  # where `tasks.run_tasks` keeps results. Without one, nothing is kept
    shard: tuple[int, int] | None = None  # part I of N of those tasks
    checkpoints: Path | None = None  # of the task that this runner was given to

    def resources(self, stage: str = "", checkpoints: Path | None = None) -> Resources:
        """What the sampler gets. Other machines can help only by filling the checkpoints."""
        prefix, spread = f"{stage}: " if stage else "", self.spread
        return Resources(
            self.cores,
            checkpoints,
            lambda name, *count: self.progress(prefix + name, *count),
            (lambda tasks: spread(tasks, "Chains")) if spread and checkpoints else None,
        )

    def refit(self, sampler: SamplerSpec, stage: str) -> Refit:
        """Samples variants of one copy's model with a fit's settings."""
        from bglm_cli.fitting.fit import refitter

        return refitter(sampler, self.resources(stage, self.checkpoints))

    def related(self, inputs: Inputs, name: str) -> FittedModel:
        """A fit that an analysis needs beside the main one, such as that under other priors."""
        if self.keeper:
            return self.keeper(inputs, name)
        return sample(inputs, self, "prior" if name == PRIOR else "posterior")


def prior_inputs(spec: Spec, subset: Subset | None = None) -> Inputs:
    """As `load_inputs`, for draws from the prior, which need no response."""
    try:
        return load_inputs(spec, subset)
    except InputError:
        from bglm_cli.analysis.design.no_response import lacks_responses, model_without_responses

        if subset or not lacks_responses(spec):
            raise
    model = model_without_responses(spec)
    return Inputs(model, (model.dataset,))


@stages.stage("Reading the data")
def load_inputs(spec: Spec, subset: Subset | None = None) -> Inputs:
    """Read the spec's data, keep the subset's rows, and build the model."""
    if not spec.has_table:
        remedy = "Name the file under `data`. Without one, use `simulate` or `power`, or add --prior."
        raise InputError("The spec has a design, but no data to fit.", spec.where(), remedy)
    spec, learned = with_dots_expanded(spec), EncoderState()
    datasets = [load_dataset(spec, learned, copy, bool(subset)) for copy in range(len(spec.data.paths))]
    if subset:
        datasets = [_rows_of_level(dataset, *subset, learned) for dataset in datasets]
    first, *others = datasets
    copies = (first, *(_same_rows(other, first, spec) for other in others))
    with stages.stage("Building the model"):
        return Inputs(build_model(spec, first, learned), copies, subset)


def _same_rows(copy: Dataset, first: Dataset, spec: Spec) -> Dataset:
    is_shared = copy.frame.index.isin(first.frame.index)
    if not copy.frame.index[is_shared].equals(first.frame.index):
        raise InputError(
            f"{copy.source.name} and {first.source.name} have different complete rows",
            spec.where("data", "path"),
            "Imputed copies must hold the same rows in the same order, after any filter.",
        )
    return copy if is_shared.all() else copy.take(is_shared)


def _rows_of_level(dataset: Dataset, column: str, level: str, learned: EncoderState) -> Dataset:
    """Derived columns keep the whole table's centres and scales, so that the subsets' estimates compare."""
    part = dataset.take((as_factor(dataset.column(column)) == level).to_numpy())
    frame = part.frame.copy()
    for name in frame.select_dtypes("category"):
        if not has_stated_order(name, learned):
            frame[name] = frame[name].cat.remove_unused_categories()
    return replace(part, frame=frame)


def sample(
    inputs: Inputs, runner: Runner, stage: Stage = "posterior", checkpoints: Path | None = None
) -> FittedModel:
    """Draw from the posterior, or from the prior, with the sampler's settings in the model's spec."""
    from bglm_cli.fitting.fit import fit_model
    from bglm_cli.fitting.prior_draws import draw_prior

    model, started = inputs.model, time.monotonic()
    if stage == "prior":
        fit = draw_prior(model, model.spec.sampler)
    elif model.dataset.stand_ins:
        raise InputError("The table has no response to fit.", remedy="Add --prior, or give the response.")
    else:
        fit = fit_model(model, model.spec.sampler, runner.resources("", checkpoints), inputs.models)
    return FittedModel(inputs, fit, provenance_of(inputs, started))


def extend(fitted: FittedModel, more: int, runner: Runner, checkpoints: Path | None = None) -> FittedModel:
    """Add `more` draws to each chain, without another warm-up."""
    from bglm_cli.fitting.fit import extend_fit

    started = time.monotonic()
    fit = extend_fit(fitted.fit, more, runner.resources("", checkpoints), copies=fitted.inputs.models)
    provenance = replace(provenance_of(fitted.inputs, started), extended=fitted.provenance.extended + more)
    return FittedModel(fitted.inputs, fit, provenance)


def provenance_of(inputs: Inputs, started: float) -> Provenance:
    """Of sampling that began at this reading of the monotonic clock, and has just ended."""
    versions = {
        "bglm": __version__,
        "cmdstan": find_toolchain().version,
        "python": platform.python_version(),
        "numpy": np.__version__,
    }
    created = datetime.now(UTC).isoformat(timespec="seconds")
    return Provenance(created, round(time.monotonic() - started, 2), versions, data_hash(inputs.fingerprint))
