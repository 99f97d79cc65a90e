from pathlib import Path

import click

from bglm_cli.cli.console import print_result
from bglm_cli.cli.options import set_option, spec_argument


@click.command()
@spec_argument
@set_option
def command(spec: Path, overrides: tuple[str, ...]) -> None:
    """Print the Stan program.

    It depends only on the model's shape: names, sizes and priors are in its data.
    """
    from bglm_cli.workflow.inspecting import program_of, unsaved_job

    print_result(program_of(unsaved_job(spec, overrides)).code)
