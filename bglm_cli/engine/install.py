"""Install CmdStan, a C++ compiler and make from conda-forge into the cache, without root or conda."""

import asyncio
import os
import shutil
import sys
from pathlib import Path

from bglm_cli.engine.folders import CACHE_REMEDY, writing_to
from bglm_cli.engine.locks import exclusive
from bglm_cli.engine.notices import notice
from bglm_cli.engine.toolchain import CMDSTAN_VERSION, managed_prefix
from bglm_cli.errors import ToolchainError

# The TBB that this CmdStan was built against. The compiler and make come as its dependencies.
_PACKAGES = (f"cmdstan =={CMDSTAN_VERSION}", "tbb 2022.3.*")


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
    await rattler.install(records, prefix, cache_dir=downloads, show_progress=sys.stderr.isatty())
