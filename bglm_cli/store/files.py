"""Result files: each appears whole or not at all, and replaces nothing but what bglm wrote."""

import hashlib
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bglm_cli.engine.folders import writing_to
from bglm_cli.errors import InputError
from bglm_cli.spec.text import shown

OUT_REMEDY = "Give --out a writable folder with enough room."
PRIVATE = ".bglm"


@contextmanager
def atomically(path: Path, workshop: Path | None = None) -> Iterator[Path]:
    """Yield a path to write, which then becomes `path`. The workshop must be on the same disk."""
    workshop = workshop or path.parent
    draft = workshop / f".draft-{secrets.token_hex(8)}{path.suffix}"
    with writing_to(path.parent, OUT_REMEDY):
        workshop.mkdir(parents=True, exist_ok=True)
        try:
            yield draft
            path.parent.mkdir(parents=True, exist_ok=True)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


@contextmanager
def result_file(folder: Path, name: str) -> Iterator[Path]:
    """Yield a path to write, which then becomes `folder / name`."""
    with atomically(folder / name, folder / PRIVATE) as draft:
        _require_ours(folder, name)
        yield draft
        # The receipt comes first, so that a kill between the two steps disowns nothing.
        with atomically(_receipt(folder, name, draft)) as receipt:
            receipt.write_text(name, encoding="utf-8")


def write_result(folder: Path, name: str, content: str | bytes) -> Path:
    with result_file(folder, name) as draft:
        draft.write_bytes(content.encode() if isinstance(content, str) else content)
    return folder / name


def retire_results(folder: Path, destination: Path) -> None:
    """Move away the results that bglm wrote here, when they no longer describe the folder's fit."""
    for receipt in (folder / PRIVATE / "written").glob("[!.]*"):
        name = receipt.read_text(encoding="utf-8")
        path = folder / name
        inside = not Path(name).is_absolute() and ".." not in Path(name).parts
        if inside and path.is_file() and _receipt(folder, name, path) == receipt:
            (destination / name).parent.mkdir(parents=True, exist_ok=True)
            path.replace(destination / name)
            (destination / PRIVATE / "written").mkdir(parents=True, exist_ok=True)
            receipt.replace(destination / PRIVATE / "written" / receipt.name)
        receipt.unlink(missing_ok=True)


def mark_done(folder: Path, command: str) -> None:
    """Touch the file that tells Make that a command succeeded."""
    write_result(folder, f"{command}.ok", b"")


def unmark(folder: Path, command: str) -> None:
    with writing_to(folder, OUT_REMEDY):
        if (folder / f"{command}.ok").exists():
            _require_ours(folder, f"{command}.ok")
            (folder / f"{command}.ok").unlink(missing_ok=True)


def _receipt(folder: Path, name: str, content: Path) -> Path:
    """The file whose presence says that bglm wrote these bytes under this name."""
    with content.open("rb") as stream:
        digest = hashlib.file_digest(stream, lambda: hashlib.sha256(name.encode() + b"\0"))
    return folder / PRIVATE / "written" / digest.hexdigest()[:32]


def _require_ours(folder: Path, name: str) -> None:
    path = folder / name
    try:
        # An empty file holds nothing to lose: `touch` and the shell's `>` make them.
        free = path.is_file() and (path.stat().st_size == 0 or _receipt(folder, name, path).exists())
    except FileNotFoundError:
        return
    if not free and os.path.lexists(path):
        raise InputError(
            f"'{shown(path)}' is in the way: bglm did not write it, or it was edited since.",
            remedy="Move or rename it, or choose another folder with --out or --name.",
        )
