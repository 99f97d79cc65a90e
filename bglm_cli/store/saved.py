"""The format of a saved fit: JSON and NumPy's own files, so that it needs no pickle and no lock.

A saved fit is never changed. Whoever changes the format raises FORMAT and keeps reading the old ones.
"""

import json
import os
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO
from zipfile import BadZipFile

from bglm_cli.errors import InputError
from bglm_cli.spec.schema import Spec
from bglm_cli.spec.text import shown

if TYPE_CHECKING:
    from bglm_cli.arrays import Array
    from bglm_cli.data.encoder_state import EncoderState
    from bglm_cli.data.prepare import Dataset

FORMAT = 3
MANIFEST = "manifest.json"
CHECKSUMS = "checksums.json"  # of all the other files, from format 2 on
PROGRAM = "model.stan"
BUNDLE = "small.npz"  # clusters count files, so small arrays share one
SMALL_BYTES = 2**18
OWN_FILE = ("values", "effects")  # whatever their size
CHUNK_BYTES = 2**26


@dataclass(frozen=True)
class Provenance:
    """When and from what a fit was made."""

    created: str  # in ISO 8601
    seconds: float
    versions: Mapping[str, str]
    data_hash: str
    extended: int = 0  # draws added to each chain since


@dataclass(frozen=True)
class SavedFit:
    """A fit's files. Each is checked against its checksum when it is first read."""

    path: Path
    manifest: Mapping[str, Any]
    unchecked: dict[str, str] = field(default_factory=dict)  # checksums, by file

    @property
    def token(self) -> str:
        """Tells this fit from the others that its folder has had."""
        return f"{self.manifest['call']}+{self.manifest['extended']}"

    @property
    def stage(self) -> str:
        """What the draws are from: "prior" or "posterior"."""
        return "prior" if self.manifest["prior_only"] else "posterior"

    @property
    def subset(self) -> tuple[str, str] | None:
        """The column and the level, for a fit of `run --by`."""
        return self.manifest["subset"] and tuple(self.manifest["subset"])

    @property
    def provenance(self) -> Provenance:
        """When and from what it was made."""
        return Provenance(**{each.name: self.manifest[each.name] for each in fields(Provenance)})

    def checked(self, file: str) -> Path:
        """The path of one of the files, once it is known to be as it was written."""
        with _reading(self.path):
            if file in self.unchecked and checksum(self.path / file) != self.unchecked[file]:
                raise ValueError(f"{file} does not match its checksum")
        self.unchecked.pop(file, None)
        return self.path / file

    def arrays(self) -> Mapping[str, "Array"]:
        """Mapped, and only when asked for: a command pays for the draws that it touches."""
        return _Arrays(self)

    def encoder_state(self) -> "EncoderState":
        """What encoding learned from the fitted rows."""
        from bglm_cli.data.encoder_state import EncoderState, migrate_format_1

        with _reading(self.path):
            if "memory" in self.manifest:
                return EncoderState.from_json(migrate_format_1(self.manifest["memory"]))
            return EncoderState.from_json(self.manifest["encoder_state"])

    def with_tables(self, spec: Spec) -> Spec:
        """The spec, holding the tables that were saved with the fit if its data came from memory."""
        entries = [entry for entry in self.manifest["datasets"] if "table" in entry]
        if not entries:
            return spec
        from pyarrow.feather import read_table

        with _reading(self.path):
            tables = {entry["source"]: read_table(self.checked(entry["table"])) for entry in entries}
        return spec.model_copy(update={"data": spec.data.holding(tables)})

    def dataset(self, copy: int = 0, spec: Spec | None = None) -> "Dataset":
        """With the spec, it can also read the source's other columns, while that file lasts."""
        from bglm_cli.store.datasets import read_dataset

        entry = self.manifest["datasets"][copy]
        with _reading(self.path):
            return read_dataset(self.checked(entry["file"]), entry, spec, copy)


class _Arrays(Mapping[str, "Array"]):
    def __init__(self, saved: SavedFit) -> None:
        self.saved, self.files = saved, saved.manifest["arrays"]
        self.opened: dict[str, Array] = {}

    def __getitem__(self, name: str) -> "Array":
        import numpy as np

        if name not in self.opened:
            file = self.files[name]
            with _reading(self.saved.path):
                if file != BUNDLE:
                    self.opened[name] = np.asarray(np.load(self.saved.checked(file), mmap_mode="r"))
                else:
                    with np.load(self.saved.checked(file), allow_pickle=False) as bundle:
                        self.opened |= bundle
        return self.opened[name]

    def __contains__(self, name: object) -> bool:
        return name in self.files

    def __iter__(self) -> Iterator[str]:
        return iter(self.files)

    def __len__(self) -> int:
        return len(self.files)


def checksum(path: Path) -> str:
    """A file's CRC-32, which takes about half a second a gigabyte."""
    total = 0
    with path.open("rb") as stream:
        while block := stream.read(2**20):
            total = zlib.crc32(block, total)
    return f"{total:08x}"


def read_fit(path: Path) -> SavedFit:
    """Open one of a folder's numbered fits."""
    with _reading(path):
        manifest = json.loads((path / MANIFEST).read_bytes())
        if manifest["format"] > FORMAT:
            raise InputError(
                f"The fit in {shown(path)} was saved by a later bglm, in format {manifest['format']}.",
                remedy="Upgrade bglm, or choose another folder with --out or --name.",
            )
        manifest["spec"].setdefault("default_priors", "brms")  # the default before there was `auto`
        has_checksums = manifest["format"] > 1 or (path / CHECKSUMS).exists()
        saved = SavedFit(path, manifest, json.loads((path / CHECKSUMS).read_bytes()) if has_checksums else {})
    saved.checked(MANIFEST)
    saved.checked(PROGRAM)
    return saved


def write_fit(
    path: Path,
    facts: Mapping[str, Any],
    arrays: Mapping[str, "Array"],
    datasets: Sequence["Dataset"],
    code: str,
) -> None:
    """Write a fit to a new folder. `facts` go into its manifest."""
    import numpy as np

    from bglm_cli.store.datasets import write_dataset

    path.mkdir(parents=True)
    small: dict[str, Any] = {
        name: array for name, array in arrays.items() if array.nbytes < SMALL_BYTES and name not in OWN_FILE
    }
    files = {name: BUNDLE if name in small else f"{name}.npy" for name in arrays}
    with _durable(path / BUNDLE) as stream:
        np.savez(stream, **small)
    for name in arrays.keys() - small.keys():
        with _durable(path / files[name]) as stream:
            _write_array(stream, arrays[name])
    entries = []
    for number, dataset in enumerate(datasets, 1):
        with _durable(path / f"data-{number}.npz") as stream:
            entries.append({"file": f"data-{number}.npz", **write_dataset(stream, dataset)})
        if dataset.spec and (table := dataset.spec.data.table_in_memory(dataset.source)) is not None:
            from pyarrow.feather import write_feather

            entries[-1]["table"] = f"table-{number}.feather"  # there is no file to read other columns from
            with _durable(path / entries[-1]["table"]) as stream:
                write_feather(table, stream)
    manifest = {"format": FORMAT, **facts, "arrays": files, "datasets": entries}
    # Python's JSON, unlike the strict JSON of results, keeps an infinite bound.
    for name, text in (PROGRAM, code), (MANIFEST, json.dumps(manifest, indent=1, default=_plain)):
        with _durable(path / name) as stream:
            stream.write(text.encode())
    checksums = {file.name: checksum(file) for file in sorted(path.iterdir())}
    with _durable(path / CHECKSUMS) as stream:
        stream.write(json.dumps(checksums, indent=1).encode())


def remove_fit(path: Path) -> None:
    """Delete the files that the manifest lists, and no others."""
    manifest = read_fit(path).manifest
    listed = [
        *manifest["arrays"].values(),
        *(entry.get(key, "") for entry in manifest["datasets"] for key in ("file", "table")),
    ]
    for name in (MANIFEST, CHECKSUMS, PROGRAM, BUNDLE, *filter(None, listed)):
        if (path / name).resolve().is_relative_to(path.resolve()):
            (path / name).unlink(missing_ok=True)


def _plain(value: Any) -> Any:
    return value.tolist()


def _write_array(stream: BinaryIO, array: "Array") -> None:
    """As `numpy.save`, whose own writing hides a full disk's error number."""
    import numpy as np

    header = {
        "descr": np.lib.format.dtype_to_descr(array.dtype),
        "fortran_order": False,
        "shape": array.shape,
    }
    np.lib.format.write_array_header_1_0(stream, header)
    rows = np.atleast_1d(array)
    step = max(1, CHUNK_BYTES // max(1, rows[:1].nbytes))
    for first in range(0, len(rows), step):
        stream.write(rows[first : first + step].tobytes())


@contextmanager
def _durable(path: Path) -> Iterator[BinaryIO]:
    """The checkpoints are deleted next, so the fit must really be on the disk."""
    with path.open("wb") as stream:
        yield stream
        stream.flush()
        os.fsync(stream.fileno())


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, ValueError, KeyError, TypeError, BadZipFile) as error:
        raise InputError(
            f"The fit in {shown(path)} is damaged: {error}.",
            remedy="Copy the folder again from where it was made, or fit its spec with `--force`.",
        ) from error
