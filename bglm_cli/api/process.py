"""Working inside someone else's process: its threads, its screen, and messages in Python's terms."""

import os
import re
import sys
import threading
import time
import warnings
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.linalg  # noqa: F401 (SciPy has a BLAS of its own, which can be limited only once it is loaded)
from threadpoolctl import threadpool_limits

from bglm_cli.engine.cores import available_cores
from bglm_cli.engine.notices import notices_to
from bglm_cli.engine.stages import Stage, progress, ticking
from bglm_cli.errors import NUMPY_WARNINGS, BglmError, InputError, ToolchainError, Where
from bglm_cli.report.terminal import printable
from bglm_cli.workflow.fitted import Runner

QUIET_SECONDS = 1.5
_IN_PYTHON = {
    r"repeat `bglm fit` with `--extend (\d+)`": r"use `fit = fit.extend(\1)`",
    r"`bglm\s+compare --method (\w+)`": r'`bglm.compare(..., method="\1")`',
    r"`bglm compare`": r"`bglm.compare`",
    r"`bglm (hypothesis|effects|predict|ppcheck|sensitivity|verify)`": r"`fit.\1`",
    r"--(method|type) (loo|waic|kfold|lfo|bridge|expected|linear|new)\b": r'\1="\2"',
    r"--algorithm (\w+)": r'algorithm="\1"',
    r"--new-levels draw\b": 'new_levels="draw"',
    r"--no-moment-match\b": "moment_match=False",
    r"--common-rows\b": "common_rows=True",
    r"--average (stacking|probability)\b": r'average="\1"',
    r"--keep '?([^\s',]*[^\s',.])'?": r'keep="\1"',
    r"--terms\b": "terms=True",
    r"--model-prior\b": "model_prior",
    r"--(average|keep)(?![\w-])": r"\1",
    r"--all\b": "everything=True",
    r"--(reloo|refit|prior)\b": r"\1=True",
    r"--first (\d+)": r"first=\1",
    r"--by (\w+)`": r'by="\1"`',
    r"--(simulations|draws|by)\b": r"\1",
    r"`bglm (fit|power)`": r"`bglm.\1`",
    r"update\.csv": "`.table`",
    r"--new-data\b": "new_data",
    r"--(dpar|folds|groups?|response|type)\b": r"\1",
    r"give them after the spec": "pass them as arguments",
    r"See verify\.csv and verify_modes\.csv": "See `fit.verify().tables`",
    r" of predict\.csv": "",
    r"\bsummary\.csv": "`.table`",
}


class BglmWarning(UserWarning):
    """Something that the command line would print as a warning."""


class CheckFailedWarning(BglmWarning):
    """A check failed, such as that of convergence. The command line would exit 3."""


def in_python(message: str) -> str:
    """The message with the API's arguments in place of the command line's flags."""
    for pattern, replacement in _IN_PYTHON.items():
        message = re.sub(pattern, replacement, message)
    return message


def warn(failures: Iterable[str], others: Iterable[str] = ()) -> None:
    """Warn at the caller's own line, every time: by default Python would drop the repeats of a loop."""
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("bglm_cli."):
        frame = frame.f_back
    place = frame.f_code.co_filename, frame.f_lineno, frame.f_globals.get("__name__", "")
    for category, messages in (BglmWarning, others), (CheckFailedWarning, failures):
        for message in messages:
            warnings.warn_explicit(
                "\n".join(map(printable, in_python(message).split("\n"))), category, *place
            )


def require_count(name: str, value: Any, least: int = 1) -> None:
    """Refuse an argument that is neither None nor a whole number of at least `least`."""
    is_whole = isinstance(value, int | np.integer) and not isinstance(value, bool)
    if value is not None and not (is_whole and value >= least):
        raise InputError(f"The value {value!r} should be a whole number, {least} or more.", Where(key=name))


def _is_notebook() -> bool:
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    return hasattr(shell, "kernel")


def _is_terminal() -> bool:
    return bool(sys.stderr and sys.stderr.isatty())


class _Status:
    """News, and one line of progress that is wiped at the end. Only a terminal or a notebook gets them."""

    def __init__(self) -> None:
        self.lock, self.due = threading.RLock(), time.monotonic() + QUIET_SECONDS
        self.line = ""
        self.output: Any = None  # a notebook's, which is updated in place

    def tick(self, stage: Stage) -> None:
        if (now := time.monotonic()) > self.due:
            self.show(printable(stage.describe(now)))

    def say(self, message: str) -> None:
        with self.lock:
            if _is_notebook() or _is_terminal():
                self.show("")
                print(printable(in_python(message)), file=sys.stdout if _is_notebook() else sys.stderr)

    def show(self, line: str) -> None:
        with self.lock:
            if line != self.line and _is_notebook():
                from IPython.display import display

                if self.output:
                    self.output.update({"text/plain": line}, raw=True)
                else:
                    self.output = display({"text/plain": line}, raw=True, display_id=True)
            elif line != self.line and _is_terminal():
                print(
                    f"\r{line:{len(self.line) or 1}}", end="" if line else "\r", file=sys.stderr, flush=True
                )
            self.line = line


class _Settings:
    """What the whole process shares while any call is at work. Calls may nest, and overlap in threads."""

    def __init__(self) -> None:
        self.lock, self.calls, self.stack, self.status = threading.Lock(), 0, ExitStack(), _Status()

    def __enter__(self) -> _Status:
        with self.lock:
            if not self.calls:
                self.status = _Status()
                # A threaded BLAS rounds differently for each number of threads, and a chain magnifies that.
                self.stack.enter_context(threadpool_limits(1, "blas"))
                self.stack.enter_context(warnings.catch_warnings())
                warnings.filterwarnings("ignore", NUMPY_WARNINGS, RuntimeWarning)
                self.stack.enter_context(notices_to(self.status.say))
                self.stack.callback(self.status.show, "")
                if _is_notebook() or _is_terminal():
                    self.stack.enter_context(ticking(self.status.tick))
            self.calls += 1
        return self.status

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self.calls -= 1
            if not self.calls:
                self.stack.close()


_SETTINGS = _Settings()


@contextmanager
def working(cores: int | None = None) -> Iterator[Runner]:
    """The conditions that a command runs under, for the length of one call. Only bglm's errors leave it."""
    if cores is None and (variable := os.environ.get("BGLM_CORES")):
        require_count("BGLM_CORES", int(variable) if variable.isdecimal() else variable)
        cores = int(variable)
    require_count("cores", cores)
    try:
        with _SETTINGS as status, np.errstate(all="ignore"):
            yield Runner(cores or available_cores(), status.say, progress)
    except BglmError as error:
        where = replace(error.where, key=error.where.key and in_python(error.where.key))
        BglmError.__init__(error, in_python(error.problem), where, in_python(error.remedy))
        raise
    except OSError as error:
        raise ToolchainError(str(error)) from error
