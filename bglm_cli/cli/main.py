"""The `bglm` command. Each subcommand is `command` in the module of its name, which imports little."""

import gc
import os
import signal
import sys
from importlib import import_module
from typing import Any

import click

from bglm_cli import __version__
from bglm_cli.cli.failures import Stopped, report_failure

SECTIONS = {
    "Fit and analyse": "fit ppcheck hypothesis compare effects predict sensitivity report export run",
    "Inspect a spec, without sampling": "validate priors stancode standata deps",
    "Get started": "init schema setup doctor",
}
LARGE_BLOCK = 31 * 2**20
BLAS_VARIABLES = ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return " ".join(SECTIONS.values()).split()

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            from bglm_cli.errors import suggest

            ctx.fail(f"No such command '{cmd_name}'. {suggest(cmd_name, self.list_commands(ctx))}")
        command: click.Command = import_module(f"bglm_cli.cli.{cmd_name}").command
        command.name = cmd_name
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, names in SECTIONS.items():
            commands = [self.get_command(ctx, name) for name in names.split()]
            with formatter.section(title):
                formatter.write_dl([(f"{c.name:<11}", c.get_short_help_str(90)) for c in commands if c])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (click.ClickException, click.exceptions.Exit, BrokenPipeError):
            raise
        except (Exception, KeyboardInterrupt) as error:
            ctx.exit(report_failure(error))


@click.group("bglm", cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="bglm")
def bglm() -> None:
    """Bayesian regression: a YAML spec in; tables, plots and reports out.

    Exit status: 0 done; 1 the toolchain or sampler failed; 2 the spec, data or call is wrong; 3 results were
    written but a check failed.
    """


def _stop(number: int, _: object) -> None:
    raise Stopped(number)


def main() -> None:
    # A threaded BLAS rounds differently for each number of threads, so work is split in fixed blocks instead.
    os.environ.update(dict.fromkeys(BLAS_VARIABLES, "1"))
    signal.signal(signal.SIGTERM, _stop)
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # nohup's choice stands
        signal.signal(signal.SIGHUP, _stop)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    # Collecting while the libraries load, and again at exit, would slow every small fit.
    gc.set_threshold(200_000)
    # Once glibc has freed a block this large it keeps smaller ones for reuse. Otherwise each temporary array
    # is mapped afresh, and page faults take a third of the time of work done in blocks.
    bytes(LARGE_BLOCK)
    try:
        bglm(prog_name="bglm")
    finally:
        gc.freeze()
