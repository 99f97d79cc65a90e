"""One column of a table, with all that the spec says about it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import pyarrow as pa
import pyarrow.compute as pc

from bglm_cli.data.files.table import Cells, DataTable
from bglm_cli.data.times import TimeUnit
from bglm_cli.errors import InputError
from bglm_cli.spec.data import DataSpec

Kind = Literal["number", "logical", "text"]


@dataclass(frozen=True)
class Column:
    """A column's cells, and what decides their type."""

    name: str
    cells: Cells
    table: DataTable
    options: DataSpec
    is_label: bool  # only ever used to tell rows apart, so digits need not be a quantity
    fitted_kind: Kind | None = None  # of the same column in the fitted data, when these are new data
    fitted_unit: TimeUnit | None = None  # likewise, if it held dates or times

    @property
    def declared_levels(self) -> tuple[str, ...] | None:
        """Its levels under `data.factors`, unless those are of a derived column of the same name."""
        factor = self.options.factors.get(self.name)
        return factor.levels if factor and self.name not in self.options.derive else None

    @property
    def as_written(self) -> bool:
        """Whether `data.text` lists it."""
        return self.name in self.options.text

    @property
    def must_be_numeric(self) -> bool:
        """Whether `data.numeric` lists it, or the fitted data held numbers."""
        return self.name in self.options.numeric or self.fitted_kind == "number"

    @cached_property
    def missing_codes(self) -> frozenset[str]:
        """The cells that stand for a missing value."""
        declared = self.options.missing_codes(self.name)
        # Formats with types have a missing value of their own, so there NA is a label.
        usual = ("",) if declared == () or self.cells.typed else ("", "NA")
        return frozenset(
            {*usual, *(code.strip() for code in declared or ())} - set(self.declared_levels or ())
        )

    def listed_under(self, key: Literal["text", "numeric"]) -> str:
        """A remedy's line that lists this column under `data.text` or `data.numeric`."""
        return self.options.adding(key, self.name)

    def missing_too(self, *cells: str) -> str:
        """A remedy's line that makes these cells missing."""
        return self.options.adding_missing(self.name, *cells)

    def holding(self, values: pa.ChunkedArray, **facts: Any) -> "Column":
        """The same column with other values, and with any other fields of its `Cells` changed."""
        return replace(self, cells=replace(self.cells, values=values, **facts))

    def refusal(self, index: int, problem: str, remedy: str) -> InputError:
        """An error at one of the cells."""
        return InputError(problem, self.table.where(index, self.name), remedy)


def first_index(values: pa.ChunkedArray, value: object) -> int:
    """The position of the first cell that holds this value."""
    return max(int(pc.index(values, value).as_py()), 0)


def quoted(cell: str) -> str:
    """A cell as messages show it: in quotes, cut short, and with its control characters visible."""
    text = cell if len(cell) <= 60 else cell[:57] + "..."
    return f"'{text}'" if text.isprintable() else repr(text)
