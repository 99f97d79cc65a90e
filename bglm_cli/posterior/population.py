"""Group effects in predictions: leaving some out, and averaging over the distribution they come from.

On one row the group effects add a normal vector to the linear predictors, one entry a predictor, however many
grouping factors and slopes there are. The population average is an integral over that vector.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from numpy.polynomial.hermite_e import hermegauss

from bglm_cli.arrays import Array
from bglm_cli.model.model import Model
from bglm_cli.model.rows import Rows
from bglm_cli.model.submodel import Submodel
from bglm_cli.posterior.prediction import Block
from bglm_cli.posterior.targets import Target
from bglm_cli.terms.columns import Columns
from bglm_cli.terms.groups import GroupColumns
from bglm_cli.terms.parameters import State

HERMITE_POINTS = {2: 21, 3: 11, 4: 7}  # on each axis, by the number of predictors that vary
SOBOL_POINTS = 2048


def group_parts(columns: Columns) -> Iterator[GroupColumns]:
    """A predictor's group terms, without its smooths and the like."""
    return (part for part in columns.effects if isinstance(part, GroupColumns))


def edit_groups(rows: Rows, edit: Callable[[GroupColumns], GroupColumns | None]) -> Rows:
    """The rows with each group term changed, or left out for None. Smooths and the like stay."""
    predictors = {}
    for key, columns in rows.predictors.items():
        edited = {id(part): edit(part) for part in group_parts(columns)}
        parts = (edited.get(id(part), part) for part in columns.effects)
        predictors[key] = replace(columns, effects=tuple(part for part in parts if part is not None))
    return replace(rows, predictors=predictors)


@dataclass(frozen=True, eq=False)
class PopulationAverage:
    """A target integrated over the distribution of groups, by a fixed rule."""

    target: Target
    keys: tuple[str, ...]  # the predictors that vary over groups
    nodes: Array  # (nodes, keys) of a rule for the standard normal
    weights: Array

    def read(self, block: Block) -> Array:
        """As `Target.read`, from a block of a typical group."""
        if not self.keys:
            return self.target.read(block)
        root = _root(block, self.keys)
        return sum(  # type: ignore[return-value]
            weight * self.target.read(_moved(block, self.keys, root, node))
            for node, weight in zip(self.nodes, self.weights, strict=True)
        )


def population_average(model: Model, state: State, target: Target) -> PopulationAverage:
    """Choose the rule from the fitted rows alone, so that a slope's two evaluations share their error."""
    keys = () if target.is_additive else _varying(model.rows, target.keys)
    if len(keys) > max(HERMITE_POINTS):
        from scipy.stats import qmc

        nodes = qmc.MultivariateNormalQMC(np.zeros(len(keys)), seed=1).random(SOBOL_POINTS)
        weights = np.ones(len(nodes))
    elif len(keys) > 1:
        points, masses = hermegauss(HERMITE_POINTS[len(keys)])
        picks = np.array(list(product(range(len(points)), repeat=len(keys))))
        picks = picks[masses[picks].prod(axis=1) > 1e-12]
        nodes, weights = points[picks], masses[picks].prod(axis=1)
    else:
        # The trapezoid rule converges geometrically once a step moves the predictor by about 1 or less.
        # Under a log link the mass lies one spread above the centre.
        spread = _largest_spread(model.rows.predictors[keys[0]], state) if keys else 1.0
        step, reach = np.clip(1 / spread, 0.05, 0.75), min(6 + spread, 14)
        nodes = step * np.arange(-(reach // step), reach // step + 1)[:, None]
        weights = np.exp(-0.5 * nodes[:, 0] ** 2)
    return PopulationAverage(target, keys, nodes, weights / weights.sum())


def in_random_groups(block: Block, rng: np.random.Generator) -> Block:
    """From a block of a typical group: every row under every draw in a new group of its own."""
    keys = _varying(block.rows, tuple(block.rows.predictors))
    white = rng.standard_normal((len(keys), len(block.state), len(block.rows)))
    return _moved(block, keys, _root(block, keys), white)


def group_variances(model: Model, state: State, submodel: Submodel, key: str) -> dict[str, Array]:
    """(S,) the variance that each grouping factor adds to one predictor, averaged over the fitted rows.

    Random slopes make it differ from row to row (Johnson, 2014).
    """
    parts, weights = list(group_parts(model.rows.predictors[key])), model.rows.outcomes[submodel.name].weights
    shares = np.full(len(model.rows), 1 / len(model.rows)) if weights is None else weights / weights.sum()
    variances = {}
    for label, effects in {part.block.label: part.block for part in parts}.items():
        design = np.zeros((len(model.rows), effects.width))
        for part in (part for part in parts if part.block.label == label):
            scales = np.sqrt(shares * effects.covariance.level_variances[part.codes])
            design[:, list(part.positions)] = part.covariates * scales[:, None]
        root = effects.covariance.root(state.values)
        variances[label] = np.einsum("sik,ij,sjk->s", root, design.T @ design, root)
    return variances


def _varying(rows: Rows, keys: Sequence[str]) -> tuple[str, ...]:
    return tuple(key for key in keys if any(group_parts(rows.predictors[key])))


def _largest_spread(columns: Columns, state: State) -> float:
    variance = sum(
        (state.values[:, part.block.coefficients[position].sd] * np.abs(covariate).max()) ** 2
        * part.block.covariance.level_variances.mean()
        for part in group_parts(columns)
        for position, covariate in zip(part.positions, part.covariates.T, strict=True)
    )
    return max(float(np.sqrt(np.max(variance))), 1e-6)


def _root(block: Block, keys: Sequence[str]) -> Array:
    """(keys, keys, S, N): lower Cholesky factors of the covariance that groups add to the predictors."""
    size, shape = len(keys), (len(block.state), len(block.rows))
    root = np.zeros((size, size, *shape))
    for effects in block.model.groupings:
        covariates = np.zeros((size, shape[1], effects.width))
        for own, key in zip(covariates, keys, strict=True):
            for part in group_parts(block.rows.predictors[key]):
                if part.block.label == effects.label:
                    own[:, list(part.positions)] = part.covariates
        loadings = covariates[:, None] @ effects.covariance.root(block.state.values)  # (keys, S, N, q)
        level_variance = effects.covariance.level_variances.mean()
        root += level_variance * np.einsum("ksnq,lsnq->klsn", loadings, loadings)
    # In place, and by hand, since the covariance is singular where a slope's covariate is zero.
    for j in range(size):
        root[j:, j] -= (root[j:, :j] * root[j, :j]).sum(axis=1)
        pivot = np.sqrt(np.maximum(root[j, j], 0))
        root[j:, j] /= np.where(pivot > 0, pivot, np.inf)
    return root


def _moved(block: Block, keys: Sequence[str], root: Array, white: Array) -> Block:
    return block.shifted(
        {key: np.sum([root[k, j] * white[j] for j in range(k + 1)], axis=0) for k, key in enumerate(keys)}
    )
