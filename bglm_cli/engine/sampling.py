"""Run chains of NUTS over the cores. The draws depend on the settings alone, never on the resources."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from bglm_cli.arrays import Array
from bglm_cli.engine.build import executable, is_threaded
from bglm_cli.engine.chains import Chains, empty_chains, segment_views
from bglm_cli.engine.cores import available_cores
from bglm_cli.engine.folders import SCRATCH_REMEDY, scratch_folder, writing_to
from bglm_cli.engine.jobs import Job, Room, is_saved, run_chain, spare_room
from bglm_cli.engine.processes import Workshop, workshop
from bglm_cli.engine.progress import Tally
from bglm_cli.engine.segments import DATA_FILE, Segment, iterations
from bglm_cli.engine.settings import Resources, Settings
from bglm_cli.engine.stan_json import stan_json

__all__ = ["Chains", "Resources", "Settings", "extend", "sample"]


def sample(
    code: str,
    data: Mapping[str, Any],
    starts: Array,  # chains x D
    settings: Settings,
    resources: Resources | None = None,
) -> Chains:
    starts = np.asarray(starts, dtype=np.float64)
    size = starts.shape[1]
    stretches = [
        Segment(chain, 0, settings.draws, starts[chain], settings.step_size, np.ones(size))
        for chain in range(settings.chains)
    ]
    chains = empty_chains(settings.chains, settings.draws, size)
    _fill(chains, stretches, code, data, settings, resources or Resources())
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
    stretches = []
    for chain in range(count):
        old = segment_views(chains, chain, slice(draws))
        for name, view in segment_views(longer, chain, slice(draws)).items():
            view[...] = old[name]
        stretches.append(Segment.following(chain, draws, more, old))
    _fill(longer, stretches, code, data, settings, resources or Resources())
    return longer


def _fill(
    chains: Chains,
    stretches: Sequence[Segment],
    code: str,
    data: Mapping[str, Any],
    settings: Settings,
    resources: Resources,
) -> None:
    job = Job(executable(code), is_threaded(code), stan_json(data), settings, resources.checkpoints)
    if resources.spread and job.checkpoints:
        unfinished = [stretch for stretch in stretches if not is_saved(job, stretch)]
        if unfinished:
            folder = job.checkpoints.absolute()
            resources.spread(
                [partial(_save_chain, code, job.data, settings, one, folder) for one in unfinished]
            )
    _run(job, stretches, partial(segment_views, chains), resources)


def _save_chain(code: str, data: bytes, settings: Settings, stretch: Segment, checkpoints: Path) -> None:
    """Run one chain, perhaps on another node, for the sake of its checkpoints."""
    job = Job(executable(code), is_threaded(code), data, settings, checkpoints)
    _run(job, [stretch], spare_room(stretch), Resources(available_cores()))


def _run(job: Job, stretches: Sequence[Segment], room: Room, resources: Resources) -> None:
    threads = max(1, resources.cores // len(stretches)) if job.threaded else 1
    total = sum(iterations(job.settings, stretch) for stretch in stretches)
    tally = Tally(resources.progress, total) if resources.progress else None
    scratch = scratch_folder()
    with writing_to(scratch, SCRATCH_REMEDY), workshop(scratch) as shop:
        (shop.folder / DATA_FILE).write_bytes(job.data)
        tasks = [partial(run_chain, job, stretch, room, shop, threads, tally) for stretch in stretches]
        _run_together(tasks, shop, resources)


def _run_together(tasks: Sequence[Callable[[], None]], shop: Workshop, resources: Resources) -> None:
    """The first failure, or an interrupt, stops every chain: there is no answer from the survivors."""
    with ThreadPoolExecutor(resources.cores) as pool:
        try:
            running = [pool.submit(task) for task in tasks]
            for finished in as_completed(running):
                finished.result()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            shop.stop()
