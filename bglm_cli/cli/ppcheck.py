from functools import partial
from pathlib import Path
from typing import Any

import click

from bglm_cli.cli.options import POSITIVE, fit_options, spec_argument
from bglm_cli.workflow.options import Options


@click.command()
@spec_argument
@click.option(
    "--type", metavar="TYPE", help="Make this one check instead of the spec's, such as ecdf_overlay."
)
@click.option(
    "--stat", metavar="NAME", multiple=True, help="Its statistic, such as sd or q90. Twice for stat_2d."
)
@click.option("--group", metavar="COLUMN", help="Make it within each value of this column.")
@click.option("--response", metavar="NAME", help="Make it for one of several responses.")
@click.option("--ndraws", type=POSITIVE, metavar="N", help="Its number of replicated data sets.")
@fit_options
def command(spec: Path, options: Options, as_json: bool, **flags: Any) -> None:
    """Posterior or prior predictive checks.

    Makes the spec's checks, or else those that suit the family. A failed threshold exits 3.
    """
    from pydantic import ValidationError

    from bglm_cli.cli.steps import run_step
    from bglm_cli.spec.checks import PredictiveSpec
    from bglm_cli.workflow.ppcheck import step

    given = {key: value for key, value in flags.items() if value}
    if given and not given.keys() & {"type", "stat"}:
        raise click.UsageError(f"--{next(iter(given))} describes one check, so it needs --type or --stat.")
    try:
        asked = [PredictiveSpec(**{"type": "stat", **given})] if given else []
    except ValidationError as error:
        raise click.UsageError(
            f"The check {error.errors()[0]['msg'].removeprefix('Value error, ')}"
        ) from None
    run_step("ppcheck", spec, options, as_json, partial(step, asked=asked))
