"""What is said while work goes on: notices of slow, one-off work, and a count of iterations."""

import sys
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager

Say = Callable[[str], None]  # takes news
Progress = Callable[[str, int, int], None]  # takes the stage, the work done and its total, from any thread

_listeners: list[Say] = [lambda text: print(text, file=sys.stderr, flush=True)]


def silent(*_: object) -> None:
    """Takes news or progress that nobody wants."""


def notice(message: str) -> None:
    """Say that something slow has begun: by default, on standard error."""
    _listeners[-1](f"{message} ...")


@contextmanager
def notices_to(listener: Say) -> Iterator[None]:
    """Send the notices of every thread to a function instead."""
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.remove(listener)


class IterationCounter:
    """Calls `report` from one thread at a time, with a count that never falls."""

    def __init__(self, report: Progress, total: int) -> None:
        self._report = report
        self._total = total
        self._done: dict[Hashable, int] = {}
        self._lock = threading.Lock()
        report("sampling", 0, total)

    def reach(self, segment: Hashable, length: int, iteration: int) -> None:
        """Record that a segment of `length` iterations has got this far."""
        with self._lock:
            self._done[segment] = min(iteration, length)
            self._report("sampling", sum(self._done.values()), self._total)
