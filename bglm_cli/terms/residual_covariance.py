"""The covariance of a series' residuals, in units of sigma: ARMA(1, 1), compound symmetry, or unstructured.

Each structure has a Stan function `_whiten`, whose two columns are the standardised innovations and the log
of their SDs, and its inverse `_colour`. Their argument `extra` is a known variance to add to each row.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from bglm_cli.arrays import Array
from bglm_cli.priors.correlation import STAN_CORRELATION_ROOT, correlation_root
from bglm_cli.stan import Datum, Fragment, index_data
from bglm_cli.terms.innovations import BandedFactor, PatternFactor, SeriesFactor, shifted, tridiagonal_factor
from bglm_cli.terms.series import Layout
from bglm_cli.terms.writer import ModelWriter

Integers = dict[str, tuple[Array, str]]  # Stan data by name, each with its comment

ARMA_MOMENTS = """\
// Of a stationary ARMA(1, 1) series whose innovations have variance 1: the variance of its first row and of
// any other, the covariance of neighbours, and the factor by which that falls with each further step.
vector arma_moments(real ar, real ma) {
  real spread = (1 + square(ma) + 2 * ar * ma) / (1 - square(ar));
  return [spread, spread, ar * spread + ma, ar]';
}"""

BANDED_FACTOR = """\
// A residual is column 1 times the residual before it, plus column 2 times the innovation before it, plus
// its own innovation, whose SD is column 3 (Ansley, 1979). A gap of 0 starts a series.
matrix banded_factor(vector extra, vector moments, array[] int gap) {
  matrix[size(gap), 3] factor = rep_matrix(0, size(gap), 3);
  real left = 1;
  for (k in 1:size(gap)) {
    if (gap[k] == 0) {
      left = moments[1] + extra[k];
    } else {
      real fading = gap[k] == 1 ? 1 : moments[4] ^ (gap[k] - 1);
      real shared = fading * moments[3];
      factor[k, 1] = fading * moments[4];
      real across = shared - factor[k, 1] * (moments[2] + extra[k - 1]);
      factor[k, 2] = across / left;
      left = moments[2] + extra[k] - factor[k, 1] * (shared + across) - factor[k, 2] * across;
    }
    factor[k, 3] = sqrt(left);
  }
  return factor;
}"""

_BANDED_WHITEN = """\
// Each row's standardised innovation, and the log of its SD. Rows of one kind share a row of the factor.
matrix banded_whiten(vector e, vector extra, vector moments, array[] int order, array[] int kind,
                     array[] int gap) {
  matrix[size(gap), 3] factor = banded_factor(extra[head(order, size(gap))], moments, gap);
  vector[size(gap)] log_sd = log(factor[:, 3]);
  matrix[size(e), 2] white;
  real innovation = 0;
  for (i in 1:size(e)) {
    int k = kind[i];
    if (gap[k] == 0) innovation = e[order[i]];
    else innovation = e[order[i]] - factor[k, 1] * e[order[i - 1]] - factor[k, 2] * innovation;
    white[order[i], 1] = innovation / factor[k, 3];
    white[order[i], 2] = log_sd[k];
  }
  return white;
}"""

_BANDED_COLOUR = """\
// Correlated residuals from standardised innovations.
vector banded_colour(vector z, vector extra, vector moments, array[] int order, array[] int kind,
                     array[] int gap) {
  matrix[size(gap), 3] factor = banded_factor(extra[head(order, size(gap))], moments, gap);
  vector[size(z)] innovation = factor[kind, 3] .* z[order];
  vector[size(z)] e;
  for (i in 1:size(z)) {
    int k = kind[i];
    e[order[i]] = innovation[i];
    if (gap[k] > 0) e[order[i]] += factor[k, 1] * e[order[i - 1]] + factor[k, 2] * innovation[i - 1];
  }
  return e;
}"""

_PATTERN_ROOT = """\
// The Cholesky factor of the covariance of some visits. For the first few, it is part of that of all.
matrix pattern_root(matrix root, array[] int visits, vector extra) {
  int n = size(visits);
  if (visits[n] == n && max(extra) == 0) return root[1:n, 1:n];
  return cholesky_decompose(add_diag(tcrossprod(root[visits]), extra));
}"""

_BY_PATTERN = """\
{about}
{result} unstr_{name}(vector x, vector extra, matrix root, array[] int order, array[] int visit,
                    array[] int n_visits, array[] int n_series) {{
  {declared};
  int done = 0;
  for (p in 1:size(n_visits)) {{
    array[n_visits[p] * n_series[p]] int own = segment(order, done + 1, n_visits[p] * n_series[p]);
    array[n_visits[p]] int first = head(own, n_visits[p]);
    matrix[n_visits[p], n_visits[p]] L = pattern_root(root, visit[first], extra[first]);
    matrix[n_visits[p], n_series[p]] by_series = to_matrix(x[own], n_visits[p], n_series[p]);
    {statements}
    done += size(own);
  }}
  return found;
}}"""
_UNSTR_WHITEN = _BY_PATTERN.format(
    about="// Each row's standardised innovation, and the log of its SD, by patterns of visits.",
    result="matrix",
    name="whiten",
    declared="matrix[size(x), 2] found",
    statements="found[own, 1] = to_vector(mdivide_left_tri_low(L, by_series));\n"
    "    found[own, 2] = to_vector(rep_matrix(log(diagonal(L)), n_series[p]));",
)
_UNSTR_COLOUR = _BY_PATTERN.format(
    about="// Correlated residuals from standardised innovations.",
    result="vector",
    name="colour",
    declared="vector[size(x)] found",
    statements="found[own] = to_vector(L * by_series);",
)


@dataclass(frozen=True)
class Structure:
    """A covariance between the rows of a series. That of some of its rows is their part of the whole."""

    parameters: tuple[int, ...]

    stem: ClassVar[str]  # of its Stan functions
    functions: ClassVar[tuple[str, ...]]  # `_colour` is the last

    def variance(self, values: Array) -> Array:
        """(S, 1) that of any one row."""
        return np.ones((len(values), 1))

    def factor(self, values: Array, layout: Layout, extra: Array | None = None) -> SeriesFactor:
        """At (S, P) parameters, with any (S, N) variances added."""
        raise NotImplementedError

    def integers(self, layout: Layout, has_extra: bool) -> Integers:
        """The last arguments of its Stan functions."""
        raise NotImplementedError

    def stan_shape(self, suffix: str) -> tuple[Fragment, str]:
        """Its parameters as its Stan functions take them, in the fast path; with the data for that."""
        raise NotImplementedError

    def readable_shape(self, writer: ModelWriter) -> str:
        """The same in the readable program."""
        raise NotImplementedError

    def stan(self, layout: Layout, has_extra: bool, suffix: str) -> tuple[Fragment, str]:
        """The fast path's functions and data, and the arguments that follow `extra`."""
        needed, shape = self.stan_shape(suffix)
        integers = self.integers(layout, has_extra)
        data = (datum for name, own in integers.items() for datum in integer_data(name + suffix, *own))
        arguments = ", ".join([shape, *(name + suffix for name in integers)])
        return Fragment(self.functions[:-1], tuple(data)) + needed, arguments

    def readable(self, writer: ModelWriter, layout: Layout, has_extra: bool) -> str:
        """Declares its data and parameters in the readable program; returns the arguments after `extra`."""
        writer.offer(self.functions)
        integers = self.integers(layout, has_extra).items()
        names = [readable_integers(writer, name, *own) for name, own in integers]
        return ", ".join([self.readable_shape(writer), *names])


def integer_data(name: str, values: Array, comment: str = "") -> tuple[Datum, Datum]:
    """An array of whole numbers for the fast path, after its size."""
    return Datum("int", f"{name}_size", len(values)), Datum(f"array[{name}_size] int", name, values, comment)


def readable_integers(writer: ModelWriter, name: str, values: Array, comment: str) -> str:
    """Declares an array of whole numbers in the readable program, and returns its name."""
    size = writer.n_rows
    if len(values) != writer.data[0].value:
        size = writer.datum("int<lower=1>", f"N_{name}", len(values))
    return writer.datum(f"array[{size}] int<lower=0>", name, values, comment)


class Banded(Structure):
    """Covariances that fall by a constant factor with each step after the first.

    Taking that factor times the residual before from each leaves a tridiagonal covariance (Ansley, 1979), so
    that a series of any length, with any gaps, costs a few operations a row.
    """

    stem = "banded"
    functions = (ARMA_MOMENTS, BANDED_FACTOR, _BANDED_WHITEN, _BANDED_COLOUR)

    def moments(self, values: Array) -> tuple[Array, Array, Array, Array]:
        """Each (S, 1): the variance of a first row and of others, that between neighbours, and the factor."""
        raise NotImplementedError

    def stan_moments(self, value_of: Callable[[int], object]) -> str:
        """`moments` as a Stan vector, given the text for each of `parameters` by its position."""
        raise NotImplementedError

    @property
    def is_markov(self) -> bool:
        """Whether the row before is all that bears on a row's prediction."""
        return False

    def variance(self, values: Array) -> Array:
        return self.moments(values)[1]

    def factor(self, values: Array, layout: Layout, extra: Array | None = None) -> BandedFactor:
        first, variance, covariance, decay = self.moments(values)
        gaps, kinds = np.unique(layout.gaps, return_inverse=True)
        fading = ((gaps > 0) * decay ** np.maximum(gaps - 1, 0))[:, kinds]
        own = np.zeros_like(fading) if extra is None else extra[:, layout.order]
        carry, shared = fading * decay, fading * covariance
        across = shared - carry * (variance + shifted(own, 1))
        diagonal = np.where(layout.gaps > 0, variance, first) + own - carry * (shared + across)
        link, variances = tridiagonal_factor(diagonal, across)
        return BandedFactor(layout, [carry], [link], variances)

    def kinds(self, layout: Layout, has_extra: bool) -> tuple[Array, Array]:
        """(N,) in order, each row's row of the factor; and the gap before each of those."""
        if self.is_markov and not has_extra:
            gaps, kinds = np.unique(layout.gaps, return_inverse=True)
            return kinds, gaps
        if has_extra or layout.gaps.max() > 1:
            return np.arange(len(layout)), layout.gaps
        kinds = layout.earlier.astype(int)
        return kinds, np.minimum(np.arange(kinds.max() + 1), 1)

    def integers(self, layout: Layout, has_extra: bool) -> Integers:
        kinds, gaps = self.kinds(layout, has_extra)
        return {
            "order": (layout.order + 1, "the rows by series and time"),
            "kind": (kinds + 1, "in that order, alike for rows with like series behind them"),
            "gap": (gaps, "for each kind, the steps since the row before, or 0 at the start"),
        }

    def stan_shape(self, suffix: str) -> tuple[Fragment, str]:
        name = f"series_index{suffix}"
        datum = index_data(name, len(self.parameters), self.parameters)
        return Fragment(data=(datum,)), self.stan_moments(lambda place: f"value[{name}[{place + 1}]]")

    def readable_shape(self, writer: ModelWriter) -> str:
        return self.stan_moments(lambda place: writer.scalar(self.parameters[place]))


@dataclass(frozen=True)
class Arma(Banded):
    """ARMA of order at most (1, 1), whose innovations have variance 1. `parameters` are ar and then ma."""

    has_ar: bool
    has_ma: bool
    is_stationary: bool = True  # or else a series starts with nothing behind it

    @property
    def is_markov(self) -> bool:
        return not self.has_ma

    def moments(self, values: Array) -> tuple[Array, Array, Array, Array]:
        ar, ma = self.has_ar * values[:, self.parameters[:1]], self.has_ma * values[:, self.parameters[-1:]]
        variance = (1 + ma**2 + 2 * ar * ma) / (1 - ar**2)
        return variance if self.is_stationary else np.ones_like(ar), variance, ar * variance + ma, ar

    def stan_moments(self, value_of: Callable[[int], object]) -> str:
        ar, ma = value_of(0) if self.has_ar else 0, value_of(int(self.has_ar)) if self.has_ma else 0
        moments = f"arma_moments({ar}, {ma})"
        return moments if self.is_stationary else f"append_row(1, tail({moments}, 3))"


class CompoundSymmetry(Banded):
    """One correlation between any two rows of a series."""

    def moments(self, values: Array) -> tuple[Array, Array, Array, Array]:
        ones = np.ones((len(values), 1))
        return ones, ones, values[:, self.parameters], ones

    def stan_moments(self, value_of: Callable[[int], object]) -> str:
        return f"[1, 1, {value_of(0)}, 1]'"


@dataclass(frozen=True)
class Unstructured(Structure):
    """A correlation for each pair of visits; `parameters` are the partial correlations.

    A row's visit is its step, or for a new row the remainder of that by the number of visits.
    """

    size: int

    stem = "unstr"
    functions = (_PATTERN_ROOT, _UNSTR_WHITEN, _UNSTR_COLOUR)

    def factor(self, values: Array, layout: Layout, extra: Array | None = None) -> PatternFactor:
        whole, roots = correlation_root(values, self.parameters, self.size)[:, None], []
        for rows in layout.patterns:
            visits = layout.steps[rows[0]] % self.size
            if extra is None and np.array_equal(visits, np.arange(len(visits))):
                roots.append(whole[..., : len(visits), : len(visits)])
                continue
            wide = whole[:, :, visits]
            if extra is not None:
                added = np.sqrt(extra[:, rows, None]) * np.eye(len(visits))
                wide = np.concatenate([wide.repeat(len(rows), axis=1), added], axis=3)
            # QR cannot fail where a Cholesky factor would. The signs of its columns make no difference.
            roots.append(np.asarray(np.linalg.qr(wide.mT, mode="r")).mT)
        return PatternFactor(layout.patterns, roots)

    def integers(self, layout: Layout, has_extra: bool) -> Integers:
        patterns = [own[None] for rows in layout.patterns for own in rows] if has_extra else layout.patterns
        n_series, n_visits = np.array([rows.shape for rows in patterns]).T
        order = np.concatenate([rows.ravel() for rows in patterns])
        return {
            "order": (order + 1, "the rows by pattern of visits, series and visit"),
            "visit_number": (layout.steps + 1, "each row's place among the correlations"),
            "pattern_visits": (n_visits, "the number of visits in each pattern"),
            "pattern_series": (n_series, "and the number of series that have it"),
        }

    def stan_shape(self, suffix: str) -> tuple[Fragment, str]:
        partials = integer_data(f"cortime_index{suffix}", np.array(self.parameters) + 1)
        needed = Fragment((STAN_CORRELATION_ROOT,), (*partials, Datum("int", f"n_times{suffix}", self.size)))
        return needed, f"correlation_root(value, cortime_index{suffix}, n_times{suffix})"

    def readable_shape(self, writer: ModelWriter) -> str:
        return writer.variable(self.parameters[0]).text
