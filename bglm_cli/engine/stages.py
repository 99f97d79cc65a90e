"""What the process is doing just now, and a ticker that shows it, so that no stage is silent.

Work only names itself with `stage` or counts with `progress`, which costs next to nothing and prints nothing.
Whoever owns the screen runs `ticking`.
"""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

TICK_SECONDS = 0.2
_LEAST_TIMED = 1.0  # seconds of counting, before the time left is estimated


@dataclass(eq=False)
class Stage:
    """A named piece of work. Its time left can be estimated once it has counted some of its total."""

    name: str
    done: int = 0
    total: int = 0
    started: float = field(default_factory=time.monotonic)
    resumed: int = 0  # what was done already at the start

    def reach(self, done: int, total: int) -> None:
        """Record that this much of the work is done."""
        self.done, self.total = done, total

    def describe(self, now: float) -> str:
        """As in "sampling: 40%, about 12 s left", or "Compiling: 5 s so far"."""
        spent, gained = now - self.started, self.done - self.resumed
        share = f"{100 * self.done // self.total}%, " if self.total else ""
        if gained > 0 and self.done < self.total and spent >= _LEAST_TIMED:
            return f"{self.name}: {share}about {_duration(spent * (self.total - self.done) / gained)} left"
        return f"{self.name}: {share}{_duration(spent)} so far"


@dataclass
class _Work:
    named: list[Stage]  # those under way, outermost first
    counted: tuple[Stage, Stage] | None = None  # the latest count, and the stage in which it was made


_WORK = _Work([Stage("Working")])


@contextmanager
def stage(name: str) -> Iterator[Stage]:
    """Name the work of a block, or of a function that it decorates."""
    own = Stage(name)
    _WORK.named.append(own)
    try:
        yield own
    finally:
        _WORK.named.remove(own)


def progress(name: str, done: int, total: int) -> None:
    """Count work that any thread may report. Until it is done, it hides the stages within it."""
    own = _WORK.counted[0] if _WORK.counted else None
    if not own or (own.name, own.total) != (name, total) or done < own.done:
        own = Stage(name)
    if time.monotonic() - own.started < TICK_SECONDS:  # this much came from checkpoints, or as good as
        own.resumed = done
    own.reach(done, total)
    _WORK.counted = (own, _WORK.named[-1]) if done < total else None


def current_stage() -> Stage:
    """The one to show. A count that was given up ends with the stage around it."""
    counted = _WORK.counted
    return counted[0] if counted and counted[1] in _WORK.named else _WORK.named[-1]


@contextmanager
def ticking(show: Callable[[Stage], None]) -> Iterator[None]:
    """Call `show` several times a second, from a thread of its own, until the block ends."""
    is_over = threading.Event()

    def tick() -> None:
        while not is_over.wait(TICK_SECONDS):
            show(current_stage())

    ticker = threading.Thread(target=tick, daemon=True)
    with stage("Working"):
        ticker.start()
        try:
            yield
        finally:
            is_over.set()
            ticker.join()


def _duration(seconds: float) -> str:
    if seconds < 100:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
