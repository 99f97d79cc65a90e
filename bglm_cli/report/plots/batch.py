"""Painting many figures on several cores. matplotlib holds the interpreter, so the helpers are processes."""

import multiprocessing
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from importlib import import_module
from multiprocessing.connection import Connection
from threading import Thread

from bglm_cli.engine.stages import Stage, stage
from bglm_cli.report.finding import Figure

MOST_PAINTERS = 8
_loading: list[Thread] = []


def preload() -> None:
    """Start to load matplotlib, for a caller that is about to wait for the sampler."""
    if not _loading:
        _loading.append(Thread(target=import_module, args=(f"{__package__}.painting",)))
        _loading[0].start()


def paint_all(
    figures: Sequence[Figure], formats: Sequence[str] = ("png",), cores: int = 1
) -> Iterator[tuple[Figure, dict[str, bytes]]]:
    """Each figure with its files' bytes by suffix, in no fixed order."""
    if figures:
        with stage("Drawing plots") as drawing:
            yield from _painted(figures, formats, cores, drawing)


def _painted(
    figures: Sequence[Figure], formats: Sequence[str], cores: int, drawing: Stage
) -> Iterator[tuple[Figure, dict[str, bytes]]]:
    for thread in _loading:
        thread.join()
    from bglm_cli.report.plots.painting import paint

    # Only a fork starts with matplotlib loaded, and only Linux forks safely. A pool's worker may not fork.
    may_fork = sys.platform == "linux" and not multiprocessing.current_process().daemon
    painters = min(cores, len(figures), MOST_PAINTERS) if may_fork else 1
    own, *others = (figures[start::painters] for start in range(painters))
    with ExitStack() as stack:
        pipes = [_fork_painter(share, formats, stack) for share in others]
        for done, figure in enumerate(own):  # the helpers keep about the same pace
            drawing.reach(done, len(own))
            yield figure, paint(figure, formats)
        for share, pipe in zip(others, pipes, strict=True):
            try:
                painted = pipe.recv()
            except (EOFError, OSError):  # the helper failed: its error, if it recurs, is raised here
                painted = (paint(figure, formats) for figure in share)
            yield from zip(share, painted, strict=True)


def _fork_painter(figures: Sequence[Figure], formats: Sequence[str], stack: ExitStack) -> Connection:
    from bglm_cli.report.plots.painting import paint

    context = multiprocessing.get_context("fork")
    reader, writer = context.Pipe(duplex=False)

    def work() -> None:
        reader.close()  # so that sending fails, and the helper ends, if the parent was killed
        with suppress(BaseException):
            writer.send([paint(figure, formats) for figure in figures])

    helper = context.Process(target=work)
    with writer, warnings.catch_warnings():
        # Forking warns of idle library threads, which painting never uses
        warnings.simplefilter("ignore", DeprecationWarning)
        helper.start()
    stack.enter_context(reader)
    stack.callback(helper.join)
    stack.callback(helper.kill)
    return reader
