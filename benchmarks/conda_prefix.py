"""Install conda-forge packages into a folder: python conda_prefix.py FOLDER PACKAGE..."""

import asyncio
import os
import sys
from collections.abc import Sequence
from pathlib import Path

import rattler


def create_prefix(prefix: Path, packages: Sequence[str]) -> None:
    async def install() -> None:
        channel = os.environ.get("BGLM_CHANNEL") or "conda-forge"
        records = await rattler.solve([channel], packages, virtual_packages=rattler.VirtualPackage.detect())
        await rattler.install(records, prefix.resolve(), show_progress=sys.stderr.isatty())

    asyncio.run(install())


if __name__ == "__main__":
    create_prefix(Path(sys.argv[1]), sys.argv[2:])
    os._exit(0)  # one of rattler's threads may still be running, and would abort an ordinary exit
