"""Run chains of NUTS over the cores. The draws depend on the settings alone, never on the resources."""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from bglm_cli.arrays import Array
from bglm_cli.engine.build import executable, is_threaded
from bglm_cli.engine.chains import Chains, empty_chains, keep_draws, segment_views
from bglm_cli.engine.folders import SCRATCH_REMEDY, scratch_folder, writing_to
from bglm_cli.engine.notices import IterationCounter, silent
from bglm_cli.engine.processes import ProcessGroup, process_group
from bglm_cli.engine.segments import (
    DATA_FILE,
    Segment,
    checkpoint_path,
    iterations,
    restore_checkpoint,
    run_segment,
    save_checkpoint,
)
from bglm_cli.engine.settings import Resources, Settings
from bglm_cli.engine.stan_files import stan_json

__all__ = ["Chains", "Resources", "Settings", "extend", "lengthen", "sample"]
Keep = Callable[[int, int, Mapping[str, Array]], None]  # takes the chain, the draws before, and a segment's
SegmentRunner = Callable[..., None]  # takes the arguments of `run_segment`; must be picklable


@dataclass(frozen=True)
class SamplingJob:
    """What the chains of one call share."""

    code: str
    program: Path  # its executable, on this machine
    data: bytes  # JSON
    settings: Settings
    checkpoints: Path | None
    runner: SegmentRunner | None  # None for `run_segment`

    @cached_property
    def problem(self) -> str:
        """Stands for the program and its data in the names of checkpoints."""
        return self.program.name + hashlib.sha256(self.data).hexdigest()

    def checkpoint(self, segment: Segment) -> Path | None:
        """Where this segment is kept, if checkpoints are."""
        return self.checkpoints and checkpoint_path(self.checkpoints, self.problem, self.settings, segment)

    def restore(self, segment: Segment, into: Mapping[str, Array]) -> bool:
        """Fill the views from the segment's checkpoint. False if there is no sound one."""
        return (saved := self.checkpoint(segment)) is not None and restore_checkpoint(saved, into)


def sample(
    code: str,
    data: Mapping[str, Any],
    starts: Array,  # chains x D
    settings: Settings,
    resources: Resources | None = None,
    runner: SegmentRunner | None = None,
) -> Chains:
    """Sample in checkpointed segments. By default the program's one parameter is the vector `z`."""
    starts = np.asarray(starts, dtype=np.float64)
    size = starts.shape[1]
    length = settings.draws * settings.stride
    stretches = [
        Segment(chain, 0, length, starts[chain], settings.step_size, np.ones(size))
        for chain in range(settings.chains)
    ]
    chains = empty_chains(settings.chains, settings.draws, size)
    _fill(chains, stretches, code, data, settings, resources or Resources(), runner)
    return chains


def extend(
    code: str,
    data: Mapping[str, Any],
    chains: Chains,
    settings: Settings,
    more: int,
    resources: Resources | None = None,
    runner: SegmentRunner | None = None,
) -> Chains:
    """The old draws and `more` after them. From a whole number of segments it equals one longer run."""
    longer = replace(settings, draws=chains.z.shape[1] + more)
    return _continue(code, data, chains, settings.stride, longer, resources or Resources(), runner)


def lengthen(
    code: str,
    data: Mapping[str, Any],
    chains: Chains,
    settings: Settings,
    factor: int,
    resources: Resources | None = None,
    runner: SegmentRunner | None = None,
) -> tuple[Chains, Settings]:
    """As many draws, from the same chains run on to `factor` times their length; and their settings."""
    longer = replace(settings, thin=settings.thin * factor, stride=settings.stride * factor)
    return _continue(code, data, chains, settings.stride, longer, resources or Resources(), runner), longer


def _continue(
    code: str,
    data: Mapping[str, Any],
    old: Chains,
    old_stride: int,
    settings: Settings,
    resources: Resources,
    runner: SegmentRunner | None,
) -> Chains:
    count, draws, size = old.z.shape
    chains, done = empty_chains(count, settings.draws, size), draws * old_stride
    stretches = []
    for chain in range(count):
        before = segment_views(old, chain, slice(None))
        keep_draws(chains, settings.stride // old_stride, chain, 0, before)
        stretches.append(Segment.following(chain, done, settings.draws * settings.stride - done, before))
    _fill(chains, stretches, code, data, settings, resources, runner)
    return chains


def _fill(
    chains: Chains,
    stretches: Sequence[Segment],
    code: str,
    data: Mapping[str, Any],
    settings: Settings,
    resources: Resources,
    runner: SegmentRunner | None,
) -> None:
    in_stan = replace(settings, thin=settings.thin // settings.stride, stride=1)
    job = SamplingJob(code, executable(code), stan_json(data), in_stan, resources.checkpoints, runner)
    if resources.spread and job.checkpoints:
        elsewhere = replace(job, checkpoints=job.checkpoints.absolute())
        if tasks := [partial(_save_chain, elsewhere, one) for one in stretches if not _is_saved(job, one)]:
            resources.spread(tasks)
    _run(job, stretches, partial(keep_draws, chains, settings.stride), resources)


def _save_chain(job: SamplingJob, stretch: Segment) -> None:
    """Run one chain, perhaps on another node, for the sake of its checkpoints."""
    _run(replace(job, program=executable(job.code)), [stretch], silent, Resources())


def _run(job: SamplingJob, stretches: Sequence[Segment], keep: Keep, resources: Resources) -> None:
    threads = max(1, resources.cores // len(stretches)) if is_threaded(job.code) else 1
    total = sum(iterations(job.settings, stretch) for stretch in stretches)
    counter = IterationCounter(resources.progress, total) if resources.progress else None
    scratch = scratch_folder(for_cmdstanpy=job.runner is not None)
    with writing_to(scratch, SCRATCH_REMEDY), process_group(scratch) as group:
        (group.folder / DATA_FILE).write_bytes(job.data)
        tasks = [partial(_run_chain, job, stretch, keep, group, threads, counter) for stretch in stretches]
        _run_together(tasks, group, resources)


def _run_together(tasks: Sequence[Callable[[], None]], group: ProcessGroup, resources: Resources) -> None:
    """The first failure, or an interrupt, stops every chain: there is no answer from the survivors."""
    with ThreadPoolExecutor(resources.cores) as pool:
        try:
            running = [pool.submit(task) for task in tasks]
            for finished in as_completed(running):
                finished.result()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            group.stop()


def _run_chain(
    job: SamplingJob,
    stretch: Segment,
    keep: Keep,
    group: ProcessGroup,
    threads: int,
    counter: IterationCounter | None,
) -> None:
    for segment, into in _segments(stretch, job.settings.segment_draws):
        length = iterations(job.settings, segment)
        reach = partial(counter.reach, (segment.chain, segment.first), length) if counter else None
        if not job.restore(segment, into):
            (job.runner or run_segment)(job.program, group, job.settings, segment, threads, into, reach)
            if saved := job.checkpoint(segment):
                save_checkpoint(saved, into)
        keep(segment.chain, segment.first, into)
        if reach:
            reach(length)


def _is_saved(job: SamplingJob, stretch: Segment) -> bool:
    return all(job.restore(segment, into) for segment, into in _segments(stretch, job.settings.segment_draws))


def _segments(stretch: Segment, length: int) -> Iterator[tuple[Segment, Mapping[str, Array]]]:
    """Each starts where the last ended, so its views must be filled before the next is asked for."""
    rest = stretch
    while rest.draws > 0:
        segment = replace(rest, draws=min(length - rest.first % length, rest.draws))
        into = segment_views(empty_chains(1, segment.draws, len(segment.start)), 0, slice(None))
        yield segment, into
        end = segment.first + segment.draws
        rest = Segment.following(segment.chain, end, rest.draws - segment.draws, into)
