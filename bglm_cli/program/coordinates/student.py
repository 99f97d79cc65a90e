"""The weights of Student-t levels, given which the fast path places their effects as normal ones.

Where each level's data outweigh its prior, fixed weights serve, and only shape the geometry. Elsewhere a
level may be ordinary or an outlier, so its weight is sampled, as a function of a *score* in z. The density
of z is then the model's times that of the weights given the effects, and has the same integral.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy.special import gammaln

from bglm_cli.arrays import Array
from bglm_cli.stan import Datum, Fragment
from bglm_cli.terms.blocks import EffectBlock
from bglm_cli.terms.group_distributions import StudentCovariance
from bglm_cli.terms.parameters import State

_FEWEST_FIXED = 20  # levels
_MOST_LEFT = 0.4  # of a level's prior variance, in its best-informed coefficient


def student_blocks(blocks: Sequence[EffectBlock]) -> Iterator[tuple[EffectBlock, StudentCovariance]]:
    """The blocks that have weights, in the order of their scores."""
    return ((block, block.covariance) for block in blocks if isinstance(block.covariance, StudentCovariance))


def _each(
    blocks: Sequence[EffectBlock], table: Array
) -> Iterator[tuple[EffectBlock, StudentCovariance, Array]]:
    """With each block's own columns of an (S, levels) table."""
    for block, covariance in student_blocks(blocks):
        own, table = np.hsplit(table, [len(block.levels)])
        yield block, covariance, own


def with_weights(blocks: Sequence[EffectBlock], weights: Array) -> list[EffectBlock]:
    """The blocks, to be placed given these (S or 1, levels) weights."""
    changed = {
        b.label: replace(b, covariance=replace(c, weights=own)) for b, c, own in _each(blocks, weights)
    }
    return [changed.get(block.label, block) for block in blocks]


def weights_at(blocks: Sequence[EffectBlock], values: Array, scores: Array) -> tuple[Array, Array]:
    """The (S, levels) weights at these scores, and the (S,) log Jacobian."""
    weights, log_slopes = zip(
        *(c.weights_at(values, own) for _, c, own in _each(blocks, scores)), strict=True
    )
    return np.hstack(weights), np.hstack(log_slopes).sum(axis=1)


def scores_at(blocks: Sequence[EffectBlock], values: Array, weights: Array) -> Array:
    """The inverse of `weights_at`."""
    return np.hstack([covariance.scores_at(values, own) for _, covariance, own in _each(blocks, weights)])


def log_density_of_weights(blocks: Sequence[EffectBlock], state: State, weights: Array) -> Array:
    """(S,) given the effects."""
    total = np.zeros(len(state))
    for block, covariance, own in _each(blocks, weights):
        shape, rate = covariance.given_weights(state.values, block.by_coefficient(state.effects))
        total += (shape * np.log(rate * own) - np.log(own) - rate * own - gammaln(shape)).sum(axis=1)
    return total


def expected_weights(blocks: Sequence[EffectBlock], state: State) -> Array:
    """(1, levels) weights that suit these draws of the effects, as in the EM algorithm."""
    gammas = (
        c.given_weights(state.values, b.by_coefficient(state.effects)) for b, c in student_blocks(blocks)
    )
    return np.concatenate([shape.mean() / rate.mean(axis=0) for shape, rate in gammas])[None]


def needs_scores(blocks: Sequence[EffectBlock], state: State) -> bool:
    """Whether levels are few or weakly informed, from draws of their effects given the parameters."""
    for block, covariance in student_blocks(blocks):
        standard = covariance.standardise(state.values, block.by_coefficient(state.effects))
        left = standard[:, list(covariance.part.positions)].var(axis=0).min(axis=0)
        if len(left) < _FEWEST_FIXED or np.quantile(left, 0.9) > _MOST_LEFT:
            return True
    return False


def stan_weights(scores: Array, weights: Array) -> Fragment:
    """Declares `scores` about these centres, `fixed_weight`, and a count of those that blocks have used."""
    data = (
        Datum("int", "n_scores", len(scores), "one for each level with Student-t effects, or none"),
        Datum("vector[n_scores]", "score_centre", scores),
        Datum("int", "n_fixed_weights", len(weights), "in their place"),
        Datum("vector[n_fixed_weights]", "fixed_weight", weights),
    )
    statement = "vector[n_scores] scores = score_centre + segment(z, n_scalars + 1, n_scores);"
    return (
        Fragment(data=data, statements=(f"{statement}\nint weights_taken = 0;",))
        if len(scores) + len(weights)
        else Fragment()
    )
