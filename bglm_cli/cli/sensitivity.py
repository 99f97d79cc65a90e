import math
from functools import partial
from pathlib import Path

import click

from bglm_cli.cli.options import fit_options, spec_argument
from bglm_cli.workflow.options import Options


@click.command()
@spec_argument
@click.option("--refit", is_flag=True, help="Also refit with the priors half and twice as wide.")
@click.option(
    "--scale",
    "scales",
    type=click.FloatRange(1e-6, 1e6),
    metavar="FACTOR",
    multiple=True,
    help="Also refit with the priors' scales so multiplied. May repeat.",
)
@fit_options
def command(spec: Path, refit: bool, scales: tuple[float, ...], options: Options, as_json: bool) -> None:
    """Show how much the results owe to the priors.

    Power-scaling needs no refit. Other priors, from the flags or the spec's `sensitivity` section, are fitted
    and shown beside the fit, hypotheses included.
    """
    from bglm_cli.cli.steps import run_step
    from bglm_cli.workflow.sensitivity import step

    if any(map(math.isnan, scales)):
        raise click.BadParameter("nan is not a factor.", param_hint="--scale")
    run_step("sensitivity", spec, options, as_json, partial(step, scales=(0.5, 2.0) * refit + scales))
