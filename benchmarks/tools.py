"""Install the peers, once, and give each tool the environment in which it runs best."""

import json
import os
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

from benchmarks.conda_prefix import create_prefix
from benchmarks.places import PEERS

CORES = 2
DEBIAN_R = "/usr/bin/Rscript"

# With a newer TBB rstan does not load. BH is for the rstan model that bridge sampling needs.
_BRMS = (
    "r-base=4.5 r-brms=2.23 r-cmdstanr cmdstan tbb=2022.3 r-lme4 r-emmeans r-jsonlite r-bh "
    "r-splines2 r-marginaleffects r-metafor r-bayestestr r-ape"
)
_BAMBI = ("bambi==0.21.*", "nutpie")
# These would stop bytecode from being cached, or hold OpenBLAS to an old processor's kernels.
_HANDICAPS = ("PYTHONDONTWRITEBYTECODE", "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "MAKEFLAGS", "MAKELEVEL")


def plain_environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name not in _HANDICAPS}


@cache
def brms_environment() -> dict[str, str]:
    """The activated prefix, with a copy of its CmdStan in which precompiled headers are on."""
    prefix = Path(os.environ.get("BENCH_BRMS_PREFIX") or _conda_prefix("brms", _BRMS.split())).resolve()
    cmdstan = PEERS / "cmdstan"
    options = (prefix / "bin/cmdstan/make/local").read_text() + "PRECOMPILED_HEADERS=true\n"
    local = cmdstan / "make/local"
    if not local.exists() or local.read_text() != options:
        shutil.rmtree(cmdstan, ignore_errors=True)
        shutil.copytree(prefix / "bin/cmdstan", cmdstan, symlinks=True)
        local.write_text(options)
    activate = 'for script in "$CONDA_PREFIX"/etc/conda/activate.d/*.sh; do . "$script"; done >&2; exec "$@"'
    show = [sys.executable, "-c", "import json, os; print(json.dumps(dict(os.environ)))"]
    start = plain_environment() | {"CONDA_PREFIX": str(prefix), "PATH": f"{prefix}/bin:{os.environ['PATH']}"}
    shown = subprocess.run(["bash", "-c", activate, "-", *show], env=start, capture_output=True, check=True)
    environment: dict[str, str] = json.loads(shown.stdout) | {"CMDSTAN": str(cmdstan)}
    if not (cmdstan / "first").exists():  # its first program builds the headers, which no timed run should
        (cmdstan / "first.stan").write_text("parameters { real z; } model { z ~ std_normal(); }")
        subprocess.run(["make", "first"], cwd=cmdstan, env=environment, stdout=subprocess.DEVNULL, check=True)
    return environment


@cache
def debian_rscript(*packages: str) -> str:
    """Debian's Rscript, with these R packages."""
    names = ("jsonlite", *packages)
    check = [DEBIAN_R, "-e", "; ".join(f"find.package('{name}')" for name in names)]
    if not Path(DEBIAN_R).exists() or subprocess.run(check, capture_output=True).returncode:
        missing = [f"r-cran-{name.lower()}" for name in names if name != "datasets"]
        if os.geteuid():
            sys.exit(f"Install these first: sudo apt-get install {' '.join(missing)}")
        subprocess.run(["apt-get", "update", "-qq"], check=True)
        subprocess.run(["apt-get", "install", "-y", "-qq", "--no-install-recommends", *missing], check=True)
    return DEBIAN_R


@cache
def bambi_python() -> Path:
    environment = PEERS / "bambi"
    python, complete = environment / "bin/python", environment / "complete"
    if not complete.exists():
        base = _conda_prefix("python", ["python=3.12"])
        subprocess.run([base / "bin/python", "-m", "venv", "--clear", environment], check=True)
        subprocess.run(
            [python, "-m", "pip", "install", "--quiet", *_BAMBI], check=True
        )  # pip caches bytecode
        complete.touch()
    return python


def _conda_prefix(name: str, packages: list[str]) -> Path:
    prefix = PEERS / name
    if not (prefix / "complete").exists():
        create_prefix(prefix, packages)
        (prefix / "complete").touch()
    return prefix
