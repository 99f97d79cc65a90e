"""Derivatives where there are too many channels to difference in pairs: many categories, thresholds or steps.

The means of a softmax have an exact curvature that is diagonal but for rank two. A long vector of parameters
gets its curvature from products of its scores (Berndt, Hall, Hall and Hausman 1974), once the part of each
that the predictors' own scores explain is taken off. For mo(), that is the Gauss-Newton method.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol, runtime_checkable

import numpy as np
from scipy import sparse

from bglm_cli.arrays import Array
from bglm_cli.families.values import Values
from bglm_cli.model.model import Model
from bglm_cli.model.rows import ROW, Rows
from bglm_cli.model.submodel import Submodel
from bglm_cli.program.differences import bordered, expand_rows
from bglm_cli.program.evaluation import Expansion
from bglm_cli.program.space import FREE, Space
from bglm_cli.terms.blocks import correlate_levels
from bglm_cli.terms.columns import Columns
from bglm_cli.terms.parameters import State
from bglm_cli.terms.variables import Simplex

_MOST_MEANS, _MOST_IN_VECTOR = 4, 12  # that are differenced in pairs
_STEP = 1e-3
_BATCH_CELLS = 200_000


@runtime_checkable
class _Softmax(Protocol):
    """A family whose log density is a sum of one function of each category's log chance."""

    @property
    def means(self) -> dict[str, int]: ...

    def log_chances(self, p: Values) -> Array: ...

    def by_log_chance(self, y: Array, p: Values) -> tuple[Array, Array]: ...


@runtime_checkable
class _Stepwise(Protocol):
    """A family whose density takes all its thresholds to compute, but which can move each in one pass."""

    def gains_by_threshold(self, y: Array, p: Values, moves: Array) -> Array: ...


def wide_parameters(model: Model, others: Array) -> Array:
    """Those of `others` that belong to a long simplex, or to a long set of thresholds without strata."""
    sets: list[Sequence[int]] = [each.indices for each in model.variables if isinstance(each, Simplex)]
    sets += (v.indices for submodel in model.submodels for v in submodel.vectors.values() if len(v.sets) == 1)
    long = [index for each in sets if len(each) > _MOST_IN_VECTOR and model.unit == ROW for index in each]
    return np.intersect1d(others, long).astype(int)


def wide_means(model: Model) -> dict[str, list[str]]:
    """By response, the keys of its many means, if they are linear."""
    found = {}
    for submodel in model.submodels:
        if isinstance(family := submodel.response.family, _Softmax) and model.unit == ROW:
            keys = [submodel.predicted[name] for name in family.means]
            linear = [key for key in keys if isinstance(key, str) and not model.rows.predictors[key].specials]
            if len(linear) == len(keys) > _MOST_MEANS:
                found[submodel.name] = linear
    return found


@dataclass(frozen=True, eq=False)
class _Design:
    """The derivatives of one number in each row, by some parameters and by the effects."""

    indices: Array
    matrix: Array
    loadings: sparse.csr_array | None = None


def _combined(designs: Sequence[_Design], weights: Array) -> _Design:
    """That of the sum of numbers with no parameters in common, under (designs, N) weights."""
    pairs = list(zip(designs, weights, strict=True))
    loadings = [sparse.diags_array(w) @ each.loadings for each, w in pairs if each.loadings is not None]
    return _Design(
        np.concatenate([each.indices for each in designs]),
        np.hstack([each.matrix * own[:, None] for each, own in pairs]),
        sparse.csr_array(sum(loadings[1:], loadings[0])) if loadings else None,
    )


class _Sums:
    """An expansion, added up term by term."""

    def __init__(self, n_parameters: int, n_effects: int) -> None:
        self.gradient, self.scalar = np.zeros(n_parameters + n_effects), np.zeros((n_parameters,) * 2)
        self.mixed, self.random = np.zeros((n_effects, n_parameters)), sparse.csr_array((n_effects,) * 2)

    def add_slopes(self, design: _Design, slopes: Array) -> None:
        self.gradient[design.indices] += slopes @ design.matrix
        if design.loadings is not None:
            self.gradient[len(self.scalar) :] += design.loadings.T @ slopes

    def add(self, one: _Design, other: _Design, curves: Array) -> None:
        """The curvature between two numbers, and its mirror image unless they are the same."""
        for left, right in ((one, other), (other, one))[: 1 + (one is not other)]:
            weighted = right.matrix * curves[:, None]
            self.scalar[np.ix_(left.indices, right.indices)] += left.matrix.T @ weighted
            if left.loadings is not None:
                self.mixed[:, right.indices] += left.loadings.T @ weighted
            if left.loadings is not None and right.loadings is not None:
                self.random = self.random + left.loadings.T @ (sparse.diags_array(curves) @ right.loadings)


@dataclass(frozen=True, eq=False)
class _Channels:
    """Small moves about one point: of some linear predictors, and then of some parameters."""

    rows: Rows
    space: Space
    theta: Array
    here: State
    linear: Mapping[str, Array]
    keys: list[str]
    parameters: Array

    @property
    def steps(self) -> Array:
        units = np.where(self.space.ranges == FREE, [each.unit for each in self.space.prior.parameters], 1)
        sizes = [max(np.sqrt(np.mean(self.linear[key] ** 2)), 1.0) for key in self.keys]
        return _STEP * np.append(sizes, units[self.parameters])

    def design(self, key: str) -> _Design:
        matrix, loadings = self.rows.predictors[key].slopes(self.here)
        return _Design(self.rows.predictors[key].coefficients, matrix, loadings if loadings.nnz else None)

    def designs(self, count: int) -> list[_Design]:
        """Of the first channels."""
        ones, parameters = np.ones((len(self.rows), 1)), self.parameters[: count - len(self.keys), None]
        return [*map(self.design, self.keys), *(_Design(index, ones) for index in parameters)]

    def at(self, function: Callable[[Array, dict[str, Array]], Array], moves: Array) -> Array:
        """A function of the values and the linear predictors, after each of (S, channels) moves."""
        found, size = [], max(1, _BATCH_CELLS // len(self.rows))
        for own in (moves[first : first + size] for first in range(0, len(moves), size)):
            theta = np.tile(self.theta, (len(own), 1))
            theta[:, self.parameters] += own[:, len(self.keys) :]
            state = State(self.space.constrain(theta)[0], self.here.effects.repeat(len(own), axis=0))
            moved = {
                k: c.evaluate(state) if c.specials else self.linear[k]
                for k, c in self.rows.predictors.items()
            }
            moved |= {key: moved[key] + own[:, [channel]] for channel, key in enumerate(self.keys)}
            found.append(function(state.values, moved))
        return np.concatenate(found)


def expand_wide(
    model: Model, rows: Rows, space: Space, theta: Array, effects: Array, others: Array
) -> Expansion:
    """`expand_rows`, with a number of evaluations that is linear in the wide parameters."""
    wide, means = wide_parameters(model, others), wide_means(model)
    if not (len(wide) or means):
        return expand_rows(model, rows, space, theta, effects, others)
    here = State(space.constrain(theta[None])[0], correlate_levels(model.blocks, effects[None]))
    linear, narrow, sums = rows.linear(here), np.setdiff1d(others, wide), _Sums(len(theta), len(effects))
    held = {
        key: Columns(np.zeros((len(rows), 0)), offset=linear[key][0]) for own in means.values() for key in own
    }
    rest = replace(rows, predictors={**rows.predictors, **held})
    keys = [
        key
        for key, each in rest.predictors.items()
        if len(each.coefficients) or each.effects or each.specials
    ]
    channels = _Channels(rows, space, theta, here, linear, keys, narrow)
    for submodel in (each for each in model.submodels if each.name in means):
        _add_softmax(sums, submodel, means[submodel.name], channels)
    if len(wide):
        _add_scores(sums, model, wide, replace(channels, parameters=np.append(narrow, wide)))
    gradient, curvature = sums.gradient, bordered(sums.scalar, sums.mixed, sums.random)
    if not (keys or len(narrow)):
        return Expansion(gradient, curvature)
    paired = expand_rows(model, rest, space, theta, effects, narrow)
    return Expansion(gradient + paired.gradient, curvature + paired.curvature)


def _add_softmax(sums: _Sums, submodel: Submodel, keys: Sequence[str], channels: _Channels) -> None:
    """With slopes s and curvatures c by the log chances, and chances p, the means have the gradient
    s - p sum(s), and the curvature diag(c + p sum(s)) - c p' - p c' + p p' sum(c - s)."""
    family, outcome = submodel.response.family, channels.rows.outcomes[submodel.name]
    assert isinstance(family, _Softmax) and outcome.weights is not None
    places, weights = list(family.means.values()), outcome.weights

    def derivatives(values: Array, linear: Mapping[str, Array]) -> tuple[Array, Array, Array]:
        p = submodel.values(values, linear)
        slopes, curves = family.by_log_chance(outcome.y, p)
        return weights * slopes, weights * curves, np.exp(family.log_chances(p))

    def gradient(values: Array, linear: Mapping[str, Array]) -> Array:
        slopes, _, chances = derivatives(values, linear)
        return np.broadcast_to(
            slopes - chances * slopes.sum(axis=0), (len(chances), len(values), len(weights))
        )[places].swapaxes(0, 1)

    slopes, curves, chances = (each[:, 0] for each in derivatives(channels.here.values, channels.linear))
    designs, total = [channels.design(key) for key in keys], slopes.sum(axis=0)
    for design, place in zip(designs, places, strict=True):
        sums.add_slopes(design, slopes[place] - chances[place] * total)
        sums.add(design, design, curves[place] + chances[place] * total)
    average = _combined(designs, chances[places])
    sums.add(average, average, curves.sum(axis=0) - total)
    if curves.any():  # only then do the slopes move with the family's other parameters
        sums.add(average, _combined(designs, curves[places]), -np.ones(len(total)))
        for step, other in zip(np.diag(channels.steps), channels.designs(len(channels.steps)), strict=True):
            up, down = channels.at(gradient, np.array([step, -step]))
            sums.add(other, _combined(designs, (down - up) / (2 * step.sum())), np.ones(len(total)))


def _after_each_move(model: Model, channels: _Channels, start: Array, steps: Array) -> Array:
    """(channels, N) the log likelihood after the moves `start`, and then each channel's own step."""
    rows, is_left = channels.rows, np.ones(len(steps), dtype=bool)
    found = np.empty((len(steps), len(rows)))
    places = {index: place for place, index in enumerate(channels.parameters.tolist(), len(channels.keys))}

    def log_likelihood(values: Array, linear: Mapping[str, Array]) -> Array:
        return model.log_likelihood(values, linear, rows)

    def by_threshold(submodel: Submodel, moves: Array, values: Array, linear: Mapping[str, Array]) -> Array:
        family, outcome = submodel.response.family, rows.outcomes[submodel.name]
        assert isinstance(family, _Stepwise) and outcome.weights is not None
        p, _ = submodel.response.on_rows(outcome, submodel.values(values, linear))
        gains = family.gains_by_threshold(outcome.y, p, moves)[:, 0]
        return log_likelihood(values, linear) + outcome.weights * gains

    for submodel in (each for each in model.submodels if isinstance(each.response.family, _Stepwise)):
        thresholds = submodel.vectors["thresholds"]
        is_direct = thresholds.vector.structure == "flexible" and len(thresholds.sets) == 1
        if is_direct and all(i in places and channels.space.ranges[i] == FREE for i in thresholds.indices):
            own = [places[index] for index in thresholds.indices]
            found[own] = channels.at(partial(by_threshold, submodel, steps[own]), start[None])
            is_left[own] = False
    if is_left.any():
        found[is_left] = channels.at(log_likelihood, start + np.diag(steps)[is_left])
    return found


def _add_scores(sums: _Sums, model: Model, wide: Array, channels: _Channels) -> None:
    """The last channels are the wide parameters'. Their diagonal is at least the exact one."""
    rows, steps, n_keys = channels.rows, channels.steps, len(channels.keys)
    moves, n_narrow, ones = np.diag(steps), len(steps) - len(wide), np.ones(len(rows))

    base = model.log_likelihood(channels.here.values, channels.linear, rows)
    up, down = (_after_each_move(model, channels, 0 * steps, own) - base for own in (steps, -steps))
    scores, exact = (up - down) / (2 * steps[:, None]), -(up + down).sum(axis=1) / steps**2
    sums.gradient[wide] += scores[n_narrow:].sum(axis=1)
    crossed = np.zeros((n_narrow, *up.shape))
    for channel, design in enumerate(channels.designs(n_narrow)):
        crossed[channel] = up[channel] + up + base - _after_each_move(model, channels, moves[channel], steps)
        crossed[channel] /= steps[channel] * steps[:, None]
        sums.add(design, _Design(wide, crossed[channel, n_narrow:].T), ones)
    # Each row's regression of the wide scores on the predictors', with the curvatures as covariances.
    roots, directions = np.linalg.eigh(crossed[:n_keys, :n_keys].transpose(2, 0, 1))
    inverses = roots / (roots**2 + 1e-12 * (roots**2).mean(axis=0) + 1e-300)
    unexplained = scores[n_narrow:].T.copy()
    for inverse, direction in zip(inverses.T, directions.transpose(2, 1, 0), strict=True):
        along = _Design(wide, np.einsum("kn,kcn->nc", direction, crossed[:n_keys, n_narrow:]))
        sums.add(along, along, inverse)
        unexplained -= along.matrix * (inverse * (direction * scores[:n_keys]).sum(axis=0))[:, None]
    weights = np.mean([each.weights for each in rows.outcomes.values() if each.weights is not None], axis=0)
    sums.add(rest := _Design(wide, unexplained), rest, (weights > 0) / (weights + 1e-300))
    sums.scalar[wide, wide] = np.maximum(sums.scalar[wide, wide], exact[n_narrow:])
