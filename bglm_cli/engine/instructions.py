"""Which of the processor's instructions the programs use: the portable build, or the one with AVX2.

The two round differently, and so give different draws. Work that can be resumed therefore keeps to one.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import numpy as np

from bglm_cli.engine.notices import notice
from bglm_cli.engine.toolchain import PLATFORM, find_toolchain
from bglm_cli.errors import InputError, ToolchainError

VARIABLE = "BGLM_BUILD"
PORTABLE, AVX2 = "portable", "avx2"
BUILD_FLAGS = {
    PORTABLE: (),
    AVX2: (
        *("-mavx2", "-mfma"),
        *("-fno-math-errno", "-fno-trapping-math"),  # neither changes a number, and more loops vectorise
        # Eigen would now align its arrays to 32 bytes, and could not share them with CmdStan's prebuilt main
        # object. So it keeps to malloc's 16, and the assembler writes moves that need no alignment.
        *(
            "-DEIGEN_MAX_ALIGN_BYTES=16",
            "-DEIGEN_MALLOC_ALREADY_ALIGNED=1",
            "-Wa,-muse-unaligned-vector-move",
        ),
    ),
}
_PIN = "build"


@cache
def _has_avx2() -> bool:
    features = np.show_config(mode="dicts").get("SIMD Extensions", {})
    found = {*features.get("baseline", ()), *features.get("found", ())}
    return "X86_V3" in found or {"AVX2", "FMA3"} <= found  # NumPy 2.4 renamed them


def can_run(build: str) -> bool:
    """Whether this machine can compile and run it. A CmdStan of the user's own keeps to its own flags."""
    return build == PORTABLE or (PLATFORM == "linux-x86_64" and find_toolchain().managed and _has_avx2())


def chosen_build() -> str:
    """The one that the environment names, or else the quickest that this machine can run."""
    build = os.environ.get(VARIABLE) or (AVX2 if can_run(AVX2) else PORTABLE)
    if build not in BUILD_FLAGS:
        raise InputError(f"{VARIABLE} is '{build}'.", remedy=f"Set it to {PORTABLE} or {AVX2}, or unset it.")
    return build


def require_build(build: str) -> None:
    """Refuse a build that would crash here."""
    if not can_run(build):
        raise ToolchainError(
            f"This run uses the {build} build, which needs Linux, bglm's own CmdStan and a processor with "
            f"AVX2. The machine {os.uname().nodename} lacks one of them.",
            remedy=f"Set {VARIABLE}={PORTABLE}, which runs on every node, and repeat the command.",
        )


def pinned_build(folder: Path | None) -> str:
    """The build for the unfinished work in a folder, which records it.

    Work that began on the portable build stays on it. Other work starts again if it must change to that one.
    """
    build = chosen_build()
    if folder is None:
        return build
    pin = folder / _PIN
    with suppress(OSError):  # a folder that cannot be written is reported when there is work to save in it
        before = pin.read_text(errors="replace") if pin.exists() else ""
        if before in (PORTABLE, build):
            return before
        require_build(build)
        if before in BUILD_FLAGS:
            notice(f"The saved work was done with the {before} build, so the {build} build does it again")
        folder.mkdir(parents=True, exist_ok=True)
        pin.write_text(build)
    return build


@contextmanager
def using_build(build: str) -> Iterator[None]:
    """Do part of a run with the build that it has chosen, perhaps on another machine."""
    before = os.environ.get(VARIABLE)
    os.environ[VARIABLE] = build
    try:
        yield
    finally:
        if before is None:
            del os.environ[VARIABLE]
        else:
            os.environ[VARIABLE] = before
