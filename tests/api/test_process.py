"""The API is a guest in its caller's process."""

import os
import pty
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import bglm_cli as bglm
from bglm_cli.engine.folders import cache_folder

SLEEP = {"data": str(Path(__file__).parents[2] / "sample_data/sleepstudy.csv"), "formula": "Reaction ~ Days"}


def start(project, script, **keywords):
    (project / "scratch").mkdir()
    environment = {"PYTHONPATH": str(Path(bglm.__file__).parents[1]), "BGLM_CACHE": str(cache_folder())}
    return subprocess.Popen(
        [sys.executable, "-c", f"import bglm_cli as bglm\nSLEEP = {SLEEP}\n{script}"],
        cwd=project.path,
        env=os.environ | environment | {"BGLM_SCRATCH": str(project / "scratch")} | keywords.pop("env", {}),
        **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True} | keywords,
    )


def test_importing_the_package_loads_only_its_version(project):
    script = "import sys; print([name for name in sys.modules if name.startswith(('bglm_cli.', 'numpy'))])"
    assert start(project, script).communicate() == ("['bglm_cli.version']\n", "")


UNTOUCHED = """
import gc, logging, os, signal, threading, warnings
import matplotlib, numpy as np
from bglm_cli.engine.notices import notice
from bglm_cli.api.process import working
matplotlib.use("svg")
matplotlib.rcParams["font.size"] = 31
np.seterr(all="raise")
warnings.simplefilter("ignore", bglm.BglmWarning)
def state():
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)]
    return (dict(os.environ), os.getcwd(), handlers, threading.enumerate(), dict(matplotlib.rcParams),
            np.geterr(), np.random.get_state()[1].tolist(), gc.get_threshold(), list(logging.root.handlers))
before = state()
fit = bglm.fit(SLEEP)
fit.effects().plot(), fit.report(), fit.predict(), bglm.compare(fit), fit.to_arviz()
with working():
    notice("Compiling")
assert state() == before, [pair for pair in zip(state(), before) if pair[0] != pair[1]]
"""


def test_it_is_silent_writes_nothing_and_leaves_the_process_as_it_was(project):
    import matplotlib

    home = {
        "HOME": str(project.path),
        "XDG_CACHE_HOME": str(project.path),
        "MPLCONFIGDIR": matplotlib.get_cachedir(),
    }
    assert start(project, UNTOUCHED, env=home).communicate() == ("", "")
    assert list(project.path.rglob("*")) == [project / "scratch"]


def test_a_failed_check_is_told_each_time_at_the_callers_line(project):
    script = (
        "for _ in range(2):\n    fit = bglm.fit(SLEEP, draws=30)\nprint(fit.passed, fit.effects().passed)"
    )
    printed, told = start(project, script).communicate()
    assert printed == "False False\n" and "fit.extend(" in told
    assert (
        told.count("<string>:4: CheckFailedWarning") == 2 * told.count("<string>:5: CheckFailedWarning") > 0
    )


def test_a_terminal_is_shown_progress(project):
    reader, writer = pty.openpty()
    script = (
        "from bglm_cli.api import process; from bglm_cli.engine import stages\n"
        "process.QUIET_SECONDS, stages.TICK_SECONDS = 0, 0.02; bglm.fit(SLEEP)"
    )
    job, shown = start(project, script, stderr=writer), ""
    os.close(writer)
    with suppress(OSError):  # which is how Linux tells that the terminal was closed
        while more := os.read(reader, 10_000):
            shown += more.decode()
    os.close(reader)
    assert job.wait() == 0
    assert "sampling: " in shown and shown.endswith(" \r")


def test_fits_in_threads_equal_fits_in_turn():
    def work(seed):
        fit = bglm.fit(SLEEP, seed=seed)
        return fit.draws(), np.asarray(fit.effects().plot().canvas.buffer_rgba()).copy()

    with threadpool_limits(3), ThreadPoolExecutor(3) as pool:
        together = list(pool.map(work, (1, 2, 3)))
        assert {each["num_threads"] for each in threadpool_info()} == {3}
    for (draws, pixels), (alone, own) in zip(together, map(work, (1, 2, 3)), strict=True):
        assert draws.equals(alone) and (pixels == own).all()


def test_ctrl_c_leaves_no_sampler_and_a_process_that_can_go_on(project):
    script = """
try:
    bglm.fit(SLEEP, sampler={"warmup": 10**8})
except KeyboardInterrupt:
    print("stopped", flush=True)
input()
print(bglm.fit(SLEEP).passed)
"""
    child = start(project, script, stdin=subprocess.PIPE, preexec_fn=lambda: signal.signal(2, signal.SIG_DFL))
    try:
        while not project.samplers():
            assert child.poll() is None, child.stderr.read()
            time.sleep(0.1)
        child.send_signal(signal.SIGINT)
        assert child.stdout.readline() == "stopped\n" and not project.samplers()
        assert child.communicate("\n") == ("True\n", "")
    finally:
        child.kill()


def test_a_failed_write_is_bglms_error(project):
    project.write("file", "")
    with pytest.raises(bglm.BglmError):
        bglm.fit(SLEEP).save(project / "file/inside")
