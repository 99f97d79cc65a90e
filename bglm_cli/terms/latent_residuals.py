"""Correlated residuals for a family that has none of its own: normal effects in the linear predictor."""

import zlib
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from bglm_cli.arrays import Array
from bglm_cli.data.grouping import GroupCodes, group_codes
from bglm_cli.formula.deparse import deparse
from bglm_cli.formula.syntax import Node
from bglm_cli.stan import Fragment
from bglm_cli.stan.syntax import Expr
from bglm_cli.terms.blocks import EffectBlock, Varying
from bglm_cli.terms.builder import ModelBuilder, PendingBlock
from bglm_cli.terms.columns import Columns, Encoder, Groups, no_columns
from bglm_cli.terms.covariance import LOG_TWO_PI, Covariance, PlacedCovariance, ReadableEffects
from bglm_cli.terms.groups import GroupColumns
from bglm_cli.terms.innovations import BandedFactor, recur, shifted
from bglm_cli.terms.parameters import State
from bglm_cli.terms.residual_covariance import (
    ARMA_MOMENTS,
    BANDED_FACTOR,
    Banded,
    Structure,
    Unstructured,
    integer_data,
)
from bglm_cli.terms.series import Layout, Timeline
from bglm_cli.terms.writer import ModelWriter

_PLACE_SERIES = """\
// The residuals that z stands for, given a normal guess at each row's likelihood; with the log of their
// density times the Jacobian. Information flows backwards, and then the innovations are placed forwards.
tuple(vector, real) place_series(matrix factor, real scale, array[] int kind, array[] int gap,
                                 vector curvature, vector pull, vector z) {
  int n = size(z);
  vector[size(gap)] precision = inv_square(scale * factor[:, 3]);
  vector[size(gap)] gain = factor[:, 1] + factor[:, 2];
  vector[n] total;
  vector[n] own;
  vector[n] drag;
  real later_curvature = 0;
  real later_pull = 0;
  for (back in 1:n) {
    int i = n + 1 - back;
    if (i == n || gap[kind[i + 1]] == 0) {
      total[i] = precision[kind[i]] + curvature[i];
      own[i] = pull[i] / total[i];
      drag[i] = curvature[i] / total[i];
      later_curvature = drag[i] * precision[kind[i]];
      later_pull = own[i] * precision[kind[i]];
    } else {
      int k = kind[i + 1];
      real reach = gain[k] * later_curvature;
      real across = curvature[i] + factor[k, 1] * reach;
      total[i] = precision[kind[i]] + curvature[i] + gain[k] * reach;
      own[i] = (pull[i] + gain[k] * later_pull) / total[i];
      drag[i] = across / total[i];
      later_curvature = curvature[i] + square(factor[k, 1]) * later_curvature - across * drag[i];
      later_pull = pull[i] + factor[k, 1] * later_pull - across * own[i];
    }
  }
  vector[n] innovation = own + z .* inv_sqrt(total);
  vector[n] e = innovation;
  for (i in 2:n) if (gap[kind[i]] > 0) {
    real predicted = factor[kind[i], 1] * e[i - 1] + factor[kind[i], 2] * innovation[i - 1];
    innovation[i] -= drag[i] * predicted;
    e[i] = predicted + innovation[i];
  }
  return (e, 0.5 * (sum(log(precision[kind] ./ total)) - dot_product(precision[kind], square(innovation))
                    - n * log(2 * pi())));
}"""

_PLACE_MARKOV = """\
// The residuals that z stands for, given a normal guess at each row's likelihood; with the log of their
// density times the Jacobian. Each depends on the one before alone, so their precision is tridiagonal.
tuple(vector, real) place_markov(matrix factor, real scale, array[] int kind, array[] int gap,
                                 vector curvature, vector pull, vector z) {
  int n = size(z);
  vector[size(gap)] precision = inv_square(scale * factor[:, 3]);
  vector[size(gap)] tie = precision .* factor[:, 1];
  vector[size(gap)] reach = tie .* factor[:, 1];
  vector[n] total;
  vector[n] carry;
  vector[n] own = pull;
  real known = curvature[n];  // what this row and the later ones say of its residual
  for (back in 1:n) {
    int i = n + 1 - back;
    total[i] = known + precision[kind[i]];
    carry[i] = tie[kind[i]] / total[i];
    if (i == 1) break;
    known = fma(reach[kind[i]], known / total[i], curvature[i - 1]);
    own[i - 1] = fma(carry[i], own[i], own[i - 1]);
  }
  vector[n] root = sqrt(total);
  vector[n] white = own ./ root + z;
  vector[n] e = white ./ root;
  for (i in 2:n) e[i] = fma(carry[i], e[i - 1], e[i]);
  // The prior's quadratic form is the posterior's less the likelihood's.
  return (e, 0.5 * (sum(log(precision)[kind]) - sum(log(total)) - dot_self(white)
                    + dot_product(curvature .* e, e) - n * log(2 * pi())));
}"""


@dataclass(frozen=True, eq=False)
class SeriesCovariance(PlacedCovariance):
    """One residual for each fitted row, in order of series and time: sderr times a banded structure."""

    structure: Banded
    layout: Layout

    @property
    def parameters(self) -> tuple[int, ...]:
        return (*self.sds, *self.structure.parameters)

    def root(self, values: Array) -> Array:
        """(S, 1, 1) the SD of one residual, once its series has settled."""
        return (values[:, self.sds] * np.sqrt(self.structure.variance(values)))[:, :, None]

    def factor(self, values: Array, layout: Layout) -> BandedFactor:
        """That of these rows, sderr included."""
        factor = self.structure.factor(values, layout)
        return replace(factor, ordered_variance=factor.ordered_variance * values[:, self.sds] ** 2)

    def standardise(self, values: Array, effects: Array) -> Array:
        factor = self.factor(values, self.layout)
        return (factor.innovations(effects[:, 0]) / np.sqrt(factor.variance))[:, None]

    def decorrelated_log_density(self, values: Array, decorrelated: Array) -> Array:
        factor = self.factor(values, self.layout)
        squares = factor.innovations(decorrelated[:, 0]) ** 2 / factor.variance
        return -0.5 * (squares + np.log(factor.variance) + LOG_TWO_PI).sum(axis=1)

    def place(self, values: Array, curvature: Array, pull: Array, z: Array) -> tuple[Array, Array]:
        """Backward filtering and forward sampling (Frühwirth-Schnatter, 1994, with time reversed).

        A residual is its prediction x plus its innovation v, and the next x is `carry` x + `gain` v.
        """
        factor, curvature, pull = self.factor(values, self.layout), curvature[:, 0], pull[:, 0]
        precision, carry, link = (
            1 / factor.variance,
            *(shifted(x, -1) for x in (*factor.carries, *factor.links)),
        )
        gain = carry + link
        maps = (
            carry**2 * precision + link**2 * curvature,
            curvature * precision,
            gain**2,
            precision + curvature,
        )
        later = shifted(_composed_backwards(maps, self.layout.sizes.max()), -1)
        total = precision + curvature + gain**2 * later
        drag = (curvature + carry * gain * later) / total
        fading = [-shifted(carry - gain * drag, 1)]
        own = (pull + gain * shifted(recur(fading, pull * (1 - drag), backwards=True), -1)) / total
        own = own + z[:, 0] / np.sqrt(total)
        effects = own + (1 - drag) * recur(fading, shifted(gain * own, 1))
        return effects[:, None], -0.5 * np.log(total).sum(axis=1)

    def stan_place(self, suffix: str) -> Fragment:
        needed, moments = self.structure.stan_shape(suffix)
        kinds, gaps = self.structure.kinds(self.layout, has_extra=False)
        data = (
            *integer_data(f"kind{suffix}", kinds + 1),
            *integer_data(f"gap{suffix}", gaps),
            *integer_data(f"sderr_index{suffix}", np.array(self.sds) + 1),
        )
        name, place = ("markov", _PLACE_MARKOV) if self.structure.is_markov else ("series", _PLACE_SERIES)
        statement = f"""\
tuple(vector[n], real) placed = place_{name}(
  banded_factor(zeros_vector(gap{suffix}_size), {moments}, gap{suffix}),
  value[sderr_index{suffix}[1]], kind{suffix}, gap{suffix}, curvature, own_pull, own_latent);
effects{suffix} = placed.1;
target += placed.2;"""
        return needed + Fragment((ARMA_MOMENTS, BANDED_FACTOR, place), data, (statement,))

    def declare(self, writer: ModelWriter, site: ReadableEffects) -> Expr:
        arguments = self.structure.readable(writer, self.layout, has_extra=False)
        coloured = (
            f"banded_colour({site.standard_normal(writer)}, zeros_vector({site.n_levels}), {arguments})"
        )
        comment = "Latent residuals, in order of series and time"
        return writer.define(site.stan_type, site.name, f"{writer.scalar(self.sds[0])} * {coloured}", comment)


def _composed_backwards(maps: tuple[Array, ...], longest: int) -> Array:
    """(S, N) of x[n] = (a x[n + 1] + b) / (c x[n + 1] + d), where a and c are 0 at the end of each series.

    Such maps compose as 2 by 2 matrices do, so each pass doubles the stretch that they cover.
    """
    a, b, c = (each / maps[3] for each in maps[:3])
    for span in (2**power for power in range(int(longest - 1).bit_length())):
        a2, b2, c2 = (shifted(each, -span) for each in (a, b, c))
        d = 1 + c * b2
        a, b, c = (a * a2 + b * c2) / d, (a * b2 + b) / d, (c * a2 + c2) / d
    return b


@dataclass(frozen=True, eq=False, kw_only=True)
class ResidualColumns(GroupColumns):
    """Rows' latent residuals. Those at new times are forecast from the fitted ones of their series."""

    unseen: Layout | None  # of the new levels

    def evaluate(self, state: State, groups: Groups) -> Array | float:
        if groups.mode == "typical":
            return 0.0
        covariance, count = self.block.covariance, len(self.block.levels)
        assert isinstance(covariance, SeriesCovariance)
        fitted = self.block.by_coefficient(state.effects)[:, 0]
        is_new, found = self.codes >= count, fitted[:, np.minimum(self.codes, count - 1)]
        if groups.mode == "new" and not is_new.all():
            found[:, ~is_new] = self._drawn(state, covariance.layout, 0, self.codes[~is_new], groups)
        if self.unseen is not None and is_new.any():
            found[:, is_new] = self._drawn(state, self.unseen, count, self.codes[is_new] - count, groups)
        return found * self.covariates[:, 0]

    def _drawn(self, state: State, layout: Layout, first: int, wanted: Array, groups: Groups) -> Array:
        """(S, wanted). Each level has its own stream, so it does not matter which rows are taken together."""
        covariance, labels = self.block.covariance, self.block.levels + self.new_levels
        assert isinstance(covariance, SeriesCovariance)
        levels = np.flatnonzero(np.isin(layout.series, layout.series[wanted]))
        own = layout.take(levels)
        history, joint = (own if groups.mode == "given" else replace(own, origins=None)).after(
            covariance.layout
        )
        streams = (
            [groups.seed, zlib.crc32(self.block.label.encode()), *labels[first + k].encode()] for k in levels
        )
        noise = np.column_stack([np.random.default_rng(each).standard_normal(len(state)) for each in streams])
        factor, known = covariance.factor(state.values, joint), len(history)
        innovations = factor.innovations(np.hstack([state.effects[:, self.block.start + history], noise]))
        innovations[:, known:] = noise * np.sqrt(factor.variance[:, known:])
        return factor.residuals(innovations)[:, known + np.searchsorted(levels, wanted)]


@dataclass(frozen=True)
class LatentResiduals:
    """A block with a level for each row; or under unstr() for each series, with a column for each visit."""

    timeline: Timeline
    label: str

    def columns(self, frame: pd.DataFrame, encoder: Encoder) -> Columns:
        """These rows' loadings on their residuals."""
        timeline, block = self.timeline, encoder.blocks[self.label]
        groups = timeline.groups(frame, encoder.learned)
        names = groups.levels + groups.new_levels
        if timeline.role == "visits":
            return Columns(no_columns(frame), effects=(self._by_visit(block, groups, frame, encoder),))
        series, times = timeline.read(frame, encoder.learned)
        rows = timeline.among_fitted(series, times)
        codes, unseen, labels = timeline.fitted.ranks[rows], None, tuple[str, ...]()
        if (is_new := rows < 0).any():
            pairs, inverse = np.unique(np.column_stack([series, times])[is_new], axis=0, return_inverse=True)
            codes[is_new] = len(block.levels) + inverse.ravel()
            unseen = timeline.continued(pairs[:, 0].astype(int), pairs[:, 1])
            labels = tuple(f"{names[int(code)]} at {time:.15g}" for code, time in pairs)
        part = ResidualColumns(block, (0,), np.ones((len(frame), 1)), codes, labels, unseen=unseen)
        return Columns(no_columns(frame), effects=(part,))

    def _by_visit(
        self, block: EffectBlock, groups: GroupCodes, frame: pd.DataFrame, encoder: Encoder
    ) -> GroupColumns:
        """A time between the visits has no known correlations, so its residual is that of a new series."""
        visits = group_codes((self.timeline.settings.nodes["time"],), frame, encoder.learned)
        is_between, names = visits.codes >= block.width, groups.levels + groups.new_levels
        pairs, inverse = np.unique(
            np.column_stack([groups.codes, visits.codes])[is_between], axis=0, return_inverse=True
        )
        codes = groups.codes.copy()
        codes[is_between] = len(names) + inverse.ravel()
        labels = tuple(
            f"{names[series]} at {visits.new_levels[visit - block.width]}" for series, visit in pairs
        )
        loadings = np.eye(block.width)[np.where(is_between, 0, visits.codes)]
        return GroupColumns(block, tuple(range(block.width)), loadings, codes, groups.new_levels + labels)

    def readable(self, writer: ModelWriter, frame: pd.DataFrame, encoder: Encoder) -> list[Expr]:
        """Each row's residual in the readable program."""
        block, timeline = encoder.blocks[self.label], self.timeline
        series, times = timeline.read(frame, encoder.learned)
        if timeline.role != "visits":
            count = writer.datum("int<lower=1>", "N_residuals", len(block.levels))
            ranks = timeline.fitted.ranks[timeline.among_fitted(series, times)]
            own = writer.integers("residual_number", ranks + 1, "lower=1", "by series and time")
            return [block.readable(writer, block.coefficients[0], count, own.text)]
        count = writer.datum("int<lower=1>", "N_series", len(block.levels))
        block.readable(writer, block.coefficients[0], count)
        matrix = writer.shared[self.label, range(block.width)]
        places = times.astype(int) * len(block.levels) + series + 1
        cells = writer.integers(
            "cell", places, "lower=1", f"each row's series and visit in {matrix}, by columns"
        )
        return [Expr(f"to_vector({matrix})[{cells}]", True)]


def latent_label(response: Node) -> str:
    """That of a response's block of latent residuals."""
    return f"residuals of {deparse(response)}"


def add_latent_residuals(
    timeline: Timeline, structure: Structure, sd: int, name: str, label: str, builder: ModelBuilder
) -> LatentResiduals:
    """Adds the block `label`, whose effects are called `name` and whose SD has the index `sd`."""
    fitted, frame, learned = timeline.fitted, builder.frame, builder.learned
    is_by_visit = isinstance(structure, Unstructured)

    def covariance(sds: tuple[int, ...], _: Any, n_levels: int) -> Covariance:
        if isinstance(structure, Banded):
            return SeriesCovariance(sds, (), n_levels, structure, fitted.take(fitted.order))
        return Covariance(sds, structure.parameters, n_levels)

    levels = timeline.groups(frame, learned).levels if is_by_visit else map(str, range(1, len(fitted) + 1))
    visits = timeline.visits(frame, learned).levels if is_by_visit else ("",)
    builder.pending[label] = PendingBlock(
        tuple(levels), covariance, sets={visit: [Varying(name, visit, visit or name, sd)] for visit in visits}
    )
    return LatentResiduals(timeline, label)
