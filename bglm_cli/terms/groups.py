"""Group-level terms: (1 + x | g), (x || g) and (1 | id | g)."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
from scipy import sparse

from bglm_cli.arrays import Array
from bglm_cli.data.design import TermVariable, design_matrix
from bglm_cli.data.grouping import group_codes
from bglm_cli.errors import InputError
from bglm_cli.formula.terms import GroupTerm
from bglm_cli.priors.keys import Default, Key
from bglm_cli.stan.syntax import Expr
from bglm_cli.terms.blocks import EffectBlock, Varying
from bglm_cli.terms.builder import ModelBuilder, PendingBlock, Site
from bglm_cli.terms.columns import Columns, Encoder, Groups, Selection, no_columns
from bglm_cli.terms.parameters import Parameter, Quantity, State
from bglm_cli.terms.relatedness import covariance_file, level_covariance
from bglm_cli.terms.scope import joined
from bglm_cli.terms.writer import ModelWriter

SMALL_COLUMN = 0.1  # on values all smaller than this, ordinary effects pass brms's scale for their SD


@dataclass(frozen=True, eq=False)
class GroupColumns:
    """A group-level term on particular rows: each row's level, and the covariates whose slopes vary."""

    block: EffectBlock
    positions: tuple[int, ...]  # of this term's coefficients among the block's
    covariates: Array  # (N, coefficients)
    codes: Array  # (N,) into the block's levels, then into `new_levels`
    new_levels: tuple[str, ...] = ()

    def take(self, rows: Selection) -> "GroupColumns":
        """Some of the rows."""
        return replace(self, covariates=self.covariates[rows], codes=self.codes[rows])

    def evaluate(self, state: State, groups: Groups) -> Array | float:
        """(S, N) each row's effects times its covariates. Unseen levels are drawn."""
        if groups.mode == "typical":
            return 0.0
        block = self.block
        is_new = self.codes >= (0 if groups.mode == "new" else len(block.levels))
        fitted_codes = np.where(is_new, 0, self.codes)
        if is_new.any():
            codes, inverse = np.unique(self.codes[is_new], return_inverse=True)
            labels = block.levels + self.new_levels
            unseen = [labels[code] for code in codes]
            drawn = block.covariance.draw_new(state.values, block.label, unseen, groups.seed)
        total: Array | float = 0.0
        for position, covariate in zip(self.positions, self.covariates.T, strict=True):
            effect = state.effects[:, block.start + position * len(block.levels) + fitted_codes]
            if is_new.any():
                effect[:, is_new] = drawn[:, position, inverse]
            effect *= covariate
            effect += total
            total = effect
        return total

    def sparse(self, n_effects: int) -> sparse.csr_array:
        """(N, U) loadings on the decorrelated effects."""
        block, (n_rows, width) = self.block, self.covariates.shape
        columns = np.array(self.positions) * len(block.levels) + self.codes[:, None]
        entries = (self.covariates.ravel(), (np.repeat(np.arange(n_rows), width), columns.ravel()))
        own = block.covariance.decorrelated_loadings(sparse.csr_array(entries, shape=(n_rows, block.size)))
        own.eliminate_zeros()
        return block.among(own, n_effects)

    def row_keys(self) -> Iterable[Array]:
        """Arrays that are all equal for two rows only if the rows are interchangeable."""
        return self.codes, *self.covariates.T


@dataclass(frozen=True)
class Group:
    """A group-level term, and its coefficients in the grouping factor's block."""

    term: GroupTerm
    coefficients: tuple[Varying, ...]
    parts: tuple[tuple[TermVariable, ...], ...] = field(compare=False)  # of each term whose slopes vary

    def columns(self, frame: pd.DataFrame, encoder: Encoder) -> Columns:
        """These rows' levels and covariates."""
        block = encoder.blocks[self.term.label]
        _, covariates, _ = _covariates(self.term, frame, encoder)
        coded = group_codes(self.term.grouping, frame, encoder.learned)
        positions = tuple(block.coefficients.index(varying) for varying in self.coefficients)
        part = GroupColumns(block, positions, covariates, coded.codes, coded.new_levels)
        return Columns(no_columns(frame), effects=(part,))

    def readable(self, writer: ModelWriter, frame: pd.DataFrame, encoder: Encoder) -> list[Expr]:
        """Each varying coefficient times its covariate, in the readable program."""
        block = encoder.blocks[self.term.label]
        names, covariates, _ = _covariates(self.term, frame, encoder)
        codes = group_codes(self.term.grouping, frame, encoder.learned).codes
        # Only their number is written: the labels may identify people.
        count = writer.datum("int<lower=1>", f"N_{block.label}", len(block.levels))
        levels = writer.integers(block.label, codes + 1, f"lower=1, upper={count}").text
        effects = [block.readable(writer, varying, count, levels) for varying in self.coefficients]
        return [
            effect if name == "Intercept" and (values == 1).all() else effect * writer.column(name, values)
            for effect, name, values in zip(effects, names, covariates.T, strict=True)
        ]


def _covariates(
    term: GroupTerm, frame: pd.DataFrame, source: Encoder | ModelBuilder
) -> tuple[list[str], Array, tuple[tuple[TermVariable, ...], ...]]:
    has_ones = term.effects.has_intercept
    design = design_matrix(term.effects.terms, has_ones, frame, source.learned, source.contrasts)
    ones = np.ones((len(frame), int(has_ones)))
    return ["Intercept"] * has_ones + list(design.names), np.hstack([ones, design.matrix]), design.parts


def build_group(term: GroupTerm, site: Site, builder: ModelBuilder) -> Group:
    """Add the term's SDs, and its coefficients to the grouping factor's block."""
    levels = group_codes(term.grouping, builder.frame, builder.learned).levels
    covariance = level_covariance(term, levels, builder.learned)
    pending = builder.pending.setdefault(term.label, PendingBlock(levels, covariance))
    if builder.shared.setdefault(("cov", term.label), covariance_file(term)) != covariance_file(term):
        remedy = f"Give every term for {term.label} the same cov, or derive a copy of it for the others."
        raise InputError(f"the terms for {term.label} have different covariances", term.where, remedy)
    names, covariates, parts = _covariates(term, builder.frame, builder)
    coefficients = tuple(
        _add_sd(term.label, name, column, site, builder)
        for name, column in zip(names, covariates.T, strict=True)
    )
    for varying in coefficients:
        correlated_with = (term.shared_id or coefficients[0]) if term.correlated else varying
        pending.sets.setdefault(correlated_with, []).append(varying)
    return Group(term, coefficients, parts)


def default_sd_prior(columns: Array, site: Site, builder: ModelBuilder) -> tuple[Default, float]:
    """For the SD of effects that multiply these (N, K) columns; and that SD's natural unit."""
    squares = (columns**2).sum(axis=1)
    unit, reach = site.scale / (float(np.sqrt(squares.mean())) or 1.0), float(np.sqrt(squares.max()))
    if builder.spec.default_priors == "rstanarm":
        return Default(f"exponential({1 / unit:.6g})", "" if unit == 1 else "scale"), unit
    if builder.spec.default_priors == "auto" and 0 < reach < SMALL_COLUMN:
        return site.sd_prior.widened(1 / reach), unit
    return site.sd_prior, unit


def _add_sd(group: str, coefficient: str, column: Array, site: Site, builder: ModelBuilder) -> Varying:
    scope = site.scope
    label = joined(scope.label, coefficient)
    name = f"sd_{group}__{label}"
    keys = [Key(name, f"the SD of {label}"), *scope.class_keys(f"sd_{group}", "__"), *scope.class_keys("sd")]
    default, unit = default_sd_prior(column[:, None], site, builder)
    parameter = Parameter(name, builder.prior(name, keys, default, lower=0), 0.5 * unit, unit, is_spread=True)
    index = builder.add(parameter, Quantity(name, "sd", scope=scope))
    return Varying(f"r_{group}__{scope.label}" if scope.label else f"r_{group}", coefficient, label, index)
