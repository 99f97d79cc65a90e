"""Finished segments on disk, each named by a digest of all that decided it, so none can be stale."""

import uuid
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from bglm_cli.arrays import Array
from bglm_cli.engine.build import digest
from bglm_cli.engine.folders import writing_to
from bglm_cli.engine.segments import Segment, method_arguments
from bglm_cli.engine.settings import Settings


def checkpoint_path(folder: Path, problem: str, settings: Settings, segment: Segment) -> Path:
    """`problem` stands for the program and its data."""
    state = (segment.start.tobytes(), segment.inverse_metric.tobytes())
    return folder / f"segment-{digest(problem, method_arguments(settings, segment), state)}.npz"


def restore(path: Path, into: Mapping[str, Array]) -> bool:
    """False if the checkpoint is missing or damaged: the segment is then sampled again."""
    try:
        with path.open("rb") as file, np.load(file) as saved:
            for name, view in into.items():
                view[...] = saved[name]
    except (OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile):
        return False
    return True


def save(path: Path, arrays: Mapping[str, Any]) -> None:
    """Write a checkpoint whole, or not at all."""
    partial = path.with_suffix(f".{uuid.uuid4().hex}")
    with writing_to(path.parent, "Make room there and repeat the command: it goes on from where it stopped."):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                np.savez(file, **arrays)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
