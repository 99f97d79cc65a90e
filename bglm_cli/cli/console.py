"""Results on standard output. Messages on standard error, with progress as a bar or as lines in a log."""

import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, TextIO

import click

from bglm_cli.engine.notices import notices_to
from bglm_cli.engine.stages import Stage, ticking
from bglm_cli.errors import ToolchainError

if TYPE_CHECKING:
    from bglm_cli.report.finding import Finding

_BEFORE_BAR = 0.6  # seconds of silence
_BEFORE_LINE, _BETWEEN_LINES = 1.5, (5, 300)  # in a log: for a stage's first line, and for its later ones
_BAR_CELLS = 20
_COLOURS = {"Error": "red", "Check failed": "red", "Warning": "yellow"}


class _Display:
    """One line that is redrawn on a terminal. In a log, lines that grow sparser as the command goes on."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.started = self.last_line = time.monotonic()
        self.named: set[str] = set()
        self.is_drawn = False

    def show(self, stage: Stage) -> None:
        with self.lock:
            now = time.monotonic()
            least, most = _BETWEEN_LINES
            gap = (
                min(max((now - self.started) / 4, least), most) if stage.name in self.named else _BEFORE_LINE
            )
            if sys.stderr.isatty() and os.environ.get("TERM") != "dumb":
                if now - self.last_line > _BEFORE_BAR:
                    self._draw(stage, now)
            elif now - self.last_line > gap:
                self.named.add(stage.name)
                say(stage.describe(now))

    def _draw(self, stage: Stage, now: float) -> None:
        line = _escaped(stage.describe(now))
        if stage.total:
            line = f"[{'#' * (_BAR_CELLS * stage.done // stage.total):{_BAR_CELLS}}] {line}"
        with suppress(OSError):
            width = os.get_terminal_size(sys.stderr.fileno()).columns or 80  # a line that wraps is not wiped
            print(f"\r{line[: width - 1]}\x1b[K", end="", file=sys.stderr, flush=True)
            self.is_drawn = True

    @contextmanager
    def cleared(self) -> Iterator[None]:
        with self.lock:
            if self.is_drawn:
                with suppress(OSError):
                    print("\r\x1b[K", end="", file=sys.stderr, flush=True)
            self.is_drawn = False
            try:
                yield
            finally:
                self.last_line = time.monotonic()


_DISPLAY = _Display()


@contextmanager
def showing_progress() -> Iterator[None]:
    """Show notices, and whatever stage is under way after a short silence."""
    try:
        with notices_to(say), ticking(_DISPLAY.show):
            yield
    finally:
        with _DISPLAY.cleared():
            pass


def _escaped(text: str) -> str:
    return "".join(char if char.isprintable() or char == "\n" else ascii(char)[1:-1] for char in text)


def say(message: str, label: str = "") -> None:
    """Write to standard error. Control characters in users' text are escaped, so that they stay text."""
    prefix = click.style(f"{label}: ", fg=_COLOURS[label], bold=True) if label else ""
    try:
        with _DISPLAY.cleared():
            click.echo(prefix + _escaped(message), err=True)
    except OSError:  # the work is worth more than its messages
        discard(sys.stderr)


def print_result(text: str | bytes) -> None:
    """Write to standard output, with one newline at the end."""
    try:
        with _DISPLAY.cleared():
            click.echo(text.rstrip())
    except OSError as error:
        discard(sys.stdout)
        if isinstance(error, BrokenPipeError):
            raise
        raise ToolchainError(f"Cannot write to standard output: {error.strerror}.") from None


def discard(stream: TextIO) -> None:
    """Send a failed stream to the null device, or Python would fail again as it flushes it at exit."""
    with open(os.devnull, "wb") as null:  # noqa: PTH123
        os.dup2(null.fileno(), stream.fileno())


def present(finding: "Finding", as_json: bool = False) -> None:
    """Print a finding, then its warnings and failed checks, which must be told even if the printing fails."""
    from bglm_cli.report.formats import json_bytes

    try:
        print_result(json_bytes(finding.document()) if as_json else as_text(finding))
    finally:
        for warning in finding.warnings:
            say(warning, "Warning")
        for failure in finding.failures:
            say(failure, "Check failed")


def as_text(finding: "Finding") -> str:
    """A finding as the terminal shows it."""
    from bglm_cli.report.terminal import render

    return render(finding, lambda text: click.style(text, bold=True) if text else "")
