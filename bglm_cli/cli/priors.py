from pathlib import Path

import click

from bglm_cli.cli.console import print_result
from bglm_cli.cli.options import json_option, set_option, spec_argument


@click.command()
@spec_argument
@click.option(
    "--yaml", "as_yaml", is_flag=True, help="Print them as a spec's `priors`, defaults written out."
)
@set_option
@json_option
def command(spec: Path, as_yaml: bool, overrides: tuple[str, ...], as_json: bool) -> None:
    """Show each parameter's prior and where it came from."""
    import yaml

    from bglm_cli.analysis.summary.priors import summarise_priors
    from bglm_cli.cli.steps import present
    from bglm_cli.report.findings.summary import priors_finding
    from bglm_cli.workflow.inspecting import unsaved_job

    if as_yaml and as_json:
        raise click.UsageError("Choose one of --yaml and --json.")
    priors = summarise_priors(unsaved_job(spec, overrides).model)
    if as_yaml:
        print_result(yaml.safe_dump({"priors": priors.as_spec()}, sort_keys=False, allow_unicode=True))
    else:
        present(priors_finding(priors), as_json)
