"""Moved to model/rows.py."""

from bglm_cli.model.rows import Distinct, distinct_rows, every_row, row_classes

__all__ = ["Distinct", "distinct_rows", "every_row", "row_classes"]
