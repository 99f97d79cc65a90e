import os
import shlex
import shutil
import subprocess
import sys

import numpy as np
import pytest

from bglm_cli.engine.build import cached_path, executable
from bglm_cli.engine.doctor import run_checks
from bglm_cli.engine.stan_program import log_prob
from bglm_cli.engine.toolchain import find_toolchain, managed_prefix
from bglm_cli.errors import ToolchainError
from tests.engine.programs import NORMAL, PRELUDE, eventually, normal_data, processes_naming, python

SAMPLE = "print(sample(NORMAL, normal_data([5]), np.zeros((1, 1)), Settings(chains=1)).z.mean().round())"


def snapshot(tree):
    return {path: path.stat().st_mtime_ns for path in tree.rglob("*")}


def test_eight_cold_jobs_under_make_build_once_after_a_killed_builder(tmp_path):
    executable(NORMAL)
    tree = find_toolchain().cmdstan
    before = snapshot(tree)
    project = tmp_path / "my project (2) [draft], 12:30 'x'"
    project.mkdir()
    cache = project / "cache"
    environment = os.environ | {"BGLM_CACHE": str(cache), "BGLM_SCRATCH": str(project), "CMDSTAN": str(tree)}

    with python("executable(NORMAL)", env=environment) as builder:
        assert "Compiling" in builder.stderr.readline()
        builder.kill()
    eventually(lambda: not processes_naming(cache))

    (project / "job.py").write_text(PRELUDE + SAMPLE)
    (project / "Makefile").write_text(f"%.out:\n\t+@{shlex.quote(sys.executable)} job.py > $@\n")
    outputs = [f"{job}.out" for job in range(8)]
    done = subprocess.run(
        ["make", "-j8", "-C", project, *outputs], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("Compiling a new shape") == 1
    assert {(project / name).read_text() for name in outputs} == {"5.0\n"}
    assert len(list((cache / "programs").iterdir())) == 1
    assert not list((cache / "building").iterdir())
    assert snapshot(tree) == before  # so it may be read-only


def test_a_built_program_needs_no_compiler_no_home_and_no_writing_to_a_moved_cache(tmp_path, monkeypatch):
    built = executable(NORMAL)
    libraries = managed_prefix() / "lib"
    monkeypatch.setenv("BGLM_CACHE", str(tmp_path / "moved"))
    cached_path(NORMAL).parent.mkdir(parents=True)
    shutil.copy(built, cached_path(NORMAL))
    managed_prefix().mkdir()
    (managed_prefix() / "lib").symlink_to(libraries)
    foreign = tmp_path / "module"
    foreign.mkdir()
    (foreign / "libtbb.so.12").write_text("another TBB, which must not be loaded")
    before = snapshot(tmp_path)

    bare = {"PATH": str(tmp_path / "none"), "HOME": str(tmp_path / "none"), "LD_LIBRARY_PATH": str(foreign)}
    heavy = "print({'rattler', 'filelock', 'pandas', 'scipy', 'asyncio'} & set(sys.modules))"
    output, errors = python(f"{SAMPLE}\n{heavy}", env=os.environ | bare).communicate()
    assert (output, errors) == ("5.0\nset()\n", "")
    assert snapshot(tmp_path) == before


def test_other_data_compile_nothing(capfd):
    executable(NORMAL)
    capfd.readouterr()
    assert log_prob(NORMAL, normal_data(np.zeros(7)), {"z": np.zeros((1, 7))})[0] == pytest.approx(
        -3.5 * np.log(2 * np.pi)
    )
    assert capfd.readouterr().err == ""


def test_a_wrong_program_is_reported_in_stancs_words():
    with pytest.raises(ToolchainError, match="not in scope"):
        executable("model { target += missing; }")


def test_the_doctor_builds_a_model_and_names_the_compiler_and_tbb():
    checks = {check.name: check for check in run_checks()}
    assert all(check.passed for check in checks.values()), checks
    assert "++" in checks["compiler"].detail
    assert "libtbb" in checks["compile and sample"].detail
