"""A model's folder: whose it is, its numbered fits, and the turn that writers take. Readers need no lock."""

import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from bglm_cli.engine.folders import writing_to
from bglm_cli.errors import InputError
from bglm_cli.spec.text import shown
from bglm_cli.store.files import OUT_REMEDY, PRIVATE, atomically, retire_results
from bglm_cli.store.saved import MANIFEST, remove_fit


def saved_fits(folder: Path) -> list[Path]:
    """Newest first: the current fit, then the one before."""
    return [path for path in _numbered(folder) if (path / MANIFEST).is_file()]


def _numbered(folder: Path) -> list[Path]:
    paths = (path for path in (folder / "fits").glob("*") if path.name.isdecimal())
    return sorted(paths, key=lambda path: -int(path.name))


def work_folder(folder: Path) -> Path:
    """Holds the checkpoints, and a fit while it is written."""
    return folder / PRIVATE / "work"


@contextmanager
def writers_turn(folder: Path, say: Callable[[str], None]) -> Iterator[None]:
    """Keep two jobs from sampling into one folder. The kernel ends the turn of a job that is killed."""
    import fcntl

    with writing_to(folder, OUT_REMEDY):
        (folder / PRIVATE).mkdir(parents=True, exist_ok=True)
        lock = (folder / PRIVATE / "lock").open("a")
    with lock:
        # Some network disks have no locks. Jobs there may sample twice, but each fit is published whole.
        with suppress(OSError):
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                say(f"Waiting for another job that is fitting in {shown(folder)} ...")
                fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def publish(folder: Path, finished: Path, extends_current: bool = False) -> Path:
    """Make a complete fit the current one, by one rename. The fit before keeps its results.

    An extension holds every draw of the fit that it extends, so that one goes, and the one before it stays.
    """
    with writing_to(folder, OUT_REMEDY):
        number = 1 + max((int(path.name) for path in _numbered(folder)), default=0)
        (folder / "fits").mkdir(exist_ok=True)
        for replaced in saved_fits(folder)[:1]:
            retire_results(folder, replaced / "results")
        current = finished.rename(folder / "fits" / str(number))
        others = saved_fits(folder)[1:]
        for old in others[:1] if extends_current else others[1:]:
            _discard(old, work_folder(folder))
    shutil.rmtree(work_folder(folder), ignore_errors=True)
    return current


def _discard(fit: Path, trash: Path) -> None:
    retire_results(fit / "results", trash / "results")
    with suppress(InputError):  # a fit that this version cannot read is not this version's to delete
        remove_fit(fit)
    for path in (*sorted(fit.rglob("*"), reverse=True), fit):
        with suppress(OSError):  # what a user left here stays
            path.rmdir()


def owner(folder: Path) -> Path | None:
    """The spec that claimed this folder, if that file is still there."""
    try:
        spec = folder.resolve() / os.fsdecode((folder / PRIVATE / "spec").read_bytes())
    except OSError:
        return None
    return spec.resolve() if spec.is_file() else None


def require_unclaimed(folder: Path, spec: Path | None) -> None:
    other = owner(folder)
    if spec and other and not other.samefile(spec):
        raise InputError(
            f"Two specs claim the folder {shown(folder)}: {shown(other)} and {shown(spec)}.",
            remedy="Give one of them a 'name:' of its own, or use --name or --out.",
        )


def claim(folder: Path, spec: Path | None) -> None:
    require_unclaimed(folder, spec)
    if spec and not owner(folder):
        # Relative, so that a project can be moved or copied whole.
        with atomically(folder / PRIVATE / "spec") as draft:
            draft.write_bytes(os.fsencode(os.path.relpath(spec, folder.resolve())))
