from pathlib import Path

import click

from bglm_cli.cli.console import print_result
from bglm_cli.cli.options import set_option, spec_argument


@click.command()
@spec_argument
@set_option
def command(spec: Path, overrides: tuple[str, ...]) -> None:
    """Print the Stan program's data, as JSON for CmdStan."""
    from bglm_cli.engine.stan_json import stan_json
    from bglm_cli.workflow.inspecting import program_of, unsaved_job

    print_result(stan_json(program_of(unsaved_job(spec, overrides)).data))
