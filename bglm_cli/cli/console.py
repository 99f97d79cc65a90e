"""Results on standard output. Messages on standard error, with progress as a bar or as lines in a log."""

import os
import sys
import threading
import time
from typing import TYPE_CHECKING, Any, TextIO

import click

from bglm_cli.errors import ToolchainError

if TYPE_CHECKING:
    from bglm_cli.report.finding import Finding

QUIET_SECONDS = 30
_COLOURS = {"Error": "red", "Check failed": "red", "Warning": "yellow"}


class _Progress:
    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.bar: Any = None
        self.stage = ""
        self.last_line = time.monotonic()
        self.last_said = ("", 0)

    def update(self, stage: str, done: int, total: int) -> None:
        with self.lock:
            if sys.stderr.isatty():
                self._draw(stage, done, total)
            elif time.monotonic() - self.last_line > QUIET_SECONDS and (stage, done) != self.last_said:
                self.last_line, self.last_said = time.monotonic(), (stage, done)
                say(f"{stage}: {done:,} of {total:,}")

    def _draw(self, stage: str, done: int, total: int) -> None:
        from rich import progress
        from rich.console import Console

        if stage != self.stage or done >= total:
            self.clear()
        if done >= total:
            return
        if self.bar is None:
            label = progress.TextColumn("{task.description}", markup=False)
            rest = progress.BarColumn(), progress.TaskProgressColumn(), progress.TimeRemainingColumn()
            self.bar = progress.Progress(
                label, *rest, console=Console(stderr=True), transient=True, redirect_stdout=False
            )
            self.bar.add_task(stage)
            self.bar.start()
            self.stage = stage
        self.bar.update(self.bar.task_ids[0], completed=done, total=total)

    def clear(self) -> None:
        with self.lock:
            if self.bar is not None:
                self.bar.stop()
            self.bar = None


_PROGRESS = _Progress()


def show_progress(stage: str, done: int, total: int) -> None:
    """Show how far a stage is. Any thread may call it."""
    _PROGRESS.update(stage, done, total)


def say(message: str, label: str = "") -> None:
    """Write to standard error. Control characters in users' text are escaped, so that they stay text."""
    _PROGRESS.clear()
    text = "".join(char if char.isprintable() or char == "\n" else ascii(char)[1:-1] for char in message)
    prefix = click.style(f"{label}: ", fg=_COLOURS[label], bold=True) if label else ""
    try:
        click.echo(prefix + text, err=True)
    except OSError:  # the work is worth more than its messages
        discard(sys.stderr)


def print_result(text: str | bytes) -> None:
    """Write to standard output, with one newline at the end."""
    _PROGRESS.clear()
    try:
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
