from functools import partial
from pathlib import Path

import click

from bglm_cli.cli.options import fit_options, spec_argument
from bglm_cli.workflow.options import Options


@click.command()
@spec_argument
@click.option(
    "--format", "formats", type=click.Choice(["csv", "parquet", "netcdf"]), multiple=True,
    help="The format to write (all three). May repeat.",
)  # fmt: skip
@fit_options
def command(spec: Path, formats: tuple[str, ...], options: Options, as_json: bool) -> None:
    """Write the draws for other tools.

    CSV and Parquet suit R's posterior package. netCDF suits ArviZ, with the log-likelihood and replicates.
    """
    from bglm_cli.cli.steps import run_step
    from bglm_cli.workflow.export import step

    run_step("export", spec, options, as_json, partial(step, formats=formats))
