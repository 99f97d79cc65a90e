"""One segment of one chain: a run of CmdStan from a known state with a seed of its own.

CmdStan saves no random state, so a chain is always cut at the same draws. That makes resuming exact.
"""

import hashlib
import os
import re
import uuid
import zipfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from bglm_cli.arrays import Array
from bglm_cli.engine.build import digest
from bglm_cli.engine.chains import STATISTICS
from bglm_cli.engine.failures import run_failure
from bglm_cli.engine.folders import SCRATCH_REMEDY, disk_full, writing_to
from bglm_cli.engine.processes import ProcessGroup, ProcessResult
from bglm_cli.engine.settings import Settings
from bglm_cli.engine.stan_files import FULL_PRECISION, read_blocks, stan_json
from bglm_cli.errors import ToolchainError

DATA_FILE = "data.json"

_ITERATION = re.compile(rb"Iteration: +(\d+)")
_REPORTS = 50  # of progress, in a segment
_SHORTEST_METRIC_WARMUP = 20  # below it Stan estimates no metric


@dataclass(frozen=True)
class Segment:
    """A run of draws of one chain, and the state that it starts from."""

    chain: int
    first: int  # the draws before it; the segment at 0 warms up
    draws: int
    start: Array
    step_size: float
    inverse_metric: Array

    @staticmethod
    def following(chain: int, first: int, draws: int, before: Mapping[str, Array]) -> "Segment":
        """The segment that starts where the draws in `before` ended, with their step size and metric."""
        start, metric = np.array(before["z"][-1]), np.array(before["inverse_metric"])
        return Segment(chain, first, draws, start, float(before["step_size"][0]), metric)


def seed_bytes(*identity: int) -> bytes:
    """32 bytes to cut Stan's seeds from, unrelated to those of any other list of numbers."""
    return hashlib.sha256(repr([int(part) for part in identity]).encode()).digest()


def iterations(settings: Settings, segment: Segment) -> int:
    """The transitions that it takes, with any warm-up."""
    return segment.draws * settings.thin + (0 if segment.first else settings.warmup)


def adaptation_windows(warmup: int) -> tuple[int, int, int]:
    """The opening phase, the first window and the closing phase: Stan's own, cut down for a short warm-up."""
    opening, closing = min(75, warmup * 15 // 100), min(50, warmup // 4)
    between = warmup - opening - closing
    return opening, (25 if between >= 75 else between), closing  # a window must leave room for its double


def method_arguments(settings: Settings, segment: Segment) -> list[str]:
    """All that decides the segment's draws, but for the program, its data and the state in `segment`."""
    warmup = 0 if segment.first else settings.warmup
    adaptation = ["engaged=1", f"delta={settings.adapt_delta}"] if warmup else ["engaged=0"]
    if warmup and _has_metric(settings):
        opening, window, closing = adaptation_windows(warmup)
        adaptation += [
            f"init_buffer={opening}",
            f"window={window}",
            f"term_buffer={closing}",
            "save_metric=1",
        ]
    seed = seed_bytes(settings.seed, segment.chain, segment.first, *settings.stream)
    # Stan's generator is seeded by `seed` and `id` together: 60 bits, so that no two segments meet.
    return [
        f"id={int.from_bytes(seed[:4]) >> 3}",
        *("random", f"seed={int.from_bytes(seed[4:8]) >> 1}"),
        *("method=sample", f"num_warmup={warmup}", f"thin={settings.thin}"),
        f"num_samples={segment.draws * settings.thin + _surplus(settings)}",
        *("adapt", *adaptation),
        *("algorithm=hmc", "engine=nuts", f"max_depth={settings.max_treedepth}"),
        f"stepsize={float(segment.step_size)!r}",
        f"metric={'diag_e' if _has_metric(settings) else 'unit_e'}",
    ]


def sampler_environment() -> dict[str, str]:
    """Our environment, without the variable that would contradict CmdStan's `num_threads`."""
    return {name: value for name, value in os.environ.items() if name != "STAN_NUM_THREADS"}


def run_segment(
    program: Path,
    group: ProcessGroup,
    settings: Settings,
    segment: Segment,
    threads: int,
    into: Mapping[str, Array],
    on_iteration: Callable[[int], None] | None,
) -> None:
    """Fill the views in `into`. The data are already in the group's folder."""
    stem = f"chain{segment.chain}"
    state = {"z": segment.start, "inv_metric": segment.inverse_metric}
    (group.folder / f"{stem}.json").write_bytes(stan_json(state))
    refresh = max(1, iterations(settings, segment) // _REPORTS) if on_iteration else 0
    command: list[str | Path] = [
        program,
        *method_arguments(settings, segment),
        *([f"metric_file={stem}.json"] if _has_metric(settings) else []),
        *("data", f"file={DATA_FILE}", f"init={stem}.json", f"num_threads={threads}"),
        *("output", f"file={stem}.csv", f"refresh={refresh}", FULL_PRECISION),
    ]

    def on_line(line: bytes) -> None:
        if on_iteration and (found := _ITERATION.match(line)):
            on_iteration(int(found[1]))

    result = group.run(command, environment=sampler_environment(), on_line=on_line)
    if result.status:
        raise run_failure(f"Chain {segment.chain + 1}", result)
    output = group.folder / f"{stem}.csv"
    if not output.exists() or _read_draws(output, _surplus(settings), into) != segment.draws:
        raise _incomplete(segment, result, group.folder)
    output.unlink()
    into["inverse_metric"][:] = segment.inverse_metric
    if _has_metric(settings) and not segment.first:
        adapted = orjson.loads((group.folder / f"{stem}_metric.json").read_bytes())
        into["inverse_metric"][:] = adapted["inv_metric"]


def _has_metric(settings: Settings) -> bool:
    return settings.adapt_metric and settings.warmup >= _SHORTEST_METRIC_WARMUP


def _surplus(settings: Settings) -> int:
    """Stan keeps the first iteration, which is next to the last segment's end. Thinning drops that one."""
    return int(settings.thin > 1)


def _read_draws(output: Path, skipped: int, into: Mapping[str, Array]) -> int:
    read = 0
    for names, block in read_blocks(output):
        block, skipped = block[skipped:], 0
        rows = slice(read, read + len(block))
        into["z"][rows] = block[:, names.index("energy__") + 1 :]
        for name, (column, _) in STATISTICS.items():
            into[name][rows] = block[:, names.index(column)]
        np.put(into["step_size"], 0, block[-1:, names.index("stepsize__")])
        read = rows.stop
    return read


def _incomplete(segment: Segment, result: ProcessResult, folder: Path) -> ToolchainError:
    """CmdStan exits with 0 when it cannot find a first step size, and when its last write fails."""
    if "Elapsed Time" not in result.output:
        return run_failure(f"Chain {segment.chain + 1}", result)
    return disk_full(folder.parent, SCRATCH_REMEDY)


def checkpoint_path(folder: Path, problem: str, settings: Settings, segment: Segment) -> Path:
    """Named by a digest of all that decides the segment, so that none can be stale.

    `problem` stands for the program and its data.
    """
    state = (segment.start.tobytes(), segment.inverse_metric.tobytes())
    return folder / f"segment-{digest(problem, method_arguments(settings, segment), state)}.npz"


def restore_checkpoint(path: Path, into: Mapping[str, Array]) -> bool:
    """False if the checkpoint is missing or damaged: the segment is then sampled again."""
    try:
        with path.open("rb") as file, np.load(file) as saved:
            for name, view in into.items():
                view[...] = saved[name]
    except (OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile):
        return False
    return True


def save_checkpoint(path: Path, arrays: Mapping[str, Any]) -> None:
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
