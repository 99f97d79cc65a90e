"""The search for the geometry of a Gaussian model in which few effects, or none, are left to sample.

It runs on the marginal likelihood, and so never sees the levels that are integrated out.
"""

from dataclasses import dataclass, replace

import numpy as np

from bglm_cli.arrays import Array
from bglm_cli.model.model import Model
from bglm_cli.program.coordinates.widening import Widening
from bglm_cli.program.likelihoods.gaussian import SufficientStatistics
from bglm_cli.program.likelihoods.spectrum import has_compact_spectrum
from bglm_cli.program.likelihoods.tiers import enclosing_blocks
from bglm_cli.program.program import Program
from bglm_cli.program.space import FREE, Space
from bglm_cli.program.tuning.elimination import (
    NormalApproximation,
    ParameterPartition,
    is_affordable,
    partition_parameters,
)
from bglm_cli.program.tuning.laplace import LaplaceSearch

_FEW_LEVELS = 12
_SHARING_LEVELS = range(_FEW_LEVELS, 3001)  # of mm(), that are worth a rotation
_MOST_MOVED, _MOST_WIDENED = 200, 24
_WORTH_WIDENING = 0.02  # about the posterior SD of the log of a width
_NUDGE = 0.01


@dataclass(frozen=True, eq=False)
class MarginalSearch(LaplaceSearch):
    """Its `model` has only the blocks that are sampled."""

    evaluation: SufficientStatistics

    def _program(self, normal: NormalApproximation, stretch: bool) -> Program:
        program = super()._program(normal, stretch)
        if self.model.blocks or self.model.constraints:
            return program
        return replace(program, geometry=replace(program.geometry, widening=self._widening(normal)))

    def _widening(self, normal: NormalApproximation) -> Widening:
        """Along the directions in which the variance components' shares are apart, as in a split plot."""
        gaussian, space, values = self.evaluation, self.space, normal.values
        assert gaussian.last
        is_free = (space.is_sampled & (space.ranges == FREE))[gaussian.coefficients]
        blocks = (*(each.block for each in gaussian.enclosing), gaussian.last)
        counts = {index: len(block.levels) for block in blocks for index in block.sds}
        counts |= {gaussian.noise: round(gaussian.count) + 1} if gaussian.noise >= 0 else {}
        spreads = np.array([index for index in counts if space.is_sampled[index]], dtype=int)
        vagueness = np.array([counts[index] for index in spreads]) ** -0.5
        if not 0 < is_free.sum() <= _MOST_MOVED or vagueness.max(initial=0) < _WORTH_WIDENING:
            return Widening()

        def precision(values: Array) -> Array:
            squares = gaussian.marginal_squares(values)[1:, 1:][np.ix_(is_free, is_free)]
            return squares / gaussian.sigma(values)[0] ** 2

        moved, here = gaussian.coefficients[is_free], precision(values)
        prior = normal.prior_curvature[moved]
        total = here + np.diag(prior + 1e-9 * np.abs(here.diagonal()) + 1e-100)
        try:
            root = np.linalg.cholesky(total)
        except np.linalg.LinAlgError:  # rounding has swamped a direction about which the data say nothing
            return Widening()
        whiten = np.linalg.inv(root)
        nudged = values * (1 + _NUDGE * (np.arange(values.shape[1]) == spreads[:, None])) ** 0.5
        falls = np.array([whiten @ (here - precision(each[None])) @ whiten.T for each in nudged]) / _NUDGE
        roots, directions = np.linalg.eigh(np.tensordot(vagueness, falls, 1))
        directions = directions[:, roots > _WORTH_WIDENING][:, -_MOST_WIDENED:]
        out_of = whiten.T @ directions
        prior_share = np.minimum(prior @ out_of**2, 0.99)
        shares = np.maximum(np.einsum("kw,vkl,lw->wv", directions, falls, directions, optimize=True), 0)
        shares /= np.maximum(1 - prior_share, shares.sum(axis=1) / 0.999)[:, None]
        base_share, by_variance = 1 - shares.sum(axis=1), shares / values[0, spreads] ** 2
        return Widening(moved, spreads, (root @ directions).T, out_of, prior_share, base_share, by_variance)


def marginal_search(
    model: Model, space: Space, gaussian: SufficientStatistics, partition: ParameterPartition
) -> MarginalSearch | None:
    """None if the model's blocks are better served by a search over all their effects."""
    n_sampled = _n_sampled_blocks(model, len(gaussian.estimate), partition.n_joint_blocks)
    if n_sampled is None or not (n_sampled or space.is_sampled.sum() > len(model.constraints)):
        return None
    blocks = {block.label: block for block in model.blocks[:n_sampled]}
    rest = replace(model, encoder=replace(model.encoder, blocks=blocks), subset=model.rows)
    partition = replace(partition, n_joint_blocks=min(n_sampled, partition.n_joint_blocks))
    partition = partition if n_sampled else partition_parameters(rest, space, True)
    evaluation = gaussian.integrating(model, len(model.blocks) - n_sampled)
    return MarginalSearch(rest, space, evaluation, partition, False) if is_affordable(rest) else None


def _n_sampled_blocks(model: Model, n_coefficients: int, n_joint_blocks: int) -> int | None:
    if not model.blocks or model.shrinkages:
        return None
    *earlier, last = model.blocks
    if has_compact_spectrum(last, 1 + n_coefficients + last.start):
        return len(earlier)
    covariance = last.covariance
    if last.is_grouping and covariance.is_uniform and not (last.one_level_per_row or covariance.is_separable):
        is_suited = last.width == 1 and last.size in _SHARING_LEVELS and n_joint_blocks >= len(earlier)
        return len(earlier) if is_suited else None
    if n_joint_blocks > len(earlier) or not last.can_be_integrated or covariance.integrates_itself:
        return None
    n_crossed = len(earlier) - len(enclosing_blocks(model))
    if not n_crossed:
        return 0
    # Beside sampled effects nothing is widened, so an enclosing block of few levels is placed with them.
    count = max(n_crossed, sum(len(block.levels) < _FEW_LEVELS for block in earlier))
    return count if count <= n_joint_blocks and count < len(earlier) else None
