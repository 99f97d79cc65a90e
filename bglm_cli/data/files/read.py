"""The reader for each extension, imported only when its format is met."""

from collections.abc import Collection
from dataclasses import replace
from importlib import import_module
from pathlib import Path

from bglm_cli.data.files.table import Cells, Table
from bglm_cli.errors import NOWHERE, BglmError, InputError, Where
from bglm_cli.spec.data import DataSpec
from bglm_cli.spec.text import require_file, shown

_READERS = {
    ("workbooks", "read_workbook"): (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"),
    ("typed", "read_arrow"): (".parquet", ".pq", ".feather", ".arrow"),
    ("typed", "read_labelled"): (".sav", ".zsav", ".por", ".dta", ".sas7bdat", ".xpt"),
    ("r_objects", "read_r"): (".rds", ".rda", ".rdata"),
}
_TEXT_READER = ("delimited", "read_delimited")


def read_table(
    path: Path, options: DataSpec, wanted: Collection[str] = (), named_at: Where = NOWHERE
) -> Table:
    """`wanted` names columns that the table should have: they tell its header or its sheet from others."""
    require_file(path, named_at)
    suffix = path.suffix.lower()
    module, function = next((key for key, suffixes in _READERS.items() if suffix in suffixes), _TEXT_READER)
    read = getattr(import_module(f"bglm_cli.data.files.{module}"), function)
    try:
        table: Table = read(path, options, wanted)
    except (BglmError, MemoryError, ImportError):
        raise
    except Exception as error:  # on a damaged file each library raises errors of many kinds
        raise _unreadable(path, error) from error

    def cells(position: int) -> Cells:
        try:
            return table.cells(position)
        except (ValueError, TypeError, LookupError, NotImplementedError) as error:
            raise _unreadable(path, error) from error

    if not len(table.rows):
        raise InputError("The table has a header but no rows.", Where(shown(path)))
    return replace(table, cells=cells)


def _unreadable(path: Path, error: Exception) -> InputError:
    problem = f"This cannot be read as a {path.suffix or 'text'} file ({str(error)[:200] or 'damaged'})."
    remedy = (
        "Check that it is whole and that its extension names its format; for odd text, set data.encoding."
    )
    return InputError(problem, Where(shown(path)), remedy)
