"""Finding the rows that a model cannot tell apart, so that each kind is evaluated once."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bglm_cli.arrays import Array
from bglm_cli.model.rows import Rows

_WORTHWHILE = 0.8  # a larger share of distinct rows saves less than merging costs


@dataclass(frozen=True, eq=False)
class Distinct:
    first: Array  # (kinds,) the position of each kind's first row, in rising order
    kinds: Array  # (N,) each row's kind

    @property
    def counts(self) -> Array:
        return np.bincount(self.kinds).astype(float)

    def of(self, rows: Rows) -> Rows:
        return rows if len(self.first) == len(rows) else rows.take(self.first)


def row_classes(keys: Iterable[Array], n_rows: int, most: float) -> Array | None:
    """(N,) codes, equal just where all keys are; None as soon as there are more than `most` classes."""
    codes = np.zeros(n_rows, dtype=np.int64)
    for key in keys:
        own, distinct = pd.factorize(key, use_na_sentinel=False)
        codes, classes = pd.factorize(codes * len(distinct) + own)
        if len(classes) > most:
            return None
    return codes


def every_row(count: int) -> Distinct:
    return Distinct(np.arange(count), np.arange(count))


def distinct_rows(*copies: Rows) -> Distinct:
    """Rows are of one kind only if they are alike in every imputed copy."""
    count = len(copies[0])
    kinds = row_classes((key for rows in copies for key in _keys(rows)), count, _WORTHWHILE * count)
    if kinds is None:
        return every_row(count)
    # Codes are numbered in order of appearance, so each new one raises their running maximum.
    return Distinct(np.flatnonzero(np.diff(np.maximum.accumulate(kinds), prepend=-1)), kinds)


def _keys(rows: Rows) -> Iterator[Array]:
    for outcome in rows.outcomes.values():
        for column in outcome.columns().values():
            yield from column.reshape(len(rows), -1).T
    for columns in rows.predictors.values():
        yield from columns.row_keys()
