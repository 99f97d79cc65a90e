"""Group effects in predictions: leaving some out, and averaging over the distribution they come from.

On one row the group effects add a normal vector to the linear predictors, one entry a predictor, however many
grouping factors and slopes there are. The population average is an integral over that vector. Student-t
effects are normal given a scale, so each adds one dimension to the integral.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from numpy.polynomial.hermite_e import hermegauss

from bglm_cli.arrays import Array
from bglm_cli.errors import NOWHERE, InputError, Where, listing
from bglm_cli.model.model import Model
from bglm_cli.model.rows import Rows
from bglm_cli.model.submodel import Submodel
from bglm_cli.posterior.prediction import BLOCK_CELLS, Block, spaced_draws
from bglm_cli.posterior.targets import Target
from bglm_cli.program.coordinates.noncentred import starting_point
from bglm_cli.program.space import Space
from bglm_cli.terms.blocks import EffectBlock
from bglm_cli.terms.columns import Columns, Groups
from bglm_cli.terms.covariance import StudentPart
from bglm_cli.terms.groups import GroupColumns
from bglm_cli.terms.parameters import State

HERMITE_POINTS = {2: 21, 3: 11, 4: 7}  # on each axis, by the number of predictors that vary
SCALE_POINTS = {1: 11, 2: 7, 3: 5, 4: 4}  # likewise, by the number of Student-t effects on a row
SOBOL_POINTS = 2048
_FAR = 30  # SDs, by which a bounded target has levelled off
_PROBED = 20  # rows, and draws


def group_parts(columns: Columns) -> Iterator[GroupColumns]:
    """A predictor's group terms, without its smooths and the like."""
    return (part for part in (*columns.effects, *columns.specials) if isinstance(part, GroupColumns))


def edit_groups(rows: Rows, edit: Callable[[GroupColumns], GroupColumns | None]) -> Rows:
    """The rows with each group term changed, or left out for None. Smooths and the like stay."""

    def edited(parts: tuple) -> tuple:
        changed = (edit(part) if isinstance(part, GroupColumns) else part for part in parts)
        return tuple(part for part in changed if part is not None)

    predictors = {
        key: replace(columns, effects=edited(columns.effects), specials=edited(columns.specials))
        for key, columns in rows.predictors.items()
    }
    return replace(rows, predictors=predictors)


@dataclass(frozen=True, eq=False)
class _Membership:
    """One group that each row belongs to, and what its effects are multiplied by in some predictors."""

    block: EffectBlock
    codes: Array  # (N,)
    strata: Array  # (N,)
    design: Array  # (predictors, S or 1, N, q)

    def roots(self, state: State) -> Iterator[tuple[Array, Array]]:
        """For each stratum, a mask of its rows and the (S, q, q) roots of its covariance."""
        for stratum in np.unique(self.strata):
            yield self.strata == stratum, self.block.covariance.stratum(stratum).root(state.values)


def require_unrelated_members(rows: Rows, keys: Sequence[str], where: Where = NOWHERE) -> None:
    """Refuse mm() with cov, where the variance of a row's effects depends on how its groups are related."""
    for part in (part for key in keys for part in group_parts(rows.predictors[key])):
        if part.member and not part.block.covariance.has_independent_levels:
            problem = (
                f"The variance that {part.block.label} adds to a row is not available for mm() with cov."
            )
            remedy = "Use each row's own groups or a typical one, and for Cohen's d the residual SD."
            raise InputError(problem, where, remedy)


def _memberships(rows: Rows, state: State, keys: Sequence[str]) -> Iterator[_Membership]:
    """The effects of different memberships are independent."""
    require_unrelated_members(rows, keys)
    found: dict[tuple[str, int], list[tuple[int, GroupColumns]]] = {}
    for number, key in enumerate(keys):
        for part in group_parts(rows.predictors[key]):
            found.setdefault((part.block.label, part.member), []).append((number, part))
    for parts in found.values():
        first, designs = parts[0][1], [part.design(state) for _, part in parts]
        design = np.zeros((len(keys), max(map(len, designs)), len(first.codes), first.block.width))
        for (number, part), own in zip(parts, designs, strict=True):
            design[number][..., list(part.positions)] = own
        strata = next((part.strata for _, part in parts if part.strata is not None), 0 * first.codes)
        yield _Membership(first.block, first.codes, strata, design)


@dataclass(frozen=True, eq=False)
class _Spread:
    """The (keys, keys, S, N) covariances that groups add to some predictors."""

    normal: Array
    student: list[tuple[StudentPart, Array]]  # each to be multiplied by the square of its own scale

    def root(self, scales: Sequence[Array]) -> Array:
        """Lower Cholesky factors of the total, given the (S, N or 1) scales."""
        parts = (own * scale**2 for (_, own), scale in zip(self.student, scales, strict=True))
        root = sum(parts, self.normal.copy())
        # In place, and by hand, since the covariance is singular where a slope's covariate is zero.
        for j in range(len(root)):
            root[j:, j] -= (root[j:, :j] * root[j, :j]).sum(axis=1)
            pivot = np.sqrt(np.maximum(root[j, j], 0))
            root[j:, j] /= np.where(pivot > 0, pivot, np.inf)
        return root


def _spread(rows: Rows, state: State, keys: Sequence[str]) -> _Spread:
    spread = _Spread(np.zeros((len(keys), len(keys), len(state), len(rows))), [])
    for each in _memberships(rows, state, keys):
        covariance = each.block.covariance
        loadings = np.empty((len(keys), len(state), len(rows), each.block.width))
        for own, root in each.roots(state):
            loadings[:, :, own] = each.design[:, :, own] @ root
        loadings *= np.sqrt(covariance.mean_level_variance)
        if (student := covariance.student) and (heavy := loadings[..., list(student.positions)]).any():
            spread.student.append((student, np.einsum("ksnq,lsnq->klsn", heavy, heavy)))
            loadings[..., list(student.positions)] = 0
        spread.normal[:] += np.einsum("ksnq,lsnq->klsn", loadings, loadings)
    return spread


def _shifts(keys: Sequence[str], root: Array, white: Array) -> dict[str, Array]:
    return {key: np.sum([root[k, j] * white[j] for j in range(k + 1)], axis=0) for k, key in enumerate(keys)}


@dataclass(frozen=True, eq=False)
class GroupQuadrature:
    """A fixed rule for integrals over the distribution of group effects."""

    keys: tuple[str, ...]  # the predictors that vary over groups
    nodes: Array  # (nodes, keys) of a rule for the standard normal
    weights: Array

    def shifts(self, rows: Rows, state: State) -> Iterator[tuple[float, Mapping[str, Array]]]:
        """Each node's weight, and the (S, N) amounts that these rows' group terms add to the predictors."""
        spread = _spread(rows, state, self.keys)
        for scores, mass in zip(*_normal_rule(len(spread.student), SCALE_POINTS, 128), strict=True):
            parts = zip(spread.student, scores, strict=True)
            root = spread.root([student.scales_at(state.values, score) for (student, _), score in parts])
            for node, weight in zip(self.nodes, self.weights, strict=True):
                yield mass * weight, _shifts(self.keys, root, node)


def _normal_rule(size: int, points: Mapping[int, int], count: int) -> tuple[Array, Array]:
    """Nodes and weights for `size` standard normals: Gauss-Hermite, or in many dimensions Sobol's."""
    if not size:
        return np.zeros((1, 0)), np.ones(1)
    if size > max(points):
        from scipy.stats import qmc

        return qmc.MultivariateNormalQMC(np.zeros(size), seed=1).random(count), np.full(count, 1 / count)
    nodes, masses = hermegauss(points[size])
    picks = np.array(list(product(range(len(nodes)), repeat=size)))
    picks = picks[masses[picks].prod(axis=1) > 1e-12]
    weights = masses[picks].prod(axis=1)
    return nodes[picks], weights / weights.sum()


def group_quadrature(
    rows: Rows,
    state: State,
    keys: Sequence[str],
    power: int = 1,
    sharpness: Mapping[str, float] | None = None,
) -> GroupQuadrature:
    """A rule that suits these rows and predictors, for a quantity raised to this power.

    A distribution function may be nearly a step, for which Hermite's points are too far apart. `sharpness`
    has its normal score's slope by each predictor.
    """
    keys = _varying(rows, keys)
    if len(keys) != 1 and not (sharpness and len(keys) == 2):
        return GroupQuadrature(
            keys, *_normal_rule(len(keys), {0: 0} if sharpness else HERMITE_POINTS, SOBOL_POINTS)
        )
    # The trapezoid rule converges geometrically once a step moves the predictor by about 1 or less.
    # Under a log link the mass lies one spread above the centre, and that of a square two.
    spreads = np.array([_largest_spread(rows.predictors[key], state) for key in keys])
    steps, reach = np.clip(1 / spreads, 0.05, 0.75), min(6 + power * spreads[0], 14)
    if sharpness:  # through their correlation, the first axis moves both predictors
        moves = np.cumsum((spreads * [sharpness[key] for key in keys])[::-1])[::-1]
        stride, least, reach = (0.7, 0.01, 6) if len(keys) == 1 else (1, 0.05, 5)
        steps = np.maximum(stride / np.hypot(1, moves), least)
    if student_groups(rows, keys):  # scales are often 2 or more, and only bounded quantities are averaged
        steps, reach = steps / 2, 5
    axes = (step * np.arange(-(reach // step), reach // step + 1) for step in steps)
    nodes = np.column_stack([axis.ravel() for axis in np.meshgrid(*axes)])
    nodes = nodes[np.linalg.norm(nodes, axis=1) <= reach + 1e-9]
    weights = np.exp(-0.5 * (nodes**2).sum(axis=1))
    return GroupQuadrature(keys, nodes, weights / weights.sum())


@dataclass(frozen=True, eq=False)
class PopulationAverage:
    """A target integrated over the distribution of groups."""

    target: Target
    rule: GroupQuadrature

    def read(self, block: Block) -> Array:
        """As `Target.read`, from a block of a typical group."""
        if not self.rule.keys:
            return self.target.read(block)
        return sum(  # type: ignore[return-value]
            weight * self.target.read(block.shifted(shifts))
            for weight, shifts in self.rule.shifts(block.rows, block.state)
        )


def population_average(
    model: Model, state: State, target: Target, rows: Rows | None = None
) -> PopulationAverage:
    """Choose the rule from the fitted rows alone, so that a slope's two evaluations share their error.

    `rows` are the fitted rows with any group terms left out that are not to be averaged over.
    """
    rows = model.rows if rows is None else rows
    require_finite_average(model, target, rows, state)
    with np.errstate(all="ignore"):
        keys, sharpness = () if target.is_additive else target.keys, target.sharpness(model, state)
    return PopulationAverage(target, group_quadrature(rows, state, keys, target.power, sharpness))


def student_groups(rows: Rows, keys: Sequence[str]) -> list[str]:
    """The grouping factors that give these predictors Student-t effects."""
    labels = (
        part.block.label
        for key in keys
        for part in group_parts(rows.predictors[key])
        if any(part.block.coefficients[position].is_student for position in part.positions)
    )
    return list(dict.fromkeys(labels))


def unbounded_groups(model: Model, target: Target, rows: Rows, state: State | None = None) -> list[str]:
    """The Student-t grouping factors whose far tails rule the target's average, which is then often infinite.

    A t has no moment generating function, so exp() of it has no mean. To serve any family, link and formula,
    the target is evaluated far out on both sides, where the mean of the two must level off. Without draws,
    that is done at the parameters' starting values.
    """
    keys = [] if target.is_additive else [key for key in target.keys if student_groups(rows, [key])]
    if not keys:
        return []
    if state is None:
        space = Space(model.prior)
        state = State(space.values_at(starting_point(model, space))[None], np.zeros((1, model.n_effects)))
    state, few = state.take(spaced_draws(len(state), _PROBED)), rows.take(spaced_draws(len(rows), _PROBED))
    block = Block(model, state, few.without_lags(), slice(0, len(few)), Groups("typical"))

    def grows(key: str) -> bool:
        far = _FAR * max(_largest_spread(rows.predictors[key], state), 1)
        with np.errstate(all="ignore"):
            sides = np.array(
                [
                    [target.read(block.shifted({key: np.array(s * k * far)})) for s in (-1, 1)]
                    for k in range(3)
                ]
            )
            near, further = np.abs(np.diff(sides.sum(axis=1), axis=0))
            return not (np.isfinite(sides).all() and (further <= near / 2 + 1e-9 * np.abs(sides).max()).all())

    return student_groups(rows, list(filter(grows, keys)))


def require_finite_average(
    model: Model, target: Target, rows: Rows, state: State | None = None, where: Where | None = None
) -> None:
    """Refuse a population average that Student-t effects make infinite, or leave to their far tails."""
    require_unrelated_members(rows, () if target.is_additive else target.keys, where or NOWHERE)
    if labels := unbounded_groups(model, target, rows, state):
        raise InputError(
            f"The {target.label()} grows without bound in the Student-t effects of {listing(labels)}, so its "
            "average over the population is infinite, or rests on tails that the data cannot show.",
            where or model.spec.where("formula"),
            "Use a typical group, which is the median one, each row's own group, or the link scale.",
        )


def in_random_groups(block: Block, rng: np.random.Generator) -> Block:
    """From a block of a typical group: every row under every draw in a new group of its own."""
    keys, state = _varying(block.rows, tuple(block.rows.predictors)), block.state
    white = rng.standard_normal((len(keys), len(state), len(block.rows)))
    spread = _spread(block.rows, state, keys)
    root = spread.root(
        [student.draw_scales(state.values, len(block.rows), rng) for student, _ in spread.student]
    )
    return block.shifted(_shifts(keys, root, white))


def group_variances(
    model: Model, state: State, submodel: Submodel, key: str, weights: Array | None = None
) -> dict[str, Array]:
    """(S,) the variance that each grouping factor adds to one predictor, averaged over the fitted rows.

    Random slopes make it differ from row to row (Johnson, 2014). That of Student-t effects is infinite in
    the draws where df is 2 or less. The rows count by their `weights`, which default to the response's.
    """
    rows = model.rows
    weights = rows.outcomes[submodel.name].weights if weights is None else weights
    shares = np.full(len(rows), 1 / len(rows)) if weights is None else weights / weights.sum()
    variances: dict[str, Array] = {}
    step = max(1, BLOCK_CELLS // len(rows)) if rows.predictors[key].specials else len(state)
    for draws in (slice(first, first + step) for first in range(0, len(state), step)):
        some = state.take(draws)
        for each in _memberships(rows, some, [key]):
            covariance = each.block.covariance
            design = each.design[0] * np.sqrt(shares * covariance.level_variances[each.codes])[:, None]
            by_column = sum(
                (root * (design[:, own].mT @ design[:, own] @ root)).sum(axis=1)
                for own, root in each.roots(some)
            )
            if student := covariance.student:
                heavy = np.isin(range(each.block.width), student.positions) & (by_column > 0)
                by_column = by_column * np.where(heavy, student.variance(some.values)[:, None], 1)
            variances.setdefault(each.block.label, np.zeros(len(state)))[draws] += np.sum(by_column, axis=1)
    return variances


def _varying(rows: Rows, keys: Sequence[str]) -> tuple[str, ...]:
    return tuple(key for key in keys if any(group_parts(rows.predictors[key])))


def _largest_spread(columns: Columns, state: State) -> float:
    few = state.take(spaced_draws(len(state), 2))
    variance = sum(
        (state.values[:, list(part.block.coefficients[position].sds)].max(axis=1) * reach) ** 2
        * part.block.covariance.mean_level_variance
        for part in group_parts(columns)
        for position, reach in zip(part.positions, np.abs(part.design(few)).max(axis=(0, 1)), strict=True)
    )
    return max(float(np.sqrt(np.max(variance))), 1e-6)
