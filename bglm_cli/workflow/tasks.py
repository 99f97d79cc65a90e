"""Many fits in one command: numbered tasks, done on this machine's cores, as a Slurm array or in shards.

A task's result depends on its number alone, so it is the same wherever and whenever it is computed. Each is
saved as it finishes. A killed run therefore goes on where it stopped, and a longer series reuses a shorter.
Run as a script, this module is a worker process.
"""

import hashlib
import json
import os
import pickle
import resource
import shutil
import sys
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from bglm_cli.engine.cores import available_memory
from bglm_cli.engine.folders import scratch_folder
from bglm_cli.engine.notices import Progress, silent
from bglm_cli.engine.processes import ProcessGroup, process_group
from bglm_cli.model.model import Model
from bglm_cli.posterior.fit import Fit, Refit
from bglm_cli.posterior.record import fit_arrays, fit_record, open_fit
from bglm_cli.spec.schema import SamplerSpec
from bglm_cli.store.journal import Journal
from bglm_cli.version import __version__
from bglm_cli.workflow.fitted import Runner
from bglm_cli.workflow.options import ShardEnded

T = TypeVar("T")
_WORKERS_AFTER = 0.5  # seconds: a worker takes about that long to start, so shorter work does without
_FINISHED = b"a task has finished\n"


@dataclass(frozen=True)
class Tasks:
    """One series. `work` takes a number and a runner, must be picklable, and returns what a `Journal` holds.

    It takes its seeds from the number. An error that it raises ends the command, so a failure that is to be
    counted must be returned.
    """

    identity: Any  # JSON for all that decides the results, but not how many there are
    numbers: Sequence[int]  # one that is repeated is done once, and read again
    work: Callable[[int, Runner], Any]
    cores_each: int = 1  # that one task can keep busy
    per_job: int = 1  # tasks in one job of a Slurm array


@dataclass(frozen=True)
class _Queue:
    """The tasks that are left, each as the index of its series and its number."""

    series: Sequence[Tasks]
    folders: Sequence[Path]
    pending: Sequence[tuple[int, int]]
    cores: int  # for each task
    is_kept: bool  # after the command, so that a long task's checkpoints are worth writing

    def work(self, places: Iterable[int], finished: Callable[[], None], progress: Progress = silent) -> None:
        journals = [Journal(folder) for folder in self.folders]
        for index, number in map(self.pending.__getitem__, places):
            checkpoints = self.folders[index] / f"checkpoints-{number}"
            runner = Runner(self.cores, progress=progress, checkpoints=checkpoints if self.is_kept else None)
            journals[index].add(number, self.series[index].work(number, runner))
            shutil.rmtree(checkpoints, ignore_errors=True)
            finished()

    def claims(self, counter: Path) -> Iterator[int]:
        """Places that no other process gets: the kernel appends each byte at an offset of its own."""
        with counter.open("ab", buffering=0) as file:
            while file.write(b".") and file.tell() <= len(self.pending):
                yield file.tell() - 1


def run_tasks(runner: Runner, stage: str, *series: Tasks) -> list[Iterator[Any]]:
    """Do what is not yet done, and give each series' results in order. They are read as they are taken.

    Under `runner.shard`, do that part alone and raise `ShardEnded`.
    """
    home = runner.journals or Path(tempfile.mkdtemp(prefix="bglm-", dir=scratch_folder()))
    journals = [Journal(home.absolute() / _digest(each.identity)) for each in series]
    owner = threading.Event()  # any object that the readers can keep alive
    if not runner.journals:
        weakref.finalize(owner, shutil.rmtree, home, ignore_errors=True)
    wanted = [(index, number) for index, each in enumerate(series) for number in dict.fromkeys(each.numbers)]
    wanted = wanted[runner.shard[0] - 1 :: runner.shard[1]] if runner.shard else wanted

    def left(cores: int) -> _Queue:
        done = [journal.places() for journal in journals]
        pending = [(index, number) for index, number in wanted if number not in done[index]]
        return _Queue(series, [each.folder for each in journals], pending, cores, bool(runner.journals))

    queue = left(runner.spread_cores if runner.spread else runner.cores)
    if len(wanted) > max(len(queue.pending), 1):
        runner.say(f"{stage}: {len(wanted) - len(queue.pending):,} of {len(wanted):,} are already saved.")
    if queue.pending and runner.spread:
        size = min(each.per_job for each in series)
        parts = (
            range(len(queue.pending))[first : first + size] for first in range(0, len(queue.pending), size)
        )
        runner.spread([partial(_work_on_node, _part(queue, places)) for places in parts], stage)
    elif queue.pending:
        _work_here(queue, runner, stage, len(wanted))
    if queue.pending:  # what a worker died on is done again here, where its error can be told
        rest = left(runner.cores)
        rest.work(range(len(rest.pending)), silent)
    if runner.shard:
        raise ShardEnded

    def read(journal: Journal, numbers: Sequence[int], _owner: object) -> Iterator[Any]:
        yield from journal.read(numbers)

    return [read(journal, each.numbers, owner) for journal, each in zip(journals, series, strict=True)]


def in_every_shard(steps: Iterable[Callable[[], T]]) -> list[T]:
    """Each step's result. A shard does its part of every step before it ends."""
    results, steps = [], list(steps)
    for step in steps:
        with suppress(ShardEnded):
            results.append(step())
    if len(results) < len(steps):
        raise ShardEnded
    return results


def fit_identity(fit: Fit) -> Any:
    """What tells a fit from any other: its settings, and draws that its model, data and seed decide."""
    first = fit.state.take(slice(4))
    return [
        fit.sampler.model_dump(),
        hashlib.sha256(np.hstack([first.values, first.effects]).tobytes()).hexdigest(),
    ]


def kept_refit(runner: Runner, fit: Fit, stage: str) -> Refit:
    """As `runner.refit`, with each refit a task of its own, so that it is sampled only once."""
    if not runner.journals:
        return runner.refit(fit.sampler, stage)

    def refit(model: Model, stream: int) -> Fit:
        planes = [(sorted(each.weights.items()), each.value) for each in model.constraints]
        identity = [fit_identity(fit), model.signature(), planes]
        work = partial(_sample_variant, fit.sampler, model, stage)
        ((arrays, record),) = run_tasks(runner, stage, Tasks(identity, [stream], work, fit.sampler.chains))[0]
        return open_fit(model, arrays, record)

    return refit


def _sample_variant(sampler: SamplerSpec, model: Model, stage: str, stream: int, runner: Runner) -> Any:
    variant = runner.refit(sampler, stage)(model, stream)
    return fit_arrays(variant), fit_record(variant)


def _digest(identity: Any) -> str:
    text = json.dumps([__version__, identity], sort_keys=True, default=lambda array: array.tolist())
    return hashlib.sha256(text.encode()).hexdigest()[:20]


def _part(queue: _Queue, places: Iterable[int], cores: int | None = None) -> _Queue:
    pending = [queue.pending[place] for place in places]
    return _Queue(queue.series, queue.folders, pending, cores or queue.cores, queue.is_kept)


def _work_on_node(queue: _Queue) -> None:
    """A job that was requeued leaves out what it has finished."""
    done = [Journal(folder).places() for folder in queue.folders]
    places = [place for place, (index, number) in enumerate(queue.pending) if number not in done[index]]
    if places:
        _work_here(_part(queue, places), Runner(queue.cores), "", len(places))


def _work_here(queue: _Queue, runner: Runner, stage: str, total: int) -> None:
    """This process works too, and each process takes the next task when it is free."""
    cores_each = max(each.cores_each for each in queue.series)
    own_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    processes = max(
        1, min(runner.cores // cores_each, len(queue.pending), available_memory() // (2 * own_bytes))
    )
    queue = _part(queue, range(len(queue.pending)), runner.cores // processes)
    counted, is_over = count(total - len(queue.pending)), threading.Event()
    # One long task at a time shows its own progress.
    outer, inner = (silent, runner.progress) if processes == 1 < cores_each else (runner.progress, silent)

    def finished() -> None:
        outer(stage, next(counted), total)

    finished()
    with process_group(scratch_folder()) as group:
        if processes > 1:
            import cloudpickle

            (group.folder / "queue").write_bytes(cloudpickle.dumps(queue))
        start = partial(_run_worker, group, is_over, finished)
        workers = [threading.Thread(target=start, daemon=True) for _ in range(processes - 1)]
        for worker in workers:
            worker.start()
        try:
            queue.work(queue.claims(group.folder / "claims"), finished, inner)
        finally:
            is_over.set()
        for worker in workers:
            worker.join()


def _run_worker(group: ProcessGroup, is_over: threading.Event, finished: Callable[[], None]) -> None:
    if not is_over.wait(_WORKERS_AFTER):
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
        command = [sys.executable, "-Pm", __name__, str(group.folder)]
        group.run(command, Path.cwd(), environment, lambda line: finished() if line == _FINISHED else None)


def _serve(folder: Path) -> None:
    from threadpoolctl import threadpool_limits

    queue = pickle.loads((folder / "queue").read_bytes())  # written just now, in a folder that is private
    with threadpool_limits(1):
        queue.work(queue.claims(folder / "claims"), partial(os.write, 1, _FINISHED))


if __name__ == "__main__":
    _serve(Path(sys.argv[1]))
