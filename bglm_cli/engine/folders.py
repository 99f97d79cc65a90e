"""Where the engine keeps lasting and passing files, and what to say when it cannot write there."""

import errno
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from platformdirs import user_cache_dir

from bglm_cli.errors import ToolchainError

CACHE_REMEDY = "Set BGLM_CACHE to a writable folder with 4 GB free."
SCRATCH_REMEDY = "Set BGLM_SCRATCH to a writable folder with more room."

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def cache_folder() -> Path:
    """Holds the toolchain and the executables. Jobs on many nodes may share it."""
    return Path(os.environ.get("BGLM_CACHE") or user_cache_dir("bglm")).expanduser().absolute()


def scratch_folder(for_cmdstanpy: bool = False) -> Path:
    """Holds the sampler's input and output while it runs."""
    folder = Path(os.environ.get("BGLM_SCRATCH") or tempfile.gettempdir()).expanduser().absolute()
    with writing_to(folder, SCRATCH_REMEDY):
        folder.mkdir(parents=True, exist_ok=True)
    # cmdstanpy gives CmdStan absolute paths, and CmdStan reads one with a comma as a list.
    return Path("/tmp") if for_cmdstanpy and "," in str(folder.resolve()) else folder


def is_plain(path: Path) -> bool:
    """Whether a path can stand unquoted in PATH, a makefile, a linker script and GCC's specs."""
    return re.fullmatch(r"[\w./-]+", str(path)) is not None


def disk_full(folder: Path, remedy: str) -> ToolchainError:
    """The error for a write that found no room."""
    return ToolchainError(f"The disk that holds {folder} is full, or its quota is used up.", remedy=remedy)


@contextmanager
def writing_to(folder: Path, remedy: str) -> Iterator[None]:
    """Turn the system's refusal to write into an error that names the folder."""
    try:
        yield
    except OSError as error:
        if error.errno in _NO_ROOM:
            raise disk_full(folder, remedy) from error
        raise ToolchainError(f"Cannot write to {folder}: {error}.", remedy=remedy) from error
