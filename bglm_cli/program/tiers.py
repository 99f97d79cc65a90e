"""Which parameters and blocks go in which tier of the geometry."""

from dataclasses import dataclass

import numpy as np

from bglm_cli.arrays import Array
from bglm_cli.model.model import Model
from bglm_cli.program.space import FREE, Space

# With fewer levels than this an SD is vague enough to change the coefficients' own scale, so such a block
# is worth a larger dense factor.
_FEW_LEVELS = 12
_JOINT_SIZE, _JOINT_SIZE_IF_FEW = 32, 100
_MOST_LIFTED = 24


@dataclass(frozen=True, eq=False)
class Tiers:
    """Arrays of parameter indices."""

    coefficients: Array  # of design matrices, sampled or not
    lifted: Array
    inner: Array  # found jointly with the effects, but not lifted
    outer: Array  # found with all of those averaged out
    n_joint_blocks: int

    @property
    def others(self) -> Array:
        return np.setdiff1d(self.inner, self.coefficients)


def choose_tiers(model: Model, space: Space, is_gaussian: bool) -> Tiers:
    n_joint_blocks = 0
    for block in model.blocks:
        is_vague = len(block.levels) < _FEW_LEVELS or not block.is_diagonal
        can_integrate = is_gaussian and block is model.blocks[-1] and not is_vague
        if can_integrate or block.span.stop > (_JOINT_SIZE_IF_FEW if is_vague else _JOINT_SIZE):
            break
        n_joint_blocks += 1
    coefficients = np.concatenate([columns.coefficients for columns in model.rows.predictors.values()])
    is_outer = np.array([p.is_spread for p in model.parameters]) & (is_gaussian or bool(model.blocks))
    lifted = coefficients[:0]
    if n_joint_blocks and not model.constraints:
        lifted = coefficients[(space.is_sampled & (space.ranges == FREE))[coefficients]][:_MOST_LIFTED]
    inner = np.setdiff1d(np.flatnonzero(space.is_sampled & ~is_outer), lifted)
    return Tiers(coefficients, lifted, inner, np.flatnonzero(space.is_sampled & is_outer), n_joint_blocks)
