"""The format of a saved fit: JSON and NumPy's own files, so that it needs no pickle and no lock.

A saved fit is never changed. Whoever changes the format raises FORMAT and keeps reading the old ones.
"""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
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

FORMAT = 1
MANIFEST = "manifest.json"
PROGRAM = "model.stan"
BUNDLE = "small.npz"  # clusters count files, so small arrays share one
SMALL_BYTES = 2**18
OWN_FILE = ("values", "effects")  # whatever their size
CHUNK_BYTES = 2**26


@dataclass(frozen=True)
class SavedFit:
    path: Path
    manifest: Mapping[str, Any]

    def arrays(self) -> dict[str, "Array"]:
        """Mapped, not read: a command pays only for the draws that it touches."""
        import numpy as np

        with _reading(self.path), np.load(self.path / BUNDLE, allow_pickle=False) as bundle:
            return {
                name: bundle[name] if file == BUNDLE else np.asarray(np.load(self.path / file, mmap_mode="r"))
                for name, file in self.manifest["arrays"].items()
            }

    def encoder_state(self) -> "EncoderState":
        """What encoding learned from the fitted rows."""
        from bglm_cli.data.encoder_state import EncoderState, migrate_format_1

        with _reading(self.path):
            if "memory" in self.manifest:
                return EncoderState.from_json(migrate_format_1(self.manifest["memory"]))
            return EncoderState.from_json(self.manifest["encoder_state"])

    def dataset(self, copy: int = 0, spec: Spec | None = None) -> "Dataset":
        """With the spec, it can also read the source's other columns, while that file lasts."""
        from bglm_cli.store.datasets import read_dataset

        entry = self.manifest["datasets"][copy]
        with _reading(self.path):
            return read_dataset(self.path / entry["file"], entry, spec, copy)


def read_fit(path: Path) -> SavedFit:
    with _reading(path):
        manifest = json.loads((path / MANIFEST).read_bytes())
        if manifest["format"] > FORMAT:
            raise InputError(
                f"The fit in {shown(path)} was saved by a later bglm, in format {manifest['format']}.",
                remedy="Upgrade bglm, or choose another folder with --out or --name.",
            )
    return SavedFit(path, manifest)


def write_fit(
    path: Path,
    facts: Mapping[str, Any],
    arrays: Mapping[str, "Array"],
    datasets: Sequence["Dataset"],
    code: str,
) -> None:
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
    manifest = {"format": FORMAT, **facts, "arrays": files, "datasets": entries}
    # Python's JSON, unlike the strict JSON of results, keeps an infinite bound.
    for name, text in (PROGRAM, code), (MANIFEST, json.dumps(manifest, indent=1, default=_plain)):
        with _durable(path / name) as stream:
            stream.write(text.encode())


def remove_fit(path: Path) -> None:
    """Delete the files that the manifest lists, and no others."""
    manifest = read_fit(path).manifest
    listed = [*manifest["arrays"].values(), *(entry["file"] for entry in manifest["datasets"])]
    for name in (MANIFEST, PROGRAM, BUNDLE, *listed):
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
            remedy="Copy the folder again from where it was made, or sample again with `bglm fit --force`.",
        ) from error
