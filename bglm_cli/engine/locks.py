"""Locks between builders. The kernel frees them when their holder dies, so a killed one blocks nobody."""

import os
import socket
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from bglm_cli.engine.cores import available_cores, available_memory
from bglm_cli.engine.folders import cache_folder
from bglm_cli.engine.notices import notice

if TYPE_CHECKING:
    from filelock import FileLock

_COMPILER_BYTES = 3 * 2**30


def _lock(name: str) -> "FileLock":
    from filelock import FileLock  # a fit whose program is built needs no lock

    folder = cache_folder() / "locks"
    folder.mkdir(parents=True, exist_ok=True)
    return FileLock(folder / f"{name}.lock")


def _try(lock: "FileLock") -> bool:
    try:
        lock.acquire(blocking=False)
    except TimeoutError:
        return False
    return True


@contextmanager
def _first_free(locks: list["FileLock"], awaited: str) -> Iterator[None]:
    held = next(filter(_try, locks), None)
    if held is None:
        notice(f"Waiting for {awaited}")
        held = locks[os.getpid() % len(locks)]
        held.acquire()
    try:
        yield
    finally:
        held.release()


def exclusive(target: Path, description: str) -> AbstractContextManager[None]:
    """Be the only process that makes this file or folder of the cache."""
    return _first_free([_lock(target.name)], f"{description} by another job")


def compiler_slot() -> AbstractContextManager[None]:
    """Run no more compilers on this machine than its cores and memory allow."""
    slots = max(1, min(available_cores(), available_memory() // _COMPILER_BYTES))
    names = [f"compiler-{socket.gethostname()}-{slot}" for slot in range(slots)]
    return _first_free([_lock(name) for name in names], "other compilers to finish")
