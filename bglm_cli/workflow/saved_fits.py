"""Reuse, refuse or sample. A fit may have taken days, so nothing here discards one by accident."""

import secrets
import shlex
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from bglm_cli.engine.cores import available_cores
from bglm_cli.engine.folders import writing_to
from bglm_cli.engine.stages import stage
from bglm_cli.errors import InputError
from bglm_cli.fitting.prior_draws import refuse_flat_priors
from bglm_cli.model.build import build_model
from bglm_cli.model.model import Model
from bglm_cli.posterior.record import fit_arrays, fit_record, open_fit
from bglm_cli.spec.schema import Spec
from bglm_cli.spec.text import shown
from bglm_cli.store.fingerprint import changes
from bglm_cli.store.folder import Flags, claim, publish, sampling_turn, saved_fits, work_folder
from bglm_cli.store.results import OUT_REMEDY
from bglm_cli.store.saved import SavedFit, read_fit, write_fit
from bglm_cli.workflow.fitted import FittedModel, Inputs, Runner, extend, load_inputs, prior_inputs, sample
from bglm_cli.workflow.folders import adopt, enclose, upgrade_folder
from bglm_cli.workflow.job import (
    Job,
    is_detached,
    open_job,
    portable,
    sampler_flags,
    spec_state,
    spec_with,
)
from bglm_cli.workflow.options import SAMPLER_FLAGS, Options

MOST_CHANGES = 8
MISSED_MODE = "an earlier bglm made it, and its chains missed a mode that holds part of the posterior"


@dataclass(frozen=True, eq=False)
class StoredModel:
    """A fitted model with its job and its files."""

    job: Job
    fitted: FittedModel
    saved: SavedFit


def runner_of(options: Options, folder: Path | None = None) -> Runner:
    """The cores, the messages and the cluster that a call asks for. `folder` keeps the results of tasks."""
    cores, journals = options.cores or available_cores(), folder and work_folder(folder) / "tasks"
    runner = Runner(cores, options.say, options.progress, journals=journals, shard=options.shard)
    if not options.cluster:
        return runner
    from bglm_cli.workflow.slurm import run_all

    return replace(
        runner, spread=lambda tasks, stage: run_all(tasks, stage, options), spread_cores=options.cores or 1
    )


def inputs_of(job: Job) -> Inputs:
    """The job's model and rows: from the spec's files, or from a saved fit alone."""
    if not job.source:
        return (prior_inputs if job.options.prior else load_inputs)(
            spec_with(job, sampler_flags(job)), job.subset
        )
    datasets = [job.source.dataset(copy, job.spec) for copy in range(len(job.spec.data.paths))]
    model = build_model(job.spec, datasets[0], job.source.encoder_state())
    return Inputs(model, tuple(datasets), job.subset)


def obtain(job: Job, inputs: Inputs, replace_stale: bool = False) -> StoredModel:
    """The saved fit if it is current. Otherwise one is sampled and saved, or the saved one is refused."""
    if job.options.prior and not job.given_fit:
        refuse_flat_priors(inputs.model)
        replace_stale = True  # these draws cost no sampler
        if job.home.is_dir() or not job.options.no_fit:
            enclose(job, "prior", {"prior": "prior"})
    saved = None if _is_forced(job) else _current(job, inputs, replace_stale)
    if not saved:
        claim(job.home, job.spec.path)
        with sampling_turn(job.folder, job.options.say):
            upgrade_folder(job.folder, job.options)
            # The job that this one waited for may have made the very fit.
            if not _is_forced(job):
                saved = _current(job, inputs, replace_stale) or _bring_back(job, inputs)
            saved = saved or _sample(job, inputs)
    return _restore(job, inputs, saved)


def obtain_longer(job: Job, inputs: Inputs, more: int) -> StoredModel:
    """Add draws to the saved fit, which must be current."""
    if not (job.source or saved_fits(job.folder)):
        raise InputError(f"There is no fit in {shown(job.folder)} to extend.", remedy="Leave out --extend.")
    with sampling_turn(job.folder, job.options.say):
        current = obtain(job, inputs)
        upgrade_folder(job.folder, job.options)
        longer = extend(current.fitted, more, runner_of(job.options), _checkpoints(job))
        saved = _publish(job, longer, current.saved.manifest["flags"], extends=True)
    return _restore(replace(job, source=job.source and saved), inputs, saved)


def save(fitted: FittedModel, folder: str | Path) -> SavedFit:
    """Save a fit that was made in memory, as the current fit of a folder that the commands can open."""
    spec, options = fitted.model.spec, Options(prior=fitted.fit.stage == "prior")
    job = Job(spec, options, Path(folder), spec_state(spec) | {"data": None}, spec.sampler, {})
    if options.prior:
        enclose(job, "prior", {"prior": "prior"})
    claim(job.home, spec.path)
    with sampling_turn(job.folder, options.say):
        upgrade_folder(job.folder, job.options)
        saved = _publish(job, fitted, {})
        adopt(job, saved)
    return saved


def load(folder: str | Path) -> FittedModel:
    """The current fit of a model's folder, under the spec last run on it. Nothing is written."""
    if not saved_fits(Path(folder)):
        remedy = "Name a model's folder, such as results/NAME."
        raise InputError(f"There is no fit in {shown(Path(folder))}.", remedy=remedy)
    job = open_job(folder, Options(no_fit=True))
    return obtain(job, inputs_of(job)).fitted


def _is_forced(job: Job) -> bool:
    """--force samples once for each command, however often a job of it is opened again or requeued."""
    with suppress(InputError, IndexError):
        return job.options.force and read_fit(saved_fits(job.folder)[0]).manifest["call"] != job.call
    return job.options.force


def _fit_command(job: Job) -> str:
    """The command that makes this job's fit, quoted for a shell."""
    options = job.options
    words = ["bglm", "fit", shown(job.spec.path) if job.spec.path else "SPEC", *["--prior"] * options.prior]
    for flag in ("out", "name", *SAMPLER_FLAGS):
        if (value := getattr(options, flag)) is not None and not job.source:
            words += [f"--{flag}", str(value)]
    return shlex.join([*words, *(word for setting in options.overrides for word in ("--set", setting))])


def _current(job: Job, inputs: Inputs, replace_stale: bool) -> SavedFit | None:
    """The current fit, or None if this job may sample one."""
    fits = saved_fits(job.folder)
    saved = job.source if is_detached(job) else read_fit(fits[0]) if fits else None
    differences = _changes(job, inputs, saved) if saved else ""
    if saved and not differences:
        return saved
    command = f"`{_fit_command(job)}`"
    if saved and (job.options.no_fit or job.given_fit or not replace_stale):
        run = "Run" if MISSED_MODE in differences else "Undo the change, or run"
        raise InputError(
            f"The fit in {shown(saved.path.parent.parent)} is stale:{differences}",
            remedy=f"{run} {command} to fit again. It keeps this fit as the one before.",
        )
    if job.options.no_fit:
        problem = f"There is no fit in {shown(job.folder)}, and --no-fit forbids making one."
        raise InputError(problem, remedy=f"Run {command} first, or correct --out or --name.")
    return None


@stage("Checking the saved fit")
def _changes(job: Job, inputs: Inputs, saved: SavedFit) -> str:
    """How the saved fit differs from the one asked for, as a list to print."""
    spec = spec_with(job, sampler_flags(job))
    found = changes(saved, inputs.fingerprint, inputs.datasets, spec.sampler, inputs.model.learned)
    if not found and saved.manifest["format"] == 1 and saved.stage == "posterior":
        found = _missed_modes(job, inputs, saved)
    more = [f"and {len(found) - MOST_CHANGES} more"] if len(found) > MOST_CHANGES else []
    return "".join(f"\n  - {line}" for line in found[:MOST_CHANGES] + more)


def _missed_modes(job: Job, inputs: Inputs, saved: SavedFit) -> list[str]:
    """Fits of format 1 were made without a search for modes, so theirs may not be the whole posterior."""
    from bglm_cli.program.modes import misses_a_mode

    copies = _restore(job, inputs, saved).fitted.copies
    return [MISSED_MODE] if any(misses_a_mode(fit.model, fit.state.values) for fit in copies) else []


def _bring_back(job: Job, inputs: Inputs) -> SavedFit | None:
    """Say why the current fit will not do. If the one before will, the two change places."""
    fits, say = saved_fits(job.folder), job.options.say
    if fits:
        differences = _changes(job, inputs, read_fit(fits[0]))
        say(f"The fit in {shown(job.folder)} is stale, and is kept as the one before:{differences}")
    try:
        if len(fits) < 2 or _changes(job, inputs, read_fit(fits[1])):
            return None
    except InputError:  # damaged
        return None
    say("The earlier fit matches, so it is current again.")
    return read_fit(publish(job.folder, fits[1], say))


def _sample(job: Job, inputs: Inputs) -> SavedFit:
    flags = sampler_flags(job)
    if (
        spec := _resampled(inputs.model, job, flags)
    ).sampler != inputs.model.spec.sampler:  # another job saved other flags
        inputs = replace(inputs, model=replace(inputs.model, spec=spec))
    fitted = sample(inputs, runner_of(job.options), job.stage, _checkpoints(job))
    return _publish(job, fitted, flags)


def _checkpoints(job: Job) -> Path:
    """Called as sampling starts, which is also the time to load what will draw the plots."""
    folder = work_folder(job.folder) / "checkpoints"
    if any(folder.glob("*.npz")):
        job.options.say("Going on from the checkpoints of an unfinished run, where they apply.")
    if job.options.plots:
        from bglm_cli.report.plots.batch import preload

        preload()
    return folder


@stage("Saving the fit")
def _publish(job: Job, fitted: FittedModel, flags: Flags, extends: bool = False) -> SavedFit:
    fit = fitted.fit
    manifest = {
        **asdict(fitted.provenance),
        "call": job.call,
        "prior_only": fit.stage == "prior",
        "subset": fitted.inputs.subset,
        "spec": portable(fit.model.spec, job.folder),
        "flags": flags,
        "fingerprint": fitted.inputs.fingerprint,
        "encoder_state": fit.model.learned.to_json(),
        "record": fit_record(fit),
    }
    draft = work_folder(job.folder) / f"fit-{secrets.token_hex(4)}"
    with writing_to(job.folder, OUT_REMEDY):
        write_fit(draft, manifest, fit_arrays(fit), fitted.inputs.datasets, fit.code)
    return replace(read_fit(publish(job.folder, draft, job.options.say, extends)), unchecked={})


def _resampled(model: Model, job: Job, flags: Flags) -> Spec:
    """The model's spec, in which any `.` is written out, with these sampler flags in force."""
    return model.spec.model_copy(update={"sampler": spec_with(job, flags).sampler})


@stage("Opening the fit")
def _restore(job: Job, inputs: Inputs, saved: SavedFit) -> StoredModel:
    """The saved draws, with the model encoded exactly as it was when they were drawn."""
    manifest, model = saved.manifest, inputs.model
    spec = _resampled(model, job, manifest["flags"])
    learned = saved.encoder_state().completed_by(model.learned)
    if learned != model.learned:  # say, a basis that this machine rounds or signs differently
        model = build_model(spec, model.dataset, learned)
    model = replace(model, spec=spec)
    fit = open_fit(model, saved.arrays(), manifest["record"])
    return StoredModel(job, FittedModel(replace(inputs, model=model), fit, saved.provenance), saved)
