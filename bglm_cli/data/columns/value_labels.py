"""The value labels of SPSS, Stata and SAS as a factor's levels."""

from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from bglm_cli.data.columns.column import Column, first_index
from bglm_cli.data.files.table import Cells
from bglm_cli.errors import listing


def apply_value_labels(column: Column) -> Column:
    """A column of labels in the order of their codes, or the codes if no label applies."""
    values = column.cells.values
    codes = sorted(code for code in values.unique().to_pylist() if code is not None)
    codes = [code for code in codes if _text(code) not in column.missing_codes]
    labels = {code: column.cells.value_labels[code] for code in codes if code in column.cells.value_labels}
    declared = set(column.declared_levels or ())
    by_code = declared & {_text(code) for code in codes} and not declared & set(labels.values())
    remedy = f"Set data.numeric: [{column.name}] to use the codes as numbers"
    kept = {code: label for code, label in labels.items() if label.strip() not in column.missing_codes}
    if not kept or by_code or column.must_be_numeric:
        gone = pc.is_in(values, pa.array([code for code in labels if code not in kept], values.type))
        return replace(column, cells=Cells(pc.if_else(gone, None, values), typed=True))
    if len(labels) < len(codes) and not (
        column.is_label or column.as_written or pa.types.is_string(values.type)
    ):
        shown = listing((f"{_text(code)} = {label}" for code, label in kept.items()), 5)
        remedy += f", data.text: [{column.name}] for a factor, or list no-answer codes in data.missing."
        raise column.refusal(
            first_index(values, next(iter(kept))), f"Only some values have labels: {shown}.", remedy
        )
    names = [labels.get(code, _text(code)) for code in codes]
    if len(set(names)) < len(names):
        code, name = next(
            (code, name) for code, name in zip(codes, names, strict=True) if names.count(name) > 1
        )
        raise column.refusal(
            first_index(values, code), f"Several codes have the label '{name}'.", f"{remedy}."
        )
    text = pa.array(names, pa.string()).take(pc.index_in(values, pa.array(codes, values.type)))
    return replace(
        column,
        cells=Cells(
            text if isinstance(text, pa.ChunkedArray) else pa.chunked_array([text]), True, tuple(names)
        ),
    )


def _text(code: float | str) -> str:
    return code.strip() if isinstance(code, str) else f"{code:.15g}"
