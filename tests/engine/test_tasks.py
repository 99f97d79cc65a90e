"""Numbered tasks give the same results on one core, on several, in shards and after a kill."""

import os
import signal
import subprocess
import sys
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import pytest

from bglm_cli.errors import InputError
from bglm_cli.store.journal import Journal
from bglm_cli.workflow.fitted import Runner
from bglm_cli.workflow.options import ShardEnded
from bglm_cli.workflow.tasks import Tasks, run_tasks


def draw(log, number, _runner):
    with log.open("a") as file:
        file.write(f"{number}\n")
    return {"draws": np.random.default_rng(number).normal(size=(2, 2)), "odd": [np.nan, -np.inf, np.int64(3)]}


def with_company(folder, number, _runner):
    """No process goes on until a second has joined it."""
    (folder / f"pid {os.getpid()}").touch()
    while len(list(folder.glob("pid *"))) < 2:
        time.sleep(0.05)
    if (folder / "hang").exists() and number > 3:
        (folder / f"hanging {os.getpid()}").touch()
        time.sleep(600)
    if (folder / "fail").exists() and number == 1:
        raise InputError("Task 1 is wrong.")
    return number**2


def done(log):
    return sorted(map(int, log.read_text().split()))


def test_shards_and_extensions_do_each_task_once(tmp_path):
    runner, work = Runner(1, journals=tmp_path / "journals"), partial(draw, log := tmp_path / "log")
    for shard in (3, 1):
        with pytest.raises(ShardEnded):
            run_tasks(replace(runner, shard=(shard, 3)), "Draws", Tasks("a", range(7), work))
    assert done(log) == [0, 2, 3, 5, 6]
    (results,) = map(list, run_tasks(runner, "Draws", Tasks("a", range(9), work)))
    assert done(log) == list(range(9))
    for number, result in enumerate(results):
        assert np.array_equal(result["draws"], np.random.default_rng(number).normal(size=(2, 2)))
        np.testing.assert_array_equal(result["odd"], [np.nan, -np.inf, 3])
    run_tasks(runner, "Draws", Tasks("other", [4], work))
    assert done(log).count(4) == 2


def test_a_line_cut_short_is_done_again(tmp_path):
    journal = Journal(tmp_path)
    for number in range(2):
        journal.add(number, [1.25, 2.5])
    (path,) = tmp_path.iterdir()
    path.write_bytes(path.read_bytes()[:-3])
    assert list(journal.places()) == [0]


def test_nothing_is_left_without_a_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("BGLM_SCRATCH", str(tmp_path / "scratch"))
    assert [*run_tasks(Runner(1), "", Tasks("a", [2], lambda number, _: -number))[0]] == [-2]
    assert not any((tmp_path / "scratch").iterdir())


def test_a_workers_error_is_told(tmp_path):
    (tmp_path / "fail").touch()  # this process takes task 0, so a worker meets it first
    with pytest.raises(InputError, match="Task 1 is wrong"):
        run_tasks(Runner(2), "", Tasks("a", range(2), partial(with_company, tmp_path)))


def squares(folder):
    tasks = Tasks("a", range(8), partial(with_company, Path(folder)))
    return list(run_tasks(Runner(2, journals=Path(folder) / "journals"), "", tasks)[0])


def test_a_kill_ends_the_workers_and_keeps_what_was_finished(tmp_path):
    (tmp_path / "hang").touch()
    script = f"from tests.engine.test_tasks import squares; squares({str(tmp_path)!r})"
    with subprocess.Popen([sys.executable, "-c", script], cwd=Path(__file__).parents[2]) as command:
        while len(list(tmp_path.glob("hanging *"))) < 2 and command.poll() is None:
            time.sleep(0.05)
        children = psutil.Process(command.pid).children(recursive=True)
        command.send_signal(signal.SIGKILL)
    _, alive = psutil.wait_procs(children, timeout=30)
    assert all(child.status() == psutil.STATUS_ZOMBIE for child in alive)
    (folder,) = (tmp_path / "journals").glob("*/")
    assert sorted(Journal(folder).places()) == [0, 1, 2, 3]
    (tmp_path / "hang").unlink()
    assert squares(tmp_path) == [number**2 for number in range(8)]
