from dataclasses import replace
from pathlib import Path

import click

from bglm_cli.cli.console import print_result, say
from bglm_cli.cli.options import json_option, set_option, specs_argument
from bglm_cli.workflow.status import DONE, explain, gravest


@click.command()
@specs_argument
@set_option
@json_option
def command(specs: tuple[Path, ...], overrides: tuple[str, ...], as_json: bool) -> None:
    """Check specs against their data.

    It makes every check that `run` makes before it samples, and prints how each model reads its data.
    """
    from bglm_cli.cli.steps import present
    from bglm_cli.report.formats import json_bytes
    from bglm_cli.workflow.inspecting import unsaved_job, validate
    from bglm_cli.workflow.job import Job
    from bglm_cli.workflow.opening import require_own_folders

    jobs: list[Job] = []
    rows, statuses = [], [DONE]
    for path in dict.fromkeys(specs):
        try:
            job = unsaved_job(path, overrides)
            require_own_folders([*jobs, job])
            jobs.append(replace(job))  # a copy, which never holds the data
            finding = validate(job)
        except Exception as error:
            status, message = explain(error)
            say(message, "Error")
            statuses.append(status)
            rows.append({"spec": str(path), "passed": False, "error": message})
            continue
        rows.append({"spec": str(path), **finding.document()})
        if not as_json:
            present(finding)
    if as_json:
        print_result(json_bytes({"specs": rows, "passed": gravest(statuses) == DONE}))
    click.get_current_context().exit(gravest(statuses))
