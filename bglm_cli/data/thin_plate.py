"""The thin-plate regression spline of one variable (Wood 2003), in mixed-model form.

The prior on a smooth's SD means something only on a given scale of the basis, so every normalisation here is
the one that mgcv makes for brms, whether or not the mathematics needs it.
"""

from dataclasses import dataclass

import numpy as np

from bglm_cli.arrays import Array

MAX_KNOTS = 2000
_ITERATIONS = 12


@dataclass(frozen=True)
class Splines:
    """K functions of u = (x - centre) / spread: sum_j weights[j] |u - knots[j]|^3 + line[0] + line[1] u."""

    centre: float
    spread: float
    knots: Array  # J, ascending
    weights: Array  # J x K
    line: Array  # 2 x K

    def at(self, x: Array) -> Array:
        """N x K. Between two knots each function is one cubic, so this costs N K, and not N J K."""
        u = ((x - self.centre) / self.spread)[:, None]
        piece = np.searchsorted(self.knots, u[:, 0])
        values = np.zeros((len(x), self.weights.shape[1]))
        for power, binomial in enumerate((1, -3, 3, -1)):
            moments = binomial * self.knots[:, None] ** power * self.weights
            below = np.vstack([np.zeros(moments.shape[1]), moments.cumsum(axis=0)])
            coefficients = 2 * below - below[-1] + (self.line[3 - power] if power >= 2 else 0)
            values *= u
            values += coefficients[piece]
        return values

    def combined(self, matrix: Array) -> "Splines":
        """The linear combinations of these splines that the matrix's columns give."""
        return Splines(self.centre, self.spread, self.knots, self.weights @ matrix, self.line @ matrix)


def learn_splines(x: Array, size: int, by: Array, sums_to_zero: bool) -> Splines:
    """The last size - 2 functions take independent normal coefficients; those before are straight lines.

    `by` multiplies the rows where the lines are brought to the size of the other functions.
    """
    splines, penalty = _truncated(x, size)
    basis = splines.at(x)
    root_mean_square = np.sqrt(np.mean(basis**2, axis=0))
    basis /= root_mean_square
    penalty /= np.outer(root_mean_square, root_mean_square)
    penalty *= np.linalg.norm(basis, np.inf) ** 2 / np.linalg.norm(penalty, 1)

    # The columns of `allowed` span the coefficients that are left; the last two of the basis are 1 and u.
    allowed = np.eye(size)
    if sums_to_zero:
        allowed = np.linalg.qr(basis.mean(axis=0)[:, None], mode="complete").Q[:, 1:]
    strengths, directions = np.linalg.eigh(allowed.T @ penalty @ allowed)
    curved = allowed @ directions[:, 2 - size :] / np.sqrt(strengths[2 - size :])
    straight = np.eye(size)[:, [-1] if sums_to_zero else [-2, -1]]

    basis *= by[:, None]
    typical = np.mean(np.sum((basis @ curved) ** 2, axis=0))
    if size > 3:  # mgcv leaves a single curve's basis as it is
        straight *= np.sqrt(typical / np.sum((basis @ straight) ** 2, axis=0))
    curved = np.roll(curved, straight.shape[1], axis=1)  # brms's order
    splines = splines.combined(np.hstack([straight, curved]) / root_mean_square[:, None])
    # An eigenvector's sign is up to the linear algebra library: make each curve end above zero.
    flips = splines.at(x.max(keepdims=True))[0] < 0
    return splines.combined(np.diag(np.where(flips, -1.0, 1.0)))


def _truncated(x: Array, size: int) -> tuple[Splines, Array]:
    """The `size` smoothest functions, and their penalty: the integral of the squared second derivative."""
    centre, spread = float(x.mean()), float(x.std())
    distinct = np.unique(x)
    if len(distinct) > MAX_KNOTS:
        distinct = distinct[_sample_as_r(len(distinct), MAX_KNOTS)]
    knots = (np.sort(distinct) - centre) / spread
    distances = np.abs(knots[:, None] - knots)
    values, vectors = _leading_eigenpairs(distances * distances * distances, size)
    # The weights must be orthogonal to 1 and u. Reflections that start from the last row give mgcv's basis.
    constraints = vectors.T @ np.column_stack([np.ones(len(knots)), knots])
    free = np.linalg.qr(constraints[::-1], mode="complete").Q[::-1, :1:-1]
    weights, line = np.pad(vectors @ free, ((0, 0), (0, 2))), np.eye(size)[-2:]
    return Splines(centre, spread, knots, weights, line), np.pad(free.T * values @ free, (0, 2))


def _leading_eigenpairs(matrix: Array, count: int) -> tuple[Array, Array]:
    """The largest in magnitude, in descending order, by subspace iteration.

    The j-th eigenvalue falls as j^-4, so with thrice the columns each pass gains about two digits.
    """
    space = np.random.default_rng(0).normal(size=(len(matrix), min(len(matrix), 3 * count + 10)))
    for _ in range(_ITERATIONS):
        space = np.linalg.qr(matrix @ space).Q
    values, vectors = np.linalg.eigh(space.T @ matrix @ space)
    leading = np.sort(np.argsort(np.abs(values))[-count:])[::-1]
    return values[leading], space @ vectors[:, leading]


def _sample_as_r(population: int, count: int) -> list[int]:
    """The positions of `set.seed(1); sample(population, count)`, which is how mgcv thins its knots."""
    words = [1]
    for _ in range(51 + 624):
        words.append((69069 * words[-1] + 1) % 2**32)
    twister = np.random.MT19937()
    twister.state = {
        "bit_generator": "MT19937",
        "state": {"key": np.array(words[-624:], np.uint32), "pos": 624},
    }
    moved: dict[int, int] = {}
    chosen = []
    for left in range(population, population - count, -1):
        bits, pick = (left - 1).bit_length(), left
        while pick >= left:
            pick = 0
            for _ in range(bits // 16 + 1):
                pick = pick << 16 | int(twister.random_raw()) >> 16
            pick %= 2**bits
        chosen.append(moved.get(pick, pick))
        moved[pick] = moved.get(left - 1, left - 1)
    return chosen
