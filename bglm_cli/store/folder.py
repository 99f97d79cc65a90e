"""A model's folder: whose it is, its numbered fits, and the sampler flags saved with them."""

import os
import shutil
from collections.abc import Mapping
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any

from bglm_cli.engine.folders import writing_to
from bglm_cli.engine.notices import Say
from bglm_cli.errors import InputError
from bglm_cli.spec.text import shown
from bglm_cli.store.results import OUT_REMEDY, PRIVATE, atomically, changing, delete_results, locked
from bglm_cli.store.saved import MANIFEST, remove_fit

Flags = dict[str, dict[str, Any]]  # key -> {"value": the flag's, "spec": what the spec said at the time}


def saved_fits(folder: Path) -> list[Path]:
    """Newest first: the current fit, then the one before. Reading them needs no lock."""
    return [path for path in _numbered(folder) if (path / MANIFEST).is_file()]


def _numbered(folder: Path) -> list[Path]:
    paths = (path for path in (folder / "fits").glob("*") if path.name.isdecimal())
    return sorted(paths, key=lambda path: -int(path.name))


def work_folder(folder: Path) -> Path:
    """Holds the checkpoints, and a fit while it is written."""
    return folder / PRIVATE / "work"


def sampling_turn(folder: Path, say: Say) -> AbstractContextManager[None]:
    """The lock that keeps two jobs from sampling into one folder."""
    return locked(
        folder, "lock", lambda: say(f"Waiting for another job that is fitting in {shown(folder)} ...")
    )


def publish(folder: Path, finished: Path, say: Say, extends_current: bool = False) -> Path:
    """Make a complete fit the current one, by one rename. The fit before keeps its results.

    An extension holds every draw of the fit that it extends, so that one goes, and the one before it stays.
    """
    others = saved_fits(folder)
    with changing(folder, say, others[0] / "results" if others and not extends_current else None) as record:
        number = 1 + max((int(path.name) for path in _numbered(folder)), default=0)
        (folder / "fits").mkdir(exist_ok=True)
        current = finished.rename(folder / "fits" / str(number))
        record["state"]["fit"] = None  # until a spec is run on it
    others = saved_fits(folder)[1:]
    with writing_to(folder, OUT_REMEDY):
        for old in others[:1] if extends_current else others[1:]:
            _discard(old, with_results=not extends_current)
    shutil.rmtree(work_folder(folder), ignore_errors=True)
    return current


def _discard(fit: Path, with_results: bool) -> None:
    with suppress(InputError):  # a fit that this version cannot read is not this version's to delete
        remove_fit(fit)
    if with_results:
        delete_results(fit / "results")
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
    """Refuse a folder that belongs to another spec."""
    other = owner(folder)
    if spec and other and not other.samefile(spec):
        raise InputError(
            f"Two specs claim the folder {shown(folder)}: {shown(other)} and {shown(spec)}.",
            remedy="Give one of them a 'name:' of its own, or use --name or --out.",
        )


def claim(folder: Path, spec: Path | None) -> None:
    """Make the folder this spec's, for as long as its file exists."""
    require_unclaimed(folder, spec)
    if spec and not owner(folder):
        # Relative, so that a project can be moved or copied whole.
        with atomically(folder / PRIVATE / "spec") as draft:
            draft.write_bytes(os.fsencode(os.path.relpath(spec, folder.resolve())))


def merge_flags(given: Mapping[str, Any], saved: Flags, declared: Mapping[str, Any]) -> Flags:
    """The flags in force. A saved flag lapses when the spec's own value is edited: that is the later wish."""
    inherited = {
        key: flag for key, flag in saved.items() if key in declared and flag["spec"] == declared[key]
    }
    return inherited | {key: {"value": value, "spec": declared[key]} for key, value in given.items()}
