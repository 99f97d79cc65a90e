"""gr(g, by = f) and gr(g, dist = "student"): a covariance for each level of f, and heavy-tailed effects."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import pandas as pd
from scipy.special import gammaln, log_expit

from bglm_cli.arrays import Array
from bglm_cli.data.encoder_state import EncoderState
from bglm_cli.data.grouping import GroupCodes, member_codes
from bglm_cli.data.vectors import row_words
from bglm_cli.errors import InputError, listing
from bglm_cli.formula.deparse import label
from bglm_cli.formula.terms import GroupTerm
from bglm_cli.priors.correlation import pairs
from bglm_cli.priors.keys import Key
from bglm_cli.stan import Datum, Fragment, index_data
from bglm_cli.stan.syntax import Expr, call, density, loop, total_of, vector_of
from bglm_cli.stan.writer import comments
from bglm_cli.terms.builder import ModelBuilder, PendingBlock
from bglm_cli.terms.covariance import (
    LOG_TWO_PI,
    Covariance,
    LevelwiseCovariance,
    ReadableEffects,
    StudentPart,
)
from bglm_cli.terms.parameters import Parameter, Quantity
from bglm_cli.terms.writer import Declared, ModelWriter

DF_PRIOR = "gamma(2, 0.1)"  # Juárez and Steel (2010)
_MOST_STRATA = 50

_PRECISIONS = """\
array[entry(q{s}, q{s})] vector[n_strata{s}] of_stratum{s};  // each has its own covariance
for (k in 1:n_strata{s}) {{
  tuple(matrix[q{s}, q{s}], real) inverted
    = block_precision(value, stratum_sd{s}[k], stratum_partial{s}[k], q{s});
  for (i in 1:q{s}) for (j in 1:i) of_stratum{s}[entry(i, j), k] = inverted.1[i, j];
  target += stratum_size{s}[k] * inverted.2;
}}
for (e in 1:entry(q{s}, q{s})) level_precision{s}[e] = of_stratum{s}[e][stratum{s}];"""
_KNEE = 0.15  # below about this, the cube root of a weight bends away from 0
_WEIGHTS = """\
// Student-t effects are normal given a weight for each level, which is gamma(df / 2, df / 2).
real half_df{s} = 0.5 * value[df_index{s}];
real half_count{s} = 0.5 * sum(is_student{s});
int weights_before{s} = weights_taken;
weights_taken += n{s};
if (n_scores > 0) {{
  real width = inv_sqrt(9 * half_df{s});
  vector[n{s}] root = (1 - square(width)) / {knee}
    + width / {knee} * segment(scores, weights_before{s} + 1, n{s});
  vector[n{s}] positive = log1p_exp(root);
  vector[n{s}] log_root = log(positive);
  vector[n{s}] level_weight = exp(3 * log_root + 3 * log({knee}));
  target += n{s} * (half_df{s} * log(half_df{s}) - lgamma(half_df{s}) + log(3 * width))
    + sum(root) - sum(positive) - half_df{s} * sum(level_weight)
    + (3 * (half_df{s} + half_count{s}) - 1) * (sum(log_root) + n{s} * log({knee}));
  for (i in 1:q{s}) if (is_student{s}[i]) for (j in 1:i) level_precision{s}[entry(i, j)] .*= level_weight;
}} else {{
  for (i in 1:q{s}) if (is_student{s}[i]) for (j in 1:i) {{
    level_precision{s}[entry(i, j)] .*= segment(fixed_weight, weights_before{s} + 1, n{s});
  }}
}}"""
_STUDENT_DENSITY = """\
vector[n] relative;  // without scores the weights are integrated out, and this is each level's form over df
int n_relative = 0;
for (i in 1:q) for (j in 1:i) {{
  if (is_student{s}[i] != is_student{s}[j]) continue;
  vector[n] product = segment(effects{s}, (i - 1) * n + 1, n) .* segment(effects{s}, (j - 1) * n + 1, n);
  if (is_student{s}[i] && n_scores == 0) {{
    vector[n_strata{s}] over_df = of_stratum{s}[entry(i, j)] * ((i == j ? 0.5 : 1) / half_df{s});
    product .*= over_df[stratum{s}];
    if (n_relative == 0) relative = product;
    else relative += product;
    n_relative += 1;
  }} else {{
    target += (i == j ? -0.5 : -1) * dot_product(level_precision{s}[entry(i, j)], product);
  }}
}}
if (n_scores == 0) {{
  target += n * (lgamma(half_df{s} + half_count{s}) - lgamma(half_df{s}) - half_count{s} * log(half_df{s}))
    - (half_df{s} + half_count{s}) * sum(log1p(relative));
}}"""


@dataclass(frozen=True, eq=False)
class StratifiedCovariance(LevelwiseCovariance):
    """Independent normal levels in K strata, each with its own SDs and correlations.

    `sds` and `partials` are the first stratum's. Coefficients of terms without `by` repeat in every stratum.
    """

    stratum_sds: tuple[tuple[int, ...], ...]
    stratum_partials: tuple[tuple[int, ...], ...]
    strata: Array  # (J,) that of each level
    by: str

    @property
    def parameters(self) -> tuple[int, ...]:
        indices = (index for own in (*self.stratum_sds, *self.stratum_partials) for index in own)
        return tuple(dict.fromkeys(index for index in indices if index >= 0))

    @property
    def level_kinds(self) -> Array:
        return self.strata

    def stratum(self, number: int) -> Covariance:
        return replace(self, sds=self.stratum_sds[number], partials=self.stratum_partials[number])

    def _stratum_roots(self, values: Array) -> Array:
        return np.stack([self.stratum(k).root(values) for k in range(len(self.stratum_sds))], axis=1)

    def level_roots(self, values: Array) -> Array:
        return self._stratum_roots(values)[:, self.strata]

    def _inverse_roots(self, values: Array) -> Array:
        return np.linalg.inv(self._stratum_roots(values))[:, self.strata]

    def level_precisions(self, values: Array) -> Array:
        inverses = np.linalg.inv(self._stratum_roots(values))
        return (inverses.mT @ inverses).transpose(0, 2, 3, 1)[..., self.strata]

    @property
    def _sizes(self) -> Array:
        return np.bincount(self.strata, minlength=len(self.stratum_sds))

    def log_normaliser(self, values: Array) -> Array:
        diagonals = np.diagonal(self._stratum_roots(values), axis1=2, axis2=3)
        return -(np.log(diagonals) + 0.5 * LOG_TWO_PI).sum(axis=2) @ self._sizes

    def stan_precisions(self, suffix: str) -> Fragment:
        count, width = f"n_strata{suffix}", f"q{suffix}"
        partials = [own + (-1,) * (len(self.sds) ** 2 - len(own)) for own in self.stratum_partials]
        data = (
            Datum("int", count, len(self.stratum_sds), "levels of `by`"),
            index_data(f"stratum{suffix}", f"n{suffix}", self.strata),
            Datum(f"array[{count}] int", f"stratum_size{suffix}", self._sizes),
            index_data(f"stratum_sd{suffix}", f"{count}, {width}", self.stratum_sds),
            index_data(f"stratum_partial{suffix}", f"{count}, {width} * {width}", partials),
        )
        return Fragment(data=data, statements=(_PRECISIONS.format(s=suffix),))

    def _standard(self, writer: ModelWriter, site: ReadableEffects) -> tuple[Expr, str]:
        """The standardised effects in the readable program, and how a comment names their law."""
        return site.standard_normal(writer), "normal("

    def declare(self, writer: ModelWriter, site: ReadableEffects) -> Expr:
        name, members, is_single = site.name, site.members, len(site.members) == 1
        is_split = len({own[members[0]] for own in self.stratum_sds}) > 1
        scales = [
            self._readable_root(writer, members, k) for k in range(len(self.stratum_sds) if is_split else 1)
        ]
        standard, distribution = self._standard(writer, site)
        comment = f"{name}[j] ~ {distribution}0, sd)"
        if not is_single:
            comment = f"{name}[j] ~ multi_{distribution}0, diag(sd) * cor * diag(sd))"
        comment += f", with the parameters of j's {self.by}" * is_split
        comment += f". Columns: {listing(site.labels)}" * (not is_single)
        if not is_split:
            value = f"{scales[0]} * {standard}" if is_single else f"{standard} * {scales[0]}'"
            return writer.define(site.stan_type, name, value, comment)
        stan_type = f"array[{site.n_levels}] int<lower=1, upper={len(scales)}>"
        strata = writer.datum(stan_type, f"{self.by}_of_{site.label}", self.strata + 1)
        stem = name.removeprefix("r_")
        if is_single:
            sds = writer.define(f"vector[{len(scales)}]", writer.name(f"sds_{stem}"), vector_of(scales))
            return writer.define(site.stan_type, name, f"{sds}[{strata}] .* {standard}", comment)
        roots, j, width = writer.name(f"roots_{stem}"), writer.kept_name("j"), len(members)
        writer.transformed.append(f"array[{len(scales)}] matrix[{width}, {width}] {roots};")
        writer.transformed += [f"{roots}[{k}] = {root};" for k, root in enumerate(scales, 1)]
        step = f"{name}[{j}] = {standard}[{j}] * {roots}[{strata}[{j}]]';"
        writer.transformed += [*comments(comment), f"{site.stan_type} {name};"]
        writer.transformed += loop(j, f"1:{site.n_levels}", [step])
        return Expr(name)

    def _readable_root(self, writer: ModelWriter, members: range, stratum: int) -> Expr:
        sds = [writer.scalar(self.stratum_sds[stratum][position]) for position in members]
        if len(members) == 1:
            return sds[0]
        partial = self.stratum_partials[stratum][pairs(len(self.sds)).index((members[1], members[0]))]
        return call("diag_pre_multiply", vector_of(sds), writer.variable(partial))


@dataclass(frozen=True, eq=False)
class StudentCovariance(StratifiedCovariance):
    """Levels whose effects, or some of them, are multivariate t with the scale matrix Sigma.

    A level's are normal with their precision times a gamma weight (Pinheiro, Liu and Wu, 2001), so those that
    are uncorrelated still stray together. The model's density has the weights integrated out. The fast path
    places the effects given weights, since no one normal suits both an ordinary level and an outlier.
    """

    part: StudentPart
    weights: Array | float = 1.0  # (S or 1, J), given which the effects are placed

    is_normal: ClassVar[bool] = False

    @property
    def parameters(self) -> tuple[int, ...]:
        return (*super().parameters, self.part.df)

    @property
    def student(self) -> StudentPart:
        return self.part

    @property
    def _is_student(self) -> Array:
        return np.isin(range(len(self.sds)), self.part.positions)

    def level_precisions(self, values: Array) -> Array:
        """Given the weights."""
        weights = np.atleast_2d(self.weights)[:, None, None]
        return super().level_precisions(values) * np.where(self._is_student[:, None, None], weights, 1)

    def given_weights(self, values: Array, effects: Array) -> tuple[Array, Array]:
        """The (S, 1) shapes and (S, J) rates of the weights' gamma distributions, given the effects."""
        df, standard = values[:, [self.part.df]], self.standardise(values, effects)[:, self._is_student]
        return (df + len(self.part.positions)) / 2, (df + (standard**2).sum(axis=1)) / 2

    def weights_at(self, values: Array, scores: Array) -> tuple[Array, Array]:
        """(S, J) weights and their log derivatives. Under the prior, the scores are nearly standard normal.

        The cube root of a gamma variable is nearly normal (Wilson and Hilferty, 1931).
        """
        width = (4.5 * values[:, [self.part.df]]) ** -0.5
        root = (1 - width**2 + width * scores) / _KNEE
        positive = _KNEE * np.logaddexp(0, root)
        return positive**3, np.log(3 * width * positive**2) + log_expit(root)

    def scores_at(self, values: Array, weights: Array) -> Array:
        """The inverse of `weights_at`."""
        width = (4.5 * values[:, [self.part.df]]) ** -0.5
        return (_KNEE * np.log(np.expm1(np.cbrt(weights) / _KNEE)) - 1 + width**2) / width

    def standard_log_density(self, values: Array, standard: Array) -> Array:
        df, half = values[:, self.part.df], len(self.part.positions) / 2
        squares = (standard[:, self._is_student] ** 2).sum(axis=1) / df[:, None]
        constant = gammaln(df / 2 + half) - gammaln(df / 2) - half * np.log(df * np.pi)
        normal = super().standard_log_density(values, standard[:, ~self._is_student])
        return normal + self.n_levels * constant - (df / 2 + half) * np.log1p(squares).sum(axis=1)

    def decorrelated_log_density(self, values: Array, decorrelated: Array) -> Array:
        log_scale = self.log_normaliser(values) + 0.5 * len(self.sds) * self.n_levels * LOG_TWO_PI
        return log_scale + self.standard_log_density(values, self.standardise(values, decorrelated))

    def draw(self, values: Array, rng: np.random.Generator) -> Array:
        effects = super().draw(values, rng)
        effects[:, self._is_student] *= self.part.draw_scales(values, self.n_levels, rng)[:, None]
        return effects

    def draw_new(self, values: Array, grouping: str, levels: Sequence[str], seed: int) -> Array:
        effects = super().draw_new(values, grouping, levels, seed)
        for index, level in enumerate(levels):
            rng = np.random.default_rng([seed, zlib.crc32(f"df_{grouping}".encode()), *level.encode()])
            effects[:, self._is_student, index] *= self.part.draw_scales(values, 1, rng)
        return effects

    def stan_precisions(self, suffix: str) -> Fragment:
        data = (
            Datum("int", f"df_index{suffix}", self.part.df + 1),
            Datum(f"array[q{suffix}] int", f"is_student{suffix}", self._is_student.astype(int)),
        )
        own = Fragment(data=data, statements=(_WEIGHTS.format(s=suffix, knee=_KNEE),))
        return super().stan_precisions(suffix) + own

    def stan_log_density(self, suffix: str) -> Fragment:
        return Fragment(statements=(_STUDENT_DENSITY.format(s=suffix),))

    def _standard(self, writer: ModelWriter, site: ReadableEffects) -> tuple[Expr, str]:
        positions = self.part.positions
        if site.members[0] not in positions:
            return super()._standard(writer, site)
        df, entry = (
            writer.scalar(self.part.df),
            Declared(writer.name(f"z_{site.name.removeprefix('r_')}"), site.places),
        )
        standard = writer.declare(site.stan_type, entry, f"{site.name}, standardised")
        squares = call("square" if len(site.members) == 1 else "rows_dot_self", standard)
        writer.shared |= {(self, position): squares for position in site.members}
        if len(positions) == 1:
            writer.priors.append(f"target += {density('student_t_lpdf', standard, df, 0, 1)};")
        elif all((self, position) in writer.shared for position in positions):
            total = total_of(list(dict.fromkeys(writer.shared[self, position] for position in positions)))
            count, power = len(positions), f"({df} + {len(positions)}) / 2"
            constant = f"lgamma({power}) - lgamma({df} / 2) - {count / 2:g} * log({df} * pi())"
            writer.priors += [
                *comments(f"Each {site.label} has {count} standardised effects: multi_student_t({df}, 0, I)"),
                f"target += {site.n_levels} * ({constant});",
                f"target += -{power} * sum(log1p(({total}) / {df}));",
            ]
        return standard, f"student_t({df}, "


def by_label(term: GroupTerm) -> str:
    """The term's `by` as it stands in the names of SDs."""
    names = ", ".join(map(label, term.by))
    return f"cbind({names})" if len(term.by) > 1 else names


def _by_codes(term: GroupTerm, frame: pd.DataFrame, learned: EncoderState) -> list[GroupCodes]:
    coded = member_codes([(node,) for node in term.by], frame, learned)
    if new := coded[0].new_levels:
        problem = (
            f"{term.label} has no SD for the level '{new[0]}' of {by_label(term)}, which was not fitted."
        )
        raise InputError(problem, term.where, f"The fitted levels are: {listing(coded[0].levels)}.")
    return coded


def row_strata(term: GroupTerm, frame: pd.DataFrame, learned: EncoderState) -> list[Array]:
    """For each member of the term, the (N,) codes of its `by`."""
    return [each.codes for each in _by_codes(term, frame, learned)]


class GroupDistribution:
    """What the terms of one grouping factor say of `by` and `dist`, gathered while a model is built."""

    def __init__(self, group: str, pending: PendingBlock, builder: ModelBuilder) -> None:
        self._group, self._pending, self._builder = group, pending, builder
        self._by, self._strata = "", np.zeros(len(pending.levels), dtype=int)
        self._df: int | None = None

    def strata(self, term: GroupTerm, members: Sequence[GroupCodes]) -> tuple[str, ...]:
        """The levels of the term's `by`; without one, a single nameless stratum."""
        if not term.by:
            return ("",)
        if self._by not in ("", by_label(term)):
            problem = f"the SDs of {self._group} cannot differ by both {self._by} and {by_label(term)}"
            raise InputError(problem, term.where, "Give its terms the same `by`.")
        learned = self._builder.learned
        self._by, coded = by_label(term), _by_codes(term, self._builder.frame, learned)
        if len(names := coded[0].levels) > _MOST_STRATA:
            problem = f"{self._by} has {len(names):,} values, and each would get its own SD of {self._group}"
            raise InputError(problem, term.where, f"Use a factor with at most {_MOST_STRATA} levels.")
        known = learned.groups.recall(
            f"{self._group} by {self._by}", lambda: self._learn(term, members, coded)
        )
        self._strata = pd.Index(names).get_indexer(pd.Index(known))
        return names

    def _learn(self, term: GroupTerm, members: Sequence[GroupCodes], by: Sequence[GroupCodes]) -> list[str]:
        """The stratum of each level."""
        codes, strata = (np.concatenate([each.codes for each in own]) for own in (members, by))
        names, frame = by[0].levels, self._builder.frame
        found, firsts = np.unique(codes, return_index=True)
        of_level = np.zeros(len(self._pending.levels), dtype=int)
        of_level[found] = strata[firsts]
        if (differs := of_level[codes] != strata).any():
            at = int(differs.argmax())
            raise InputError(
                f"the level '{self._pending.levels[codes[at]]}' of {self._group} has {self._by} "
                f"'{names[strata[at]]}' on {row_words(frame, at % len(frame))} of the data, and "
                f"'{names[of_level[codes[at]]]}' elsewhere",
                term.where,
                "Each group must lie in one level of `by`. If labels are reused in each, group by both, as "
                "in gr(arm:id, by = arm). If it varies within groups, write (0 + arm | id).",
            )
        return [names[code] for code in of_level]

    def include(self, term: GroupTerm) -> None:
        """Take note of a term whose coefficients have joined the block."""
        for members in self._pending.sets.values():
            if len({(each.by, each.is_student) for each in members}) > 1:
                problem = f"the correlated terms for {self._group} differ in `by` or `dist`"
                raise InputError(problem, term.where, "Write the same gr() in each of them.")
        if not (term.by or term.is_student):
            return
        if term.options:
            problem = f"`by` and `dist` cannot be combined with {listing(term.options)}"
            raise InputError(problem, term.where, "Keep one or the other.")
        if term.is_student and self._df is None:
            name = f"df_{self._group}"
            keys = [Key(name, f"the degrees of freedom of {self._group}"), Key("df", "the class df")]
            prior = self._builder.prior(name, keys, DF_PRIOR, lower=1)
            self._df = self._builder.add(
                Parameter(name, prior, 10.0, 5.0, is_spread=True), Quantity(name, "sd")
            )
        self._pending.covariance = self._covariance

    def _covariance(self, sds: tuple[int, ...], partials: tuple[int, ...], n_levels: int) -> Covariance:
        """Given the first stratum's parameters, once the block is complete. Adds the others' correlations."""
        sets, pending = list(self._pending.sets.values()), self._pending
        coefficients = [varying for members in sets for varying in members]
        count = max(len(varying.strata) for varying in coefficients)
        all_sds = tuple(tuple(each.sds[k % len(each.sds)] for each in coefficients) for k in range(count))
        all_partials = [partials]
        for k in range(1, count):
            own = dict(zip(pairs(len(sds)), partials, strict=True))
            for members in (each for each in sets if len(each) > 1 and each[0].by):
                first = coefficients.index(members[0])
                indices = self._builder.add_block_correlations(self._group, pending, members, k)
                own |= {
                    (first + i, first + j): n for (i, j), n in zip(pairs(len(members)), indices, strict=True)
                }
            all_partials.append(tuple(own.values()))
        given = sds, partials, n_levels, all_sds, tuple(all_partials), self._strata, self._by
        if self._df is None:
            return StratifiedCovariance(*given)
        positions = tuple(k for k, varying in enumerate(coefficients) if varying.is_student)
        return StudentCovariance(*given, StudentPart(self._df, positions))
