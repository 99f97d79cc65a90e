"""What a report is made of. Every string is plain text: HTML and Markdown each escape it for themselves."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from bglm_cli.report.finding import Finding, Table
from bglm_cli.report.prose.notation import Equation
from bglm_cli.report.terminal import MOST_ROWS, format_column

Tone = Literal["good", "warning", "bad"]
_NUMERAL = re.compile(r"([<>±] ?)?(-?(inf|[\d.,]+(e[+-]?\d+)?))?")  # or nothing
_TONE_OF_STATUS: dict[str, Tone] = {"ok": "good", "passed": "good", "warning": "warning", "failed": "bad"}


@dataclass(frozen=True)
class Heading:
    """A heading within a section."""

    text: str


@dataclass(frozen=True)
class Paragraph:
    """Running text."""

    text: str
    role: Literal["text", "note", "draft"] = "text"  # a draft is for the reader to copy and edit


@dataclass(frozen=True)
class Message:
    """A verdict, warning or failure, set off from the text."""

    tone: Tone
    label: str
    text: str


@dataclass(frozen=True)
class Facts:
    """Labelled lines."""

    pairs: Sequence[tuple[str, str]]


@dataclass(frozen=True)
class Cell:
    """One cell of a grid."""

    text: str
    link: str = ""  # a relative path
    tone: Tone | None = None


@dataclass(frozen=True)
class TableElement:
    """A table whose cells are already text."""

    title: str
    headings: Sequence[str]
    is_numeric: Sequence[bool]
    rows: Sequence[Sequence[Cell]]
    note: str = ""


@dataclass(frozen=True)
class Picture:
    """A painted figure."""

    title: str
    caption: str
    path: str  # relative to the report
    png: bytes
    files: Mapping[str, bytes] = field(default_factory=dict)  # in the formats asked for, by suffix


@dataclass(frozen=True)
class Equations:
    """A model's equations, set one below another."""

    lines: Sequence[Equation]


@dataclass(frozen=True)
class Listing:
    """Code or a spec, shown as it is."""

    title: str
    text: str


Element = Heading | Paragraph | Message | Facts | TableElement | Picture | Equations | Listing


@dataclass(frozen=True)
class Document:
    """A whole report."""

    title: str
    subtitle: str
    sections: Mapping[str, Sequence[Element]]  # by title

    @property
    def pictures(self) -> list[Picture]:
        """Those of all its sections."""
        return [block for blocks in self.sections.values() for block in blocks if isinstance(block, Picture)]


def grid_of(table: Table) -> TableElement:
    """The printed columns of a table, formatted as in the terminal."""
    shown = table.shown or {name: name for name in table.columns}
    cells = [[_cell(name, text) for text in format_column(table, name)] for name in shown]
    is_numeric = [all(_NUMERAL.fullmatch(cell.text) for cell in column) for column in cells]
    note = ""
    if len(table) > MOST_ROWS:
        note = f"The first {MOST_ROWS} of {len(table):,} rows."
        note += f" `bglm run` saves them all as {table.name}.csv." if table.name else ""
    return TableElement(table.title, list(shown.values()), is_numeric, list(zip(*cells, strict=True)), note)


def _cell(column: str, text: str) -> Cell:
    return Cell(text, tone=_TONE_OF_STATUS.get(text) if column == "status" else None)


def messages(failures: Sequence[str], warnings: Sequence[str]) -> list[Message]:
    """Failures and then warnings, each once."""
    return [Message("bad", "Check failed", text) for text in dict.fromkeys(failures)] + [
        Message("warning", "Warning", text) for text in dict.fromkeys(warnings)
    ]


def finding_blocks(finding: Finding, pictures: Mapping[str, Picture]) -> Iterator[Element]:
    """Any finding, as the terminal shows it. A picture follows the table of its name, or comes last."""
    if finding.facts:
        yield Facts(finding.facts)
    tables = [table for table in finding.tables if table.title and len(table)]
    homes = {
        name: max((t.name for t in tables if f"{name}-".startswith(f"{t.name}-")), key=len, default=None)
        for name in pictures
    }
    for table in tables:
        yield grid_of(table)
        yield from (picture for name, picture in pictures.items() if homes[name] == table.name)
    yield from (Paragraph(note, "note") for note in finding.notes)
    yield from (picture for name, picture in pictures.items() if homes[name] is None)
