"""Where work is done: here, or as a Slurm array whose jobs give the same numbers."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from bglm_cli.engine.settings import Resources
from bglm_cli.workflow.job import Item, Job, Result


def sampling_resources(job: Job, checkpoints: Path) -> Resources:
    """On a cluster the array's jobs fill the checkpoints, and the ordinary local call gathers them."""
    spread = partial(_on_cluster, job, "Chains") if job.options.cluster else None
    return replace(job.resources(), checkpoints=checkpoints, spread=spread)


def map_items(
    job: Job, work: Callable[[Job, Item], Result], items: Sequence[Item], stage: str
) -> list[Result]:
    if not job.options.cluster:
        return [work(job, item) for item in items]
    job.fit  # noqa: B018 (the array's jobs only read it)
    return _on_cluster(job, stage, [partial(work, for_worker(job), item) for item in items])


def for_worker(job: Job) -> Job:
    """The job as another node opens it: with nothing loaded, and the cores that it is granted there."""
    return replace(job, options=replace(job.options, cluster=None, cores=None))


def _on_cluster(job: Job, stage: str, tasks: Sequence[Callable[[], Any]]) -> list[Any]:
    from bglm_cli.workflow.slurm import run_array

    results = run_array(tasks, stage, job.options)
    for result in results:
        if isinstance(result, Exception):
            raise result
    return results
