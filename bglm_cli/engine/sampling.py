"""Run chains of NUTS over the cores. The draws depend on the settings alone, never on the resources."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from bglm_cli.arrays import Array
from bglm_cli.engine import checkpoints
from bglm_cli.engine.build import executable, is_threaded
from bglm_cli.engine.chains import Chains, empty_chains, segment_views
from bglm_cli.engine.folders import SCRATCH_REMEDY, scratch_folder, writing_to
from bglm_cli.engine.processes import Workshop, workshop
from bglm_cli.engine.progress import Tally
from bglm_cli.engine.segments import DATA_FILE, Segment, iterations, run_segment
from bglm_cli.engine.settings import Resources, Settings
from bglm_cli.engine.stan_json import stan_json

__all__ = ["Chains", "ChainsPending", "Resources", "Settings", "extend", "sample"]


class ChainsPending(Exception):
    """The chains in `Resources.only_chains` are in the checkpoints. A call without it gathers them all."""


def sample(
    code: str,
    data: Mapping[str, Any],
    starts: Array,  # chains x D
    settings: Settings,
    resources: Resources | None = None,
) -> Chains:
    starts = np.asarray(starts, dtype=np.float64)
    chains = empty_chains(settings.chains, settings.draws, starts.shape[1])
    chains.step_sizes[:] = settings.step_size
    _fill(code, data, chains, 0, starts, settings, resources or Resources())
    return chains


def extend(
    code: str,
    data: Mapping[str, Any],
    chains: Chains,
    settings: Settings,
    more: int,
    resources: Resources | None = None,
) -> Chains:
    """The old draws and `more` after them. From a whole number of segments it equals one longer run."""
    count, draws, size = chains.z.shape
    longer = empty_chains(count, draws + more, size)
    for chain in range(count):
        old = segment_views(chains, chain, slice(draws))
        for name, view in segment_views(longer, chain, slice(draws)).items():
            view[...] = old[name]
    _fill(code, data, longer, draws, longer.z[:, draws - 1], settings, resources or Resources())
    return longer


@dataclass(frozen=True)
class _Job:
    """What the chains of one call share."""

    program: Path
    problem: str  # a digest of the program and its data
    shop: Workshop
    settings: Settings
    threads: int  # within each chain
    checkpoints: Path | None
    tally: Tally | None
    chains: Chains


def _fill(
    code: str,
    data: Mapping[str, Any],
    chains: Chains,
    first: int,
    starts: Array,
    settings: Settings,
    resources: Resources,
) -> None:
    count, draws, _ = chains.z.shape
    chosen = range(count) if resources.only_chains is None else resources.only_chains
    program = executable(code)
    text = stan_json(data)
    problem = program.name + hashlib.sha256(text).hexdigest() if resources.checkpoints else ""
    threads = max(1, resources.cores // len(chosen)) if is_threaded(code) else 1
    tally = Tally(resources.progress, settings, len(chosen), first, draws) if resources.progress else None
    scratch = scratch_folder()
    with writing_to(scratch, SCRATCH_REMEDY), workshop(scratch) as shop:
        (shop.folder / DATA_FILE).write_bytes(text)
        del text
        job = _Job(program, problem, shop, settings, threads, resources.checkpoints, tally, chains)
        _run_all([partial(_run_chain, job, chain, first, starts[chain]) for chain in chosen], shop, resources)
    if resources.only_chains is not None:
        raise ChainsPending


def _run_all(tasks: Sequence[Callable[[], None]], shop: Workshop, resources: Resources) -> None:
    """The first failure, or an interrupt, stops every chain: there is no answer from the survivors."""
    with ThreadPoolExecutor(resources.cores) as pool:
        try:
            running = [pool.submit(task) for task in tasks]
            if resources.meanwhile:
                resources.meanwhile()
            for finished in as_completed(running):
                finished.result()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            shop.stop()


def _run_chain(job: _Job, chain: int, first: int, start: Array) -> None:
    chains, settings = job.chains, job.settings
    total = chains.z.shape[1]
    for begin in range(first, total, settings.segment_draws):
        end = min(total, begin + settings.segment_draws)
        segment = Segment(
            chain, begin, end - begin, start, chains.step_sizes[chain], chains.inverse_metrics[chain].copy()
        )
        _obtain(job, segment, segment_views(chains, chain, slice(begin, end)))
        start = chains.z[chain, end - 1]


def _obtain(job: _Job, segment: Segment, into: Mapping[str, Array]) -> None:
    length = iterations(job.settings, segment.first, segment.draws)
    reach = partial(job.tally.reach, segment.chain, segment.first, length) if job.tally else None
    saved = job.checkpoints and checkpoints.checkpoint_path(
        job.checkpoints, job.problem, job.settings, segment
    )
    if not (saved and checkpoints.restore(saved, into)):
        run_segment(job.program, job.shop, job.settings, segment, job.threads, into, reach)
        if saved:
            checkpoints.save(saved, into)
    if reach:
        reach(length)
