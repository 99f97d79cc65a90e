from functools import partial
from pathlib import Path

import click

from bglm_cli.cli.options import POSITIVE, fit_options, spec_argument
from bglm_cli.workflow.options import Options


@click.command()
@spec_argument
@click.option("--group-effects", is_flag=True, help="Add each group's effects, the r_ rows, to the summary.")
@click.option("--extend", type=POSITIVE, metavar="N", help="Add N draws to each chain of the saved fit.")
@fit_options
def command(spec: Path, group_effects: bool, extend: int | None, options: Options, as_json: bool) -> None:
    """Sample, summarise and diagnose a model.

    A saved fit is reused while it is current. A stale one is replaced, and kept as the one before.
    """
    from bglm_cli.cli.steps import run_step
    from bglm_cli.workflow.fit import step

    if extend and (options.force or options.no_fit or options.prior):
        raise click.UsageError("--extend adds to a saved posterior: leave out --force, --no-fit and --prior.")
    run_step("fit", spec, options, as_json, partial(step, group_effects=group_effects, extend=extend))
