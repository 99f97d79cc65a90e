"""The geometry of a block whose levels have a sparse precision: a map of areas, a pedigree or a tree.

In a `LevelBasis` fitted to the posterior the levels are nearly independent, and are placed one by one like
those of any grouping factor. Two corrections carry that from the centre to other values of the SDs.
One allows for a *follower*, a later block of independent effects: the wider those are, the less the data say
about these. The other, the drift, moves the mean as the ties between coordinates would.

The mean solves a system that is linear in a few *multipliers*: each entry of Sigma^-1 times each term's
weight, and one for the follower. The drift is its first-order change with those, made to level off as they
outweigh the data.

The intercept's own width can depend on them too, as when a proper CAR nears an intrinsic one, or the data are
so precise that only the follower blurs it. It is scaled to match, which removes that funnel.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.sparse import csr_array

from bglm_cli.arrays import Array
from bglm_cli.program.coordinates.level_basis import LevelBasis, level_basis
from bglm_cli.program.levels import per_level, triangle
from bglm_cli.program.sparse_factor import conjugate_gradients
from bglm_cli.stan import Datum, Fragment
from bglm_cli.terms.blocks import EffectBlock
from bglm_cli.terms.covariance import LOG_TWO_PI, block_matrix

_MOVING = """\
vector[n_multipliers{s}] changes = -multipliers{s};
real widening = 0;
for (i in 1:q) for (j in 1:i) for (k in 1:n_terms{s}) {{
  changes[(entry(i, j) - 1) * n_terms{s} + k] += precision[b, i, j] * term_weights{s}[k] * square(noise);
}}
if (follower_precision{s} > 0) {{
  widening = follower_precision{s} / ({follower} * square(noise)) - 1;
  changes[n_multipliers{s}] = precision[b, 1, 1] * sum(term_weights{s}) * square(noise) * widening;
}}
if (intercept{s} > 0) {{
  real width = noise * sqrt(1 + intercept_shares{s}[2] * widening
    + intercept_shares{s}[1] * (1 / (1 + dot_product(intercept_weights{s}, changes)) - 1));
  value[intercept{s}] += (width - 1) * x[intercept{s}];
  x[intercept{s}] *= width;
  target += log(width);
}}"""
_PLACING = """\
vector[n] tie = prior_diagonals{s} * term_weights{s};
if (follower_precision{s} > 0) {{
  vector[n] inflation = 1 + follower_share{s} * widening;
  tie .*= inflation;
  own_latent .*= sqrt(inflation);
  target += 0.5 * sum(log(inflation));
}}
own_pull += drift{s} * (changes / hypot(1, dot_product(levelling{s}, changes)));
array[entry(q, q)] vector[n] level_precision{s};
for (i in 1:q) for (j in 1:i) level_precision{s}[entry(i, j)] = precision[b, i, j] * tie;"""
_TO_EFFECTS = """\
for (i in 1:q) {{
  vector[n] u = segment(effects{s}, (i - 1) * n + 1, n);
  real spare_precision = precision[b, i, i] * sum(term_weights{s});
  target += 0.5 * (n_spare{s} * log(spare_precision / (2 * pi())) - spare_precision * dot_self(u[spare{s}]));
{statements}
  effects{s}[((i - 1) * n + 1):(i * n)] = u;
}}"""


@dataclass(frozen=True, eq=False)
class SparsePlacing:
    """What a geometry holds for one sparse block, beyond the curvature and linear term of any block."""

    basis: LevelBasis
    prior_diagonals: Array  # (terms, J) of each term of the prior's precision, in the basis
    multipliers: Array  # (F,) at the centre
    drift: Array  # (F, q J) added to the linear term for each unit of a multiplier
    levelling: Array  # (F,) half the share by which a unit raises the precision of the coordinates that drift
    follower_share: Array  # (J,) of each coordinate's sampling variance that comes from the follower
    follower_precision: float  # at the centre; 0 if there is none
    intercept: int  # the index of the parameter; -1 if its width is left alone
    intercept_shares: Array  # (2,) of its variance: from this block's prior, and from the follower
    intercept_weights: (
        Array  # (F,) the share by which a unit of each multiplier raises that prior's precision
    )

    def _moved(
        self, block: EffectBlock, last: EffectBlock, values: Array, noise: Array
    ) -> tuple[Array, Array]:
        """The (S, F) changes in the multipliers, and the (S, 1) relative one in the follower's variance."""
        widening = np.zeros((len(values), 1))
        if self.follower_precision:
            now = last.covariance.level_precisions(values)[:, 0, 0, :1] * noise**2
            widening = self.follower_precision / now - 1
        multipliers = _multipliers(block, values) * noise**2
        multipliers[:, -1] = multipliers.sum(axis=1) * widening[:, 0]
        return multipliers - self.multipliers, widening

    def intercept_width(self, block: EffectBlock, last: EffectBlock, values: Array, noise: Array) -> Array:
        """(S,) the intercept's SD, against that at the centre. The arguments are those of `level_terms`."""
        (moved, widening), (own, following) = self._moved(block, last, values, noise), self.intercept_shares
        return noise[:, 0] * np.sqrt(
            1 + following * widening[:, 0] + own * (1 / (1 + moved @ self.intercept_weights) - 1)
        )

    def level_terms(
        self, block: EffectBlock, last: EffectBlock, values: Array, noise: Array
    ) -> tuple[Array, Array, Array]:
        """The (S, q, q, J) precisions, the (S, J) inflation of sampling variances, and the (S, q J) drift.

        All are relative to the (S, 1) noise. `last` is the model's last block, which may be the follower.
        """
        moved, widening = self._moved(block, last, values, noise)
        inflation = 1 + self.follower_share * widening
        ties = block.covariance.term_weights(values) @ self.prior_diagonals * inflation * noise**2
        precisions = block.covariance.precision(values)[..., None] * ties[:, None, None]
        return precisions, inflation, moved / np.hypot(1, moved @ self.levelling)[:, None] @ self.drift

    def effects(self, block: EffectBlock, values: Array, coordinates: Array) -> tuple[Array, Array]:
        """(S, q, J) effects, and the (S,) log Jacobian together with the density of spare coordinates."""
        spare, precision = coordinates[:, 0, self.basis.spare], self._spare_precision(block, values)
        log_density = 0.5 * (np.log(precision) - LOG_TWO_PI - precision * spare**2).sum(axis=1)
        effects = self.basis.times(coordinates.reshape(-1, len(block.levels)).T).T
        return effects.reshape(coordinates.shape), log_density + block.width * self.basis.log_determinant

    @staticmethod
    def _spare_precision(block: EffectBlock, values: Array) -> Array:
        covariance = block.covariance
        return covariance.precision(values)[:, 0, :1] * covariance.term_weights(values).sum(1, keepdims=True)

    def whiten(self, block: EffectBlock, values: Array, effects: Array) -> Array:
        """The z of these effects in a geometry without curvature. That of a spare coordinate is drawn."""
        coordinates = self.basis.coordinates(effects.reshape(-1, len(block.levels)).T).T
        roots = np.linalg.cholesky(block.covariance.precision(values))
        ties = block.covariance.term_weights(values) @ self.prior_diagonals
        z = roots.mT @ coordinates.reshape(effects.shape) * np.sqrt(ties)[:, None]
        rng = np.random.default_rng(values[:1].copy().view(np.uint32).ravel())
        z[:, 0, self.basis.spare] = rng.standard_normal((len(z), len(self.basis.spare)))
        return z

    def stan(self, s: str, follower: str) -> tuple[Fragment, Fragment, Fragment]:
        """Stan for before the linear term is formed, and for before and after the coordinates are placed.

        `follower` is an expression for that block's precision.
        """
        data = (
            Datum(f"matrix[n{s}, n_terms{s}]", f"prior_diagonals{s}", self.prior_diagonals.T),
            Datum("int", f"n_multipliers{s}", len(self.multipliers), "with which the mean drifts"),
            Datum(f"vector[n_multipliers{s}]", f"multipliers{s}", self.multipliers),
            Datum(f"matrix[q{s} * n{s}, n_multipliers{s}]", f"drift{s}", self.drift.T),
            Datum(f"vector[n_multipliers{s}]", f"levelling{s}", self.levelling),
            Datum(f"vector[n{s}]", f"follower_share{s}", self.follower_share),
            Datum("real", f"follower_precision{s}", self.follower_precision),
            Datum("int", f"intercept{s}", self.intercept + 1, "whose width follows the multipliers"),
            Datum("vector[2]", f"intercept_shares{s}", self.intercept_shares),
            Datum(f"vector[n_multipliers{s}]", f"intercept_weights{s}", self.intercept_weights),
            Datum("real", f"log_determinant{s}", self.basis.log_determinant, "of the basis"),
        )
        fragment, statements = self.basis.stan(s)
        after = _TO_EFFECTS.format(s=s, statements="  " + statements.replace("\n", "\n  "))
        return (
            Fragment(data=data, statements=(_MOVING.format(s=s, follower=follower),)),
            Fragment(statements=(_PLACING.format(s=s),)),
            replace(fragment, statements=(after, f"target += q * log_determinant{s};")),
        )


def _multipliers(block: EffectBlock, values: Array) -> Array:
    """(S, F) each entry of the triangle of Sigma^-1 times each term's weight, and a 0 for the follower."""
    rows, columns = np.transpose(triangle(block.width))
    products = (
        block.covariance.precision(values)[:, rows, columns, None]
        * block.covariance.term_weights(values)[:, None]
    )
    return np.pad(products.reshape(len(values), -1), ((0, 0), (0, 1)))


def _placing(
    block: EffectBlock, values: Array, curvature: csr_array, others: Sequence[csr_array]
) -> tuple[SparsePlacing, Array]:
    """For a (J, J) curvature on the scale of Sigma = 1; with the diagonals of the others in its basis."""
    covariance, terms = block.covariance, block.covariance.precision_terms
    prior = sum(weight * term for weight, term in zip(covariance.term_weights(values)[0], terms, strict=True))
    basis, diagonals = level_basis(prior, curvature, [*terms, *others], covariance.constraints)
    own = np.maximum(diagonals[: len(terms)], 1e-12 * np.abs(diagonals[: len(terms)]).max())
    own[:, basis.spare] = 1
    multipliers = _multipliers(block, values)[0]
    drift, none = np.zeros((len(multipliers), block.size)), 0 * multipliers
    placing = SparsePlacing(basis, own, multipliers, drift, none, 0 * own[0], 0.0, -1, np.zeros(2), none)
    return placing, diagonals[len(terms) :]


def prior_placing(block: EffectBlock, values: Array) -> SparsePlacing:
    """The placing that whitens the prior at (1, P) parameters: the block's non-centred form."""
    return _placing(block, values, csr_array((len(block.levels),) * 2), [])[0]


@dataclass(frozen=True, eq=False)
class Follower:
    """A block of independent levels that was eliminated just before a sparse one."""

    block: EffectBlock
    response: csr_array  # (its size, q J) how far its mean falls as the sparse block's effects rise
    means: Callable[[Array], Array]  # its effects at the mode, given all that comes earlier in x


@dataclass(frozen=True, eq=False)
class SparseSystem:
    """A sparse block's normal distribution given everything earlier, in a basis that suits it."""

    block: EffectBlock
    placing: SparsePlacing
    total: csr_array  # (q J, q J) the effects' precision
    prior: csr_array  # (q J, q J) the coordinates' prior precision, as if they were independent
    curvature: Array  # (entries, J) the likelihood's part within each coordinate
    singly: csr_array  # (q J, q J) the sum of those two
    inverse: csr_array  # of that

    @classmethod
    def of(
        cls, block: EffectBlock, values: Array, curvature: csr_array, follower: Follower | None
    ) -> "SparseSystem":
        """From the likelihood's (q J, q J) curvature at (1, P) parameters."""
        n, width, root = len(block.levels), block.width, block.covariance.root(values)[0]
        entries = [curvature[i * n : (i + 1) * n, j * n : (j + 1) * n] for i, j in triangle(width)]
        entries = [csr_array((each + each.T) / 2) for each in entries]
        weights = [(2 - (i == j)) * (root @ root.T)[i, j] / width for i, j in triangle(width)]
        average = sum(weight * each for weight, each in zip(weights, entries, strict=True))
        others, precision = list(entries), 0.0
        if follower and width == follower.block.width == 1:
            precision = float(follower.block.covariance.level_precisions(values)[0, 0, 0, 0])
            others.append(precision * follower.response.T @ follower.response)
        placing, diagonals = _placing(block, values, average, others)
        roots, directions = np.linalg.eigh(per_level(diagonals[: len(entries)], width))
        matrices = (directions * np.maximum(roots, 0)[:, None]) @ directions.mT
        within = np.array([matrices[:, i, j] for i, j in triangle(width)])
        prior = placing.level_terms(block, block, values, np.ones((1, 1)))[0][0].transpose(2, 0, 1)
        if precision:
            share = np.clip(diagonals[-1] / (within[0] + 1e-300), 0, 0.999) * (within[0] > 0)
            placing = replace(placing, follower_share=share, follower_precision=precision)
        total = curvature + block.covariance.precision_matrix(values)
        singly = matrices + prior
        return cls(
            block,
            placing,
            total,
            block_matrix(prior),
            within,
            block_matrix(singly),
            block_matrix(np.linalg.inv(singly)),
        )

    def _by_coefficient(self, change: Callable[[Array], Array], matrix: Array) -> Array:
        return np.vstack([change(part) for part in np.split(matrix, self.block.width)])

    def effects(self, coordinates: Array) -> Array:
        """The (q J, K) effects at these coordinates."""
        return self._by_coefficient(self.placing.basis.times, coordinates)

    def solve(self, right: Array) -> Array:
        """(q J, K) the coordinates of the means for these linear terms, by conjugate gradients."""
        back = partial(self._by_coefficient, self.placing.basis.transposed_times)
        return conjugate_gradients(lambda x: back(self.total @ self.effects(x)), self.inverse, back(right))

    @property
    def _entries(self) -> list[Array]:
        """A symmetric (q, q) matrix of zeros and ones for each entry of a triangle."""
        unit = np.eye(self.block.width)
        return [
            np.maximum(np.outer(unit[i], unit[j]), np.outer(unit[j], unit[i])) for i, j in triangle(len(unit))
        ]

    def _pushes(self, effects: Array) -> Array:
        """(F, q J) each multiplier's part of the prior's precision, times the effects; zeros for the last."""
        own, terms = effects.reshape(self.block.width, -1), self.block.covariance.precision_terms
        return np.array(
            [*((entry @ own @ term).ravel() for entry in self._entries for term in terms), 0 * effects]
        )

    def with_intercept(
        self, placing: SparsePlacing, index: int, precision: float, response: Array, follower: Follower | None
    ) -> SparsePlacing:
        """The placing, made to scale an intercept that has this marginal precision.

        `response` is how all of x, up to this block's effects, moves with the intercept.
        """
        effects = response[-self.block.size :]
        energies, following = self._pushes(effects) @ effects, 0.0
        if follower and placing.follower_precision:
            moved = follower.means(response) - follower.means(0 * response)
            following = placing.follower_precision * moved @ moved
        own = energies @ placing.multipliers
        shares = np.array([own, following]) / max(precision, (own + following) * (1 + 1e-6), 1e-300)
        return replace(
            placing, intercept=index, intercept_shares=shares, intercept_weights=energies / (own + 1e-300)
        )

    def drifting(self, mean: Array, follower: Follower | None, earlier: Array) -> SparsePlacing:
        """The placing, with the drift that gives its mean the right derivatives by the multipliers.

        `mean` is the (q J,) coordinates at the centre, and `earlier` the entries of x before this block.
        """
        block, placing, effects = self.block, self.placing, self.effects(mean[:, None])[:, 0]
        # For each multiplier: what it adds to the residual of the true system, and to `singly`.
        residuals = -self._pushes(effects)
        changes = [
            block_matrix(own[:, None, None] * entry)
            for entry in self._entries
            for own in placing.prior_diagonals
        ]
        changes.append(0 * self.prior)
        if follower and placing.follower_precision:
            restoring = placing.follower_precision * follower.means(np.append(earlier, effects))
            residuals[-1] = -follower.response.T @ restoring / placing.multipliers.sum()
            changes[-1] = self.prior * placing.follower_share / placing.multipliers.sum()
        drift = (self.singly @ self.solve(np.ascontiguousarray(residuals.T))).T + [
            change @ mean for change in changes
        ]
        pulled = self.prior @ mean
        weights = np.tile(
            (pulled * (self.inverse @ pulled)).reshape(block.width, -1).sum(axis=0), block.width
        )
        levelling = [(self.inverse @ change).diagonal() @ weights for change in changes]
        return replace(placing, drift=drift, levelling=np.array(levelling) / (2 * weights.sum() + 1e-300))
