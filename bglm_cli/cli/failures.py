"""The one place where an exception becomes a message and an exit status."""

import signal

from bglm_cli.cli.console import say
from bglm_cli.workflow.status import explain


class Stopped(KeyboardInterrupt):
    """A signal asked for the end. It unwinds as Ctrl-C does, so that samplers are stopped on the way."""


def report_failure(error: BaseException) -> int:
    if isinstance(error, KeyboardInterrupt):
        number = error.args[0] if isinstance(error, Stopped) else signal.SIGINT
        say(f"Stopped by {signal.Signals(number).name}. The same command goes on from the last checkpoint.")
        return 128 + int(number)
    status, message = explain(error)
    say(message, "Error")
    return status
