"""Coordinates for missing values that must be sampled, at a cost that is linear in their number.

Rows are independent, so one move of each row's j-th missing value gives the derivatives of all rows at once.
Laplace's method then integrates them out row by row, which serves only to locate the other parameters. In
the end each row's missing values are standardised by their approximate mean and scale given those.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from bglm_cli.arrays import Array
from bglm_cli.model.joint_prior import JointPrior
from bglm_cli.model.model import Model
from bglm_cli.model.rows import Rows
from bglm_cli.program.coordinates.geometry import Geometry
from bglm_cli.program.coordinates.noncentred import typical_scales
from bglm_cli.program.evaluation import Expansion, collapse
from bglm_cli.program.latents import imputed_lookups, n_missing, slot_order
from bglm_cli.program.levels import Roots, log_determinants, solve_lower, solve_upper, triangle
from bglm_cli.program.likelihoods.by_rows import ByRows
from bglm_cli.program.program import Program
from bglm_cli.program.space import Space
from bglm_cli.stan import Fragment
from bglm_cli.terms.blocks import correlate_levels
from bglm_cli.terms.parameters import State

_MOST_STEPS = 30
_LEAST_CURVATURE = 0.25
_LONGEST_MOVE = 3.0  # in SDs
_NEGLIGIBLE = 0.1  # the length of the move of all missing values, in SDs, as a parameter moves by one


@dataclass(frozen=True, eq=False)
class ApproximateIntegral:
    """The likelihood with the missing values roughly integrated out. It is never sampled."""

    by_rows: ByRows
    rows: Rows  # those with missing values, in the order of `slot_order`
    places: Array  # (Q, n) the parameter in each slot of each row, or -1
    centre: Array  # (M,) in theta
    root: Array  # (n, Q, Q) upper triangular; a row's theta is about centre + root w, for standard normal w
    noise: int = -1

    @classmethod
    def at(cls, model: Model, space: Space, theta: Array) -> "ApproximateIntegral":
        """About the missing values of this (P,) point, on their typical scales."""
        found = np.array([np.array([*t.parameters, -1])[each.indices] for t, each in imputed_lookups(model)])
        order, slots = slot_order((found >= 0) & space.is_sampled[found])
        places = np.full((len(slots), len(slots[0])), -1)
        for own, variables in zip(places, slots, strict=True):
            own[: len(variables)] = found[variables, order[: len(variables)]]
        root = (
            np.eye(len(slots))
            * np.where(places < 0, 1, 0.3 * typical_scales(model, space)[places]).T[:, None]
        )
        rows = model.rows.take(order[: len(slots[0])])
        return cls(ByRows(model, collapse(model)), rows, places, theta[: n_missing(model)], root)

    @property
    def work(self) -> int:
        """That of all the rows, and of the differences in the incomplete ones."""
        return self.by_rows.work + self.places.size * (len(self.places) + 2)

    @cached_property
    def _space(self) -> Space:
        variables = self.by_rows.model.variables
        return Space(JointPrior(tuple(each for each in variables if each.first < len(self.centre)), ()))

    def _theta(self, white: Array) -> Array:
        """(S, M) at (S, Q, n) standardised values."""
        theta, is_missing = np.tile(self.centre, (len(white), 1)), self.places >= 0
        theta[:, self.places[is_missing]] += np.einsum("njk,skn->sjn", self.root, white)[:, is_missing]
        return theta

    def values_at(self, white: Array) -> Array:
        """The (M,) missing values at (Q, n) standardised ones."""
        return self._space.values_at(self._theta(white[None])[0])

    @cached_property
    def _stencil(self) -> list[tuple[Array, Array, Rows]]:
        """The missing values, each row's log Jacobian and the rows concerned: at the centre, with each slot
        an SD up, with each down, and with each pair up."""
        unit, (lower, upper), points = np.eye(len(self.places)), self._space.bounds, []
        both = (unit[i] + unit[j] for i, j in triangle(len(unit)) if i != j)
        for move in (0 * unit[0], *unit, *-unit, *both):
            values = self.values_at(np.broadcast_to(move[:, None], self.places.shape))
            gaps = np.array([values - lower, upper - values])
            slopes = np.append(np.log(np.where(np.isfinite([lower, upper]), gaps, 1)).sum(axis=0), 0)
            count = (self.places[np.flatnonzero(move).max(initial=0)] >= 0).sum()
            points.append((values, slopes[self.places[:, :count]].sum(axis=0), self.rows.take(slice(count))))
        return points

    def _normal(self, state: State) -> tuple[Roots, Array]:
        """In w: the Cholesky factor R of each row's curvature, and (S, Q, n) R^-1 times its gradient."""
        model, size = self.by_rows.model, len(self.places)
        moved = State(state.values.copy(), correlate_levels(model.blocks, state.effects))
        found = np.zeros((len(self._stencil), len(state), len(self.rows)))
        for number, (values, log_jacobian, rows) in enumerate(self._stencil):
            moved.values[:, : len(values)] = values
            own = model.log_likelihood(moved.values, rows.linear(moved), rows) + log_jacobian
            found[number, :, : len(rows)] = own - found[0, :, : len(rows)]
        up, down, both = np.split(np.nan_to_num(found[1:], nan=-50, neginf=-50), [size, 2 * size])
        roots: Roots = {}
        crossed = iter(both)
        for i, j in triangle(size):
            rest = -up[i] - down[i] if i == j else up[i] + up[j] - next(crossed)
            rest = np.where(self.places[i] < 0, i == j, rest) - sum(
                roots[i, k] * roots[j, k] for k in range(j)
            )
            roots[i, j] = np.sqrt(np.maximum(rest, _LEAST_CURVATURE)) if i == j else rest / roots[j, j]
        return roots, solve_lower(roots, (up - down).swapaxes(0, 1) / 2)

    def log_likelihood(self, state: State) -> Array:
        """(S,) up to a constant, after one of Newton's steps in each row. Long steps gain only linearly."""
        roots, whitened = self._normal(state)
        short = np.clip(whitened, -_LONGEST_MOVE, _LONGEST_MOVE)
        gains = (short * (whitened - short / 2)).sum(axis=1) - log_determinants(roots)
        values = state.values.copy()
        values[:, : len(self.centre)] = self._stencil[0][0]
        return self.by_rows.log_likelihood(State(values, state.effects)) + gains.sum(axis=1)

    def expand(self, space: Space, theta: Array, effects: Array, others: Array) -> Expansion:
        """With the missing values given."""
        return self.by_rows.expand(space, theta, effects, others)

    def stan(self) -> Fragment:
        """It has none, since it is not exact."""
        raise NotImplementedError

    def _modes(self, state: State) -> tuple[Roots, Array]:
        roots, whitened = self._normal(state)
        return roots, solve_upper(roots, np.clip(whitened, -_LONGEST_MOVE, _LONGEST_MOVE))

    def adapted(self, state: State) -> "ApproximateIntegral":
        """Centred and scaled to suit one state."""
        current = self
        for _ in range(_MOST_STEPS):
            roots, white = current._modes(state)
            factor = np.zeros_like(self.root)
            for (i, j), entries in roots.items():
                factor[:, j, i] = entries[0]
            current = replace(
                current, centre=current._theta(white)[0], root=current.root @ np.linalg.inv(factor)
            )
            is_settled = (np.abs(white[0]).max(axis=0) < 0.3) & (np.abs(log_determinants(roots)[0]) < 0.2)
            if is_settled.mean() > 0.99:
                break
        return current

    def sampled(self, program: Program) -> Program:
        """The program that samples the missing values, from one with this likelihood and no z for them."""
        geometry, is_missing, count = program.geometry, self.places >= 0, len(self.centre)
        z = np.eye(geometry.n_scalars + 1, geometry.size, -1)
        places = (
            geometry.unwarped().place(z[rows], program.space, program.model.blocks)
            for rows in program.batches(len(z))
        )
        white = np.concatenate([self._modes(state)[1] for state, _ in places])
        is_felt = np.linalg.norm(white[1:] - white[0], axis=(1, 2)) > _NEGLIGIBLE
        centre, *moved = self._theta(white)
        following = sparse.csr_array((np.reshape(moved, (-1, count)) - centre).T * is_felt)
        j, k, row = np.nonzero(np.triu(np.ones_like(self.root[0]))[..., None] * is_missing)
        own = sparse.csr_array(
            (self.root[row, j, k], (self.places[j, row], self.places[k, row])), (count, count)
        )
        rotation = sparse.block_array(
            [[following, own[:, np.sort(self.places[is_missing])]], [geometry.rotation[count:], None]],
            format="csr",
        )
        placed: Geometry = replace(
            geometry,
            centre=np.append(centre, geometry.centre[count:]),
            rotation=sparse.csr_array(rotation),
            log_volume=geometry.log_volume + float(np.log(self.root[row, j, k][j == k]).sum()),
        )
        return replace(program, evaluation=self.by_rows, geometry=placed)
