"""The rows that a model uses, and where they came from."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from bglm_cli.data.columns.inference import kind_of
from bglm_cli.data.encoder_state import EncoderState
from bglm_cli.data.files.read import read_table
from bglm_cli.data.files.table import Table, cell_place
from bglm_cli.data.pipeline import build_frame, file_columns
from bglm_cli.data.recipe import Recipe, read_recipe
from bglm_cli.errors import NOWHERE, InputError, Where
from bglm_cli.spec.schema import Spec
from bglm_cli.spec.text import shown


@dataclass(frozen=True, eq=False)
class Dataset:
    frame: pd.DataFrame  # complete rows; the index is each row's line (or row number) in the source
    dropped: Mapping[str, int]  # rows missing each column; a row may count for several
    rows_read: int
    rows_filtered: int  # removed by the filter
    source: Path
    spec: Spec | None = None  # how to read the source again, for its other columns
    notes: tuple[str, ...] = field(default=())

    @property
    def rows_dropped(self) -> int:
        return self.rows_read - self.rows_filtered - len(self.frame)

    def take(self, rows: Any) -> "Dataset":
        """Some of the rows, by position or by mask. The others count as filtered."""
        frame = self.frame.iloc[np.asarray(rows)]
        return replace(self, frame=frame, rows_filtered=self.rows_filtered + len(self.frame) - len(frame))

    def where(self, position: int, column: str | None = None) -> Where:
        """The place in the source of one of the frame's rows."""
        return cell_place(
            self.source, str(self.frame.index.name or "line"), int(self.frame.index[position]), column
        )

    def column(self, name: str, named_at: Where = NOWHERE) -> pd.Series:
        """Any column of the table, or any derived one, on these rows. It may have missing values."""
        if name in self.frame:
            return self.frame[name]
        spec, recipe, table = self._reopen()
        witnesses = [known for known in self.frame if known not in recipe.derived and table.has(known)]
        needed = dict.fromkeys(witnesses, NOWHERE) | {name: named_at}
        again = build_frame(spec, recipe, table, needed, EncoderState()).frame.reindex(self.frame.index)
        numeric = [known for known in witnesses if kind_of(self.frame[known]) == "number"]
        if not again[numeric].equals(self.frame[numeric]):
            raise self._changed()
        values = again[name]
        return values.cat.remove_unused_categories() if kind_of(values) == "text" else values

    def written(self) -> pd.DataFrame:
        """Every named column of the source on these rows, as text and unjudged, to print beside results."""
        _, _, table = self._reopen()
        positions = pd.Index(table.rows).get_indexer(self.frame.index)
        if (positions < 0).any():
            raise self._changed()
        columns = {}
        for position, name in enumerate(table.names):
            cells = table.cells(position)
            if name and name not in columns and not pa.types.is_nested(cells.values.type):
                values = cells.values.take(positions).to_pylist()
                columns[name] = [
                    "" if v is None else str(cells.value_labels.get(v, v)).strip() for v in values
                ]
        return pd.DataFrame(columns, index=self.frame.index)

    def _reopen(self) -> tuple[Spec, Recipe, Table]:
        if self.spec is None:
            raise InputError(
                "Only the model's own columns were kept from this file.", Where(shown(self.source))
            )
        recipe = read_recipe(self.spec)
        wanted = file_columns(
            self.spec, recipe, {name: NOWHERE for name in self.frame if name not in recipe.derived}
        )
        return (
            self.spec,
            recipe,
            read_table(self.source, self.spec.data, wanted, self.spec.where("data", "path")),
        )

    def _changed(self) -> InputError:
        return InputError(
            "The file has changed since the model was fitted.", Where(shown(self.source)), "Fit again."
        )
