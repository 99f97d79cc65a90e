from pathlib import Path

import click

from bglm_cli.cli.options import fit_options, spec_argument
from bglm_cli.workflow.options import Options


@click.command()
@spec_argument
@fit_options
def command(spec: Path, options: Options, as_json: bool) -> None:
    """Marginal means, contrasts and slopes.

    Gives the spec's `effects`. With none declared, gives the conditional effect of each term and interaction.
    """
    from bglm_cli.cli.steps import run_step
    from bglm_cli.workflow.effects import step

    run_step("effects", spec, options, as_json, step)
