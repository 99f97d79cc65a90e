"""One effect of one response, planned without any draws, and its value under any draws."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bglm_cli.analysis.effects.columns import is_truncated
from bglm_cli.analysis.effects.grid import Grid
from bglm_cli.arrays import Array
from bglm_cli.errors import InputError, Where
from bglm_cli.families.outcome import Outcome
from bglm_cli.model.model import Model
from bglm_cli.model.rows import Rows
from bglm_cli.posterior.population import edit_groups, population_average
from bglm_cli.posterior.prediction import row_blocks
from bglm_cli.posterior.targets import Target
from bglm_cli.spec.effects import EffectSpec
from bglm_cli.terms.columns import Columns, Groups
from bglm_cli.terms.parameters import State

STEP = 1e-4  # of a central difference, in SDs: its error is about the square of this
ROWS_AT_ONCE = 100_000


@dataclass(frozen=True, eq=False)
class Piece:
    """Encoded rows. Row i adds `weights[i]` times its value to the cell `cells[i]`."""

    rows: Rows
    cells: Array
    weights: Array


@dataclass(frozen=True, eq=False)
class Estimand:
    model: Model
    name: str
    effect: EffectSpec
    target: Target
    grid: Grid

    @property
    def where(self) -> Where:
        return self.model.spec.where("effects", self.name)

    @property
    def label(self) -> str:
        quantity = self.target.label(per_trial=True)
        return (
            f"change in the {quantity} per unit of {self.effect.slopes}" if self.effect.slopes else quantity
        )

    def draws(self, state: State) -> Array:
        """(cells, categories or 1, S). Each draw is transformed first, and averaged after."""
        is_population = self.effect.groups == "population"
        reader = population_average(self.model, state, self.target) if is_population else self.target
        groups = Groups("given" if self.grid.given else "typical", self.model.spec.sampler.seed)
        total = np.zeros((len(self.grid.cells), len(self.target.categories) or 1, len(state)))
        for piece in map(self._averaged_early, self.pieces()):
            for block in row_blocks(self.model, state, piece.rows, groups):
                cells, firsts = np.unique(piece.cells[block.span], return_index=True)
                with np.errstate(all="ignore"):
                    weighted = reader.read(block) * piece.weights[block.span, None]
                    total[cells] += np.add.reduceat(weighted, firsts, axis=1).transpose(1, 2, 0)
        return total

    def pieces(self) -> Iterator[Piece]:
        grid, column = self.grid, self.effect.slopes
        size = max(1, ROWS_AT_ONCE // len(grid.background))
        for first in range(0, len(grid.cells), size):
            frame = grid.frame(slice(first, first + size))
            cells = first + np.arange(len(frame)) // len(grid.background)
            weights = np.resize(grid.weights, len(frame))
            if not column:
                yield Piece(self._encode(frame), cells, weights)
                continue
            x, fitted = frame[column].to_numpy(), self.model.dataset.frame[column]
            step = np.full(len(x), STEP * (fitted.std() or 1))
            if fitted.min() > 0:  # log(x) bends ever more sharply towards zero, and ends there
                step = np.where(x > 0, np.minimum(step, 10 * STEP * x), step)
            below, centre, above = (self._encode(frame.assign(**{column: x + k * step})) for k in (-1, 0, 1))
            self._require_smooth(below, centre, above)
            width = (x + step) - (x - step)
            yield from (Piece(above, cells, weights / width), Piece(below, cells, -weights / width))

    def rests_on_prior(self) -> bool:
        """Whether some row of the grid lies outside the span of the fitted design's rows."""
        for key in self.target.keys:
            fitted = self.model.rows.predictors[key].matrix
            gram = fitted.T @ fitted
            norms = np.sqrt(np.diag(gram))
            norms[norms == 0] = 1
            sizes, directions = np.linalg.eigh(gram / np.outer(norms, norms))
            unseen = directions[:, sizes < 1e-13] / norms[:, None] * np.sqrt(len(fitted))
            if unseen.size and any(
                np.abs(p.rows.predictors[key].matrix @ unseen).max() > 1e-3 for p in self.pieces()
            ):
                return True
        return False

    def _encode(self, free: pd.DataFrame) -> Rows:
        model, submodel, count = self.model, self.target.submodel, len(free)
        try:
            frame = self.grid.columns.complete(model, free)
            predictors = {
                key: linear.columns(frame, model.encoder, with_y=False)
                for key, linear in model.predictors.items()
            }
            outcome = Outcome(
                trials=np.ones(count) if "trials" in submodel.response.additions else None, rows=count
            )
            if is_truncated(submodel):
                outcome = submodel.response.read(frame, model.learned, with_y=False)
            elif (se := model.rows.outcomes[submodel.name].se) is not None:
                outcome = replace(outcome, se=np.full(count, se.mean()))
        except InputError as error:
            cause = re.sub(r" on line -\d+( of the data)?", "", error.problem)
            problem = f"The model cannot be evaluated on this effect's grid: {cause}"
            raise InputError(problem, self.where, "Choose other values with `at`.") from None
        rows = Rows(predictors, {submodel.name: outcome})
        if not self.grid.given:
            return rows
        return edit_groups(rows, lambda part: part if part.block.label in self.grid.given else None)

    def _require_smooth(self, below: Rows, centre: Rows, above: Rows) -> None:
        for key in self.target.keys:
            low, middle, high = (rows.predictors[key].matrix for rows in (below, centre, above))
            bend = np.abs(low + high - 2 * middle).max(axis=0)
            if (bend > 0.01 * np.ptp(self.model.rows.predictors[key].matrix, axis=0) + 1e-9).any():
                problem = (
                    f"The prediction jumps at a value of '{self.effect.slopes}' where its slope is wanted."
                )
                raise InputError(problem, self.where, "Choose other values with `at`, or compare means.")

    def _averaged_early(self, piece: Piece) -> Piece:
        """A linear predictor's average is its value at the average of the design's rows."""
        used = [piece.rows.predictors[key] for key in self.target.keys]
        has_effects = any(
            p.block.label in self.grid.given or not p.block.is_grouping for c in used for p in c.effects
        )
        if not self.target.is_additive or has_effects or any(columns.specials for columns in used):
            return piece
        cells, firsts = np.unique(piece.cells, return_index=True)
        totals = np.add.reduceat(piece.weights, firsts)

        def averaged(columns: Columns) -> Columns:
            matrix = np.add.reduceat(columns.matrix * piece.weights[:, None], firsts) / totals[:, None]
            offset = (
                None
                if columns.offset is None
                else np.add.reduceat(columns.offset * piece.weights, firsts) / totals
            )
            return Columns(matrix, columns.coefficients, offset)

        rows = piece.rows.take(firsts)
        predictors = {**rows.predictors, **dict(zip(self.target.keys, map(averaged, used), strict=True))}
        return Piece(replace(rows, predictors=predictors), cells, totals)
