"""The scores of all the models under one method, on the same rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bglm_cli.analysis.comparison.contender import Contender
from bglm_cli.analysis.comparison.scores import Scores
from bglm_cli.arrays import Array


@dataclass(frozen=True, eq=False)
class Scored:
    method: str
    contenders: Sequence[Contender]
    scores: Sequence[Scores]  # for each contender, on the scored rows
    scored: Array  # a mask of the shared rows
    units: Array  # each scored row's unit, which is left out whole
    unit_name: str

    def positions(self, contender: Contender) -> Array:
        return contender.shared[self.scored]

    @cached_property
    def pointwise(self) -> Array:
        """(rows, models) on the common measure."""
        pairs = zip(self.scores, self.contenders, strict=True)
        return np.column_stack([scores["elpd"] + each.log_jacobian[self.scored] for scores, each in pairs])

    @cached_property
    def elpd(self) -> Array:
        """(units, models)"""
        return np.column_stack([np.bincount(self.units, own) for own in self.pointwise.T])

    @property
    def best(self) -> int:
        return int(self.elpd.sum(axis=0).argmax())


def standard_error(each: Array) -> float:
    """Of the sum."""
    return math.sqrt(len(each) * each.var(ddof=1)) if len(each) > 1 else math.nan
