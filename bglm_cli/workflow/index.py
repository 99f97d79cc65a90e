"""The page that lists several models, with their coefficients side by side."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bglm_cli.report.coefficient_table import coefficient_columns, coefficient_grid
from bglm_cli.report.document import Cell, Document, Grid, Message, Section, Tone
from bglm_cli.report.formats import write_csv
from bglm_cli.report.latex import latex_table
from bglm_cli.report.prose.wording import counted, in_words
from bglm_cli.store.files import result_file, write_result
from bglm_cli.workflow.publishing import write_document
from bglm_cli.workflow.status import BROKEN, CHECK_FAILED, DONE, WRONG_INPUT

_OUTCOMES: dict[int, tuple[str, Tone]] = {
    DONE: ("passed", "good"),
    CHECK_FAILED: ("a check failed", "bad"),
    BROKEN: ("not finished", "bad"),
    WRONG_INPUT: ("refused", "bad"),
}


@dataclass(frozen=True)
class Entry:
    label: str
    folder: Path | None
    status: int
    message: str = ""
    fit: Mapping[str, Any] | None = None  # as `bglm fit --json` prints it
    warnings: int = 0


def write_index(folder: Path, entries: Sequence[Entry], title: str = "Models") -> Path:
    fits = {entry.label: entry.fit for entry in entries if entry.fit}
    failed = [entry for entry in entries if entry.status != DONE]
    verdict = [Message("bad", entry.label, entry.message or _OUTCOMES[entry.status][0]) for entry in failed]
    if not failed:
        verdict.append(Message("good", "Passed", "No model failed a check."))
    if warned := [entry.label for entry in entries if entry.warnings]:
        verdict.append(Message("warning", "Warnings", f"Read those in the report of {in_words(warned, 20)}."))
    rows = [_row(folder, entry) for entry in entries]
    listing = Grid("", ("Model", "Outcome", "Formula", "Rows"), (False, False, False, True), rows)
    sections = [
        Section("Verdict", verdict),
        Section("Models", [listing]),
    ]
    grid = coefficient_grid(fits)
    if fits:
        sections.append(Section("Coefficients", [grid]))
    # Written even if empty, so that no table of an earlier run stays beside the page.
    with result_file(folder, "coefficients.csv") as path:
        write_csv(coefficient_columns(fits), path)
    write_result(folder, "coefficients.tex", latex_table(grid))
    subtitle = f"{counted(len(entries), 'model')}, of which {len(entries) - len(failed):,} passed"
    return write_document(folder, "index", Document(title, subtitle, sections))[0]


def _row(folder: Path, entry: Entry) -> list[Cell]:
    # A model that was refused or broke may have the report of an earlier run, which is not this one's.
    link = ""
    if entry.folder and entry.status in (DONE, CHECK_FAILED):
        link = os.path.relpath(entry.folder / "report.html", folder)
    outcome, tone = _OUTCOMES[entry.status]
    if entry.status == DONE and entry.warnings:
        outcome, tone = f"passed, with {counted(entry.warnings, 'warning')}", "warning"
    model = entry.fit["model"] if entry.fit else None
    described = ("\n".join(model["formula"]), f"{model['data']['rows_used']:,}") if model else ("", "")
    return [Cell(entry.label, link), Cell(outcome, tone=tone), *map(Cell, described)]
