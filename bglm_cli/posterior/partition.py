"""A partition of the parameter space into cells, one around each mode.

Any partition gives right answers, so long as each cell's own chains explore all of its mass: the posterior
is the mixture of its restrictions to the cells. A good one only puts the borders in the valleys.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from bglm_cli.arrays import Array
from bglm_cli.model.model import Model
from bglm_cli.program.space import Space
from bglm_cli.terms.parameters import State

_DEGREES = 5  # of freedom; heavy tails keep a mode's own stragglers in its cell
_MOST_CORRELATED = 40  # coordinates; the others count as independent
_FARTHEST = 1e100


def coordinates(model: Model, state: State, n_effects: int) -> Array:
    """(S, F) the free parameters on unbounded scales, then the first `n_effects` group effects."""
    space = Space(model.prior)
    with np.errstate(all="ignore"):
        points = np.hstack(
            [space.unconstrain(state.values)[:, space.is_sampled], state.effects[:, :n_effects]]
        )
    return np.clip(np.nan_to_num(points), -_FARTHEST, _FARTHEST)


@dataclass(frozen=True, eq=False)
class Partition:
    """A point belongs to the cell whose multivariate Student t is densest there."""

    centres: Array  # (K, F)
    scales: Array  # (K, F)
    roots: Array  # (K, C, C) Cholesky factors of the correlations of the first C coordinates
    ignored: Array = field(default_factory=lambda: np.zeros(0, dtype=int))  # further coordinates of points

    @classmethod
    def around(cls, samples: Sequence[Array], n_ignored: int = 0) -> "Partition":
        """With a cell for each sample of points, whatever their first `n_ignored` coordinates are."""
        cells = []
        for points in (each[:, n_ignored:] for each in samples):
            low, centre, high = np.quantile(points, [0.16, 0.5, 0.84], axis=0)
            scale = np.maximum((high - low) / 2, 1e-12 * np.abs(centre) + 1e-100)
            standard = np.clip((points - centre) / scale, -6, 6)[:, :_MOST_CORRELATED]
            correlation = standard.T @ standard / len(points) + 1e-5 * np.eye(standard.shape[1])
            cells.append((centre, scale, np.linalg.cholesky(correlation)))
        centres, scales, roots = map(np.array, zip(*cells, strict=True))
        return cls(centres, scales, roots, np.arange(n_ignored))

    def __len__(self) -> int:
        return len(self.centres)

    def cell(self, points: Array) -> Array:
        """(S,) the cell of each of S points."""
        points, scores = np.delete(points, self.ignored, axis=1), []
        for centre, scale, root in zip(self.centres, self.scales, self.roots, strict=True):
            white = np.clip((points - centre) / scale, -_FARTHEST, _FARTHEST)
            white[:, : len(root)] = np.linalg.solve(root, white[:, : len(root)].T).T
            fall = (_DEGREES + len(centre)) / 2 * np.log1p(np.vecdot(white, white) / _DEGREES)
            scores.append(-fall - np.log(scale).sum() - np.log(np.diag(root)).sum())
        return np.argmax(scores, axis=0)

    def cell_of_state(self, model: Model, state: State) -> Array:
        """(S,) the cell of each draw, for a partition of `coordinates`."""
        n_effects = len(self.ignored) + self.centres.shape[1] - int(Space(model.prior).is_sampled.sum())
        return self.cell(coordinates(model, state, n_effects))
