import re
from pathlib import Path
from typing import TYPE_CHECKING

import click

from bglm_cli.cli.console import print_result, say
from bglm_cli.cli.options import fit_options, specs_argument
from bglm_cli.workflow.options import Options
from bglm_cli.workflow.status import BROKEN, CHECK_FAILED, DONE, WRONG_INPUT

if TYPE_CHECKING:
    from bglm_cli.workflow.batch import Batch
    from bglm_cli.workflow.run import Entry

ENDINGS = {DONE: "done", BROKEN: "failed", WRONG_INPUT: "wrong spec or data", CHECK_FAILED: "a check failed"}


def _shard(_context: click.Context, _option: click.Parameter, text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    found = re.fullmatch(r"(\d{1,9})/(\d{1,9})", text)
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise click.BadParameter(f"'{text}' is not I/N with I from 1 to N, such as 2/8.")
    return int(found[1]), int(found[2])


@click.command()
@specs_argument
@click.option("--by", metavar="COLUMN", help="Fit one model for each value of this column.")
@click.option("--shard", metavar="I/N", callback=_shard, help="Do only part I of N of the specs and subsets.")
@fit_options
def command(
    specs: tuple[Path, ...], by: str | None, shard: tuple[int, int] | None, options: Options, as_json: bool
) -> None:
    """Do everything that each spec declares, then its report.

    One failure does not stop the other models. Several models also get an index page, and subsets one
    combined table.
    """
    from bglm_cli.report.formats import json_bytes
    from bglm_cli.spec.text import shown
    from bglm_cli.workflow.batch import run_specs
    from bglm_cli.workflow.run import run_document

    is_alone = len(specs) == 1 and not by
    batch = run_specs(specs, options, by, shard, lambda entry: _announce(entry, is_alone))
    document = run_document(batch.entries)
    if as_json:
        print_result(json_bytes(document))
    else:
        _print_tables(batch, is_alone)
    if not batch.entries:
        say("This shard has no model to run.")
    elif batch.index:
        say(f"The index of the reports is {shown(batch.index)}")
    elif is_alone and batch.entries[0].fit and batch.entries[0].folder:
        say(f"Results are in {shown(batch.entries[0].folder)}")
    click.get_current_context().exit(document["status"])


def _announce(entry: "Entry", is_alone: bool) -> None:
    prefix = "" if is_alone else f"{entry.label}: "
    for warning in entry.warnings:
        say(prefix + warning, "Warning")
    if entry.status != DONE:
        say(prefix + entry.message, "Check failed" if entry.status == CHECK_FAILED else "Error")
    elif prefix:
        say(f"{prefix}done")


def _print_tables(batch: "Batch", is_alone: bool) -> None:
    from bglm_cli.analysis.finding import Finding, Table, columns_of
    from bglm_cli.cli.steps import as_text
    from bglm_cli.spec.text import shown

    findings = [finding for entry in batch.entries for finding in entry.findings]
    if not is_alone:
        rows = [
            {
                "Model": entry.label,
                "Result": ENDINGS[entry.status],
                "Folder": entry.folder and shown(entry.folder),
            }
            for entry in batch.entries
        ]
        findings = [Finding("run", "", {}, (*batch.tables, Table("", "Models", columns_of(rows))))]
    if text := "\n\n".join(map(as_text, findings)):
        print_result(text)
