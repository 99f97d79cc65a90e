import os
import signal
from dataclasses import replace

import numpy as np
import pytest

from bglm_cli.engine import sampling
from bglm_cli.engine.build import executable
from bglm_cli.engine.sampling import Resources, Settings, sample
from bglm_cli.errors import ToolchainError
from tests.engine.programs import NORMAL, assert_same, eventually, normal_data, processes_naming, python

DATA = normal_data([1, 2])
STARTS = np.zeros((2, 2))
SETTINGS = Settings(chains=2, draws=60, warmup=50, segment_draws=20)


@pytest.fixture
def sampled(monkeypatch):
    """The (chain, first draw) of each segment that is really run."""
    seen = []
    run_segment = sampling.run_segment

    def spy(program, group, settings, segment, *rest):
        seen.append((segment.chain, segment.first))
        run_segment(program, group, settings, segment, *rest)

    monkeypatch.setattr(sampling, "run_segment", spy)
    return seen


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_no_sampler_and_no_scratch_file_outlives_the_parent(ending, tmp_path):
    program = str(executable(NORMAL))
    script = """
import signal; signal.signal(signal.SIGINT, signal.default_int_handler)
sample(NORMAL, normal_data([0]), np.zeros((4, 1)), Settings(warmup=10**9), Resources(2))
"""
    with python(script, env=os.environ | {"BGLM_SCRATCH": str(tmp_path)}) as parent:
        try:
            eventually(lambda: sum(program in line for line in processes_naming(tmp_path)) == 2)
        finally:
            parent.send_signal(ending)
    assert parent.returncode == -ending
    eventually(lambda: not processes_naming(tmp_path))
    assert not list(tmp_path.iterdir())


def test_a_killed_run_goes_on_to_the_same_draws(tmp_path, sampled):
    script = f"""
import os
def die(stage, done, total):
    if done > 75: os.kill(os.getpid(), 9)
resources = Resources(1, Path({str(tmp_path)!r}), die)
sample(NORMAL, normal_data([1, 2]), np.zeros((2, 2)), {SETTINGS!r}, resources)
"""
    with python(script) as first:
        assert first.wait() == -signal.SIGKILL
    resumed = sample(NORMAL, DATA, STARTS, SETTINGS, Resources(2, tmp_path))
    assert sorted(sampled) == [(0, 20), (0, 40), (1, 0), (1, 20), (1, 40)]
    assert_same(resumed, sample(NORMAL, DATA, STARTS, SETTINGS))


def test_a_damaged_checkpoint_is_sampled_again(tmp_path, sampled):
    whole = sample(NORMAL, DATA, STARTS, SETTINGS, Resources(2, tmp_path))
    for path, kept in zip(sorted(tmp_path.glob("*.npz")), (0, 700), strict=False):
        path.write_bytes(path.read_bytes()[:kept])
    sampled.clear()
    assert_same(sample(NORMAL, DATA, STARTS, SETTINGS, Resources(2, tmp_path)), whole)
    assert len(sampled) == 2


@pytest.mark.parametrize(
    ("data", "starts", "settings"),
    [
        (normal_data([1, 2.5]), STARTS, SETTINGS),
        (DATA, STARTS + 1, SETTINGS),
        (DATA, STARTS, replace(SETTINGS, adapt_delta=0.9)),
        (DATA, STARTS, replace(SETTINGS, stream=(1,))),
    ],
)
def test_checkpoints_of_another_problem_are_not_taken(data, starts, settings, tmp_path):
    sample(NORMAL, DATA, STARTS, SETTINGS, Resources(2, tmp_path))
    after = sample(NORMAL, data, starts, settings, Resources(2, tmp_path))
    assert_same(after, sample(NORMAL, data, starts, settings))


@pytest.mark.parametrize("size", [1, 3000])
def test_a_limit_on_file_size_is_named_as_a_full_disk(size, tmp_path):
    executable(NORMAL)
    script = f"""
import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
sample(NORMAL, normal_data(np.zeros({size})), np.zeros((4, {size})), Settings())
"""
    _, errors = python(script, env=os.environ | {"BGLM_SCRATCH": str(tmp_path)}).communicate()
    assert f"The disk that holds {tmp_path} is full" in errors
    assert not list(tmp_path.iterdir())


def test_a_failed_write_of_the_sampler_is_named_as_a_full_disk(tmp_path, monkeypatch):
    # With the signal ignored a write fails as on a full disk.
    wrapper = tmp_path / "sampler"
    wrapper.write_text(f"#!/bin/sh\ntrap '' XFSZ; ulimit -f 20; exec '{executable(NORMAL)}' \"$@\"\n")
    wrapper.chmod(0o755)
    monkeypatch.setattr("bglm_cli.engine.sampling.executable", lambda code: wrapper)
    with pytest.raises(ToolchainError, match="is full"):
        sample(NORMAL, DATA, STARTS, Settings(chains=2))
