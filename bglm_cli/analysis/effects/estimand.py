"""One effect of one response, planned without any draws, and its value under any draws."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bglm_cli.analysis.effects.columns import Lineage, is_truncated
from bglm_cli.analysis.effects.grid import Grid, GridRows
from bglm_cli.arrays import Array
from bglm_cli.errors import InputError, Where
from bglm_cli.families.outcome import Outcome
from bglm_cli.model.model import Model
from bglm_cli.model.rows import Rows
from bglm_cli.posterior.population import edit_groups, population_average
from bglm_cli.posterior.prediction import row_blocks, spaced_draws
from bglm_cli.posterior.targets import Target, end_of_follow_up
from bglm_cli.posterior.true_values import with_fitted_true_values
from bglm_cli.spec.effects import EffectSpec
from bglm_cli.terms.columns import Columns, Groups
from bglm_cli.terms.parameters import State

STEP = 1e-4  # of a central difference, in SDs: its error is about the square of this
_JUDGING_DRAWS = 200


@dataclass(frozen=True, eq=False)
class Piece:
    """Encoded rows. Row i adds `weights[i]` times its value to the cell `cells[i]`."""

    rows: Rows
    cells: Array
    weights: Array


@dataclass(frozen=True, eq=False)
class Estimand:
    """A target, averaged over each cell of a grid."""

    model: Model
    name: str
    effect: EffectSpec
    target: Target
    grid: Grid

    @property
    def where(self) -> Where:
        """The effect's place in the spec."""
        return self.model.spec.where("effects", self.name)

    @property
    def label(self) -> str:
        """The quantity in words."""
        quantity = self.target.label(per_trial=True)
        return (
            f"change in the {quantity} per unit of {self.effect.slopes}" if self.effect.slopes else quantity
        )

    def draws(self, state: State) -> Array:
        """(cells, categories or 1, S). Each draw is transformed first, and averaged after."""
        is_population = self.grid.groups == "population"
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
        """The grid, encoded. A slope takes two pieces, a step either side, with weights of opposite sign."""
        column = self.effect.slopes
        for own in self.grid.rows():
            frame, cells, weights = own.frame, own.cells, own.weights
            if not column:
                yield Piece(self._encode(frame, own), cells, weights)
                continue
            x, fitted = frame[column].to_numpy(), self.model.dataset.frame[column]
            step = np.full(len(x), STEP * (fitted.std() or 1))
            if fitted.min() > 0:  # log(x) bends ever more sharply towards zero, and ends there
                step = np.where(x > 0, np.minimum(step, 10 * STEP * x), step)
            below, centre, above = (
                self._encode(frame.assign(**{column: x + k * step}), own) for k in (-1, 0, 1)
            )
            self._require_smooth(below, centre, above)
            width = (x + step) - (x - step)
            yield from (Piece(above, cells, weights / width), Piece(below, cells, -weights / width))

    def check(self) -> None:
        """Raise if the model cannot be evaluated on the grid. Needs no draws."""
        for _ in self.pieces():
            pass

    def unidentified(self) -> Array:
        """(cells, D) how far each cell moves along each direction of the coefficients that the data miss.

        A cell is estimable if it moves along none (Searle, 1971). The moves of a linear predictor are signed,
        so they can cancel in an average or a contrast. Those of any other target cannot.
        """
        bases = {key: basis for key in self.target.keys if (basis := self._null_space(key)).size}
        moves = np.zeros((len(self.grid.cells), sum(basis.shape[1] for basis in bases.values())))
        unit = self.model.dataset.frame[self.effect.slopes].std() or 1 if self.effect.slopes else 1
        for piece in self.pieces() if bases else ():
            own = np.hstack([piece.rows.predictors[key].matrix @ basis for key, basis in bases.items()])
            if self.target.is_additive:
                np.add.at(moves, piece.cells, own * piece.weights[:, None] * unit)
            else:
                np.maximum.at(moves, piece.cells, np.abs(own))
        return moves

    def _null_space(self, key: str) -> Array:
        """(K, D) of one predictor's fitted design. Constants are known, and shrunken coefficients pooled."""
        model, columns = self.model, self.model.rows.predictors[key]
        outcome, shrunken = model.rows.outcomes[self.target.submodel.name], set(model.prior.shrunken)
        counts = ~outcome.is_missing
        fitted = columns.matrix[counts if outcome.weights is None else counts & (outcome.weights > 0)]
        gram = fitted.T @ fitted
        norms = np.where(np.diag(gram) > 0, np.sqrt(np.diag(gram)), 1)
        is_held = [
            model.parameters[index].prior.constant is not None or index in shrunken
            for index in columns.coefficients
        ]
        sizes, directions = np.linalg.eigh(gram / np.outer(norms, norms) + np.diag(is_held))
        return directions[:, sizes < 1e-13] / norms[:, None] * np.sqrt(len(fitted))

    def extrapolated(self, state: State) -> Array:
        """(cells,) the share of each mean that the model puts after the end of follow-up."""
        target, family = self.target, self.target.submodel.response.family
        horizon = end_of_follow_up(self.model, target.submodel)
        is_mean = target.is_mean or (
            target.dpar == "mu" and not (target.on_link_scale or family.on_log_scale)
        )
        if horizon is None or target.horizon is not None or not is_mean:
            return np.zeros(len(self.grid.cells))
        state = state.take(spaced_draws(len(state), _JUDGING_DRAWS))
        means = replace(self, effect=self.effect.model_copy(update={"slopes": None}))
        whole, restricted = (
            replace(means, target=Target(target.submodel, horizon=end)).draws(state)[:, 0]
            for end in (None, horizon)
        )
        within = restricted - family.support.lower
        if np.isinf(family.support.lower):  # there is no zero to measure a share from
            within = (horizon - self.model.rows.outcomes[target.submodel.name].y.min()) / 2
        with np.errstate(all="ignore"):
            return np.nan_to_num(1 - within / (within + whole - restricted), nan=1).mean(axis=1)

    def _encode(self, free: pd.DataFrame, own: GridRows) -> Rows:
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
        if self.grid.fitted is not None and model.measurements:
            lineage, chosen = Lineage(model), {*self.effect.focal, *self.effect.at}
            moved = [
                name for name in frame if any(lineage.sources(name) & lineage.sources(c) for c in chosen)
            ]
            rows = with_fitted_true_values(model, rows, self.grid.fitted[own.background], moved)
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
