"""`--executor slurm` on the real one-node cluster that with-slurm.sh starts."""

import os
import subprocess
import time

import numpy as np
import pandas as pd
import pytest

from bglm_cli.workflow.slurm import RESULT_DELAY

SPEC = "data: iris.csv\nformula: Sepal.Length ~ Petal.Length\n"
SLURM = ("--executor", "slurm", "--out", "on cluster")
FIT = ("fit", "m.yaml", "--no-plots", "--json")


@pytest.fixture(autouse=True)
def prepared(project, monkeypatch):
    monkeypatch.setenv("BGLM_SCRATCH", str(project / "scratch"))
    project.write("m.yaml", SPEC)
    project.bglm("setup", "m.yaml")


def slurm(*words):
    return subprocess.run(words, capture_output=True, text=True, check=True).stdout.strip()


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


def test_chains_give_the_local_numbers_and_the_options_reach_slurm(project):
    asked = ("--time", "0:30:00", "--memory", "500M", "--partition", "main", "--account", "lab", "--cores", 2)
    ran = project.bglm(*FIT, *SLURM, *asked)
    assert "Chains: 4 Slurm job(s)" in ran.stderr
    assert ran.json == project.bglm(*FIT).json
    array = ran.stderr.partition("job(s) in ")[2].partition(",")[0]
    record = slurm("scontrol", "show", "job", f"{array}_0").split()
    assert {"TimeLimit=00:30:00", "MinMemoryNode=500M", "Account=lab", "CPUs/Task=2"} <= set(record)
    assert not list((project / "on cluster/.bglm/slurm").iterdir())


def test_specs_and_subsets_give_the_local_numbers_despite_a_failure(project):
    project.write("wrong.yaml", SPEC + "hypotheses: [absent > 0]")
    iris = pd.read_csv(project / "iris.csv")
    iris["Species"] = np.where(iris.Species == "setosa", 'a"; touch b $(touch c) %j', "other")
    iris.to_csv(project / "iris.csv", index=False)
    run = ("run", "wrong.yaml", "m.yaml", "--by", "Species", "--no-plots", "--json")
    ran = project.bglm(*run, *SLURM, status=2)
    assert "Models: 4 Slurm job(s)" in ran.stderr
    assert [each["status"] for each in ran.json["runs"]] == [2, 2, 0, 0]
    project.bglm(*run, status=2)
    assert (project / "on cluster/m/subsets.csv").read_text() == (
        project / "results/m/subsets.csv"
    ).read_text()
    assert not (project / "b").exists() and not (project / "c").exists()


def test_folds_give_the_local_numbers(project):
    compare = ("compare", "m.yaml", "--method", "kfold", "--folds", 3, "--chains", 2, "--no-plots", "--json")
    ran = project.bglm(*compare, *SLURM)
    assert "Folds: 3 Slurm job(s)" in ran.stderr
    assert ran.json["models"] == project.bglm(*compare).json["models"]


def test_imputations_give_the_local_numbers(project):
    iris = pd.read_csv(project / "iris.csv")
    for copy in range(3):
        iris.loc[0, "Petal.Length"] = 1 + copy
        iris.to_csv(project / f"copy{copy}.csv", index=False)
    fit = (*FIT, "--set", "data=[copy0.csv, copy1.csv, copy2.csv]")
    ran = project.bglm(*fit, *SLURM)
    assert ran.stderr.count("Slurm job(s)") == 1 and "3 Slurm job(s)" in ran.stderr
    assert ran.json == project.bglm(*fit).json


# Slurm sends the signal that a job asked to get before its time limit, or requeues a job that it preempts.
@pytest.mark.parametrize("ending", [("scancel", "--signal=USR2"), ("scontrol", "requeue")])
def test_a_job_out_of_time_or_preempted_is_requeued_and_goes_on(project, ending):
    long = (*FIT, "--chains", 1, "--draws", 10_000, "--set", "sampler.thin=20")
    job = project.start(*long, *SLURM, "--time", 5)
    until(lambda: list(project.path.glob("on cluster/m/.bglm/work/checkpoints/*.npz")))
    number = slurm("squeue", "--noheader", "--format=%i")
    slurm(*ending, number)
    output, errors = job.communicate()
    assert job.returncode == 0, errors
    assert "Restarts=1" in slurm("scontrol", "show", "job", number)
    assert output == project.bglm(*long).stdout


def test_an_interrupt_cancels_the_jobs(project):
    job = project.start(*FIT, *SLURM, "--set", "sampler.warmup=100000000")
    until(project.samplers)
    job.terminate()
    job.communicate()
    assert job.returncode == 143
    until(lambda: not slurm("squeue", "--noheader") and not project.samplers(), 30)


def test_a_job_that_dies_is_reported_without_sacct(project):
    job = project.start(*FIT, *SLURM, "--chains", 1, "--set", "sampler.warmup=100000000")
    until(project.samplers)
    slurm("scancel", slurm("squeue", "--noheader", "--format=%i"))
    assert "ended without a result" in job.communicate()[1]
    assert job.returncode == 1


def test_a_refusal_by_slurm_is_passed_on(project):
    assert "nvalid partition" in project.bglm(*FIT, *SLURM, "--partition", "absent", status=1).stderr


def test_flags_outrank_variables_and_no_filter_hides_a_job(project):
    variables = {
        "SBATCH_PARTITION": "absent",
        "SBATCH_TIMELIMIT": "7",
        "SBATCH_MEM_PER_CPU": "100M",
        "SBATCH_ACCOUNT": "inherited",
        "SBATCH_ARRAY_INX": "5-9",
        "SBATCH_NO_REQUEUE": "1",
        "SBATCH_WAIT": "1",
        "SQUEUE_STATES": "PD",
        "SQUEUE_NAMES": "other",
        "SCANCEL_PARTITION": "absent",
    }
    flags = ("--chains", 2, "--time", 30, "--memory", "500M", "--partition", "main")
    endless = ("--set", "sampler.warmup=100000000")
    job = project.start(*FIT, *SLURM, *flags, *endless, env=os.environ | variables)
    try:
        until(lambda: job.poll() is not None or project.samplers())
        numbers = slurm("squeue", "--noheader", "--array", "--format=%i").split()
        assert sorted(number[-2:] for number in numbers) == ["_0", "_1"]
        record = set(slurm("scontrol", "show", "job", numbers[0]).split())
        assert {"TimeLimit=00:30:00", "MinMemoryNode=500M", "Account=inherited", "Requeue=1"} <= record
        with pytest.raises(subprocess.TimeoutExpired):  # a hidden job would be given up for lost by then
            job.wait(RESULT_DELAY + 6)
    finally:
        job.terminate()
        job.communicate()
    until(lambda: not slurm("squeue", "--noheader") and not project.samplers(), 30)
