import os

import pytest

from bglm_cli.engine.cores import available_cores, available_memory


@pytest.fixture(autouse=True)
def sixteen_cores(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(16)), raising=False)


def machine(root, cgroup, files):
    for name, text in {"../../../proc/self/cgroup": cgroup, **files}.items():
        path = (root / "sys/fs/cgroup" / name).resolve()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    return root


@pytest.mark.parametrize(
    ("environment", "cores"),
    [
        ({}, 16),
        ({"SLURM_CPUS_PER_TASK": "4", "SLURM_CPUS_ON_NODE": "8"}, 4),
        ({"SLURM_CPUS_ON_NODE": "8"}, 8),
        ({"SLURM_CPUS_PER_TASK": "64"}, 16),
        ({"NCPUS": "3"}, 3),
        ({"LSB_DJOB_NUMPROC": "5"}, 5),
        ({"NSLOTS": "2"}, 2),
        ({"NSLOTS": "many"}, 16),
    ],
)
def test_the_schedulers_grant_counts_within_the_affinity(environment, cores, tmp_path):
    assert available_cores(environment, tmp_path) == cores


@pytest.mark.parametrize(
    ("cgroup", "files", "cores"),
    [
        ("0::/", {"cpu.max": "max 100000"}, 16),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        ("0::/job/step", {"job/cpu.max": "300000 100000", "job/step/cpu.max": "max 100000"}, 3),
        (
            "4:cpu,cpuacct:/x",
            {"cpu,cpuacct/cpu.cfs_quota_us": "400", "cpu,cpuacct/cpu.cfs_period_us": "200"},
            2,
        ),
        ("4:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 16),
    ],
)
def test_a_cgroup_or_its_ancestor_sets_a_quota(cgroup, files, cores, tmp_path):
    assert available_cores({}, machine(tmp_path, cgroup, files)) == cores


def test_a_cgroup_limits_the_memory(tmp_path):
    assert (
        available_memory(machine(tmp_path, "0::/job", {"memory.max": "max", "job/memory.max": "1000"}))
        == 1000
    )
