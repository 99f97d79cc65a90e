"""Do ahead of time everything that needs the network, a compiler or a writable cache."""

from collections.abc import Iterable
from multiprocessing.pool import ThreadPool
from pathlib import Path

from bglm_cli.engine.build import cached_path, executable, precompile_header, ready_compiler
from bglm_cli.engine.cores import available_cores
from bglm_cli.engine.processes import ProcessGroup
from bglm_cli.errors import ToolchainError


def set_up(codes: Iterable[str] = (), cores: int | None = None) -> list[Path]:
    """Install the toolchain and build these programs, again if they no longer start. Returns those built."""
    codes = list(dict.fromkeys(codes))
    with ready_compiler() as (compiler, group):
        precompile_header(compiler, group)
        wanted = [code for code in codes if not _starts(cached_path(code), group)]
        for code in wanted:
            cached_path(code).unlink(missing_ok=True)
    # Its threads are daemons, so an interrupt does not wait for the compilers.
    with ThreadPool(cores or available_cores()) as pool:
        return list(pool.imap_unordered(executable, wanted))


def _starts(program: Path, group: ProcessGroup) -> bool:
    try:
        return group.run([program, "info"]).status == 0
    except ToolchainError:
        return False
