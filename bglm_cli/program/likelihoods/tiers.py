"""The sufficient statistics of nested grouping factors, level by level, and how like levels are merged.

A *tier* is one block of effects, each of whose levels lies within one level of the tier above. A level's
*front* is Z'Z over the coefficients of the levels that enclose it, and then its own. Levels with the same
front, and the same kinds of level inside them, share a *pattern*, which is factored once for all of them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse import csr_array

from bglm_cli.arrays import Array
from bglm_cli.model.model import Model
from bglm_cli.model.rows import row_classes
from bglm_cli.model.separation import triangular_factor
from bglm_cli.program.levels import triangle
from bglm_cli.terms.blocks import EffectBlock
from bglm_cli.terms.groups import GroupColumns


@dataclass(frozen=True, eq=False)
class Enclosing:
    """A block within whose levels lie those of the next."""

    block: EffectBlock
    parents: Array  # for each level of the next block


def enclosing_blocks(model: Model) -> tuple[Enclosing, ...]:
    """The run of grouping factors, outermost first, in which the last block is nested."""
    codes: dict[str, Array] = {
        part.block.label: part.codes
        for columns in model.rows.predictors.values()
        for part in columns.effects
        if isinstance(part, GroupColumns) and part.block.is_diagonal
    }
    found: list[Enclosing] = []
    for inner, outer in pairwise(reversed(model.blocks)):
        if not (inner.label in codes and outer.label in codes and outer.covariance.is_uniform):
            break
        parents = np.zeros(len(inner.levels), dtype=int)  # any will do for a level without rows
        parents[codes[inner.label]] = codes[outer.label]
        if (parents[codes[inner.label]] != codes[outer.label]).any():
            break
        found.insert(0, Enclosing(outer, parents))
    return tuple(found)


@dataclass(frozen=True, eq=False)
class Tier:
    """The statistics of a block of q coefficients, with J levels in M patterns."""

    block: EffectBlock
    n_above: int  # coefficients of the enclosing blocks
    fronts: Array  # (entries, M) lower triangles, with zeros between the enclosing coefficients
    counts: Array  # (M,) how many true levels have each pattern
    examples: Array  # (M,) one of them
    pattern: Array  # (J,)
    cross: csr_array  # (q J, 1 + K + U) times (1, d, u) gives the pulls: Z' times the residuals
    members: csr_array  # (J above, J) the weight with which each level's pull passes to its parent
    families: csr_array  # (M above, M) how many levels of each pattern a parent holds

    @classmethod
    def independent(cls, block: EffectBlock, gram: Array, counts: Array, cross: csr_array) -> "Tier":
        """Of one coefficient and no parents, with a pattern for each entry of the (J,) Z'Z."""
        each, none = np.arange(len(gram)), csr_array((0, len(gram)))
        return cls(block, 0, gram[None], counts, each, each, cross, none, none)

    def _rows(self, levels: Array) -> Array:
        return (len(self.pattern) * np.arange(self.block.width)[:, None] + levels).ravel()

    def merged(self, n_dense: int) -> "Tier":
        """The innermost tier with fewer levels, and the same likelihood.

        Levels of one pattern and parent whose `cross` differs only in its first `n_dense` columns make a
        cell. A reflection (Householder 1958) turns them into their sum and contrasts, and only the sum is
        tied to other effects. The contrasts of one pattern enter through their squares and products alone,
        so the rows of a QR factor can stand in for any number of them.
        """
        width, size = self.block.width, len(self.pattern)
        ties = self.cross[:, n_dense:]
        keys = [_row_kinds(ties[k * size : (k + 1) * size]) for k in range(width)]
        cell, first = _classes([self.pattern, self.members.T @ np.arange(self.members.shape[0]), *keys])
        if len(first) == size:
            return self
        root = np.sqrt(np.bincount(cell))
        summing = csr_array((1 / root[cell], (cell, np.arange(size))))
        dense = np.hstack(np.split(self.cross[:, :n_dense].toarray(), width))
        sums, rest = summing @ dense, np.setdiff1d(np.arange(size), first, assume_unique=True)
        rest = rest[np.argsort(self.pattern[rest], kind="stable")]
        contrasts = dense[rest] - ((dense[first] + sums) / (root[:, None] + 1))[cell[rest]]
        kinds, starts = np.unique(self.pattern[rest], return_index=True)
        factors = [
            triangular_factor(own) if len(own) > own.shape[1] else own
            for own in np.split(contrasts, starts[1:])
        ]
        pattern = np.append(self.pattern[first], np.repeat(kinds, [len(each) for each in factors]))
        summing.resize((len(pattern), size))
        dense = np.vstack(np.hsplit(np.vstack([sums, *factors]), width))
        ties = sparse.block_diag([summing] * width, "csr") @ ties
        cross = sparse.hstack([csr_array(dense), ties], format="csr")
        return replace(self, pattern=pattern, cross=cross, members=csr_array(self.members @ summing.T))


def _classes(keys: Sequence[Array]) -> tuple[Array, Array]:
    """(J,) codes that are equal just where all the keys are, and the first place of each code."""
    codes = row_classes(keys, len(keys[0]), np.inf)
    assert codes is not None
    return codes, np.unique(codes, return_index=True)[1]


def _row_kinds(matrix: csr_array) -> Array:
    """Codes that are equal just for equal rows."""
    if not matrix.nnz:
        return np.zeros(matrix.shape[0])
    matrix = matrix.sorted_indices()
    text = np.column_stack([matrix.indices, matrix.data]).tobytes()
    ends = (16 * matrix.indptr.astype(int)).tolist()
    return pd.factorize(np.array([text[a:b] for a, b in pairwise(ends)], dtype=object))[0]


def _indicators(codes: Array, count: int) -> csr_array:
    return csr_array((np.ones(len(codes)), (codes, np.arange(len(codes)))), (count, len(codes)))


def nested_tiers(
    last: EffectBlock, enclosing: Sequence[Enclosing], zz: csr_array, cross: csr_array
) -> tuple[Tier, ...]:
    """The tiers, innermost first. `cross` has a row for each effect of these blocks."""
    blocks = [*(each.block for each in enclosing), last]
    places = [block.start + np.arange(block.size).reshape(block.width, -1) for block in blocks]
    for number, each in enumerate(enclosing):
        places[number + 1] = np.vstack([places[number][:, each.parents], places[number + 1]])
    tiers: list[Tier] = []
    for block, place, above in reversed(list(zip(blocks, places, [None, *enclosing], strict=True))):
        n_above, size = len(place) - block.width, len(block.levels)
        fronts = np.array(
            [zz[place[i], place[j]] if i >= n_above else np.zeros(size) for i, j in triangle(len(place))]
        )
        keys = [*fronts, block.covariance.level_kinds]
        if tiers:
            held = tiers[-1].members @ _indicators(tiers[-1].pattern, len(tiers[-1].counts)).T
            keys.append(_row_kinds(held))
        pattern, first = _classes(keys)
        if tiers:
            tiers[-1] = replace(tiers[-1], families=held[first])
        members = _indicators(above.parents, len(above.block.levels)) if above else csr_array((0, size))
        own = cross[block.start - blocks[0].start : block.span.stop - blocks[0].start]
        counts, none = np.bincount(pattern).astype(float), csr_array((0, len(first)))
        tiers.append(Tier(block, n_above, fronts[:, first], counts, first, pattern, own, members, none))
    return tuple(tiers)


def by_pattern(tiers: Sequence[Tier]) -> tuple[Tier, ...]:
    """With each pattern's levels side by side, and the patterns that have most of them first."""
    found: list[Tier] = []
    for tier in tiers:
        kinds = np.argsort(-np.bincount(tier.pattern), kind="stable")
        pattern = np.argsort(kinds)[tier.pattern]
        levels = np.argsort(pattern, kind="stable")
        if found:
            below = found[-1]
            found[-1] = replace(below, members=below.members[levels], families=below.families[kinds])
        by_kind = tier.fronts[:, kinds], tier.counts[kinds], tier.examples[kinds]
        by_level = pattern[levels], tier.cross[tier._rows(levels)], tier.members[:, levels]
        found.append(Tier(tier.block, tier.n_above, *by_kind, *by_level, tier.families[:, kinds]))
    return tuple(found)


def pooled(tiers: Sequence[Tier]) -> tuple[Tier, ...]:
    """With a QR factor's rows standing in for the outermost levels of one pattern, and all that they hold.

    The tiers must be `merged` and `by_pattern`, and their `cross` must have only dense columns.
    """
    dense = [tier.cross.toarray().reshape(tier.block.width, len(tier.pattern), -1) for tier in tiers]
    kept, sizes = [np.ones(len(tier.pattern), dtype=bool) for tier in tiers], np.bincount(tiers[-1].pattern)
    for kind in np.flatnonzero(sizes > 2 * len(tiers) * dense[0].shape[2]):
        count, levels = sizes[kind], [np.flatnonzero(tiers[-1].pattern == kind)[:, None]]
        for tier in reversed(tiers[:-1]):
            held = tier.members[levels[0].ravel()].sorted_indices().indices
            levels.insert(0, held.reshape(count, len(held) // count))
        parts = [each[:, own].swapaxes(0, 1) for each, own in zip(dense, levels, strict=True)]
        if count > sum(part[0].size for part in parts):
            factor = triangular_factor(np.hstack([part.reshape(count, part[0].size) for part in parts]))
            rows = np.hsplit(factor, np.cumsum([part[0].size for part in parts[:-1]]))
            for each, is_kept, own, part, new in zip(dense, kept, levels, parts, rows, strict=True):
                each[:, own[: len(new)]] = new.reshape(len(new), *part.shape[1:]).swapaxes(0, 1)
                is_kept[own[len(new) :]] = False
    found = []
    for tier, each, is_kept, above in zip(tiers, dense, kept, [*kept[1:], slice(0)], strict=True):
        cross, members = csr_array(np.vstack(each[:, is_kept])), tier.members[above][:, is_kept]
        found.append(replace(tier, pattern=tier.pattern[is_kept], cross=cross, members=members))
    return by_pattern(found)
