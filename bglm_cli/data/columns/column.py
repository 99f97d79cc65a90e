"""One column of a table, with all that the spec says about it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc

from bglm_cli.data.files.table import Cells, Table
from bglm_cli.errors import InputError
from bglm_cli.spec.data import DataSpec

Kind = Literal["number", "logical", "text"]


@dataclass(frozen=True)
class Column:
    name: str
    cells: Cells
    table: Table
    options: DataSpec
    is_label: bool  # only ever used to tell rows apart, so digits need not be a quantity
    fitted_kind: Kind | None = None  # of the same column in the fitted data, when these are new data

    @property
    def declared_levels(self) -> tuple[str, ...] | None:
        factor = self.options.factors.get(self.name)
        return factor.levels if factor and self.name not in self.options.derive else None

    @property
    def as_written(self) -> bool:
        return self.name in self.options.text

    @property
    def must_be_numeric(self) -> bool:
        return self.name in self.options.numeric or self.fitted_kind == "number"

    @cached_property
    def missing_codes(self) -> frozenset[str]:
        declared = self.options.missing_codes(self.name)
        # Formats with types have a missing value of their own, so there NA is a label.
        usual = ("",) if declared == () or self.cells.typed else ("", "NA")
        return frozenset(
            {*usual, *(code.strip() for code in declared or ())} - set(self.declared_levels or ())
        )

    def refusal(self, index: int, problem: str, remedy: str) -> InputError:
        return InputError(problem, self.table.where(index, self.name), remedy)


def first_index(values: pa.ChunkedArray, value: object) -> int:
    return max(int(pc.index(values, value).as_py()), 0)


def quoted(cell: str) -> str:
    text = cell if len(cell) <= 60 else cell[:57] + "..."
    return f"'{text}'" if text.isprintable() else repr(text)
