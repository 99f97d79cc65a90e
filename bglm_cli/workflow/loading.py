"""A job's data and model: from the spec's files, or from a saved fit alone."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from bglm_cli.data.encoder_state import EncoderState
from bglm_cli.data.prepare import Dataset
from bglm_cli.model.build import build_model, load_dataset
from bglm_cli.model.model import Model
from bglm_cli.posterior.fit import Fit
from bglm_cli.posterior.record import open_fit
from bglm_cli.store.fingerprint import fingerprint
from bglm_cli.store.saved import SavedFit
from bglm_cli.workflow.job import Job
from bglm_cli.workflow.subsets import rows_of_level


@dataclass(frozen=True, eq=False)
class Loaded:
    model: Model
    datasets: tuple[Dataset, ...]  # one for each imputed copy

    @cached_property
    def fingerprint(self) -> dict[str, Any]:
        return fingerprint(self.model, self.datasets)


def load(job: Job) -> Loaded:
    spec, copies = job.written, range(len(job.written.data.paths))
    if job.source:
        learned = job.source.encoder_state()
        datasets = [job.source.dataset(copy, spec) for copy in copies]
    else:
        learned = EncoderState()
        datasets = [load_dataset(spec, learned, copy, bool(job.subset)) for copy in copies]
        if job.subset:
            datasets = [rows_of_level(dataset, *job.subset, learned) for dataset in datasets]
    return Loaded(build_model(spec, datasets[0], learned), tuple(datasets))


def restore(job: Job, saved: SavedFit) -> Fit:
    """The saved draws, with the model encoded exactly as it was when they were drawn."""
    manifest, model = saved.manifest, job.loaded.model
    spec, fitted = job.spec_with(manifest["flags"]), saved.encoder_state().completed_by(model.learned)
    if fitted != model.learned:  # say, a basis that this machine's linear algebra rounds or signs differently
        model = build_model(spec, model.dataset, fitted)
    model = replace(model, spec=spec)
    return open_fit(model, saved.arrays(), manifest["record"])
