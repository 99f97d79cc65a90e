"""Which CmdStan is in use. Answering needs no compiler, no network and no subprocess."""

import os
import platform
import re
import sys
from dataclasses import dataclass
from pathlib import Path

from bglm_cli.engine.folders import cache_folder
from bglm_cli.errors import ToolchainError

CMDSTAN_VERSION = "2.39.0"
OLDEST_CMDSTAN = (2, 37)
PLATFORM = f"{sys.platform}-{platform.machine()}"


@dataclass(frozen=True)
class Toolchain:
    cmdstan: Path
    version: str
    managed: bool  # installed by bglm, rather than named by CMDSTAN
    identity: str  # what an executable built with it depends on


def managed_prefix() -> Path:
    return cache_folder() / f"cmdstan-{CMDSTAN_VERSION}-{PLATFORM}"


def find_toolchain() -> Toolchain:
    """The CmdStan that CMDSTAN names, or else bglm's own, which may be yet to install."""
    if os.name != "posix":
        raise ToolchainError("Sampling needs Linux or macOS.", remedy="On Windows, run bglm under WSL.")
    if not os.environ.get("CMDSTAN"):
        prefix = managed_prefix()
        return Toolchain(prefix / "bin" / "cmdstan", CMDSTAN_VERSION, True, prefix.name)
    cmdstan = Path(os.environ["CMDSTAN"]).expanduser().resolve()
    version = _version(cmdstan)
    local = cmdstan / "make" / "local"
    options = local.read_text(errors="replace") if local.is_file() else ""
    return Toolchain(cmdstan, version, False, "\n".join([PLATFORM, str(cmdstan), version, options]))


def _version(cmdstan: Path) -> str:
    remedy = "Correct CMDSTAN, or unset it and bglm will install its own."
    makefile = cmdstan / "makefile"
    text = makefile.read_text(errors="replace") if makefile.is_file() else ""
    found = re.search(r"^CMDSTAN_VERSION := ((\d+)\.(\d+)\S*)", text, re.MULTILINE)
    if not found:
        raise ToolchainError(f"CMDSTAN is {cmdstan}, which holds no CmdStan.", remedy=remedy)
    if (int(found[2]), int(found[3])) < OLDEST_CMDSTAN:
        oldest = ".".join(map(str, OLDEST_CMDSTAN))
        raise ToolchainError(f"CMDSTAN is version {found[1]}; bglm needs {oldest} or later.", remedy=remedy)
    return found[1]
