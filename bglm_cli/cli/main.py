"""The `bglm` command: its table of subcommands, and where an exception becomes a message and a status."""

import gc
import os
import signal
import sys
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from bglm_cli.cli import analyse, planning, prepare, refitting
from bglm_cli.cli.console import discard, say, showing_progress
from bglm_cli.errors import BROKEN, NUMPY_WARNINGS, explain, suggest
from bglm_cli.version import __version__
from bglm_cli.workflow.options import Options

WITH_FIT = (
    analyse.fit, analyse.ppcheck, analyse.hypothesis, analyse.compare, analyse.effects, analyse.smooths,
    analyse.coef, analyse.icc, analyse.predict, analyse.residuals, analyse.sensitivity, analyse.verify,
    analyse.select, analyse.report, analyse.export, analyse.run,
)  # fmt: skip
SECTIONS = {
    "Fit and analyse": WITH_FIT,
    "Fit one model many times": (refitting.calibrate, refitting.update),
    "Plan a study": (planning.simulate, planning.power),
    "Inspect a spec, without sampling": (
        prepare.validate, prepare.priors, prepare.stancode, prepare.standata, prepare.deps,
    ),
    "Get started": (prepare.init, prepare.schema, prepare.setup, prepare.doctor),
}  # fmt: skip
LARGE_BLOCK = 31 * 2**20
BLAS_VARIABLES = ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")


class Stopped(KeyboardInterrupt):
    """A signal asked for the end. It unwinds as Ctrl-C does, so that samplers are stopped on the way."""


class Commands(click.Group):
    """The subcommands, listed by section."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        """The names, in the order of the sections."""
        return list(self.commands)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        """The command, or an error that suggests the nearest name."""
        if cmd_name not in self.commands:
            ctx.fail(f"No such command '{cmd_name}'. {suggest(cmd_name, self.commands)}")
        return self.commands[cmd_name]

    def resolve_command(self, ctx: click.Context, args: list[str]) -> tuple[Any, Any, list[str]]:
        """Keeps the command's words, which parsing uses up."""
        name, command, words = super().resolve_command(ctx, args)
        ctx.meta["call"] = command, list(words)
        return name, command, words

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """Write the list in the help."""
        for title, commands in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(f"{each.name:<11}", each.get_short_help_str(90)) for each in commands])

    def invoke(self, ctx: click.Context) -> Any:
        """Run the command, and turn any failure into a message and an exit status."""
        try:
            return super().invoke(ctx)
        except click.exceptions.Exit:
            raise
        except KeyboardInterrupt as error:
            number = error.args[0] if isinstance(error, Stopped) else signal.SIGINT
            name = signal.Signals(number).name
            say(f"Stopped by {name}. The same command goes on from the last checkpoint.")
            ctx.exit(128 + int(number))
        except Exception as error:
            command, words = ctx.meta.get("call", (None, []))
            with suppress(Exception):  # the first error is the one to tell
                _withdraw_marks(command, list(words))
            if isinstance(error, click.ClickException):
                raise
            if isinstance(error, BrokenPipeError):  # the reader has seen enough, as `head` does
                discard(sys.stdout)
                ctx.exit(128 + signal.SIGPIPE)
            status, message = explain(error, (word for word in words if word.endswith((".yaml", ".yml"))))
            say(message, "Error")
            ctx.exit(status)


def _withdraw_marks(command: click.Command, words: list[str]) -> None:
    """A failed call leaves no `.ok` file. Its words are read again, without the checks that they failed."""
    if command not in WITH_FIT:
        return
    from bglm_cli.workflow.folders import withdraw_marks

    unchecked: list[click.Parameter] = [
        click.Option([*each.opts, str(each.name)], is_flag=each.is_flag, multiple=each.multiple)
        for each in command.params
        if isinstance(each, click.Option)
    ]
    lenient = click.Command(None, params=[*unchecked, click.Argument(["words"], nargs=-1)])
    flags = lenient.make_context(None, words, resilient_parsing=True, ignore_unknown_options=True).params
    out = Path(flags["out"]) if flags["out"] else None
    options = Options(
        out, flags["name"], overrides=flags["overrides"] or (), prior=bool(flags["prior"]), say=say
    )
    withdraw_marks(str(command.name), [Path(word) for word in flags["words"] if word[:1] != "-"], options)


@click.group(
    "bglm",
    cls=Commands,
    commands=[each for section in SECTIONS.values() for each in section],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, prog_name="bglm")
def bglm() -> None:
    """Bayesian regression: a YAML spec in; tables, plots and reports out.

    Exit status: 0 done; 1 the toolchain or sampler failed; 2 the spec, data or call is wrong; 3 results were
    written but a check failed.
    """


def _stop(number: int, _: object) -> None:
    raise Stopped(number)


def main() -> None:
    """The entry point. It sets up the process, which a library must not."""
    for name, mode in ("stdin", "r"), ("stdout", "w"), ("stderr", "w"):
        if getattr(sys, name) is None:  # it was closed, so the next file opened would get its number
            setattr(sys, name, open(os.devnull, mode))  # noqa: PTH123, SIM115
    # A threaded BLAS rounds differently for each number of threads, so work is split in fixed blocks instead.
    os.environ.update(dict.fromkeys(BLAS_VARIABLES, "1"))
    warnings.filterwarnings("ignore", NUMPY_WARNINGS, RuntimeWarning)
    signal.signal(signal.SIGTERM, _stop)
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # nohup's choice stands
        signal.signal(signal.SIGHUP, _stop)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    # Once glibc has freed a block this large it keeps smaller ones for reuse. Otherwise each temporary array
    # is mapped afresh, and page faults take a third of the time of work done in blocks.
    bytes(LARGE_BLOCK)
    try:
        with showing_progress():
            bglm(prog_name="bglm")
    except OSError as error:  # in printing the help or the version
        discard(sys.stdout)
        say(f"Cannot write to standard output: {error.strerror}.", "Error")
        sys.exit(BROKEN)
    finally:
        gc.freeze()  # spares the collection at exit
