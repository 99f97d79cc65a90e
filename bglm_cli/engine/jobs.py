"""Walk one chain segment by segment, taking each from its checkpoint or else sampling it."""

import hashlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

from bglm_cli.arrays import Array
from bglm_cli.engine.chains import empty_chains, segment_views
from bglm_cli.engine.checkpoints import checkpoint_path, restore, save
from bglm_cli.engine.processes import Workshop
from bglm_cli.engine.progress import Tally
from bglm_cli.engine.segments import Segment, iterations, run_segment
from bglm_cli.engine.settings import Settings

Room = Callable[[int, slice], Mapping[str, Array]]  # chain, draws -> the views to fill


@dataclass(frozen=True)
class Job:
    """What the chains of one call share."""

    program: Path
    threaded: bool
    data: bytes  # JSON
    settings: Settings
    checkpoints: Path | None

    @cached_property
    def problem(self) -> str:
        return self.program.name + hashlib.sha256(self.data).hexdigest()

    def checkpoint(self, segment: Segment) -> Path | None:
        return self.checkpoints and checkpoint_path(self.checkpoints, self.problem, self.settings, segment)


def run_chain(
    job: Job, stretch: Segment, room: Room, shop: Workshop, threads: int, tally: Tally | None
) -> None:
    for segment, into in _segments(stretch, job.settings.segment_draws, room):
        length = iterations(job.settings, segment)
        reach = partial(tally.reach, (segment.chain, segment.first), length) if tally else None
        saved = job.checkpoint(segment)
        if not (saved and restore(saved, into)):
            run_segment(job.program, shop, job.settings, segment, threads, into, reach)
            if saved:
                save(saved, into)
        if reach:
            reach(length)


def is_saved(job: Job, stretch: Segment) -> bool:
    for segment, into in _segments(stretch, job.settings.segment_draws, spare_room(stretch)):
        saved = job.checkpoint(segment)
        if not (saved and restore(saved, into)):
            return False
    return True


def spare_room(stretch: Segment) -> Room:
    """For draws that nobody here will read: it holds one segment at a time."""

    def room(_: int, rows: slice) -> Mapping[str, Array]:
        return segment_views(empty_chains(1, rows.stop - rows.start, len(stretch.start)), 0, slice(None))

    return room


def _segments(stretch: Segment, length: int, room: Room) -> Iterator[tuple[Segment, Mapping[str, Array]]]:
    """Each starts where the last ended, so its views must be filled before the next is asked for."""
    rest = stretch
    while rest.draws > 0:
        segment = replace(rest, draws=min(length, rest.draws))
        end = segment.first + segment.draws
        into = room(segment.chain, slice(segment.first, end))
        yield segment, into
        rest = Segment.following(segment.chain, end, rest.draws - segment.draws, into)
