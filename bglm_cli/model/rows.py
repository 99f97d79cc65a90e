"""Rows of data as a model reads them."""

from collections.abc import Mapping
from dataclasses import dataclass

from bglm_cli.arrays import Array
from bglm_cli.families.outcome import Outcome
from bglm_cli.terms.columns import GIVEN, Columns, Groups, Selection
from bglm_cli.terms.parameters import State


@dataclass(frozen=True, eq=False)
class Rows:
    predictors: Mapping[str, Columns]  # by the key of a linear predictor
    outcomes: Mapping[str, Outcome]  # by response

    def __len__(self) -> int:
        return len(next(iter(self.predictors.values())))

    def take(self, rows: Selection) -> "Rows":
        return Rows(
            {key: columns.take(rows) for key, columns in self.predictors.items()},
            {name: outcome.take(rows) for name, outcome in self.outcomes.items()},
        )

    def linear(self, state: State, groups: Groups = GIVEN) -> dict[str, Array]:
        """Every linear predictor, (S, N)."""
        return {key: columns.evaluate(state, groups) for key, columns in self.predictors.items()}
