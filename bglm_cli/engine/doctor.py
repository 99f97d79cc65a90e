"""Try each thing that a fit needs, in order, and name the fix for what fails."""

import shutil
import sys
import tempfile
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from bglm_cli.engine.build import cached_path, executable, ready_compiler
from bglm_cli.engine.cores import available_cores, available_memory
from bglm_cli.engine.failures import SEE_DOCTOR
from bglm_cli.engine.folders import CACHE_REMEDY, SCRATCH_REMEDY, cache_folder, scratch_folder, writing_to
from bglm_cli.engine.processes import process_group
from bglm_cli.engine.sampling import Settings, sample
from bglm_cli.engine.toolchain import PLATFORM, find_toolchain
from bglm_cli.errors import ToolchainError

_TINY_MODEL = "parameters { vector[1] z; } model { target += normal_lpdf(z | 3, 1); }"


@dataclass(frozen=True)
class InstallationCheck:
    """One line of `bglm doctor`."""

    name: str
    passed: bool
    detail: str
    remedy: str = ""


def run_checks() -> Iterator[InstallationCheck]:
    """Yields each as it ends, and stops at the first failure, since each needs those before it."""
    code = f"// {uuid.uuid4()}\n{_TINY_MODEL}"  # new text, so that it is really compiled
    steps: dict[str, Callable[[], str]] = {
        "machine": _machine,
        "scratch folder": lambda: _room(scratch_folder(), SCRATCH_REMEDY),
        "cache folder": lambda: _room(cache_folder(), CACHE_REMEDY),
        "CmdStan": _cmdstan,
        "compiler": _compiler,
        "compile and sample": partial(_trial, code),
    }
    for name, step in steps.items():
        try:
            yield InstallationCheck(name, True, step())
        except ToolchainError as error:
            yield InstallationCheck(name, False, error.problem, _remedy(error))
            return


def _remedy(error: ToolchainError) -> str:
    if error.remedy != SEE_DOCTOR:
        return error.remedy
    if find_toolchain().managed:
        return f"Delete {cache_folder()} and run `bglm setup`."
    return "Run `make clean-all build` in CMDSTAN with this compiler, or unset CMDSTAN to use bglm's own."


def _machine() -> str:
    return f"{PLATFORM}, {available_cores()} cores and {available_memory() / 1e9:.0f} GB of memory allowed"


def _room(folder: Path, remedy: str) -> str:
    with writing_to(folder, remedy):
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder) as file:
            file.write(bytes(2**16))
    return f"{folder}, {shutil.disk_usage(folder).free / 1e9:.0f} GB free"


def _cmdstan() -> str:
    toolchain = find_toolchain()
    origin = "bglm's own" if toolchain.managed else "named by CMDSTAN"
    return f"{toolchain.version} in {toolchain.cmdstan}, {origin}"


def _compiler() -> str:
    with ready_compiler() as (compiler, _):
        return f"{compiler.version} at {compiler.which(compiler.compile[0])}"


def _trial(code: str) -> str:
    try:
        mean = sample(code, {}, np.zeros((1, 1)), Settings(chains=1)).z.mean()
        threading = _tbb(executable(code))
    finally:
        if cached_path(code).exists():
            cached_path(code).unlink()
    if not abs(mean - 3) < 0.3:  # six Monte Carlo errors
        raise ToolchainError(f"The draws have mean {mean:.2f}, and should have 3.", remedy=SEE_DOCTOR)
    return f"a tiny model gave the right answer, with TBB from {threading}"


def _tbb(program: Path) -> str:
    """The library that the loader really picks, which modules and conda environments can change."""
    lister = ["otool", "-L"] if sys.platform == "darwin" else ["ldd"]
    if not shutil.which(lister[0]):
        return f"an unknown place (there is no {lister[0]})"
    with process_group(scratch_folder()) as group:
        lines = group.run([*lister, program]).output.splitlines()
    found = [line.split("=>")[-1].rpartition(" (")[0].strip() for line in lines if "libtbb." in line]
    return str(Path(found[0]).resolve()) if found else "the program itself"
