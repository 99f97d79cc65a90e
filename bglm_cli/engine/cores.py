"""The share of the machine that this job was given, which on a cluster is less than the machine has."""

import math
import os
from collections.abc import Iterator, Mapping
from pathlib import Path

# In each group the first variable that is set counts.
_GRANTS = (
    ("SLURM_CPUS_PER_TASK", "SLURM_CPUS_ON_NODE"),
    ("PBS_NUM_PPN", "NCPUS"),  # Torque, PBS Pro
    ("LSB_DJOB_NUMPROC",),  # LSF
    ("NSLOTS",),  # Grid Engine
)


def available_cores(environment: Mapping[str, str] = os.environ, root: Path = Path("/")) -> int:
    """The least of the affinity mask, the cgroup's quota and the scheduler's grant."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, min([allowed, *_quotas(root), *_grants(environment)]))


def available_memory(root: Path = Path("/")) -> int:
    """Bytes: the machine's, or the cgroup's limit if that is lower."""
    limits = [
        int(words[0])
        for folder in _cgroups(root, "memory")
        for words in (_words(folder / "memory.max"), _words(folder / "memory.limit_in_bytes"))
        if words and words[0].isdecimal()
    ]
    return min([os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), *limits])


def _grants(environment: Mapping[str, str]) -> Iterator[int]:
    for names in _GRANTS:
        values = [int(environment[name]) for name in names if environment.get(name, "").isdecimal()]
        yield from values[:1]


def _quotas(root: Path) -> Iterator[int]:
    for folder in _cgroups(root, "cpu"):
        version_1 = _words(folder / "cpu.cfs_quota_us") + _words(folder / "cpu.cfs_period_us")
        words = _words(folder / "cpu.max") or version_1
        if len(words) == 2 and words[0].isdecimal():  # no quota is "max" or -1
            yield math.ceil(int(words[0]) / int(words[1]))


def _cgroups(root: Path, controller: str) -> Iterator[Path]:
    """This process's cgroup and its ancestors, each of which may set a limit."""
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own = Path(path.lstrip("/"))
            yield from (root / "sys/fs/cgroup" / controllers / level for level in (own, *own.parents))


def _words(path: Path) -> list[str]:
    return _read(path).split()


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
