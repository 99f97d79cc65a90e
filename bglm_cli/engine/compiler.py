"""The commands that compile against a CmdStan. Its makefile is asked for them, but never builds anything,
so its tree may be read-only and our paths may hold any character."""

import os
import shlex
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from bglm_cli.engine.failures import build_failure
from bglm_cli.engine.folders import is_plain
from bglm_cli.engine.processes import ProcessGroup
from bglm_cli.engine.stages import stage
from bglm_cli.engine.toolchain import Toolchain
from bglm_cli.errors import ToolchainError

# An outer make talks to an inner one through these.
_OUTER_MAKE = ("MAKEFLAGS", "MFLAGS", "MAKELEVEL", "GNUMAKEFLAGS", "MAKEFILES", "MAKEOVERRIDES")
# What bglm's own toolchain takes from the environment. Modules and conda set much else, a foreign TBB too.
_PASSED_ON = ("HOME", "SDKROOT", "DEVELOPER_DIR")
_ASKED = (
    "COMPILE.cpp",
    "LINK.cpp",
    "LDLIBS",
    "CMDSTAN_MAIN_O",
    "SUNDIALS_TARGETS",
    "TBB_TARGETS",
    "CXX_TYPE",
)


@dataclass(frozen=True)
class Compiler:
    """The commands that compile and link a Stan program, as CmdStan's makefile gives them."""

    tree: Path  # the commands' relative paths start here
    environment: Mapping[str, str]
    version: str
    is_clang: bool
    compile: tuple[str, ...]
    link: tuple[str, ...]
    main_object: Path  # CmdStan's own main(), which its tree may lack
    libraries: tuple[str, ...]

    def run(self, group: ProcessGroup, step: str, command: Sequence[str | Path]) -> None:
        """Run one step of a build. If it fails, `step` starts the message."""
        with stage(step):
            _checked(group, step, command, self.tree, self.environment)

    def which(self, program: str) -> Path | None:
        """Where a build would find this program."""
        return _which(program, self.tree, self.environment)


def find_compiler(toolchain: Toolchain, group: ProcessGroup, threaded: bool) -> Compiler:
    """Ask the makefile for its commands, and check that all which they need is there."""
    tree = toolchain.cmdstan
    environment = _environment(toolchain, group.folder)
    options = ["STAN_THREADS=true"] if threaded else []
    search_paths: list[str] = []
    if _is_conda(tree):
        options += _conda_options(tree)
        search_paths = _library_search(toolchain)
    _require("make", tree, environment)
    asking = ["make", "--silent", *options, *(f"print-{name}" for name in _ASKED)]
    answer = _checked(group, "Reading CmdStan's makefile", asking, tree, environment)
    lines = (line.partition(" =") for line in answer.splitlines())
    values = {name: tuple(shlex.split(value)) for name, _, value in lines if name in _ASKED}
    program = values["COMPILE.cpp"][0]
    _require(program, tree, environment)
    libraries = values["SUNDIALS_TARGETS"] + values["TBB_TARGETS"]
    if not all((tree / needed).exists() for needed in ("bin/stanc", *libraries)):
        raise ToolchainError(
            f"The CmdStan in {tree} has not been built.",
            remedy="Run `make build` there, or unset CMDSTAN and bglm will install its own.",
        )
    is_clang = values["CXX_TYPE"] == ("clang",)
    # GCC would resolve its own folder, and hand it to the linker in lists that a colon or a % breaks.
    relative = () if is_plain(tree) or is_clang else ("-no-canonical-prefixes",)
    return Compiler(
        tree=tree,
        environment=environment,
        version=_checked(group, "The C++ compiler", [program, "--version"], tree, environment).split("\n")[0],
        is_clang=is_clang,
        compile=(*values["COMPILE.cpp"], *relative),
        link=(*values["LINK.cpp"], *relative, *search_paths),
        main_object=tree / values["CMDSTAN_MAIN_O"][0],
        libraries=values["LDLIBS"] + libraries,
    )


def _is_conda(tree: Path) -> bool:
    return any(tree.parent.parent.glob("conda-meta/cmdstan-*.json"))


def _conda_options(tree: Path) -> list[str]:
    """What activating the environment would give, with relative paths so that it may have moved."""
    compilers = [*tree.parent.glob("*-conda-*-g++"), *tree.parent.glob("*-apple-*-clang++")]
    chosen = [f"CXX={path.name}" for path in compilers[:1]]
    return [*chosen, "TBB_INC=../../include", "TBB_LIB=../../lib", "LDFLAGS_TBB=-L../../lib"]


def _library_search(toolchain: Toolchain) -> list[str]:
    """Where the executable finds TBB. An old-style rpath outranks the LD_LIBRARY_PATH of cluster modules."""
    prefix = toolchain.cmdstan.parent.parent
    on_macos = os.uname().sysname == "Darwin"
    beside = f"{'@loader_path' if on_macos else '$ORIGIN'}/../{prefix.name}/lib"  # the cache may move
    path = beside if toolchain.managed else str(prefix / "lib")
    return ["-Xlinker", "-rpath", "-Xlinker", path, *([] if on_macos else ["-Wl,--disable-new-dtags"])]


def _environment(toolchain: Toolchain, temporary: Path) -> dict[str, str]:
    if toolchain.managed:
        environment = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
    else:
        environment = {name: value for name, value in os.environ.items() if name not in _OUTER_MAKE}
    path = os.environ.get("PATH", os.defpath)
    if _is_conda(toolchain.cmdstan):
        folder = toolchain.cmdstan.parent  # commands start in the tree, so it is also ".."
        path = os.pathsep.join([str(folder) if is_plain(folder) else os.pardir, path, os.defpath])
    return environment | {"PATH": path, "TMPDIR": str(temporary), "LC_ALL": "C"}


def _which(program: str, tree: Path, environment: Mapping[str, str]) -> Path | None:
    found = (shutil.which(tree / folder / program) for folder in environment["PATH"].split(os.pathsep))
    return next((Path(os.path.normpath(path)) for path in found if path), None)


def _require(program: str, tree: Path, environment: Mapping[str, str]) -> None:
    if not _which(program, tree, environment):
        raise ToolchainError(
            f"This model has yet to be compiled, and there is no {program} on the PATH.",
            remedy="Run `bglm setup SPEC` where there is one, or unset CMDSTAN to use bglm's own.",
        )


def _checked(
    group: ProcessGroup, step: str, command: Sequence[str | Path], cwd: Path, environment: Mapping[str, str]
) -> str:
    result = group.run(command, cwd, environment)
    if result.status:
        raise build_failure(step, result)
    return result.output
