"""The commands that compile against a CmdStan. Its makefile is asked for them, but never builds anything,
so its tree may be read-only and our paths may hold any character."""

import os
import shlex
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from bglm_cli.engine.failures import build_failure
from bglm_cli.engine.processes import Workshop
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
    tree: Path  # the commands' relative paths start here
    environment: Mapping[str, str]
    version: str
    is_clang: bool
    compile: tuple[str, ...]
    link: tuple[str, ...]
    main_object: Path  # CmdStan's own main(), which its tree may lack
    libraries: tuple[str, ...]

    def run(self, shop: Workshop, step: str, command: Sequence[str | Path]) -> None:
        _checked(shop, step, command, self.tree, self.environment)


def find_compiler(toolchain: Toolchain, shop: Workshop, threaded: bool) -> Compiler:
    tree = toolchain.cmdstan
    environment = _environment(toolchain, shop.folder)
    options = ["STAN_THREADS=true"] if threaded else []
    search_paths: list[str] = []
    if _is_conda(tree):
        options += _conda_options(tree)
        search_paths = _library_search(toolchain)
    _require("make", environment)
    asking = ["make", "--silent", *options, *(f"print-{name}" for name in _ASKED)]
    answer = _checked(shop, "Reading CmdStan's makefile", asking, tree, environment)
    lines = (line.partition(" =") for line in answer.splitlines())
    values = {name: tuple(shlex.split(value)) for name, _, value in lines if name in _ASKED}
    program = values["COMPILE.cpp"][0]
    _require(program, environment)
    libraries = values["SUNDIALS_TARGETS"] + values["TBB_TARGETS"]
    if not all((tree / needed).exists() for needed in ("bin/stanc", *libraries)):
        raise ToolchainError(
            f"The CmdStan in {tree} has not been built.",
            remedy="Run `make build` there, or unset CMDSTAN and bglm will install its own.",
        )
    return Compiler(
        tree=tree,
        environment=environment,
        version=_checked(shop, "The C++ compiler", [program, "--version"], tree, environment).split("\n")[0],
        is_clang=values["CXX_TYPE"] == ("clang",),
        compile=values["COMPILE.cpp"],
        link=(*values["LINK.cpp"], *search_paths),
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
        path = os.pathsep.join([str(toolchain.cmdstan.parent), path, os.defpath])
    return environment | {"PATH": path, "TMPDIR": str(temporary), "LC_ALL": "C"}


def _require(program: str, environment: Mapping[str, str]) -> None:
    if not shutil.which(program, path=environment["PATH"]):
        raise ToolchainError(
            f"This model has yet to be compiled, and there is no {program} on the PATH.",
            remedy="Run `bglm setup SPEC` where there is one, or unset CMDSTAN to use bglm's own.",
        )


def _checked(
    shop: Workshop, step: str, command: Sequence[str | Path], cwd: Path, environment: Mapping[str, str]
) -> str:
    ending = shop.run(command, cwd, environment)
    if ending.status:
        raise build_failure(step, ending)
    return ending.output
