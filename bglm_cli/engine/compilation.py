"""Compile in a private folder, under a lock, and publish by atomic rename."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bglm_cli.engine.build import COMPILE_FLAGS, digest, is_threaded
from bglm_cli.engine.compiler import Compiler, find_compiler
from bglm_cli.engine.cores import available_cores
from bglm_cli.engine.folders import CACHE_REMEDY, cache_folder, writing_to
from bglm_cli.engine.install import install_toolchain
from bglm_cli.engine.locks import compiler_slot, exclusive
from bglm_cli.engine.notices import notice
from bglm_cli.engine.processes import Workshop, workshop
from bglm_cli.engine.toolchain import find_toolchain
from bglm_cli.errors import ToolchainError

_HEADER = "stan/src/stan/model/model_header.hpp"
_MOST_OPTIMISERS = 4
_BUILD_REMEDY = f"{CACHE_REMEDY} Jobs can use a read-only cache after `bglm setup SPEC`."


@contextmanager
def ready_compiler(threaded: bool = False) -> Iterator[tuple[Compiler, Workshop]]:
    toolchain = find_toolchain()
    if toolchain.managed:
        install_toolchain()
    building = cache_folder() / "building"
    with writing_to(cache_folder(), _BUILD_REMEDY):
        building.mkdir(parents=True, exist_ok=True)
        with workshop(building) as shop:
            yield find_compiler(toolchain, shop, threaded), shop


def compile_program(code: str, target: Path) -> None:
    threaded = is_threaded(code)
    with writing_to(cache_folder(), _BUILD_REMEDY), exclusive(target, "the compilation of this model"):
        if target.exists():
            return
        with ready_compiler(threaded) as (compiler, shop):
            source = _translate(code, compiler, shop)
            # The header costs more than it saves on one program, so a cache's first does without.
            if not threaded and any(target.parent.glob("*")):
                precompile_header(compiler, shop)
            main = _main_object(compiler, shop)
            compiled, linked = shop.folder / "model.o", shop.folder / "model"
            with compiler_slot():
                notice("Compiling a new shape of model (once)")
                _compile(compiler, shop, source, compiled)
                link = [*compiler.link, *_optimiser_flags(compiler, shop)]
                compiler.run(shop, "Linking", [*link, compiled, main, *compiler.libraries, "-o", linked])
            _publish(linked, target)


def precompile_header(compiler: Compiler, shop: Workshop) -> None:
    target = _precompiled_header(compiler)
    command = [*compiler.compile, *COMPILE_FLAGS, "-x", "c++-header", _HEADER]
    _make_once(target, "Stan's headers", command, compiler, shop)


def _translate(code: str, compiler: Compiler, shop: Workshop) -> Path:
    source, translated = shop.folder / "model.stan", shop.folder / "model.cpp"
    source.write_text(code, encoding="utf-8")
    command = [f"{compiler.tree}/bin/stanc", "--filename-in-msg=model.stan", f"--o={translated}", str(source)]
    compiler.run(shop, "Translating the Stan program", command)
    return translated


def _optimiser_flags(compiler: Compiler, shop: Workshop) -> list[str]:
    """bglm's own GCC optimises at link time, where it can use several cores."""
    if compiler.is_clang or not find_toolchain().managed:
        return []
    # It shares the work out through a makefile, in which it does not quote paths.
    is_plain = re.fullmatch(r"[\w./-]+", str(shop.folder))
    return [f"-flto={min(available_cores(), _MOST_OPTIMISERS) if is_plain else 1}", "-w"]


def _compile(compiler: Compiler, shop: Workshop, source: Path, compiled: Path) -> None:
    command = [
        *compiler.compile,
        *COMPILE_FLAGS,
        *_optimiser_flags(compiler, shop),
        str(source),
        "-o",
        str(compiled),
    ]
    header = _precompiled_header(compiler)
    if not header.exists():
        return compiler.run(shop, "Compiling", command)
    include = (
        ["-include-pch", str(header)] if compiler.is_clang else ["-include", str(header.with_suffix(""))]
    )
    try:
        return compiler.run(shop, "Compiling", [*command, *include])
    except ToolchainError as error:
        if not any(sign in error.problem for sign in ("PCH", "precompiled header", header.stem)):
            raise
    # Damaged, or from a compiler that changed without changing its version. The next build remakes it.
    header.unlink(missing_ok=True)
    return compiler.run(shop, "Compiling", command)


def _precompiled_header(compiler: Compiler) -> Path:
    return _shared_part(compiler, ".hpp.gch")


def _main_object(compiler: Compiler, shop: Workshop) -> Path:
    if compiler.main_object.exists():
        return compiler.main_object
    target = _shared_part(compiler, ".o")
    _make_once(target, "CmdStan's main program", [*compiler.compile, "src/cmdstan/main.cpp"], compiler, shop)
    return target


def _shared_part(compiler: Compiler, suffix: str) -> Path:
    key = digest(find_toolchain().identity, compiler.version, compiler.compile, COMPILE_FLAGS)
    return cache_folder() / "parts" / f"{key}{suffix}"


def _make_once(target: Path, what: str, command: list[str], compiler: Compiler, shop: Workshop) -> None:
    if target.exists():
        return
    with exclusive(target, f"the compilation of {what}"):
        if target.exists():
            return
        with compiler_slot():
            notice(f"Compiling {what} (once; it takes a minute or two)")
            compiler.run(shop, f"Compiling {what}", [*command, "-o", shop.folder / target.name])
        _publish(shop.folder / target.name, target)


def _publish(made: Path, target: Path) -> None:
    with made.open("rb") as file:
        os.fsync(file.fileno())  # or a crash of the node could leave an empty file under the final name
    target.parent.mkdir(exist_ok=True)
    made.replace(target)
