from pathlib import Path

import click

from bglm_cli.cli.options import fit_options, spec_argument
from bglm_cli.workflow.options import Options


@click.command()
@spec_argument
@fit_options
def command(spec: Path, options: Options, as_json: bool) -> None:
    """Write the model's report, as HTML and Markdown.

    report.html is one file that works offline. It holds the fit and all that the spec declares.
    """
    from bglm_cli.cli.steps import run_step
    from bglm_cli.workflow.report import step

    run_step("report", spec, options, as_json, step)
