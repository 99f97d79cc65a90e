"""Real processes: Make, signals, jobs that share a folder, and a terminal."""

import errno
import os
import pty
import re
import resource
import shlex
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest

from bglm_cli.engine.folders import cache_folder
from tests.engine.programs import eventually

SPEC = "data: mtcars.csv\nformula: mpg ~ wt\n"
FIT = ("fit", "m.yaml", "--no-plots")
ENDLESS = ("--set", "sampler.warmup=100000000")


@pytest.fixture
def fitted(project, monkeypatch):
    monkeypatch.setenv("BGLM_SCRATCH", str(project / "scratch"))
    project.write("m.yaml", SPEC)
    project.bglm(*FIT)
    return project


def fit_files(project):
    return {path: path.read_bytes() for path in (project / "results/m/fits").rglob("*") if path.is_file()}


def test_the_documented_makefile_from_a_cold_cache(fitted):
    project = fitted
    page = (Path(__file__).parents[2] / "docs" / "pipelines.md").read_text(encoding="utf-8")
    makefile = re.search(r"```make\n(.*?)```", page, re.DOTALL)[1].replace(
        "--cores 1", "--cores 1 --no-plots"
    )
    (project / "Makefile").write_text(makefile)
    project.write("specs/small.yaml", SPEC.replace("mtcars", "../mtcars"))
    project.write("specs/large.yaml", "extends: small.yaml\nformula: mpg ~ wt + qsec\n")
    (project / "cache").mkdir()
    for part in cache_folder().iterdir():  # the toolchain is there, and no program
        if part.name not in ("programs", "building", "locks"):
            (project / "cache" / part.name).symlink_to(part)
    environment = os.environ | {"BGLM_CACHE": str(project / "cache")}

    def make(*words):
        command = ["make", "-j4", "-C", project.path, f"BGLM={shlex.join(project.command)}", *words]
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    done = make()
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("Compiling a new shape") == 1
    assert make("-q").returncode == 0
    assert make("-n", "-W", "mtcars.csv").stdout.count(" fit specs/") == 2

    with (project / "specs/small.yaml").open("a") as parent:
        parent.write("checks: {convergence: {ess: 1e6}}\n")
    assert make("results/large/fit.ok").returncode == 2
    assert make("-q", "results/large/fit.ok").returncode == 1
    assert [path.name for path in (project / "results/large/fits").iterdir()] == ["1"]


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_leaves_no_sampler_no_mark_and_the_previous_fit(fitted, ending):
    before = fit_files(fitted)
    with fitted.start(*FIT, *ENDLESS, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) as job:
        try:
            eventually(fitted.samplers)
        finally:
            job.send_signal(ending)
        _, errors = job.communicate()
    assert job.returncode == (-ending if ending == signal.SIGKILL else 128 + ending)
    assert "Traceback" not in errors
    eventually(lambda: not fitted.samplers())
    assert not (fitted / "results/m/fit.ok").exists()
    assert fit_files(fitted) == before
    fitted.bglm(*FIT, "--force")  # the folder's lock died with the job


def test_the_same_command_after_a_kill_goes_on_to_the_same_draws(fitted):
    long = (*FIT, "--chains", 2, "--draws", 6000, "--set", "sampler.thin=4", "--cores", 1)
    checkpoints = fitted / "results/m/.bglm/work/checkpoints"
    with fitted.start(*long) as job:
        eventually(lambda: list(checkpoints.glob("*.npz")))
        job.kill()
    # A mark in a number that nothing depends on shows that the segment is not sampled again.
    first = min(checkpoints.glob("*.npz"), key=lambda path: path.stat().st_mtime_ns)
    with np.load(first) as saved:
        segment = dict(saved)
    np.savez(first, **segment | {"leapfrogs": segment["leapfrogs"] * 0 + 999})
    assert "checkpoints" in fitted.bglm(*long).stderr
    fitted.bglm(*long, "--out", "whole")
    resumed = fitted / "results/m/fits/2"
    np.testing.assert_array_equal(
        np.load(resumed / "values.npy"), np.load(fitted / "whole/m/fits/1/values.npy")
    )
    with np.load(resumed / "small.npz") as arrays:
        assert (arrays["leapfrogs"] == 999).sum() == len(segment["leapfrogs"])
    assert not checkpoints.exists()


def test_jobs_on_one_folder_share_one_fit(fitted):
    flags = ("m.yaml", "--no-plots", "--json", "--out", "shared")
    jobs = [fitted.start(command, *flags) for command in ("fit", "fit", "ppcheck")]
    outputs = [job.communicate() for job in jobs]
    assert [job.returncode for job in jobs] == [0, 0, 0], outputs
    assert outputs[0][0] == outputs[1][0] == (fitted / "results/m/fit.json").read_text()
    assert [path.name for path in (fitted / "shared/m/fits").iterdir()] == ["1"]


def test_a_job_waits_its_turn_while_readers_do_not(fitted):
    with fitted.start(*FIT, *ENDLESS) as first:
        try:
            eventually(fitted.samplers)
            fitted.bglm("ppcheck", "m.yaml", "--no-plots", "--no-fit")
            second = fitted.start(*FIT, "--seed", 2)
            assert "Waiting for another job" in next(line for line in second.stderr if "so far" not in line)
        finally:
            first.kill()
    _, errors = second.communicate()
    assert second.returncode == 0, errors
    assert fitted.bglm(*FIT, "--no-fit", "--json").json["sampler"]["seed"] == 2


def test_a_disk_without_locks_still_takes_a_fit(fitted, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr("fcntl.flock", refuse)
    assert fitted.bglm(*FIT, "--seed", 2, "--json").json["sampler"]["seed"] == 2


def test_results_of_a_replaced_fit_are_not_saved_beside_the_new_one(fitted, monkeypatch):
    from bglm_cli.errors import ToolchainError
    from bglm_cli.workflow.commands import analyse_all
    from bglm_cli.workflow.job import open_job
    from bglm_cli.workflow.options import Options

    monkeypatch.chdir(fitted.path)
    folder, parts = analyse_all(open_job("m.yaml", Options(plots=False)), "run")
    fitted.bglm(*FIT, "--seed", 2)
    with pytest.raises(ToolchainError, match="Another job replaced"):
        folder.save("fit", next(parts).finding)


def test_a_full_disk_is_named_and_harms_no_fit(fitted):
    before = fit_files(fitted)

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))

    job = fitted.start(*FIT, "--prior", "--set", "priors.b=normal(0, 1)", preexec_fn=limit)
    assert "results/m/prior is full" in job.communicate()[1]
    assert job.returncode == 1
    assert fit_files(fitted) == before and not list(fitted.path.glob("results/m/prior/fits/*"))


def test_a_terminal_gets_a_progress_bar(fitted):
    screen, terminal = pty.openpty()
    job = fitted.start(*FIT, *ENDLESS, stderr=terminal, env=os.environ | {"TERM": "xterm"})
    os.close(terminal)
    shown = b""
    try:
        while b"%" not in shown:
            shown += os.read(screen, 4096)
    finally:
        job.terminate()
        job.communicate()
        os.close(screen)
    assert b"sampling" in shown and b"\x1b[" in shown
