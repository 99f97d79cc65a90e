"""A result laid out as JSON, tables and figures. Printing, saving and drawing happen elsewhere."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from bglm_cli.analysis.result import Result, TableColumns
from bglm_cli.report.labels import Labels
from bglm_cli.report.prose.wording import percent
from bglm_cli.spec.presentation import PlotsSpec
from bglm_cli.spec.schema import SummarySpec

APPROXIMATE = "approximate"  # the key in JSON and the column in tables: see `labelled_approximate`


def columns_of(rows: Iterable[Mapping[str, Any]]) -> dict[str, list[Any]]:
    """Rows as columns, in order of first appearance; a cell that a row lacks is None."""
    rows = list(rows)
    names = dict.fromkeys(name for row in rows for name in row)
    return {name: [row.get(name) for row in rows] for name in names}


@dataclass(frozen=True)
class Table:
    """Saved whole as `<name>.csv` and printed under its title. None and NaN are empty cells."""

    name: str  # "" for a table that is printed but not saved
    title: str  # "" for a table that is saved but not printed
    columns: TableColumns
    shown: Mapping[str, str] = field(default_factory=dict)  # column -> printed heading; empty prints all
    printed: Mapping[str, Sequence[str]] = field(default_factory=dict)  # words for readers, in place of cells
    note: str = ""  # below it on a page
    labels: Labels = field(default_factory=Labels)  # this and the next are the spec's: see `presented`
    digits: int | None = None

    def holds_data(self, name: str) -> bool:
        """Whether a column has values of the data, or of an effect's grid: it is then its own heading."""
        return self.shown.get(name) == name != "pd"

    @property
    def headings(self) -> dict[str, str]:
        """The printed columns with their headings, labels in place of names."""
        return {
            name: self.labels.heading(heading) if self.holds_data(name) else self.labels.parameter(heading)
            for name, heading in (self.shown or {name: name for name in self.columns}).items()
        }

    def __len__(self) -> int:
        return len(next(iter(self.columns.values()), ()))


@dataclass(frozen=True)
class Figure:
    """A plot as plain data. `kind` names the drawing, and says what `data` holds."""

    name: str  # the file's stem
    kind: str
    title: str
    data: Mapping[str, Any]
    labels: Labels = field(default_factory=Labels)  # this and the next are the spec's: see `presented`
    look: PlotsSpec = field(default_factory=PlotsSpec)
    is_approximate: bool = False


@dataclass(frozen=True)
class Finding:
    """All that a command prints and saves."""

    name: str  # saved as `<name>.json`
    title: str
    json: Mapping[str, Any]  # NumPy values are welcome; NaN and infinities are written as null
    tables: tuple[Table, ...] = ()
    facts: tuple[tuple[str, str], ...] = ()  # (label, text), printed above the tables
    notes: tuple[str, ...] = ()  # printed below them
    warnings: tuple[str, ...] = ()  # to standard error
    failures: tuple[str, ...] = ()  # failed checks, each with its advice: any makes the exit status 3
    figures: Callable[[], Iterable[Figure]] = tuple  # called only if plots are wanted
    result: Any = None  # the Result that it shows, which the report's prose reads

    @classmethod
    def of(cls, result: Result, *parts: Any, legend: tuple[str, ...] = (), **named: Any) -> "Finding":
        """The finding of a result, with its messages. `legend` holds notes on how to read the tables."""
        named |= {"notes": (*legend, *result.notes), "warnings": result.warnings, "failures": result.failures}
        return replace(cls(*parts, **named), result=result)

    @property
    def passed(self) -> bool:
        """Whether no check failed."""
        return not self.failures

    @property
    def is_approximate(self) -> bool:
        """Whether it is labelled as resting on an approximate fit."""
        return self.json.get(APPROXIMATE) is True

    def document(self) -> dict[str, Any]:
        """The object that is saved and that `--json` prints: batch jobs must not lose the messages."""
        messages = {"notes": self.notes, "warnings": self.warnings, "failures": self.failures}
        return {**self.json, "passed": self.passed, **messages}


@dataclass(frozen=True)
class ReportPart:
    """One analysis of a model's report."""

    command: str
    finding: Finding
    on_prior: bool = False  # of draws from the prior, in a report on the posterior


LONGEST = 50  # characters, of up to four bytes each


def file_stems(prefix: str, labels: Iterable[str]) -> list[str]:
    """Safe, and distinct even where case is ignored. None has a hyphen, so `-suffix` is free to use."""
    stems: dict[str, str] = {}
    for label in labels:
        stem = base = re.sub(r"\W+", "_", f"{prefix}_{label}")[:LONGEST].rstrip("_")
        number = 1
        while stem.casefold() in stems:
            number += 1
            stem = f"{base}_{number}"
        stems[stem.casefold()] = stem
    return list(stems.values())


PANELS_PER_PAGE = 12
ROWS_PER_PAGE = 50


def paged(figure: Figure, items: Sequence[Any], per_page: int = PANELS_PER_PAGE) -> Iterator[Figure]:
    """`name`, `name_2` and so on, each with its share as `data["items"]`. No items give no figure."""
    count = math.ceil(len(items) / per_page)
    for page in range(count):
        shown = {"items": items[page * per_page : (page + 1) * per_page]}
        yield replace(
            figure,
            name=f"{figure.name}_{page + 1}" if page else figure.name,
            title=f"{figure.title} ({page + 1} of {count})" if count > 1 else figure.title,
            data={**figure.data, **shown, **({"caption": ""} if page else {})},
        )


def summary_headings(settings: SummarySpec) -> dict[str, str]:
    """The summary's printed columns, for `Table.shown`: an interval always states its level and kind."""
    headings = {"mean": "Mean", "sd": "SD"}
    for level, (low, high) in (settings.other_ends | {settings.level: ("ci_low", "ci_high")}).items():
        headings |= {low: f"{percent(level)} {settings.interval_type.upper()} low", high: "high"}
    return headings
