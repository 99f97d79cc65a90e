"""Tasks as a Slurm job array. It is watched with squeue, since many clusters have no sacct."""

import os
import secrets
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

import submitit
from submitit.core.utils import FailedJobError, pickle_load
from threadpoolctl import threadpool_limits

from bglm_cli.engine.folders import writing_to
from bglm_cli.errors import BglmError, InputError, ToolchainError, explain
from bglm_cli.spec.text import shown
from bglm_cli.store.results import OUT_REMEDY, PRIVATE
from bglm_cli.workflow.options import Options

MOST_REQUEUES = 20
LARGEST_ARRAY = 1000  # within Slurm's default MaxArraySize
LONGEST_PAUSE = 15.0  # seconds between looks at the queue
DEFAULT_MINUTES = 60
RESULT_DELAY = 8.0  # seconds that a network disk may take to show a finished job's result

# sbatch's variables outrank its script, which holds the flags and the settings that bglm relies on.
_RELIED_ON = ("ARRAY_INX", "OUTPUT", "ERROR", "OPEN_MODE", "SIGNAL", "NO_REQUEUE", "WAIT", "EXPORT")
_OUTRANKED_BY = {
    "minutes": ("TIMELIMIT",),
    "memory": ("MEM_PER_NODE", "MEM_PER_CPU", "MEM_PER_GPU"),
    "partition": ("PARTITION",),
    "account": ("ACCOUNT",),
}
_ENDED = (
    "BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED",
    "TIMEOUT",
)  # fmt: skip


@dataclass(frozen=True)
class _Task:
    """Running a task again is harmless: it goes on from its checkpoints."""

    work: Callable[[], Any]
    requeues: int = 0

    def __call__(self) -> Any:
        # submitit ignores SIGTERM. A preempted job would then report its killed chains as its result.
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        try:
            with threadpool_limits(1):
                return self.work()
        except BglmError as error:
            return error
        except Exception as error:
            return ToolchainError(explain(error)[1])

    def checkpoint(self) -> submitit.helpers.DelayedSubmission:
        """submitit calls this shortly before the time limit, and requeues what it returns."""
        if self.requeues >= MOST_REQUEUES:
            raise ToolchainError(
                f"A job ran out of time {MOST_REQUEUES} times.", remedy="Ask for more --time."
            )
        return submitit.helpers.DelayedSubmission(replace(self, requeues=self.requeues + 1))


def run_array(tasks: Sequence[Callable[[], Any]], stage: str, options: Options) -> list[Any]:
    """Each task's result, or the `BglmError` that ended it. An interrupt cancels the jobs."""
    folder = (options.root / PRIVATE / "slurm" / secrets.token_hex(4)).absolute()
    executor = _executor(folder, options)
    jobs: list[submitit.Job[Any]] = []
    try:
        for first in range(0, len(tasks), LARGEST_ARRAY):
            jobs += _submit(executor, tasks[first : first + LARGEST_ARRAY], options)
        options.say(
            f"{stage}: {len(jobs)} Slurm job(s) in {', '.join(_arrays(jobs))}, logs in {shown(folder)}"
        )
        _wait(jobs, stage, options)
    except BaseException:
        if jobs:
            _slurm("scancel", *_arrays(jobs))
        raise
    results = [_result(job) for job in jobs]
    if not any(isinstance(result, BglmError) for result in results):
        shutil.rmtree(folder, ignore_errors=True)
    return results


def run_all(tasks: Sequence[Callable[[], Any]], stage: str, options: Options) -> list[Any]:
    """Each task's result. The first failure is raised."""
    results = run_array(tasks, stage, options)
    for result in results:
        if isinstance(result, Exception):
            raise result
    return results


def _executor(folder: Path, options: Options) -> submitit.SlurmExecutor:
    assert options.cluster
    if absent := [name for name in ("sbatch", "srun", "squeue") if not shutil.which(name)]:
        remedy = "Run it on a login node of the cluster. For other schedulers, use `bglm run --shard I/N`."
        raise ToolchainError(f"--executor slurm needs {absent[0]}, which is not on the PATH.", remedy=remedy)
    if set(str(folder)) & set("%\\'") or not str(folder).isprintable():
        problem = f"Slurm cannot write logs to {str(folder)!r}: it gives % \\ and ' a meaning of their own."
        raise InputError(problem, remedy="Give --out a folder with a plainer path.")
    with writing_to(folder, OUT_REMEDY):
        folder.mkdir(parents=True)
    cluster, minutes = options.cluster, options.cluster.minutes or DEFAULT_MINUTES
    executor = submitit.SlurmExecutor(
        folder, max_num_timeout=MOST_REQUEUES + 1, max_pickle_size_gb=float("inf")
    )
    executor.update_parameters(
        job_name="bglm",
        time=minutes,
        mem=cluster.memory,
        partition=cluster.partition,
        account=cluster.account,
        cpus_per_task=options.cores or 1,
        signal_delay_s=min(90, 15 * minutes),
        array_parallelism=LARGEST_ARRAY,
        wckey=None,
        additional_parameters={"requeue": True},
        srun_args=[f"--cpus-per-task={options.cores or 1}"],  # srun 22.05 does not inherit it
    )
    return executor


def _submit(
    executor: submitit.SlurmExecutor, tasks: Sequence[Callable[[], Any]], options: Options
) -> list[submitit.Job[Any]]:
    # This command may itself be a Slurm job, whose variables must not pass on. The user's own settings must.
    own = ("SBATCH_", "SLURM_CONF", "SLURM_CLUSTERS", "SLURM_JWT")
    settings = {name: value for name, value in os.environ.items() if name.startswith(own)}
    given = (names for flag, names in _OUTRANKED_BY.items() if getattr(options.cluster, flag))
    for name in chain(_RELIED_ON, *given):
        settings.pop(f"SBATCH_{name}", None)
    try:
        with submitit.helpers.clean_env():
            os.environ.update(settings)
            return executor.submit_array([_Task(task) for task in tasks])
    except FailedJobError as error:
        remedy = "Check --partition, --account, --time, --memory and --cores against `sinfo`."
        raise ToolchainError(f"Slurm refused the jobs: {str(error).strip()}", remedy=remedy) from None


def _arrays(jobs: Sequence[submitit.Job[Any]]) -> list[str]:
    return list(dict.fromkeys(job.job_id.partition("_")[0] for job in jobs))


def _wait(jobs: Sequence[submitit.Job[Any]], stage: str, options: Options) -> None:
    """Until each job has left its result, or has been gone from the queue for a while."""
    pause, last_seen = 0.2, time.monotonic()
    waiting = list(jobs)
    while True:
        # Listing the folder also refreshes a network disk's view of it.
        present = set(jobs[0].paths.folder.iterdir())
        waiting = [job for job in waiting if job.paths.result_pickle not in present]
        options.progress(stage, len(jobs) - len(waiting), len(jobs))
        if not waiting:
            return
        if any(_is_queued(array) for array in _arrays(waiting)):
            last_seen = time.monotonic()
        elif time.monotonic() - last_seen > RESULT_DELAY + pause:
            return
        time.sleep(pause)
        pause = min(LONGEST_PAUSE, 1.15 * pause)


def _is_queued(array: str) -> bool:
    """A controller that does not answer is given the benefit of the doubt."""
    listed = _slurm("squeue", "--noheader", "--all", "--states=all", "--format=%i %T", f"--jobs={array}")
    if listed.returncode:
        return "Invalid job id" not in listed.stderr
    return any(line[:1].isdigit() and line.split()[-1] not in _ENDED for line in listed.stdout.splitlines())


def _slurm(*command: str) -> subprocess.CompletedProcess[str]:
    """Run squeue or scancel on the cluster that sbatch chose, without the filters of the user's variables."""
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("SQUEUE_", "SCANCEL_"))}
    if "SBATCH_CLUSTERS" in environment:
        environment["SLURM_CLUSTERS"] = environment["SBATCH_CLUSTERS"]
    return subprocess.run(command, capture_output=True, text=True, check=False, env=environment)


def _result(job: submitit.Job[Any]) -> Any:
    if job.paths.result_pickle.exists():
        outcome, value = pickle_load(job.paths.result_pickle)
        return value if outcome == "success" else ToolchainError(f"Slurm job {job.job_id} failed:\n{value}")
    log = job.paths.stderr
    lines = log.read_text(errors="replace").splitlines()[-5:] if log.exists() else ["It wrote no log."]
    return ToolchainError(
        "\n".join([f"Slurm job {job.job_id} ended without a result.", *lines]),
        remedy="It was cancelled, ran out of --memory, or cannot see --out. Repeat the command to go on.",
    )
