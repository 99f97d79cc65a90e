"""One spec and its folder. A job reads data and samples only when its model or fit is first asked for."""

import secrets
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from bglm_cli.engine.cores import available_cores
from bglm_cli.engine.settings import Resources
from bglm_cli.errors import InputError, ToolchainError
from bglm_cli.spec.schema import SamplerSpec, Spec
from bglm_cli.spec.text import shown
from bglm_cli.store.flags import Flags, merge_flags
from bglm_cli.store.folder import saved_fits
from bglm_cli.store.saved import SavedFit, read_fit
from bglm_cli.workflow.options import Options

if TYPE_CHECKING:
    from bglm_cli.analysis.summary.diagnostics import Diagnosis
    from bglm_cli.model.model import Model
    from bglm_cli.posterior.fit import Fit
    from bglm_cli.workflow.loading import Loaded
    from bglm_cli.workflow.obtaining import Obtained

Item = TypeVar("Item")
Result = TypeVar("Result")


def place_of(home: Path, options: Options) -> Path:
    return home / "prior" if options.prior else home


@dataclass(eq=False)
class Job:
    written: Spec  # as the files and this call's overrides have it
    options: Options
    home: Path  # DIR/<name>, or a subset's folder
    declared: SamplerSpec  # the sampler of the files alone
    given: Mapping[str, Any]  # the sampler's settings that this call sets
    replace_stale: bool = False
    subset: tuple[str, str] | None = None  # column and level
    source: SavedFit | None = None  # set when a saved fit stands in for the spec and its data
    call: str = field(default_factory=lambda: secrets.token_hex(8))  # shared by all that one command starts
    _obtained: "Obtained | None" = field(default=None, init=False, repr=False)

    @property
    def folder(self) -> Path:
        """Where this job's fit and results are."""
        return place_of(self.home, self.options)

    @property
    def label(self) -> str:
        return self.written.name + (" [{} = {}]".format(*self.subset) if self.subset else "")

    @property
    def cores(self) -> int:
        return self.options.cores or available_cores()

    @property
    def spec(self) -> Spec:
        """The spec in force: with the sampler flags that were saved with the fit."""
        return self.fit.model.spec if self._obtained else self.spec_with(self.flags())

    @property
    def model(self) -> "Model":
        """Needs no sampling: check names against it before asking for the fit."""
        return self.fit.model if self._obtained else self.loaded.model

    @property
    def fit(self) -> "Fit":
        """The saved fit if it is current. Otherwise it is sampled and saved, or refused as stale."""
        return self.obtained.fit

    @property
    def saved(self) -> SavedFit:
        """The fit's files, and its manifest: versions, time, data hash."""
        return self.obtained.saved

    @property
    def obtained(self) -> "Obtained":
        from bglm_cli.workflow.obtaining import obtain

        self._obtained = self._obtained or obtain(self)
        return self._obtained

    @cached_property
    def loaded(self) -> "Loaded":
        from bglm_cli.workflow.loading import load

        return load(self)

    @cached_property
    def diagnosis(self) -> "Diagnosis":
        from bglm_cli.analysis.summary.diagnostics import diagnose

        return diagnose(self.fit, self.spec.checks.convergence)

    @cached_property
    def prior_job(self) -> "Job":
        """The same model on draws from its prior, for a step that needs both. They cost no sampler."""
        if self.options.prior:
            return self
        options = replace(self.options, prior=True, force=False, no_fit=False)
        job = replace(self, options=options, replace_stale=True)
        job.loaded = self.loaded
        return job

    def variant(self, spec: Spec, place: str) -> "Job":
        """Another model of this job, such as one with wider priors, saved in `place` under its folder."""
        sampler = self.spec.sampler
        written = spec.model_copy(update={"sampler": sampler})
        home, given = self.home / place, sampler.model_dump()
        return replace(self, written=written, home=home, declared=sampler, given=given, replace_stale=True)

    def resources(self, stage: str = "") -> Resources:
        """For sampling that the store does not keep, such as a fold's refit."""
        prefix = f"{stage}: " if stage else ""
        return Resources(
            self.cores, progress=lambda name, *count: self.options.progress(prefix + name, *count)
        )

    def refit(self, model: "Model", number: int) -> "Fit":
        """Fit a variant of the model with this fit's settings; `number` gives it its own random stream."""
        from bglm_cli.fitting.fit import refitter

        return refitter(self.fit, self.resources("Refit"))(model, number)

    def map(self, work: Callable[["Job", Item], Result], items: Sequence[Item], stage: str) -> list[Result]:
        """`work(job, item)` for each item: in turn here, or as a job array under `--executor slurm`."""
        from bglm_cli.workflow.spreading import map_items

        return map_items(self, work, items, stage)

    def extend(self, more: int) -> None:
        from bglm_cli.workflow.obtaining import extend

        self._obtained = extend(self, more)
        self.__dict__.pop("diagnosis", None)

    def flags(self) -> Flags:
        """Draws from the prior take the posterior's flags until they have a fit of their own."""
        fits = saved_fits(self.folder) or saved_fits(self.home)
        try:
            saved = read_fit(fits[0]).manifest["flags"] if fits else {}
        except InputError:
            if not self.options.force:  # the way past a damaged fit
                raise
            saved = {}
        return merge_flags(self.given, saved, self.declared.model_dump())

    def spec_with(self, flags: Flags) -> Spec:
        sampler = self.declared.model_copy(update={key: flag["value"] for key, flag in flags.items()})
        return self.written.model_copy(update={"sampler": sampler})

    def convergence_failures(self) -> tuple[str, ...]:
        return self.diagnosis.failures if self._obtained else ()

    def require_unreplaced(self) -> None:
        if self._obtained and saved_fits(self.folder)[:1] != [self.saved.path]:
            raise ToolchainError(
                f"Another job replaced the fit in {shown(self.folder)} while this one was analysing it.",
                remedy="Repeat the command. To keep both fits, give each its own --name or --out.",
            )
