"""Starting points for a search: prior draws, fits to subsets of rows, and images of known modes."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from bglm_cli.arrays import Array
from bglm_cli.model.model import Model
from bglm_cli.model.submodel import Submodel
from bglm_cli.program.coordinates.noncentred import starting_point
from bglm_cli.program.search.surface import Surface
from bglm_cli.program.space import FREE, Space

_SCREENED = 16  # candidates for each start that is chosen by its density
_MOST_SHAPES = 4
_MOST_SUBSET_WORK = 3e7
_SCAN = np.linspace(-0.5, 1.5, 160)  # in ranges of the diffuse draws


@dataclass(frozen=True, eq=False)
class Starts:
    """(S, P) points in theta, and for each the parameters that stay put during its first Newton steps."""

    theta: Array
    held: Array

    @classmethod
    def unheld(cls, theta: Array) -> "Starts":
        """Starts from which every parameter moves at once."""
        return cls(theta, np.zeros(theta.shape, dtype=bool))


def draw_starts(surface: Surface, anchors: Array, count: int, rng: np.random.Generator) -> Starts:
    """Up to `count` starts of the kinds that suit the model. `anchors` are (A, P) modes, best first."""
    submodels = surface.model.submodels
    fits = [
        own for s in submodels for own in _subset_fits(surface, s, anchors, count // 2 // len(submodels), rng)
    ]
    rest = count - sum(len(each.theta) for each in fits)
    kinds = [
        *fits,
        _prior_starts(surface, anchors[0], rest - rest // 3, rng),
        _images(surface, anchors, rest // 3, rng),
    ]
    theta = np.vstack([each.theta for each in kinds])
    theta = surface.project(np.where(np.isfinite(theta), theta, anchors[0]), anchors[0])
    return Starts(theta, np.vstack([each.held for each in kinds]))


def scan_starts(surface: Surface, anchor: Array, least: float, rng: np.random.Generator) -> Array:
    """(S, P) other peaks above `least` along each axis through a mode, such as the turns of a phase."""
    draws, indices = diffuse_draws(surface.model, surface.space, 100, rng), _movable(surface)
    low, high = np.minimum(draws.min(axis=0), anchor), np.maximum(draws.max(axis=0), anchor)
    lines = np.tile(anchor, (len(indices), len(_SCAN), 1))
    for line, index in zip(lines, indices, strict=True):
        line[:, index] = low[index] + _SCAN * (high - low)[index]
        line[np.abs(line[:, index] - anchor[index]).argmin(), index] = anchor[index]
    found = surface.log_density(lines.reshape(-1, len(anchor))).reshape(len(indices), -1)
    is_peak = (found[:, 1:-1] > np.maximum(found[:, :-2], found[:, 2:])) & (found[:, 1:-1] > least)
    is_peak &= (lines[:, 1:-1] != anchor).any(axis=2)
    best = np.argsort(-found[:, 1:-1][is_peak], kind="stable")[:_SCREENED]
    return surface.project(lines[:, 1:-1][is_peak][best], anchor)


def shape_starts(surface: Surface, anchor: Array, rng: np.random.Generator) -> Starts:
    """With each of the family's own parameters held low, and high: a slant, say, may have either sign."""
    own: list[int] = []
    for submodel in surface.model.submodels:
        own += submodel.scalars.values()
        for dpar in submodel.response.dpars:
            if not dpar.is_mean and isinstance(key := submodel.predicted.get(dpar.name), str):
                own += list(surface.rows.predictors[key].coefficients)
    indices = [index for index in own if index in _movable(surface)][:_MOST_SHAPES]
    held = np.eye(len(anchor), dtype=bool)[indices].repeat(2, axis=0)
    ends = np.quantile(diffuse_draws(surface.model, surface.space, 50, rng), [0.1, 0.9], axis=0)
    return Starts(surface.project(np.where(held, np.tile(ends, (len(indices), 1)), anchor), anchor), held)


def diffuse_draws(model: Model, space: Space, count: int, rng: np.random.Generator) -> Array:
    """(count, P) theta from the priors, less their extreme tails, or on the data's scale where they are flat.

    Dispersions, whose vague priors reach values that no likelihood survives, vary about their rough values.
    """
    usual, parameters = starting_point(model, space), model.parameters
    values = space.constrain(usual[None])[0].repeat(count, axis=0)
    is_drawn = np.array([bool(p.prior.kernel) and not p.prior.scale_by for p in parameters]) & ~_is_spread(
        model
    )
    is_drawn[model.prior.ordered] = False
    is_drawn[model.prior.shrunken] = False
    for index in np.flatnonzero(is_drawn):
        values[:, index] = parameters[index].prior.quantile(rng.uniform(0.005, 0.995, count))
    units = np.where(space.ranges == FREE, [parameter.unit for parameter in parameters], 1.0)
    nearby = usual + units * space.is_sampled * rng.standard_normal(values.shape)
    drawn = space.unconstrain(values)
    return np.where(is_drawn & np.isfinite(drawn), drawn, nearby)


def _is_spread(model: Model) -> Array:
    """(P,) the dispersions. A family's parameter that has a sign, such as a slant, is none."""
    return np.array([p.is_spread and p.prior.lower > -np.inf for p in model.parameters])


def _movable(surface: Surface) -> Array:
    """The free parameters, less the dispersions if there are others."""
    indices = surface.free[~_is_spread(surface.model)[surface.free]]
    return indices if len(indices) else surface.free


def _prior_starts(surface: Surface, anchor: Array, count: int, rng: np.random.Generator) -> Starts:
    """Half are the densest of many draws. A vague prior hides the scale that matters, so some are shrunk."""
    model, space, is_spread = surface.model, surface.space, _is_spread(surface.model)
    theta = diffuse_draws(model, space, _SCREENED * count, rng)
    is_shrunk = (rng.random((len(theta), 1)) < 0.5) & (rng.random(theta.shape) < 0.7) & ~is_spread
    shares = 10 ** -rng.uniform(0, 3, theta.shape)
    theta = np.where(is_shrunk, space.unconstrain(space.constrain(theta)[0] * shares), theta)
    theta = surface.project(np.where(np.isfinite(theta), theta, anchor), anchor)
    log_density = surface.log_density(np.where(is_spread, starting_point(model, space), theta))
    best = np.argsort(-log_density, kind="stable")[: count // 2]
    others = np.setdiff1d(np.flatnonzero(np.isfinite(log_density)), best)[: count - len(best)]
    theta = theta[np.append(best, others)]
    return Starts(theta, is_spread & (rng.random((len(theta), 1)) < 0.5))


def _images(surface: Surface, anchors: Array, count: int, rng: np.random.Generator) -> Starts:
    """Known modes with signs changed, labels swapped, or parameters drawn afresh: the usual symmetries."""
    space, movable = surface.space, _movable(surface)
    origins = anchors[np.minimum(rng.geometric(0.5, _SCREENED * count), len(anchors)) - 1]
    values = space.constrain(origins)[0]
    fresh = space.constrain(diffuse_draws(surface.model, space, len(values), rng))[0]
    for row, other, kind in zip(values, fresh, rng.integers(5, size=len(values)), strict=True):
        chosen = rng.permutation(movable)[: rng.integers(1, 5)]
        if kind == 0:
            row[chosen] *= -1
        elif kind == 1 and len(chosen) > 1:
            pairs = chosen[: len(chosen) // 2 * 2].reshape(-1, 2)
            row[pairs] = row[pairs[:, ::-1]]
        elif kind == 2:  # half a turn of a phase undoes a change of sign
            row[chosen[1:]] *= -1
            row[chosen[0]] = rng.choice([-1, 1]) * row[chosen[0]] + rng.choice([-np.pi, np.pi])
        else:
            row[chosen[:2]] = other[chosen[:2]]
    theta = np.unique(space.unconstrain(values), axis=0)
    theta = rng.permutation(theta[np.isfinite(theta).all(axis=1)])
    if len(theta) > count:
        best = np.argsort(-surface.log_density(theta), kind="stable")[: count // 2]
        theta = theta[np.append(best, np.setdiff1d(range(len(theta)), best))[:count]]
    return Starts.unheld(theta)


def _subset_fits(
    surface: Surface, submodel: Submodel, anchors: Array, count: int, rng: np.random.Generator
) -> Iterator[Starts]:
    """Least squares on the link's scale, each to some of the rows.

    Elemental subsets and their concentration steps are those of FAST-LTS (Rousseeuw and Van Driessen 2006).
    What a subset leaves undetermined stays as at a known mode, so a single row moves just its own cell.
    """
    key, outcome = submodel.predicted.get("mu"), surface.rows.outcomes[submodel.name]
    if not isinstance(key, str) or submodel.response.categories or not count:
        return
    columns, y = (
        surface.rows.predictors[key],
        outcome.y if outcome.trials is None else outcome.y / outcome.trials,
    )
    linked = submodel.response.link("mu").forward(np.log(y) if submodel.response.family.on_log_scale else y)
    usable, is_free = np.isfinite(linked), np.isin(columns.coefficients, surface.free)
    matrix, indices = columns.matrix[usable][:, is_free], columns.coefficients[is_free]
    n_rows, width = matrix.shape
    if not 0 < width < n_rows:
        return
    many = int(np.clip(_MOST_SUBSET_WORK / (n_rows * (width**2 + 100)), count, _SCREENED * count))
    origins = anchors[np.minimum(rng.geometric(0.5, many), len(anchors)) - 1]
    state = surface.state(origins)
    residuals = (linked - columns.evaluate(state))[:, usable]
    gram = matrix.T @ matrix
    ridge = 1e-6 * gram / n_rows + np.diag(1e-12 * np.diag(gram) + 1e-100)

    def fit(ranking: Array, sizes: Array) -> Array:
        """(many, K) changes in the coefficients that fit the lowest-ranked rows."""
        chosen = ranking <= np.sort(ranking, axis=1)[np.arange(many), sizes - 1, None]
        weighted = matrix.T * chosen[:, None]
        return np.linalg.solve(weighted @ matrix + ridge, weighted @ residuals[..., None])[..., 0]

    # Kinds of subset: one badly fitted row; the half nearest to some row in one variable; elemental ones.
    kinds, ranking = np.arange(many) % 4, rng.exponential(size=(many, n_rows))
    ranking[kinds == 0] /= residuals[kinds == 0] ** 2 + 1e-100
    variables = np.column_stack([matrix, linked[usable]]).T[rng.integers(width + 1, size=(kinds == 1).sum())]
    ranking[kinds == 1] = np.abs(
        variables - np.take_along_axis(variables, rng.integers(n_rows, size=(len(variables), 1)), 1)
    )
    half = (n_rows + width + 1) // 2
    changes = first = fit(ranking, np.array([1, half, width, width])[kinds])
    sizes = np.where(kinds == 3, rng.integers(width, half + 1, many), half)
    for _ in range(2):
        changes = fit(np.abs(residuals - changes @ matrix.T), sizes)
    changes[kinds == 0] = first[kinds == 0]
    trimmed = np.sort((residuals - changes @ matrix.T) ** 2, axis=1)[:, :half].sum(axis=1)
    best = np.argsort(trimmed, kind="stable")[: max(1, count // 4)]
    kept = np.append(best, np.setdiff1d(range(many), best))[:count]
    values = state.values.copy()
    values[:, indices] += changes
    theta = surface.space.unconstrain(values[kept])
    theta += _is_spread(surface.model) * (kinds[kept, None] > 0) * rng.normal(-1, 1, theta.shape)
    yield Starts(theta, np.tile(np.isin(range(theta.shape[1]), indices), (len(theta), 1)))
