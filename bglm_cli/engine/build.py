"""The cache of executables: one for each Stan text, toolchain and set of flags."""

import hashlib
from pathlib import Path

from bglm_cli.engine.folders import cache_folder
from bglm_cli.engine.toolchain import find_toolchain

# These follow CmdStan's own flags. None changes a data layout, so its prebuilt main object still fits,
# and none names an instruction set, so every node of a cluster can run the result.
COMPILE_FLAGS = ("-DNDEBUG", "-DSTAN_NO_RANGE_CHECKS", "-w")


def is_threaded(code: str) -> bool:
    return "reduce_sum_static" in code


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


def cached_path(code: str) -> Path:
    """Where this program's executable is, or will be once built."""
    return cache_folder() / "programs" / digest(code, find_toolchain().identity, COMPILE_FLAGS)


def executable(code: str) -> Path:
    """Build it if need be. Once it is built this reads the cache and writes nothing."""
    path = cached_path(code)
    if not path.exists():
        from bglm_cli.engine.compilation import compile_program

        compile_program(code, path)
    return path
