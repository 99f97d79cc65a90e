"""Wall time and peak memory of one whole process, with all that it starts."""

import os
import re
import subprocess
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median

import psutil

_LOOK_SECONDS = 0.1
_MEMORY_SHARE = 0.8  # of what is free at the start; past it a run is stopped before the kernel picks a victim
_REFUSED_MEMORY = re.compile(rb"MemoryError|cannot allocate vector|bad_alloc")  # Python, R and C++

FINISHED, CAPPED, OUT_OF_MEMORY, FAILED = "finished", "capped", "out of memory", "failed"


@dataclass(frozen=True)
class Timing:
    outcome: str
    seconds: float
    megabytes: float
    runs: int = 1


def timed(
    command: Sequence[str | Path],
    environment: Mapping[str, str],
    log: Path,
    cap: float,
    good: tuple[int, ...] = (0,),
) -> Timing:
    """Runs in the folder of `log`. Standard output goes to `log` with the suffix .out."""
    limit = _MEMORY_SHARE * psutil.virtual_memory().available
    ended = threading.Event()
    sizes, stopped = [0], []

    def watch(process: psutil.Process) -> None:
        while not ended.wait(_LOOK_SECONDS):
            sizes.append(_resident(process))
            if sizes[-1] > limit or time.perf_counter() - start > cap:
                stopped.append(OUT_OF_MEMORY if sizes[-1] > limit else CAPPED)
                _kill(process)

    with log.with_suffix(".out").open("wb") as output, log.open("wb") as errors:
        start = time.perf_counter()
        child = psutil.Popen(
            command, cwd=log.parent, env=environment, stdin=subprocess.DEVNULL, stdout=output, stderr=errors
        )
        threading.Thread(target=watch, args=(child,), daemon=True).start()
        try:
            _, status = os.waitpid(child.pid, 0)  # blocks, where a wait with a time-out would poll
            seconds = time.perf_counter() - start
        finally:
            ended.set()
            _kill(child)
    outcome = stopped[0] if stopped else FINISHED if os.waitstatus_to_exitcode(status) in good else FAILED
    if outcome == FAILED and _REFUSED_MEMORY.search(log.read_bytes()):
        outcome = OUT_OF_MEMORY
    return Timing(outcome, cap if outcome == CAPPED else seconds, max(sizes) / 1e6)


def typical(timings: Sequence[Timing]) -> Timing:
    """The median time and the largest memory, unless the last run did not finish."""
    if timings[-1].outcome != FINISHED:
        return timings[-1]
    seconds, megabytes = median(one.seconds for one in timings), max(one.megabytes for one in timings)
    return replace(timings[-1], seconds=seconds, megabytes=megabytes, runs=len(timings))


def _family(process: psutil.Process) -> list[psutil.Process]:
    try:
        return [process, *process.children(recursive=True)]
    except psutil.Error:
        return []


def _resident(process: psutil.Process) -> int:
    total = 0
    for member in _family(process):
        with suppress(psutil.Error):
            total += member.memory_info().rss
    return total


def _kill(process: psutil.Process) -> None:
    for member in _family(process):
        with suppress(psutil.Error):
            member.kill()
