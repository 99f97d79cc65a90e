"""Failures of the toolchain, on a stand-in for CmdStan whose compiler is a shell script."""

import signal
import subprocess

import pytest

from bglm_cli.engine import build
from bglm_cli.engine.build import cached_path, executable, set_up
from bglm_cli.engine.doctor import run_checks
from bglm_cli.engine.failures import run_failure
from bglm_cli.engine.processes import ProcessResult
from bglm_cli.errors import ToolchainError
from tests.engine.programs import python

MAKEFILE = """CMDSTAN_VERSION := 2.38.0
COMPILE.cpp = $(CURDIR)/cxx -c
LINK.cpp = $(CURDIR)/cxx
CMDSTAN_MAIN_O = main.o
print-%: ; @echo $* = $($*)
"""
COMPILER = """#!/bin/sh
[ "$1" = --version ] && exec echo stand-in
echo "$*" >> calls
{trouble}
for output; do case $previous in -o) echo '#!/bin/sh' > "$output"; chmod +x "$output";; esac
previous=$output; done
"""


def script(path, text):
    path.write_text(text)
    path.chmod(0o755)


@pytest.fixture
def tree(tmp_path, monkeypatch):
    tree = tmp_path / "cmdstan"
    (tree / "bin").mkdir(parents=True)
    (tree / "makefile").write_text(MAKEFILE)
    script(tree / "bin/stanc", "#!/bin/sh\n")
    script(tree / "cxx", COMPILER.format(trouble=""))
    monkeypatch.setenv("CMDSTAN", str(tree))
    monkeypatch.setenv("BGLM_CACHE", str(tmp_path / "cache"))
    return tree


def test_the_key_holds_the_text_the_flags_and_cmdstans_own_options(tree, monkeypatch):
    paths = {cached_path("a"), cached_path("b")}
    (tree / "make").mkdir()
    (tree / "make/local").write_text("CXXFLAGS += -march=native")
    paths.add(cached_path("a"))
    monkeypatch.setattr(build, "COMPILE_FLAGS", ())
    paths.add(cached_path("a"))
    assert len(paths) == 4


def test_shared_parts_are_built_once_and_outside_the_tree(tree):
    for code in "abc":
        executable(code)
    calls = (tree / "calls").read_text()
    assert (calls.count("main.cpp"), calls.count("c++-header"), calls.count("-include")) == (1, 1, 2)
    assert not (tree / "main.o").exists()


def test_set_up_builds_what_is_missing_or_no_longer_starts(tree):
    assert len(set_up(["a", "b", "a"])) == 2
    cached_path("b").write_bytes(b"\0damaged")
    assert set_up(["a", "b"]) == [cached_path("b")]
    assert subprocess.run([cached_path("b")]).returncode == 0


def test_a_stale_precompiled_header_is_dropped_without_troubling_the_user(tree):
    set_up()
    trouble = "case $* in *-include*) echo 'error: one or more PCH files were invalid'; exit 1;; esac"
    script(tree / "cxx", COMPILER.format(trouble=trouble))
    assert executable("a").exists()
    assert not list(tree.parent.glob("cache/parts/*.gch"))


def test_no_more_compilers_run_than_there_are_cores(tree, monkeypatch):
    trouble = 'case " $* " in *" -c "*) mkdir busy || exit 1; sleep 0.2; rmdir busy;; esac'
    script(tree / "cxx", COMPILER.format(trouble=trouble))
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1")
    builders = [python(f"executable('{code}')") for code in "abc"]
    assert [(builder.communicate(), builder.returncode)[1] for builder in builders] == [0, 0, 0]


@pytest.mark.parametrize(
    ("trouble", "named"),
    [
        ("echo 'g++: fatal error: Killed signal terminated program cc1plus'; exit 1", "lack of memory"),
        ("kill -9 $$", "lack of memory"),
        ("echo 'fatal error: error writing to x.s: No space left on device'; exit 1", "is full"),
        ("echo 'x.hpp:1: error: the cause'; seq 100; exit 1", "the cause"),
    ],
)
def test_a_failed_compiler_is_explained_and_publishes_nothing(tree, trouble, named):
    script(tree / "cxx", COMPILER.format(trouble=trouble))
    with pytest.raises(ToolchainError, match=named):
        executable("a")
    assert not cached_path("a").exists()


@pytest.mark.parametrize(
    ("lost", "step", "named"),
    [
        ("makefile", "CmdStan", "holds no CmdStan"),
        ("cxx", "compiler", "cxx on the PATH"),
        ("bin/stanc", "compiler", "has not been built"),
    ],
)
def test_the_doctor_stops_at_what_is_missing(tree, lost, step, named):
    (tree / lost).unlink()
    *passed, failed = run_checks()
    assert all(check.passed for check in passed)
    assert (failed.name, failed.passed) == (step, False)
    assert named in failed.detail
    assert "CMDSTAN" in failed.remedy


def test_an_old_cmdstan_is_refused(tree):
    (tree / "makefile").write_text(MAKEFILE.replace("2.38.0", "2.9.1"))
    with pytest.raises(ToolchainError, match="2.37 or later"):
        executable("a")


def test_a_cache_that_cannot_be_written_is_named(tree, monkeypatch):
    monkeypatch.setenv("BGLM_CACHE", str(tree / "makefile" / "cache"))
    with pytest.raises(ToolchainError, match="(?s)Cannot write to.*BGLM_CACHE"):
        executable("a")


def test_a_channel_without_cmdstan_gives_the_ways_out(tmp_path, monkeypatch):
    monkeypatch.delenv("CMDSTAN", raising=False)
    monkeypatch.setenv("BGLM_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("BGLM_CHANNEL", tmp_path.as_uri())
    with pytest.raises(ToolchainError, match="(?s)Could not install CmdStan.*mirror"):
        executable("a")


@pytest.mark.parametrize(
    ("ending", "named"),
    [
        (ProcessResult(-signal.SIGILL, ""), "newer processor"),
        (ProcessResult(-signal.SIGKILL, ""), "out of memory"),
        (ProcessResult(127, "error while loading shared libraries: libtbb.so.12"), "bglm setup"),
    ],
)
def test_a_sampler_that_dies_is_explained(ending, named):
    assert named in run_failure("Chain 1", ending).remedy
