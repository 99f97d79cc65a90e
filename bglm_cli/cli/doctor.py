import click

from bglm_cli.cli.console import print_result
from bglm_cli.cli.options import json_option
from bglm_cli.workflow.status import BROKEN, DONE


@click.command()
@json_option
def command(as_json: bool) -> None:
    """Build and run a tiny model, and name the fix for what fails."""
    import json

    from bglm_cli.engine.doctor import run_checks

    checks = []
    for check in run_checks():
        checks.append(check)
        if not as_json:
            print_result(
                f"{'ok    ' if check.passed else 'FAILED'} {check.name}: {check.detail}\n{check.remedy}"
            )
    passed = all(check.passed for check in checks)
    if as_json:
        print_result(json.dumps({"checks": [vars(check) for check in checks], "passed": passed}, indent=2))
    click.get_current_context().exit(DONE if passed else BROKEN)
