"""Reuse, refuse or sample. A fit may have taken days, so nothing here discards one by accident."""

import os
import platform
import secrets
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np

from bglm_cli import __version__
from bglm_cli.engine.folders import writing_to
from bglm_cli.engine.settings import Resources
from bglm_cli.engine.toolchain import find_toolchain
from bglm_cli.errors import InputError
from bglm_cli.fitting.prior_draws import refuse_flat_priors
from bglm_cli.posterior.fit import Fit
from bglm_cli.posterior.record import fit_arrays, fit_record
from bglm_cli.spec.load import spec_to_mapping
from bglm_cli.spec.schema import Spec
from bglm_cli.spec.text import shown
from bglm_cli.store.files import OUT_REMEDY
from bglm_cli.store.fingerprint import changes, data_hash
from bglm_cli.store.folder import claim, publish, saved_fits, work_folder, writers_turn
from bglm_cli.store.saved import SavedFit, read_fit, write_fit
from bglm_cli.workflow.job import Job
from bglm_cli.workflow.loading import restore
from bglm_cli.workflow.spreading import sampling_resources

MOST_CHANGES = 8


@dataclass(frozen=True)
class Obtained:
    fit: Fit
    saved: SavedFit


def obtain(job: Job) -> Obtained:
    if not _is_forced(job) and (found := _reuse(job)):
        return found
    job.loaded  # noqa: B018 (a wrong spec must leave no folder behind)
    if job.options.prior:
        refuse_flat_priors(job.loaded.model)
    claim(job.home, job.written.path)
    with writers_turn(job.folder, job.options.say):
        # The job that this one waited for may have made the very fit.
        if not _is_forced(job) and (found := _reuse(job) or _bring_back(job)):
            return found
        return _sample(job)


def _is_forced(job: Job) -> bool:
    """--force samples once for each command, however often a job of it is opened again or requeued."""
    with suppress(InputError, IndexError):
        return job.options.force and read_fit(saved_fits(job.folder)[0]).manifest["call"] != job.call
    return job.options.force


def extend(job: Job, more: int) -> Obtained:
    from bglm_cli.fitting.fit import extend_fit

    if not saved_fits(job.folder):
        raise InputError(f"There is no fit in {shown(job.folder)} to extend.", remedy="Leave out --extend.")
    with writers_turn(job.folder, job.options.say):
        current = _reuse(replace(job, replace_stale=False))
        assert current
        before = current.saved.manifest
        kept = {"spec": before["spec"], "flags": before["flags"], "extended": before["extended"] + more}
        longer = _sample_and_save(job, lambda resources: extend_fit(current.fit, more, resources), kept)
    return Obtained(restore(job, longer), longer)


def _reuse(job: Job) -> Obtained | None:
    """The current fit, or None if this job may sample one."""
    fits = saved_fits(job.folder)
    saved = read_fit(fits[0]) if fits else None
    differences = _changes(job, saved) if saved else []
    if saved and not differences:
        return Obtained(restore(job, saved), saved)
    command = "`bglm fit --prior`" if job.options.prior else "`bglm fit`"
    if saved and (job.options.no_fit or not job.replace_stale):
        raise InputError(
            f"The fit in {shown(job.folder)} is stale:{_listed(differences)}",
            remedy=f"Undo the change, or run {command} to fit again. It keeps this fit as the one before.",
        )
    if job.options.no_fit:
        problem = f"There is no fit in {shown(job.folder)}, and --no-fit forbids making one."
        raise InputError(problem, remedy=f"Run {command} first, or correct --out or --name.")
    return None


def _changes(job: Job, saved: SavedFit) -> list[str]:
    spec = job.spec_with(job.flags())
    return changes(saved, job.loaded.fingerprint, job.loaded.datasets, spec.sampler, job.loaded.model.learned)


def _listed(differences: list[str]) -> str:
    more = [f"and {len(differences) - MOST_CHANGES} more"] if len(differences) > MOST_CHANGES else []
    return "".join(f"\n  - {line}" for line in differences[:MOST_CHANGES] + more)


def _bring_back(job: Job) -> Obtained | None:
    """Say why the current fit will not do. If the one before will, the two change places."""
    fits = saved_fits(job.folder)
    if fits:
        differences = _listed(_changes(job, read_fit(fits[0])))
        job.options.say(
            f"The fit in {shown(job.folder)} is stale, and is kept as the one before:{differences}"
        )
    try:
        if len(fits) < 2 or _changes(job, read_fit(fits[1])):
            return None
    except InputError:  # damaged
        return None
    job.options.say("The earlier fit matches, so it is current again.")
    saved = read_fit(publish(job.folder, fits[1]))
    return Obtained(restore(job, saved), saved)


def _sample(job: Job) -> Obtained:
    from bglm_cli.fitting.fit import fit_model

    flags = job.flags()
    spec = job.spec_with(flags)
    model = replace(job.loaded.model, spec=spec)
    facts = {"spec": _portable(spec, job.folder), "flags": flags, "extended": 0}
    saved = _sample_and_save(
        job, lambda resources: fit_model(model, spec.sampler, resources, job.options.prior), facts
    )
    return Obtained(restore(job, saved), saved)


def _sample_and_save(job: Job, sample: Callable[[Resources], Fit], facts: Mapping[str, Any]) -> SavedFit:
    work = work_folder(job.folder)
    if any((work / "checkpoints").glob("*.npz")):
        job.options.say("Going on from the checkpoints of an unfinished run, where they apply.")
    if job.options.plots:
        from bglm_cli.report.plots.batch import preload

        preload()
    started = time.monotonic()
    fit = sample(sampling_resources(job, work / "checkpoints"))
    manifest = {
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "seconds": round(time.monotonic() - started, 2),
        "call": job.call,
        "versions": _versions(),
        "prior_only": job.options.prior,
        "subset": job.subset,
        **facts,
        "data_hash": data_hash(job.loaded.fingerprint),
        "fingerprint": job.loaded.fingerprint,
        "encoder_state": fit.model.learned.to_json(),
        "record": fit_record(fit),
    }
    draft = work / f"fit-{secrets.token_hex(4)}"
    with writing_to(job.folder, OUT_REMEDY):
        write_fit(draft, manifest, fit_arrays(fit), job.loaded.datasets, fit.code)
    return read_fit(publish(job.folder, draft, extends_current=facts["extended"] > 0))


def _portable(spec: Spec, folder: Path) -> dict[str, Any]:
    """With the data's paths relative to the model's folder, so that a project can be moved whole."""
    mapping = spec_to_mapping(spec)
    mapping["data"]["path"] = [os.path.relpath(path, folder.resolve()) for path in spec.data.paths]
    return mapping


def _versions() -> dict[str, str]:
    return {
        "bglm": __version__,
        "cmdstan": find_toolchain().version,
        "python": platform.python_version(),
        "numpy": np.__version__,
    }
