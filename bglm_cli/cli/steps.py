"""The frame of every command that needs a fit: open the job, run the step, save, print, mark and exit."""

from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

import click

from bglm_cli.analysis.finding import Finding
from bglm_cli.cli.console import print_result, say
from bglm_cli.report.formats import json_bytes
from bglm_cli.report.terminal import render
from bglm_cli.spec.text import shown
from bglm_cli.workflow.commands import perform
from bglm_cli.workflow.job import Job
from bglm_cli.workflow.options import Options
from bglm_cli.workflow.status import CHECK_FAILED, DONE


def run_step(
    command: str, spec: Path, options: Options, as_json: bool, step: Callable[[Job], Finding]
) -> NoReturn:
    finding, folder = perform(command, spec, options, step)
    finish(finding, as_json, folder)


def finish(finding: Finding, as_json: bool, folder: Path | None = None) -> NoReturn:
    present(finding, as_json)
    if folder:
        say(f"Results are in {shown(folder)}")
    click.get_current_context().exit(DONE if finding.passed else CHECK_FAILED)


def present(finding: Finding, as_json: bool = False) -> None:
    print_result(json_bytes(finding.document()) if as_json else as_text(finding))
    for warning in finding.warnings:
        say(warning, "Warning")
    for failure in finding.failures:
        say(failure, "Check failed")


def as_text(finding: Finding) -> str:
    return render(finding, lambda text: click.style(text, bold=True) if text else "")
