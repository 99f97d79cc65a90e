"""Which CmdStan is in use, and installing bglm's own from conda-forge, without root or conda."""

import os
import platform
import re
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from bglm_cli.engine.folders import CACHE_REMEDY, cache_folder, is_plain, writing_to
from bglm_cli.engine.locks import exclusive
from bglm_cli.engine.notices import notice
from bglm_cli.errors import ToolchainError

CMDSTAN_VERSION = "2.39.0"
OLDEST_CMDSTAN = (2, 37)
PLATFORM = f"{sys.platform}-{platform.machine()}"
# The TBB that this CmdStan was built against. The compiler and make come as its dependencies.
_PACKAGES = (f"cmdstan =={CMDSTAN_VERSION}", "tbb 2022.3.*")


@dataclass(frozen=True)
class Toolchain:
    """A CmdStan tree."""

    cmdstan: Path
    version: str
    managed: bool  # installed by bglm, rather than named by CMDSTAN
    identity: str  # what an executable built with it depends on


def managed_prefix() -> Path:
    """The folder of bglm's own CmdStan and compiler."""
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


def install_toolchain() -> None:
    """Do nothing if it is there. An installation that was cut short starts again."""
    prefix = managed_prefix()
    complete = prefix / "bglm-complete"
    if complete.exists():
        return
    with writing_to(prefix.parent, CACHE_REMEDY), exclusive(prefix, "the installation of CmdStan"):
        if complete.exists():
            return
        notice(f"Installing CmdStan {CMDSTAN_VERSION} and its compiler into {prefix} (once)")
        downloads = prefix.with_name(f"{prefix.name}.downloads")
        shutil.rmtree(prefix, ignore_errors=True)
        import asyncio

        try:
            asyncio.run(_install(prefix, downloads))
        except Exception as error:  # rattler's errors have no common base
            raise ToolchainError(
                f"Could not install CmdStan into {prefix}: {error}",
                remedy="Run `bglm setup` on a machine that reaches conda-forge and shares this cache, set "
                "BGLM_CHANNEL to a mirror, or set CMDSTAN to a CmdStan that is already installed.",
            ) from error
        shutil.rmtree(downloads, ignore_errors=True)
        complete.touch()


async def _install(prefix: Path, downloads: Path) -> None:
    import rattler

    records = await rattler.solve(
        [os.environ.get("BGLM_CHANNEL") or "conda-forge"],
        _PACKAGES,
        gateway=rattler.Gateway(cache_dir=downloads / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    notice(f"Fetching {len(records)} packages, {sum(record.size or 0 for record in records) / 1e6:.0f} MB")
    # Installing pastes the folder into GCC's specs and ld's scripts. The tools find their files without it.
    pasted = None if is_plain(prefix) else "/nonexistent"
    await rattler.install(
        records,
        prefix,
        cache_dir=downloads,
        show_progress=sys.stderr.isatty(),
        alternative_target_prefix=pasted,
    )
