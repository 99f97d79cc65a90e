"""Findings as plain, aligned text."""

import math
import textwrap
from collections.abc import Callable, Iterator
from typing import Any
from unicodedata import combining, east_asian_width

from bglm_cli.analysis.finding import Finding, Table
from bglm_cli.report.formats import is_missing

MOST_ROWS = 200
TEXT_WIDTH = 100


def render(finding: Finding, bold: Callable[[str], str] = str) -> str:
    label_width = max((len(label) for label, _ in finding.facts), default=0)
    facts = [wrap(text, f"{printable(label):>{label_width}}: ") for label, text in finding.facts]
    blocks = [[bold(printable(finding.title)), *facts]]
    blocks += [
        [bold(printable(table.title)), *_lines(table)]
        for table in finding.tables
        if table.title and len(table)
    ]
    blocks.append([wrap(note) for note in finding.notes])
    return "\n\n".join("\n".join(block) for block in blocks if any(block))


def printable(text: str) -> str:
    """Control characters in a user's labels must not drive the terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def wrap(text: str, label: str = "") -> str:
    hanging = " " * len(label)
    return "\n".join(
        textwrap.fill(
            printable(line),
            TEXT_WIDTH,
            initial_indent=hanging if index else label,
            subsequent_indent=hanging,
            break_long_words=False,
            break_on_hyphens=False,
        )
        for index, line in enumerate(text.split("\n"))
    )


def format_cell(column: str, cell: Any) -> str:
    """A cell as people read it: three significant figures or more, and no needless exponent."""
    cell = cell.item() if hasattr(cell, "item") else cell
    if is_missing(cell):
        return ""
    if isinstance(cell, bool):
        return "yes" if cell else "no"
    if not isinstance(cell, float):
        return ", ".join(map(str, cell)) if isinstance(cell, list | tuple) else str(cell)
    if column.startswith("ess"):
        return f"{cell:.0f}"
    if column == "rhat":
        return f"{cell:.3f}"
    if cell == 0 or math.isinf(cell):
        return f"{cell + 0:g}"
    magnitude = math.floor(math.log10(abs(cell)))
    return f"{cell:.{max(2, 2 - magnitude)}f}" if -4 <= magnitude < 12 else f"{cell:.2e}"


def _lines(table: Table) -> Iterator[str]:
    headings = table.shown or {name: name for name in table.columns}
    columns = [_aligned(name, heading, table.columns[name][:MOST_ROWS]) for name, heading in headings.items()]
    yield from ("  ".join(cells).rstrip() for cells in zip(*columns, strict=True))
    if len(table) > MOST_ROWS:
        yield f"... and {len(table) - MOST_ROWS:,} more rows" + (
            f" in {table.name}.csv" if table.name else ""
        )


def _aligned(name: str, heading: str, values: Any) -> list[str]:
    cells = [printable(text) for text in (heading, *(format_cell(name, value) for value in values))]
    widths = [sum(0 if combining(c) else 1 + (east_asian_width(c) in "WF") for c in cell) for cell in cells]
    widest = max(widths)
    is_text = any(isinstance(value, str | list | tuple) for value in values)
    gaps = [" " * (widest - width) for width in widths]
    return [cell + gap if is_text else gap + cell for cell, gap in zip(cells, gaps, strict=True)]
