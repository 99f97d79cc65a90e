"""Stages name themselves, and a log hears of them sparsely."""

import threading

import pytest

from bglm_cli.cli import console
from bglm_cli.engine.stages import Stage, current_stage, progress, stage, ticking


@pytest.mark.parametrize(
    ("work", "now", "line"),
    [
        (Stage("Compiling", started=0), 5, "Compiling: 5 s so far"),
        (Stage("sampling", 40, 100, started=0), 8, "sampling: 40%, about 12 s left"),
        (Stage("Folds", 6, 10, started=0, resumed=5), 60, "Folds: 60%, about 4 min left"),
        (Stage("Folds", 5, 10, started=0, resumed=5), 7200, "Folds: 50%, 2.0 h so far"),
    ],
)
def test_the_time_left_comes_from_the_work_done_since_the_start(work, now, line):
    assert work.describe(now) == line


def test_a_count_hides_the_stages_within_it_until_it_is_done_or_given_up():
    with stage("outer"):
        progress("Simulations", 1, 3)
        with stage("inner"):
            assert current_stage().name == "Simulations"
            progress("Simulations", 3, 3)
            assert current_stage().name == "inner"
            progress("sampling", 1, 3)
        assert current_stage().name == "outer"


def test_the_ticker_shows_work_that_reports_nothing():
    is_shown = threading.Event()
    with ticking(lambda shown: is_shown.set() if shown.name == "silent" else None), stage("silent"):
        assert is_shown.wait(600)


def test_a_log_hears_of_a_stage_within_two_seconds_and_then_seldom(monkeypatch, capsys):
    now = 0.0
    monkeypatch.setattr(console.time, "monotonic", lambda: now)
    display, times = console._Display(), []
    monkeypatch.setattr(console, "_DISPLAY", display)
    for tick in range(3000):
        now = tick / 5
        display.show(Stage("first" if now < 300 else "second", started=0))
        printed = capsys.readouterr()
        assert printed.out == "" and "\x1b" not in printed.err
        times += [now] * bool(printed.err)
    assert times[0] < 2 and any(300 <= time < 302 for time in times) and len(times) < 30
