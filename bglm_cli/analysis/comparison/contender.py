"""A model as it enters a comparison."""

from dataclasses import dataclass

import numpy as np

from bglm_cli.arrays import Array
from bglm_cli.model.model import Model
from bglm_cli.posterior.fit import Fit


@dataclass(frozen=True, eq=False)
class Contender:
    name: str
    models: list[Model]  # on all its own rows, for each imputed copy
    fits: list[Fit]  # to the shared rows, likewise
    shared: Array  # the positions of the shared rows among its own
    log_jacobian: Array  # for each shared row

    @property
    def model(self) -> Model:
        return self.models[0]

    def lines(self, positions: Array) -> list[int]:
        """Where some of its rows are in the data file."""
        return [int(line) for line in self.model.dataset.frame.index[positions]]


def complete_rows(model: Model, positions: Array) -> Array:
    """A mask. A value that mi() imputes was never observed, so its row cannot be predicted."""
    missing = [np.isnan(o.y.reshape(len(o), -1)).any(axis=1) for o in model.rows.outcomes.values()]
    return ~np.any(missing, axis=0)[positions]
