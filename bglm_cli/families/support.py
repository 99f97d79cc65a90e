"""The values that a family's response can take."""

from dataclasses import dataclass
from math import inf

import numpy as np

from bglm_cli.arrays import Array


@dataclass(frozen=True)
class Support:
    description: str
    lower: float = -inf
    upper: float = inf
    includes_lower: bool = False
    includes_upper: bool = False
    whole: bool = False

    def contains(self, y: Array) -> Array:
        above = y >= self.lower if self.includes_lower else y > self.lower
        below = y <= self.upper if self.includes_upper else y < self.upper
        return above & below & (y == np.floor(y)) if self.whole else above & below


REAL = Support("any number")
POSITIVE = Support("numbers above 0", 0)
NOT_NEGATIVE = Support("numbers from 0 up", 0, includes_lower=True)
COUNTS = Support("whole numbers from 0 up", 0, includes_lower=True, whole=True)
CATEGORIES = Support("categories", 1, includes_lower=True, whole=True)
