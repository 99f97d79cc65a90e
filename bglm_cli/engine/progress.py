"""One count of iterations over all chains."""

import threading
from collections.abc import Callable

from bglm_cli.engine.segments import iterations
from bglm_cli.engine.settings import Settings


class Tally:
    """Calls `report` from one thread at a time, with a count that never falls."""

    def __init__(
        self, report: Callable[[str, int, int], None], settings: Settings, chains: int, first: int, draws: int
    ) -> None:
        self._report = report
        self._total = chains * iterations(settings, first, draws - first)
        self._done: dict[tuple[int, int], int] = {}
        self._lock = threading.Lock()
        report("sampling", 0, self._total)

    def reach(self, chain: int, first: int, most: int, iteration: int) -> None:
        """The chain's segment that begins at draw `first` has run `iteration` of its `most` iterations."""
        with self._lock:
            self._done[chain, first] = min(iteration, most)
            self._report("sampling", sum(self._done.values()), self._total)
