"""The page that lists several models, with their coefficients side by side."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from bglm_cli.errors import BROKEN, CHECK_FAILED, DONE, WRONG_INPUT
from bglm_cli.report.coefficient_table import coefficient_grid
from bglm_cli.report.document import Cell, Document, DocumentSection, Message, TableElement, Tone
from bglm_cli.report.prose.wording import counted, in_words

_OUTCOMES: dict[int, tuple[str, Tone]] = {
    DONE: ("passed", "good"),
    CHECK_FAILED: ("a check failed", "bad"),
    BROKEN: ("not finished", "bad"),
    WRONG_INPUT: ("refused", "bad"),
}


@dataclass(frozen=True)
class Listed:
    """One model of the index."""

    label: str
    link: str  # to its report, if it has one
    status: int
    message: str = ""
    fit: Mapping[str, Any] | None = None  # as `bglm fit --json` prints it
    warnings: int = 0


def index_page(entries: Sequence[Listed]) -> Document:
    """The verdict, the list of models, and their coefficients."""
    fits = {entry.label: entry.fit for entry in entries if entry.fit}
    failed = [entry for entry in entries if entry.status != DONE]
    verdict = [Message("bad", entry.label, entry.message or _OUTCOMES[entry.status][0]) for entry in failed]
    if not failed:
        verdict.append(Message("good", "Passed", "No model failed a check."))
    if warned := [entry.label for entry in entries if entry.warnings]:
        verdict.append(Message("warning", "Warnings", f"Read those in the report of {in_words(warned, 20)}."))
    rows = [_row(entry) for entry in entries]
    listing = TableElement("", ("Model", "Outcome", "Formula", "Rows"), (False, False, False, True), rows)
    sections = [
        DocumentSection("Verdict", verdict),
        DocumentSection("Models", [listing]),
    ]
    if fits:
        sections.append(DocumentSection("Coefficients", [coefficient_grid(fits)]))
    subtitle = f"{counted(len(entries), 'model')}, of which {len(entries) - len(failed):,} passed"
    return Document("Models", subtitle, sections)


def _row(entry: Listed) -> list[Cell]:
    outcome, tone = _OUTCOMES[entry.status]
    if entry.status == DONE and entry.warnings:
        outcome, tone = f"passed, with {counted(entry.warnings, 'warning')}", "warning"
    model = entry.fit["model"] if entry.fit else None
    described = ("\n".join(model["formula"]), f"{model['data']['rows_used']:,}") if model else ("", "")
    return [Cell(entry.label, entry.link), Cell(outcome, tone=tone), *map(Cell, described)]
