"""The cache of executables: one for each Stan text, toolchain and set of flags.

Each is compiled in a private folder, under a lock, and published by an atomic rename.
"""

import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from bglm_cli.engine.compiler import Compiler, find_compiler
from bglm_cli.engine.cores import available_cores
from bglm_cli.engine.folders import CACHE_REMEDY, cache_folder, is_plain, writing_to
from bglm_cli.engine.locks import compiler_slot, exclusive
from bglm_cli.engine.notices import notice
from bglm_cli.engine.processes import ProcessGroup, process_group
from bglm_cli.engine.toolchain import find_toolchain, install_toolchain
from bglm_cli.errors import ToolchainError

# These follow CmdStan's own flags. None changes a data layout, so its prebuilt main object still fits,
# and none names an instruction set, so every node of a cluster can run the result.
COMPILE_FLAGS = ("-DNDEBUG", "-DSTAN_NO_RANGE_CHECKS", "-w")
_HEADER = "stan/src/stan/model/model_header.hpp"
_MOST_OPTIMISERS = 4
_BUILD_REMEDY = f"{CACHE_REMEDY} Jobs can use a read-only cache after `bglm setup SPEC`."


def is_threaded(code: str) -> bool:
    """Whether the program splits its likelihood over threads."""
    return "reduce_sum_static" in code


def digest(*parts: object) -> str:
    """A short hash, to name a file by what decides its content."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


def cached_path(code: str) -> Path:
    """Where this program's executable is, or will be once built."""
    return cache_folder() / "programs" / digest(code, find_toolchain().identity, COMPILE_FLAGS)


def executable(code: str) -> Path:
    """Build it if need be. Once it is built this reads the cache and writes nothing."""
    path = cached_path(code)
    if not path.exists():
        _compile_program(code, path)
    return path


@contextmanager
def ready_compiler(threaded: bool = False) -> Iterator[tuple[Compiler, ProcessGroup]]:
    """The compiler, installed if need be, and a process group to run it in."""
    toolchain = find_toolchain()
    if toolchain.managed:
        install_toolchain()
    building = cache_folder() / "building"
    with writing_to(cache_folder(), _BUILD_REMEDY):
        building.mkdir(parents=True, exist_ok=True)
        with process_group(building) as group:
            yield find_compiler(toolchain, group, threaded), group


def _compile_program(code: str, target: Path) -> None:
    threaded = is_threaded(code)
    with writing_to(cache_folder(), _BUILD_REMEDY), exclusive(target, "the compilation of this model"):
        if target.exists():
            return
        with ready_compiler(threaded) as (compiler, group):
            source = _translate(code, compiler, group)
            # The header costs more than it saves on one program, so a cache's first does without.
            if not threaded and any(target.parent.glob("*")):
                precompile_header(compiler, group)
            main = _main_object(compiler, group)
            compiled, linked = group.folder / "model.o", group.folder / "model"
            with compiler_slot():
                notice("Compiling a new shape of model (once)")
                _compile(compiler, group, source, compiled)
                link = [*compiler.link, *_optimiser_flags(compiler, group)]
                compiler.run(group, "Linking", [*link, compiled, main, *compiler.libraries, "-o", linked])
            _publish(linked, target)


def precompile_header(compiler: Compiler, group: ProcessGroup) -> None:
    """Compile Stan's headers once for the cache, which shortens every later build."""
    target = _precompiled_header(compiler)
    command = [*compiler.compile, *COMPILE_FLAGS, "-x", "c++-header", _HEADER]
    _make_once(target, "Stan's headers", command, compiler, group)


def _translate(code: str, compiler: Compiler, group: ProcessGroup) -> Path:
    source, translated = group.folder / "model.stan", group.folder / "model.cpp"
    source.write_text(code, encoding="utf-8")
    command = [f"{compiler.tree}/bin/stanc", "--filename-in-msg=model.stan", f"--o={translated}", str(source)]
    compiler.run(group, "Translating the Stan program", command)
    return translated


def _optimiser_flags(compiler: Compiler, group: ProcessGroup) -> list[str]:
    """bglm's own GCC optimises at link time, where it can use several cores."""
    if compiler.is_clang or not find_toolchain().managed:
        return []
    # It shares the work out through a makefile, in which it does not quote paths.
    return [f"-flto={min(available_cores(), _MOST_OPTIMISERS) if is_plain(group.folder) else 1}", "-w"]


def _compile(compiler: Compiler, group: ProcessGroup, source: Path, compiled: Path) -> None:
    command = [
        *compiler.compile,
        *COMPILE_FLAGS,
        *_optimiser_flags(compiler, group),
        str(source),
        "-o",
        str(compiled),
    ]
    header = _precompiled_header(compiler)
    if not header.exists():
        return compiler.run(group, "Compiling", command)
    include = (
        ["-include-pch", str(header)] if compiler.is_clang else ["-include", str(header.with_suffix(""))]
    )
    try:
        return compiler.run(group, "Compiling", [*command, *include])
    except ToolchainError as error:
        if not any(sign in error.problem for sign in ("PCH", "precompiled header", header.stem)):
            raise
    # Damaged, or from a compiler that changed without changing its version. The next build remakes it.
    header.unlink(missing_ok=True)
    return compiler.run(group, "Compiling", command)


def _precompiled_header(compiler: Compiler) -> Path:
    return _shared_part(compiler, ".hpp.gch")


def _main_object(compiler: Compiler, group: ProcessGroup) -> Path:
    if compiler.main_object.exists():
        return compiler.main_object
    target = _shared_part(compiler, ".o")
    _make_once(target, "CmdStan's main program", [*compiler.compile, "src/cmdstan/main.cpp"], compiler, group)
    return target


def _shared_part(compiler: Compiler, suffix: str) -> Path:
    key = digest(find_toolchain().identity, compiler.version, compiler.compile, COMPILE_FLAGS)
    return cache_folder() / "parts" / f"{key}{suffix}"


def _make_once(target: Path, what: str, command: list[str], compiler: Compiler, group: ProcessGroup) -> None:
    if target.exists():
        return
    with exclusive(target, f"the compilation of {what}"):
        if target.exists():
            return
        with compiler_slot():
            notice(f"Compiling {what} (once; it takes a minute or two)")
            compiler.run(group, f"Compiling {what}", [*command, "-o", group.folder / target.name])
        _publish(group.folder / target.name, target)


def _publish(made: Path, target: Path) -> None:
    with made.open("rb") as file:
        os.fsync(file.fileno())  # or a crash of the node could leave an empty file under the final name
    target.parent.mkdir(exist_ok=True)
    made.replace(target)


def set_up(codes: Iterable[str] = (), cores: int | None = None) -> list[Path]:
    """Install the toolchain and build these programs, again if they no longer start. Returns those built."""
    codes = list(dict.fromkeys(codes))
    with ready_compiler() as (compiler, group):
        precompile_header(compiler, group)
        wanted = [code for code in codes if not _starts(cached_path(code), group)]
        for code in wanted:
            cached_path(code).unlink(missing_ok=True)
    from multiprocessing.pool import ThreadPool

    # Its threads are daemons, so an interrupt does not wait for the compilers.
    with ThreadPool(cores or available_cores()) as pool:
        return list(pool.imap_unordered(executable, wanted))


def _starts(program: Path, group: ProcessGroup) -> bool:
    try:
        return group.run([program, "info"]).status == 0
    except ToolchainError:
        return False
