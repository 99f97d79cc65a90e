"""A large pedigree or tree in a Gaussian model, integrated out without ever finding its eigenvalues.

With Q the levels' precision and D = Z'Z, the likelihood needs the determinant and the inverse of D + r Q,
where r = (sigma / sd)^2. Both are sums over the eigenvalues of D against Q, and so are smooth in log r.
Exact factors at a few dozen ratios therefore fix them for all r > 0, as sums over a few stand-in eigenvalues.
The ratios are Zolotarev's points, with which the error falls geometrically.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from hashlib import sha256

import numpy as np
from scipy import sparse
from scipy.sparse import csr_array
from scipy.special import ellipj, ellipkm1

from bglm_cli.arrays import Array
from bglm_cli.program.likelihoods.integrated import Integrated, with_ones
from bglm_cli.program.likelihoods.tiers import Tier
from bglm_cli.program.sparse_factor import SparseFactor, elimination_stages
from bglm_cli.terms.blocks import EffectBlock
from bglm_cli.terms.sparse_covariance import InheritedCovariance

_LEAST_LEVELS = 1000  # fewer are rotated sooner
_MOST_CORE = 6000
_MOST_CELLS = 2e6  # the levels times the coefficients and other effects
_MOST_INPUTS = 64
_DENSITY_ERROR = 1e-5  # in the log likelihood, at any ratio
_DRAW_ERROR = 1e-7  # relative
_FINEST, _COARSEST = 0.25, 2.0  # steps of log r between the factors that serve for drawing


def has_compact_spectrum(block: EffectBlock, n_inputs: int) -> bool:
    """Whether to integrate the block out in this way, where (1, d, u) has this many entries."""
    covariance = block.covariance
    if not (isinstance(covariance, InheritedCovariance) and block.width == 1 and block.one_level_per_row):
        return False
    is_suited = block.size > _LEAST_LEVELS and n_inputs <= min(_MOST_INPUTS, _MOST_CELLS / block.size)
    return is_suited and block.size - _stages(covariance)[1][-1] <= _MOST_CORE


@lru_cache(maxsize=2)
def _stages(covariance: InheritedCovariance) -> tuple[Array, Array]:
    own = abs(covariance.ancestry.own_parts)  # so that no tie cancels
    return elimination_stages(csr_array(own.T @ own))


@dataclass(frozen=True, eq=False)
class Inherited:
    """The statistics of a pedigree or tree. Equal ones share their factors, which are slow to find."""

    block: EffectBlock
    gram: Array  # (J,) Z'Z
    cross: csr_array  # (J, 1 + K + U) as a tier's

    @cached_property
    def _identity(self) -> tuple[object, bytes]:
        return self.block.covariance, sha256(self.gram.tobytes() + self.cross.toarray().tobytes()).digest()

    def __hash__(self) -> int:
        return hash(self._identity)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Inherited) and self._identity == other._identity

    @property
    def _covariance(self) -> InheritedCovariance:
        assert isinstance(self.block.covariance, InheritedCovariance)
        return self.block.covariance

    @property
    def work(self) -> int:
        """Roughly the numbers that one draw handles."""
        return 30 * self.block.size

    @property
    def n_normals(self) -> int:
        """How many standard normals a draw takes."""
        return self.block.size + int(np.count_nonzero(self.gram))

    @cached_property
    def _ordered(self) -> tuple[Array, Array, csr_array, csr_array]:
        """The order of elimination; and in that order D, `cross`, and the R with Q = R'R."""
        ancestry, order = self._covariance.ancestry, _stages(self._covariance)[0]
        root = csr_array(sparse.diags_array(ancestry.own_variances**-0.5) @ ancestry.own_parts)
        return order, self.gram[order], self.cross[order], root[:, order]

    def factor(self, ratio: float, share: float = 1.0) -> SparseFactor:
        """Of share D + ratio Q, in the order of elimination."""
        _, gram, _, root = self._ordered
        matrix = csr_array(sparse.diags_array(share * gram) + ratio * (root.T @ root))
        return SparseFactor.of(matrix, _stages(self._covariance)[1])

    @cached_property
    def _bounds(self) -> tuple[float, float]:
        """On the eigenvalues that are not zero, by the sums of rows (Gershgorin's theorem)."""
        _, gram, _, root = self._ordered
        seen = root[:, gram > 0]
        low = (gram[gram > 0] / abs(seen.T @ seen).sum(axis=1)).min()
        return low, max(self.factor(1, 0).solve(gram[:, None].copy()).max(), 10 * low)

    def compressed(self, n_dense: int) -> Integrated:
        """Independent stand-ins for the levels, with the same integral to within `_DENSITY_ERROR`."""
        return _compressed(self)

    def stand_ins(self) -> Tier:
        """Some stand for the determinant, and have weights but no pulls. The others, for the inverse, are
        the Ritz values of a rational Krylov space (Ruhe 1984), and have pulls but no weight."""
        (_, gram, cross, root), size, ancestry = self._ordered, self.block.size, self._covariance.ancestry
        ratios, poles = _zolotarev_points(*self._bounds, _DENSITY_ERROR / size)
        heights, solved = [], []
        for number, ratio in enumerate(ratios):
            factor = self.factor(ratio)
            heights.append(factor.log_determinant - size * np.log(ratio))
            if number % 2 == 0:  # a projection matches the slope as well as the height
                solved.append(root @ factor.solve(cross.toarray()))
        excess, rank = np.array(heights) - self._covariance.log_determinant(poles), np.count_nonzero(gram)
        terms = np.vstack([np.log1p(poles / ratios[:, None]), np.ones(len(poles))])
        weights = np.linalg.lstsq(terms, np.append(excess, rank), rcond=1e-15)[0]

        basis = ancestry.inherit(
            np.linalg.qr(np.hstack(solved))[0] * np.sqrt(ancestry.own_variances)[:, None]
        )
        roots, directions = np.linalg.eigh(basis.T @ (self.gram[:, None] * basis))
        pulls = np.pad((self.cross.T @ basis @ directions).T, ((0, len(poles) + 1), (0, 0)))
        eigenvalues = np.concatenate([np.maximum(roots, 0), poles, [0]])
        counts = np.concatenate([0 * roots, weights, [size - weights.sum()]])
        return Tier.independent(self.block.as_integrated, eigenvalues, counts, csr_array(pulls))

    def draw(self, values: Array, sigma: Array, x: Array, white: Array) -> Array:
        """(S, J) effects given everything else, as the mean under perturbed data and priors (Papandreou and
        Yuille 2010). One factor at a nearby ratio serves all S, by Chebyshev's iteration."""
        (order, gram, cross, root), size = self._ordered, self.block.size
        ratios = (sigma / values[:, self._covariance.sds[0]]) ** 2
        pulls = cross @ with_ones(x) + root.T @ (white.T[:size] * (sigma * np.sqrt(ratios)))
        pulls[gram > 0] += np.sqrt(gram[gram > 0])[:, None] * sigma * white.T[size:]
        low, high = self._bounds
        logs = np.log(np.clip(ratios, low / 1e3, high))
        step = 2 ** np.round(np.log2(np.clip(np.ptp(logs), _FINEST, _COARSEST)))
        nearby = float(np.exp(step * np.round((logs.min() + logs.max()) / 2 / step)))
        # With M the factored matrix, the system is (I + gap M^-1 D) u = M^-1 pulls nearby / ratio.
        factor, gap = _kept_factor(self, nearby), nearby / ratios - 1
        centre = 1 + gap * high / (high + nearby) / 2
        radius = np.abs(1 - 1 / centre)
        rate = max((radius / (1 + np.sqrt(1 - radius**2))).max(), _DRAW_ERROR)
        pulls *= (1 + gap) / centre
        pull_back, weight = gram[:, None] * (-gap / centre), np.full(len(x), 2.0)
        before, effects = np.zeros_like(pulls), factor.solve(pulls.copy())
        for _ in range(int(np.log(_DRAW_ERROR / 2) / np.log(rate))):
            weight = 1 / (1 - radius**2 * weight / 4)
            moved = factor.solve(pulls + pull_back * effects)
            moved += (1 - 1 / centre) * effects
            moved *= weight
            moved += (1 - weight) * before
            before, effects = effects, moved
        before[order] = effects
        return before.T


@lru_cache(maxsize=2)
def _compressed(levels: Inherited) -> Integrated:
    return Integrated((levels.stand_ins(),), sparse.eye_array(levels.cross.shape[1], format="csr"))


@lru_cache(maxsize=6)
def _kept_factor(levels: Inherited, ratio: float) -> SparseFactor:
    return levels.factor(ratio)


def _zolotarev_points(low: float, high: float, error: float) -> tuple[Array, Array]:
    """An odd number of ratios, and one more eigenvalue between the bounds, for this error in each term."""
    half = int(np.ceil(np.log(16 * high / low) * np.log(1 / error) / np.pi**2 / 2))
    period, modulus = ellipkm1(low / high), 1 - low / high
    sn, cn, _, _ = ellipj(period * (np.arange(half) + 0.5) / (2 * half + 1), modulus)
    _, _, dn, _ = ellipj(period * (np.arange(half + 1) + 0.5) / (2 * half + 2), modulus)
    ratios, poles = low * (sn / cn) ** 2, low / dn**2
    mirror = low * high  # the upper halves, which the elliptic functions would give less precisely
    return np.concatenate([ratios, [np.sqrt(mirror)], mirror / ratios[::-1]]), np.append(
        poles, mirror / poles
    )
