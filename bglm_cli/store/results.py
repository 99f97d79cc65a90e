"""Result files, and the rule that a folder shows only what belongs to its current fit and spec.

A model's folder has a state: a token for its fit, and one for each part of its spec. Every result has a
receipt, which names the tokens that it was made from, in whichever folders. When a state changes, the results
whose tokens no longer match are moved aside. A file without a receipt is the user's, and is never touched.
"""

import hashlib
import json
import os
import secrets
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any

from bglm_cli.engine.folders import writing_to
from bglm_cli.engine.notices import Say, silent
from bglm_cli.errors import InputError, ToolchainError, listing
from bglm_cli.spec.text import shown

OUT_REMEDY = "Give --out a writable folder with enough room."
PRIVATE = ".bglm"
RECORD, RECEIPTS, DEPENDENTS, EARLIER = (
    Path(PRIVATE, name) for name in ("current.json", "written", "dependents", "earlier")
)

FolderState = Mapping[str, str | None]


@dataclass(frozen=True)
class Receipt:
    """What bglm knows of a file that it wrote, or of a model's folder that it made inside another."""

    name: str  # a folder's ends with a slash
    basis: Mapping[str, FolderState] | None = None  # by relative folder; version 0.2.0 recorded none
    question: str = ""  # a new answer to a question displaces every file of the answer before
    answer: str = ""  # for a folder, the shelf where its fits wait while it is aside
    command: str = ""


@contextmanager
def atomically(path: Path) -> Iterator[Path]:
    """Yield a path to write, which then becomes `path`."""
    with _draft(path, path.parent) as draft:
        yield draft
        draft.replace(path)


@contextmanager
def _draft(path: Path, drafts: Path) -> Iterator[Path]:
    draft = drafts / f".draft-{secrets.token_hex(8)}{path.suffix}"
    with writing_to(path.parent, OUT_REMEDY):
        drafts.mkdir(parents=True, exist_ok=True)
        try:
            yield draft
        finally:
            draft.unlink(missing_ok=True)


@contextmanager
def locked(folder: Path, name: str = "results.lock", waiting: Callable[[], object] = bool) -> Iterator[None]:
    """Hold one of a folder's locks. The kernel frees that of a job that is killed."""
    import fcntl

    with writing_to(folder, OUT_REMEDY):
        (folder / PRIVATE).mkdir(parents=True, exist_ok=True)
        lock = (folder / PRIVATE / name).open("a")
    with lock:
        # Some network disks have no locks. Jobs there may do the same work twice, but each file is whole.
        with suppress(OSError):
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                waiting()
                fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def read_record(folder: Path) -> dict[str, Any]:
    """A model's folder's `state`, and the `spec` last run on its fit. It is empty if there is none."""
    with suppress(OSError, ValueError):
        return dict(json.loads((folder / RECORD).read_bytes()))
    return {}


def read_state(folder: Path) -> FolderState:
    """The tokens of a folder's current fit and spec."""
    return dict(read_record(folder).get("state", {}))


@contextmanager
def changing(folder: Path, say: Say, aside: Path | None = None) -> Iterator[dict[str, Any]]:
    """Yield the folder's record to edit. Then move aside, here and elsewhere, whatever that outdates."""
    with locked(folder), writing_to(folder, OUT_REMEDY):
        before = read_record(folder)
        record = before | {"state": dict(before.get("state", {}))}
        yield record
        if record != before:
            _write_json(folder / RECORD, record)
        _move_aside(folder, _is_outdated(folder), say, aside)
    if record["state"] != before.get("state"):
        for other in _dependents(folder):
            with suppress(ToolchainError):  # it may be another user's
                set_aside(other, _is_outdated(other), say)


def set_aside(folder: Path, is_due: Callable[[Receipt], bool], say: Say) -> None:
    """Move the chosen results to a new numbered folder in `.bglm/earlier`."""
    if (folder / RECEIPTS).is_dir():
        with locked(folder), writing_to(folder, OUT_REMEDY):
            _move_aside(folder, is_due, say)


@dataclass(frozen=True)
class ResultWriter:
    """Writes results into a folder, each whole or not at all, while the states that they rest on last."""

    folder: Path
    basis: Mapping[Path, FolderState] = field(default_factory=dict)
    question: str = ""
    answer: str = ""
    command: str = ""
    say: Say = field(default=silent)
    written: set[str] = field(default_factory=set)  # shared by the copies that `replace` makes

    @contextmanager
    def file(self, name: str, touch: bool = True) -> Iterator[Path]:
        """Yield a path to write, which becomes the result. Without `touch`, an equal file is left alone."""
        path = self.folder / name
        with _draft(path, self.folder / PRIVATE) as draft:
            with locked(self.folder):  # before the work of writing
                _require_ours(self.folder, name)
            yield draft
            receipt = _receipt_path(self.folder, name, draft)
            with locked(self.folder):
                self._require_current()
                before = _require_ours(self.folder, name)
                if touch or before != receipt:
                    # The receipt comes first, so that a kill between the two steps disowns nothing.
                    self._sign(receipt, name, self.answer)
                    path.parent.mkdir(parents=True, exist_ok=True)
                    draft.replace(path)
                if before and before != receipt:
                    before.unlink(missing_ok=True)
        self.written.add(name)

    def write(self, name: str, content: str | bytes, touch: bool = True) -> Path:
        """Write one result, and return its path."""
        with self.file(name, touch) as draft:
            draft.write_bytes(content.encode() if isinstance(content, str) else content)
        return self.folder / name

    def mark(self) -> None:
        """Touch the file that tells Make that the command succeeded."""
        replace(self, question="").write(f"{self.command}.ok", b"")

    def enclose(self, shelves: Mapping[str, str]) -> None:
        """Count models' folders inside this one as results, and bring back the fits on their shelves."""
        with locked(self.folder), writing_to(self.folder, OUT_REMEDY):
            self._require_current()
            _move_aside(self.folder, lambda r: shelves.get(r.name[:-1], r.answer) != r.answer, self.say)
            for name, shelf in shelves.items():
                self._sign(_receipt_path(self.folder, f"{name}/"), f"{name}/", shelf)
                if not (self.folder / name / "fits").exists() and not (self.folder / name / PRIVATE).exists():
                    _move_fits(self.folder / EARLIER / shelf, self.folder / name)
                self.written.add(f"{name}/")

    def displace(self) -> None:
        """Move aside what is left of other answers to the question, and whatever is outdated."""
        is_outdated = _is_outdated(self.folder)

        def is_due(receipt: Receipt) -> bool:
            is_other = receipt.question == self.question and receipt.answer != self.answer
            return (is_other and receipt.name not in self.written) or is_outdated(receipt)

        set_aside(self.folder, is_due, self.say)

    def _require_current(self) -> None:
        """Also tells the other folders of the basis that this one depends on them."""
        for folder, state in self.basis.items():
            if not self.written and folder != self.folder and folder.is_dir():
                with suppress(ToolchainError):  # a read-only archive does not change
                    way = os.path.relpath(self.folder.resolve(), folder.resolve())
                    _write_json(folder / DEPENDENTS / _digest(way), way)
            if not _holds(state, read_state(folder)):
                raise ToolchainError(
                    f"Another job replaced the fit or the spec in {shown(folder)} while this one ran.",
                    remedy="Repeat the command. To keep both, give each its own --name or --out.",
                )

    def _sign(self, path: Path, name: str, answer: str) -> None:
        here = self.folder.resolve()
        basis = {os.path.relpath(folder.resolve(), here): state for folder, state in self.basis.items()}
        _write_json(path, vars(Receipt(name, basis, self.question, answer, self.command)))


def unmark(folder: Path, command: str) -> None:
    """Remove the file that tells Make that a command succeeded."""
    with writing_to(folder, OUT_REMEDY):
        if (folder / f"{command}.ok").exists():
            _require_ours(folder, f"{command}.ok")
            (folder / f"{command}.ok").unlink(missing_ok=True)


def receipts(folder: Path) -> dict[Path, Receipt]:
    """A folder's receipts, by their own paths."""
    found = {}
    for path in (folder / RECEIPTS).glob("[!.]*"):
        with suppress(OSError, ValueError, TypeError):
            text = path.read_text(encoding="utf-8")
            receipt = Receipt(**json.loads(text)) if text.startswith("{") else Receipt(text)
            ways = map(Path, (receipt.name, receipt.answer))
            if not any(way.is_absolute() or ".." in way.parts for way in ways):
                found[path] = receipt
    return found


def read_result(folder: Path, name: str) -> str:
    """The text of a result, or nothing if bglm did not write the file of that name."""
    with suppress(OSError):
        if _receipt_path(folder, name, folder / name).exists():
            return (folder / name).read_text(encoding="utf-8")
    return ""


def complete_receipts(folder: Path, inner: Iterable[Receipt], complete: Callable[[str], Receipt]) -> None:
    """Add what version 0.2.0 did not record: its files' bases, and receipts for the folders inside."""
    for path, receipt in receipts(folder).items():
        if receipt.basis is None:
            _write_json(path, vars(complete(receipt.name)))
    for receipt in inner:
        _write_json(_receipt_path(folder, receipt.name), vars(receipt))


def delete_results(folder: Path) -> None:
    """Delete the results that bglm wrote in a folder, and no other file."""
    for path, receipt in receipts(folder).items():
        if _is_signed(folder, path, receipt):
            (folder / receipt.name).unlink()
        path.unlink()


def _holds(basis: FolderState, state: FolderState) -> bool:
    return all(state.get(key) == token for key, token in basis.items())


def _is_outdated(folder: Path) -> Callable[[Receipt], bool]:
    state_at = cache(lambda way: read_state(folder.resolve() / way))

    def is_outdated(receipt: Receipt) -> bool:
        if receipt.basis is None:  # beside a fit, it gets a basis when that fit is next used
            return not (folder / "fits").is_dir()
        return not all(_holds(state, state_at(way)) for way, state in receipt.basis.items())

    return is_outdated


def _dependents(folder: Path) -> list[Path]:
    """The folders that said so, and those where an index or a comparison by version 0.2.0 would be."""
    folder = folder.resolve()
    found = [folder.parent.parent if folder.parent.name == "by" else folder.parent]
    found += [
        path for path in folder.parent.glob("compare/*") if f"_vs_{folder.name}_vs_" in f"_vs_{path.name}_vs_"
    ]
    for path in (folder / DEPENDENTS).glob("[!.]*"):
        with suppress(OSError, ValueError):
            found.append((folder / json.loads(path.read_bytes())).resolve())
    return list(dict.fromkeys(found))


def _move_aside(folder: Path, is_due: Callable[[Receipt], bool], say: Say, to: Path | None = None) -> None:
    due = {path: receipt for path, receipt in receipts(folder).items() if is_due(receipt)}
    if not due:
        return
    numbered = (folder / EARLIER / str(number) for number in count(1))
    fresh = next(path for path in numbered if not path.exists())
    to = to if to and not to.exists() else fresh
    moved: dict[Path, list[str]] = {}
    # The marks go first, so that none outlasts a result that it vouches for.
    for path, receipt in sorted(
        due.items(), key=lambda pair: (not pair[1].name.endswith(".ok"), pair[1].name)
    ):
        if receipt.name.endswith("/"):
            shelf = folder / EARLIER / receipt.answer
            _move_aside(folder / receipt.name, lambda _: True, silent, fresh / receipt.name)
            if _move_fits(folder / receipt.name, fresh / receipt.name / "fit" if shelf.exists() else shelf):
                moved.setdefault(folder / EARLIER, []).append(receipt.name)
        elif _move_file(folder, path, receipt, to) and not receipt.name.endswith(".ok"):
            moved.setdefault(to, []).append(receipt.name)
        path.unlink(missing_ok=True)
    for place, names in moved.items():
        say(f"Moved aside, to {shown(place)}, what is no longer current: {listing(names, 4)}")
    if any(receipt.name.endswith("/") for receipt in due.values()):  # other results may have summed them up
        _move_aside(folder, _is_outdated(folder), say)


def _move_file(folder: Path, path: Path, receipt: Receipt, to: Path) -> bool:
    if not _is_signed(folder, path, receipt):
        return False
    with suppress(FileNotFoundError):  # on a disk without locks, another job may be moving it too
        for name in (Path(receipt.name), RECEIPTS / path.name):
            (to / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).replace(to / name)
    _prune((folder / receipt.name).parent, folder)
    return True


def _move_fits(folder: Path, to: Path) -> bool:
    """Move a model's fits and private files, and leave the user's."""
    own = [name for name in ("fits", PRIVATE) if (folder / name).is_dir()]
    for name in own:
        to.mkdir(parents=True, exist_ok=True)
        (folder / name).rename(to / name)
    _prune(folder, Path(os.path.commonpath([folder, to])))
    return bool(own)


def _prune(path: Path, top: Path) -> None:
    """Remove a folder that is now empty, and its empty parents below `top`."""
    with suppress(OSError):
        while path != top:
            path.rmdir()
            path = path.parent


def _write_json(path: Path, value: Any) -> None:
    with atomically(path) as draft:
        draft.write_text(json.dumps(value), encoding="utf-8")


def _digest(name: str, content: Path | None = None) -> str:
    digest = hashlib.sha256(os.fsencode(name) + b"\0")
    if content:
        with content.open("rb") as stream:
            hashlib.file_digest(stream, lambda: digest)
    return digest.hexdigest()[:32]


def _receipt_path(folder: Path, name: str, content: Path | None = None) -> Path:
    """The file whose presence says that bglm wrote these bytes under this name."""
    return folder / RECEIPTS / _digest(name, content)


def _is_signed(folder: Path, path: Path, receipt: Receipt) -> bool:
    file = folder / receipt.name
    return file.is_file() and _receipt_path(folder, receipt.name, file) == path


def _require_ours(folder: Path, name: str) -> Path | None:
    """The receipt of the file that has this name now, if there is one."""
    path = folder / name
    with suppress(FileNotFoundError):
        if path.is_file():
            if (receipt := _receipt_path(folder, name, path)).exists():
                return receipt
            if path.stat().st_size == 0:  # it holds nothing to lose: `touch` and the shell's `>` make them
                return None
        if os.path.lexists(path):
            raise InputError(
                f"'{shown(path)}' is in the way: bglm did not write it, or it was edited since.",
                remedy="Move or rename it, or choose another folder with --out or --name.",
            )
    return None
