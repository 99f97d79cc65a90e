"""A whole command, from Python: a step, its saved results, and the `.ok` file that Make watches."""

from collections.abc import Callable
from pathlib import Path

from bglm_cli.analysis.finding import Finding
from bglm_cli.errors import BglmError
from bglm_cli.store.files import mark_done, unmark
from bglm_cli.store.folder import owner
from bglm_cli.workflow.delivery import deliver
from bglm_cli.workflow.job import Job, place_of
from bglm_cli.workflow.opening import open_job
from bglm_cli.workflow.options import Options


def perform(
    command: str, spec: Path, options: Options, step: Callable[[Job], Finding]
) -> tuple[Finding, Path]:
    """The finding, and the folder that it is saved in."""
    job = open_for(command, spec, options)
    return marked(job.folder, command, lambda: deliver(job, step(job))), job.folder


def marked(folder: Path, command: str, work: Callable[[], Finding]) -> Finding:
    """The mark goes before the work starts, so that not even a kill leaves one behind."""
    unmark(folder, command)
    finding = work()
    if finding.passed:
        mark_done(folder, command)
    return finding


def open_for(command: str, spec: Path, options: Options) -> Job:
    """Open a job. If the spec is too wrong even to give its name, its folder must still lose the mark."""
    try:
        return open_job(spec, options, replace_stale=command in ("fit", "run"))
    except BglmError:
        for folder in _folders_of(spec, options):
            unmark(place_of(folder, options), command)
        raise


def _folders_of(spec: Path, options: Options) -> list[Path]:
    if options.name and Path(options.name).name == options.name:
        candidates = [options.out / options.name]
    else:
        candidates = list(options.out.glob("*"))
    stem = options.out / spec.stem
    claimed = [folder for folder in candidates if owner(folder) == spec.resolve()]
    return claimed or [folder for folder in candidates if folder == stem and not owner(folder)]
