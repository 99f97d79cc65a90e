"""The choice between the portable build and the one with AVX2, and that a run keeps to one."""

import os
from dataclasses import replace

import numpy as np
import pytest

from bglm_cli.engine import instructions, sampling
from bglm_cli.engine.build import cached_path, executable
from bglm_cli.engine.instructions import AVX2, PORTABLE, VARIABLE, can_run, chosen_build, pinned_build
from bglm_cli.engine.sampling import Resources, Settings, sample
from bglm_cli.errors import InputError, ToolchainError
from bglm_cli.workflow.fitted import Runner
from bglm_cli.workflow.options import ShardEnded
from bglm_cli.workflow.slurm import _Task
from bglm_cli.workflow.tasks import Tasks, run_tasks
from tests.engine.programs import NORMAL, normal_data, python

pytestmark = pytest.mark.skipif(not can_run(AVX2), reason="this machine has only the portable build")


@pytest.fixture
def move_to(monkeypatch):
    """Stands for going on at a node with AVX2 ("new") or without ("old")."""
    monkeypatch.delenv(VARIABLE, raising=False)
    return lambda node: monkeypatch.setattr(instructions, "_has_avx2", lambda: node == "new")


def build_of_task(_number, _runner):
    return chosen_build()


def test_the_processor_and_the_variable_choose_the_build(move_to, monkeypatch):
    assert chosen_build() == AVX2
    assert cached_path("a") == cached_path("a", AVX2) != cached_path("a", PORTABLE)
    older = os.environ | {"NPY_DISABLE_CPU_FEATURES": "X86_V3 AVX2 FMA3"}
    script = "from bglm_cli.engine.instructions import chosen_build; print(chosen_build())"
    assert python(script, env=older).communicate()[0] == "portable\n"
    monkeypatch.setenv(VARIABLE, PORTABLE)
    assert chosen_build() == PORTABLE
    monkeypatch.setenv(VARIABLE, "native")
    with pytest.raises(InputError, match="native"):
        chosen_build()


def test_work_that_began_portable_stays_so(move_to, tmp_path):
    move_to("old")
    assert pinned_build(tmp_path) == PORTABLE
    move_to("new")
    assert (pinned_build(tmp_path), pinned_build(tmp_path / "other")) == (PORTABLE, AVX2)


def test_an_old_node_takes_no_checkpoint_of_the_other_build(move_to, tmp_path, monkeypatch, capfd):
    job = NORMAL, normal_data([1]), np.zeros((1, 1)), Settings(1, 20, 20), Resources(1, tmp_path)
    sample(*job)
    stand_in = cached_path(NORMAL, PORTABLE)
    monkeypatch.setattr(sampling, "executable", lambda code, build: {PORTABLE: stand_in}[build])
    ran = []
    monkeypatch.setattr(sampling, "run_segment", lambda program, *_: ran.append(program))
    move_to("old")
    sample(*job)
    assert ran == [stand_in]
    assert "the portable build does it again" in capfd.readouterr().err


def test_shards_on_unlike_nodes_end_with_one_build(move_to, tmp_path):
    runner, tasks = Runner(1, journals=tmp_path), Tasks("a", range(4), build_of_task)
    for shard, node in (1, "new"), (2, "old"):
        move_to(node)
        with pytest.raises(ShardEnded):
            run_tasks(replace(runner, shard=(shard, 2)), "Builds", tasks)
    move_to("new")
    assert list(run_tasks(runner, "Builds", tasks)[0]) == [PORTABLE] * 4
    assert VARIABLE not in os.environ


def test_a_job_keeps_the_build_of_its_array_or_says_why_not(move_to, monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    assert _Task(chosen_build, PORTABLE)() == PORTABLE
    move_to("old")
    refusal = _Task(lambda: executable(NORMAL), AVX2)()
    assert isinstance(refusal, ToolchainError)
    assert f"{VARIABLE}=portable" in refusal.remedy
