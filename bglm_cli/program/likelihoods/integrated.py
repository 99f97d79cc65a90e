"""A Gaussian model's last blocks of effects, integrated out level by level and drawn exactly afterwards.

Each tier's coefficients are eliminated in turn, for all its levels at once. What that leaves of their fronts
and pulls passes to their parents, as in a multifrontal Cholesky factor (Duff and Reid 1983).
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from textwrap import indent

import numpy as np
from scipy import sparse
from scipy.sparse import csr_array

from bglm_cli.arrays import Array
from bglm_cli.program.levels import triangle
from bglm_cli.program.likelihoods.tiers import Tier, by_pattern, pooled
from bglm_cli.stan import Datum, Fragment, index_data
from bglm_cli.terms.blocks import EffectBlock
from bglm_cli.terms.stan_columns import parts, sparse_data, times

Fronts = dict[tuple[int, int], Array]  # each (M, S)

_DENSE_SHARE = 0.15  # Stan multiplies by an entry of a dense matrix ten times as fast


def either_data(name: str, matrix: csr_array, n_rows: str, comment: str) -> Fragment:
    """A matrix as Stan data, dense or in compressed rows, whichever is quicker."""
    is_dense = matrix.nnz > _DENSE_SHARE * np.prod(matrix.shape)
    dense = matrix.toarray() if is_dense else np.zeros((0, 0))
    data = (
        Datum("array[2] int", f"{name}_shape", dense.shape, "zeros if it is given as sparse"),
        Datum(f"matrix[{name}_shape[1], {name}_shape[2]]", f"{name}_dense", dense),
    )
    return sparse_data(name, csr_array(matrix.shape) if is_dense else matrix, n_rows, comment) + Fragment(
        data=data
    )


def either_times(name: str, vector: str) -> str:
    """The Stan expression for such a matrix times a vector."""
    return f"(rows({name}_dense) > 0 ? {name}_dense * {vector}\n    : {times(name, vector)})"


_PATTERN_SQUARES = """\
// The sums of squares within m patterns. The first few have these sizes, and the rest one entry each.
vector pattern_squares(vector y, array[] int sizes, int m) {
  vector[m] sums;
  int done = 0;
  for (p in 1:size(sizes)) {
    sums[p] = dot_self(segment(y, done + 1, sizes[p]));
    done += sizes[p];
  }
  if (m > size(sizes)) sums[(size(sizes) + 1):m] = square(tail(y, m - size(sizes)));
  return sums;
}"""

_TIERS = f"""\
if (n_tiers > 0) {{  // the last blocks' effects, integrated out exactly from the innermost
  vector[1 + K + U] inputs = {times("folding", "append_row(1, d_and_effects)")};
  vector[n_pulls] pulls = {either_times("level_cross", "inputs")};
  int deepest = n_above[1] + n_varying[B];
  array[entry(deepest, deepest)] vector[most_parents] passed_front;
  array[deepest] vector[most_parents] passed_pull;
  int entries_done = 0;
  int pulls_done = 0;
  for (t in 1:n_tiers) {{
    int b = B + 1 - t;
    int a = n_above[t];
    int q = n_varying[b];
    int m = patterns_before[t + 1] - patterns_before[t];
    int n = levels_before[t + 1] - levels_before[t];
    array[n] int pattern = level_pattern[(levels_before[t] + 1):levels_before[t + 1]];
    array[entry(a + q, a + q)] vector[m] front;
    array[a + q] vector[n] own_pull;
    for (i in 1:(a + q)) {{
      if (i > a) {{
        own_pull[i] = segment(pulls, pulls_done + 1, n);
        pulls_done += n;
      }} else own_pull[i] = rep_vector(0 * sigma, n);
      if (t > 1) own_pull[i] += head(passed_pull[i], n);
      for (j in 1:i) {{
        real added = j > a@UNIFORM@ ? precision[b, i - a, j - a] * square(sigma) : 0;
        vector[m] total = segment(level_fronts, entries_done + 1, m) + added;@OWN@
        if (t > 1) total += head(passed_front[entry(i, j)], m);
        front[entry(i, j)] = total;
        entries_done += m;
      }}
    }}
    for (back in 1:q) {{
      int k = a + q + 1 - back;
      vector[m] scale = -1 ./ front[entry(k, k)];
      squares += dot_product(scale,
        pattern_squares(own_pull[k], segment(pattern_size, patterns_before[t] + 1, n_shared[t]), m));
      target += n_levels[b] * (log(sigma) + 0.5 * log(2 * pi()))
        - 0.5 * dot_product(segment(pattern_count, patterns_before[t] + 1, m), log(front[entry(k, k)]));
      for (i in 1:(k - 1)) {{
        vector[m] ratio = front[entry(k, i)] .* scale;
        vector[n] own_ratio = ratio[pattern];
        vector[n] rest = fma(own_ratio, own_pull[k], own_pull[i]);
        own_pull[i] = rest;
        for (j in 1:i) {{
          vector[m] total = fma(ratio, front[entry(k, j)], front[entry(i, j)]);
          front[entry(i, j)] = total;
        }}
      }}
    }}
    for (i in 1:a) {{
      int n_next = levels_before[t + 2] - levels_before[t + 1];
      int m_next = patterns_before[t + 2] - patterns_before[t + 1];
      passed_pull[i, 1:n_next] = sparse_rows_times({parts("members")},
        own_pull[i], levels_before[t + 1], n_next);
      for (j in 1:i) {{
        passed_front[entry(i, j), 1:m_next] = sparse_rows_times({parts("families")},
          front[entry(i, j)], patterns_before[t + 1], m_next);
      }}
    }}
  }}
}}"""
_OWN_PRECISION = """
        if (j > a && t == 1)
          total += level_precision{s}[entry(i - a, j - a), level_example] * square(sigma);"""


def with_ones(x: Array) -> Array:
    """(1 + K + U, S) what a tier's `cross` multiplies, from (S, K + U) of (d, u)."""
    return np.vstack([np.ones(len(x)), x.T])


@dataclass(frozen=True, eq=False)
class Integrated:
    """Nested blocks' sufficient statistics, for the marginal likelihood of Laird and Ware (1982)."""

    tiers: tuple[Tier, ...]  # innermost first; none, so that one Stan text serves models without any
    folding: csr_array  # square: applied to (1, d, u) before the tiers' `cross`
    rotation: Array | None = None  # (J, J) gives the effects of related levels from these independent ones

    @classmethod
    def rotated(cls, block: EffectBlock, gram: csr_array, cross: csr_array) -> "Integrated":
        """Levels that are related or share rows, in the basis that makes their precision and Z'Z diagonal.

        This is the spectral form of a mixed model (Kang et al. 2008). A constraint leaves a zero column.
        """
        covariance = block.covariance
        if covariance.is_sparse:
            roots, directions = _relative_eigenvectors(block, gram)
        else:
            roots, directions = np.linalg.eigh(gram.toarray())
        rotated = csr_array((cross.T @ directions).T)
        tier = Tier.independent(block.as_integrated, np.maximum(roots, 0), np.ones(block.size), rotated)
        return cls((tier,), sparse.eye_array(cross.shape[1], format="csr"), directions)

    @property
    def work(self) -> int:
        """Roughly the numbers that one draw handles."""
        return self.n_normals

    @property
    def n_normals(self) -> int:
        """How many standard normals a draw takes: one for each pull."""
        return sum(tier.cross.shape[0] for tier in self.tiers)

    def _eliminated(
        self, values: Array, sigma: Array, inputs: Array
    ) -> Iterator[tuple[Tier, Fronts, list[Array]]]:
        """Each tier's fronts and (J, S) pulls, with each coefficient's row as it was when eliminated."""
        inputs, passed_fronts, passed_pulls = self.folding @ inputs, Fronts(), list[Array]()
        for tier in self.tiers:
            above, depth = tier.n_above, tier.n_above + tier.block.width
            precisions = tier.block.covariance.level_precisions(values).transpose(1, 2, 3, 0)
            precisions = (
                precisions[:, :, tier.examples] if precisions.shape[2] > 1 else precisions
            ) * sigma**2
            fronts = {
                (i, j): entries[:, None]
                + (precisions[i - above, j - above] if j >= above else 0)
                + passed_fronts.get((i, j), 0)
                for (i, j), entries in zip(triangle(depth), tier.fronts, strict=True)
            }
            pulls = [np.zeros(1)] * above + np.split(tier.cross @ inputs, tier.block.width)
            for i, passed in enumerate(passed_pulls):
                pulls[i] = pulls[i] + passed
            for k in reversed(range(above, depth)):
                for i in range(k):
                    ratio = fronts[k, i] / fronts[k, k]
                    pulls[i] = pulls[i] - ratio.take(tier.pattern, 0) * pulls[k]
                    for j in range(i + 1):
                        fronts[i, j] = fronts[i, j] - ratio * fronts[k, j]
            passed_fronts = {entry: tier.families @ fronts[entry] for entry in triangle(above)}
            passed_pulls = [tier.members @ pull for pull in pulls[:above]]
            yield tier, fronts, pulls

    def log_integral(self, values: Array, sigma: Array, x: Array) -> Array:
        """(S,) what the blocks add to the log likelihood of a model without them."""
        total = np.zeros(len(x))
        for tier, fronts, pulls in self._eliminated(values, sigma, with_ones(x)):
            total += tier.block.covariance.log_normaliser(values)
            total += tier.block.size * (np.log(sigma) + 0.5 * np.log(2 * np.pi))
            for k in range(tier.n_above, len(pulls)):
                weights = (0.5 / sigma**2 / fronts[k, k]).take(tier.pattern, 0)
                total += np.einsum("js,js,js->s", pulls[k], pulls[k], weights)
                total -= 0.5 * tier.counts @ np.log(fronts[k, k])
        return total

    def explained(self, values: Array, sigma: Array) -> Array:
        """At (1, P) parameters, the quadratic form in (1, d, u) by which the sum of squares falls."""
        total = np.zeros(self.folding.shape)
        for tier, fronts, pulls in self._eliminated(values, sigma, np.eye(len(total))):
            for k in range(tier.n_above, len(pulls)):
                total += pulls[k].T @ (pulls[k] / fronts[k, k][tier.pattern])
        return total

    def draw(self, values: Array, sigma: Array, x: Array, white: Array) -> Array:
        """(S, effects) given everything else, from (S, n_normals) standard normals. Not once `compressed`."""
        effects, done = np.empty((self.n_normals, len(x))), 0
        known: list[Array] = []
        for tier, fronts, pulls in reversed(list(self._eliminated(values, sigma, with_ones(x)))):
            known = [tier.members.T @ each for each in known]
            for k in range(tier.n_above, len(pulls)):
                rows, rest = slice(done, done := done + len(tier.pattern)), pulls[k]
                for i, each in enumerate(known):
                    rest -= fronts[k, i].take(tier.pattern, 0) * each
                rest /= fronts[k, k].take(tier.pattern, 0)
                spread = (sigma / np.sqrt(fronts[k, k])).take(tier.pattern, 0)
                spread *= white.T[rows]
                known.append(np.add(rest, spread, out=effects[rows]))
        return (effects if self.rotation is None else self.rotation @ effects).T

    def compressed(self, n_dense: int) -> "Integrated":
        """With the same integral from fewer levels. The first `n_dense` of (d, u) reach most levels."""
        if self.rotation is not None:
            return self
        tiers = by_pattern([self.tiers[0].merged(1 + n_dense), *self.tiers[1:]])
        is_dense = self.folding.shape[0] == 1 + n_dense
        return replace(self, tiers=pooled(tiers) if is_dense and len(tiers) > 1 else tiers)

    def folded(self, first: int, shares: csr_array) -> "Integrated":
        """With a sparser `cross`, where earlier entries of (d, u) act much as those from `first` on do.

        A teacher's school, and the size of her class, reach her pupils just as her own effect does. So they
        are added to it once, by the (later, earlier) `shares`, and `cross` keeps only what that leaves.
        """
        cross = sparse.vstack([tier.cross for tier in self.tiers], format="csr")
        size, own = cross.shape[1], shares.tocoo()
        added = csr_array((own.data, (own.row + 1 + first, own.col + 1)), (size, size))
        left = cross - cross @ added
        left = csr_array(left * (abs(left) > 1e-13 * (abs(cross) @ abs(added))))  # without rounding errors
        before, after, cost = (np.bincount(each.indices, minlength=size) for each in (cross, left, added))
        is_folded = sparse.diags_array((after + cost < before).astype(float))
        cross = csr_array(cross - cross @ is_folded + left @ is_folded)
        ends = np.cumsum([tier.cross.shape[0] for tier in self.tiers])
        tiers = (
            replace(tier, cross=cross[end - tier.cross.shape[0] : end])
            for tier, end in zip(self.tiers, ends, strict=True)
        )
        folding = csr_array(self.folding + added @ is_folded @ self.folding)
        return replace(self, tiers=tuple(tiers), folding=folding)

    def stan(self, suffix: str = "") -> Fragment:
        """`log_integral` in Stan, once `compressed`. A block with a covariance structure has a suffix."""
        tiers, sizes = self.tiers, [np.bincount(tier.pattern) for tier in self.tiers]
        fronts, pattern = _joined([each.fronts.ravel() for each in tiers]), [each.pattern for each in tiers]
        n_patterns, n_merged = [len(each) for each in sizes], [len(each) for each in pattern]
        all_patterns, all_levels = "patterns_before[n_tiers + 1]", "levels_before[n_tiers + 1]"
        data: tuple[Datum, ...] = (
            Datum("int", "n_tiers", len(tiers), "nested blocks that are integrated out"),
            Datum(
                "array[n_tiers] int", "n_above", [each.n_above for each in tiers], "enclosing coefficients"
            ),
            Datum(
                "array[n_tiers + 1] int", "levels_before", np.cumsum([0, *n_merged]), "like ones are merged"
            ),
            Datum("array[n_tiers + 1] int", "patterns_before", np.cumsum([0, *n_patterns]), "with one Z'Z"),
            Datum("array[n_tiers] int", "n_shared", [int((each > 1).sum()) for each in sizes], "by levels"),
            Datum("int", "most_parents", max(n_merged[1:], default=0)),
            index_data("level_pattern", all_levels, _joined(pattern)),
            Datum(f"array[{all_patterns}] int", "pattern_size", _joined(sizes).astype(int)),
            Datum(f"vector[{all_patterns}]", "pattern_count", _joined([each.counts for each in tiers])),
            Datum("int", "n_front_entries", len(fronts)),
            Datum("vector[n_front_entries]", "level_fronts", fronts, "Z'Z"),
            Datum("int", "n_pulls", self.n_normals),
        )
        if suffix:
            examples = _joined([each.examples for each in tiers[:1]])
            data += (index_data("level_example", "patterns_before[1 + (n_tiers > 0)]", examples),)
        members = _stacked([each.members for each in tiers], sum(n_merged[:1]))
        families = _stacked([each.families for each in tiers], sum(n_patterns[:1]))
        statement = _TIERS.replace("@UNIFORM@", " && t > 1" * bool(suffix))
        statement = statement.replace("@OWN@", _OWN_PRECISION.format(s=suffix) * bool(suffix))
        return (
            Fragment(data=data)
            + sparse_data("folding", self.folding, "1 + K + U", "adds what acts alike")
            + either_data(
                "level_cross", _stacked([each.cross for each in tiers], 0), "n_pulls", "Z'(r, -X, -Z)"
            )
            + sparse_data("members", members, all_levels, "the levels within each")
            + sparse_data("families", families, all_patterns, "their patterns")
            + Fragment((_PATTERN_SQUARES,), (), (statement,))
        )


def _joined(arrays: list[Array]) -> Array:
    return np.concatenate([np.zeros(0), *arrays])


def _stacked(matrices: list[csr_array], n_empty: int) -> csr_array:
    """The rows of matrices of any widths, after some empty ones."""
    width = max((each.shape[1] for each in matrices), default=1)
    widened = (csr_array((m.data, m.indices, m.indptr), (m.shape[0], width)) for m in matrices)
    return sparse.vstack([csr_array((n_empty, width)), *widened], format="csr")


def _relative_eigenvectors(block: EffectBlock, gram: csr_array) -> tuple[Array, Array]:
    from scipy import linalg

    covariance = block.covariance
    precision = covariance.precision_matrix(np.ones((1, covariance.sds[0] + 1))).toarray()
    if not (count := covariance.constraints.shape[1]):
        return linalg.eigh(gram.toarray(), precision)
    free = linalg.null_space(covariance.constraints.T.toarray())
    roots, directions = linalg.eigh(free.T @ (gram @ free), free.T @ precision @ free)
    return np.pad(roots, (0, count)), np.pad(free @ directions, ((0, 0), (0, count)))


@dataclass(frozen=True, eq=False)
class IntegratedWhole:
    """A block with one effect for each level and a dense covariance, such as an exact Gaussian process."""

    block: EffectBlock
    gram: Array  # (J,) Z'Z
    cross: csr_array  # (J, 1 + K + U) as a tier's

    @property
    def work(self) -> int:
        """The number of pulls."""
        return self.block.size

    @property
    def n_normals(self) -> int:
        """How many standard normals a draw takes."""
        return self.block.size

    @property
    def _gram(self) -> Array:
        """(1, J), and above 0 even for a level whose rows are all left out."""
        return np.maximum(self.gram, 1e-60)[None]

    def _normal(self, sigma: Array, x: Array) -> tuple[Array, Array]:
        """The likelihood's (S, 1, J) curvature and linear term."""
        variance = sigma[:, None, None] ** 2
        return self._gram / variance, (self.cross @ with_ones(x)).T[:, None] / variance

    def log_integral(self, values: Array, sigma: Array, x: Array) -> Array:
        """As `Integrated.log_integral`."""
        return self.block.covariance.log_integral(values, *self._normal(sigma, x))

    def draw(self, values: Array, sigma: Array, x: Array, white: Array) -> Array:
        """As `Integrated.draw`."""
        return self.block.covariance.place(values, *self._normal(sigma, x), white[:, None])[0][:, 0]

    def stan(self, suffix: str = "") -> Fragment:
        """`log_integral` in Stan."""
        own = self.block.covariance.stan_integral("_whole")
        data = (
            Datum("int", "n_whole", self.block.size, "effects that are integrated out together"),
            Datum("vector[n_whole]", "level_gram", self._gram[0]),
            Datum("vector[n_whole]", "level_score", self.cross[:, :1].toarray()[:, 0]),
        )
        opening = f"""\
{{  // the last block's effects, integrated out exactly
  int n = n_whole;
  vector[n] curvature = level_gram / square(sigma);
  vector[n] own_pull = (level_score - {times("level_cross", "d_and_effects")}) / square(sigma);
  target += n * (log(value[sd[B, 1]]) + 0.5 * log(2 * pi()));  // they were normalised as if independent"""
        statement = "\n".join((opening, *(indent(each, "  ") for each in own.statements), "}"))
        cross = sparse_data("level_cross", -self.cross[:, 1:], "n_whole", "their (Z'X, Z'Z)")
        return Fragment(data=data) + cross + replace(own, statements=(statement,))
