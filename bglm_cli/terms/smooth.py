"""s(x): a penalised spline, as unpenalised coefficients plus one block of effects for each curve."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from bglm_cli.arrays import Array
from bglm_cli.data.smooths import smooth_basis
from bglm_cli.formula.deparse import deparse
from bglm_cli.formula.syntax import Call
from bglm_cli.stan.syntax import Expr
from bglm_cli.terms.blocks import EffectBlock, Varying
from bglm_cli.terms.builder import ModelBuilder, PendingBlock, Site
from bglm_cli.terms.columns import Columns, Encoder, Groups, Selection
from bglm_cli.terms.groups import default_sd_prior
from bglm_cli.terms.parameters import Parameter, Quantity, State
from bglm_cli.terms.population import add_coefficients
from bglm_cli.terms.writer import ModelWriter


@dataclass(frozen=True, eq=False)
class SmoothColumns:
    """The penalised basis of one curve, on particular rows."""

    block: EffectBlock
    basis: Array  # (N, the block's size)

    def take(self, rows: Selection) -> "SmoothColumns":
        """Some of the rows."""
        return SmoothColumns(self.block, self.basis[rows])

    def evaluate(self, state: State, groups: Groups) -> Array:
        """(S, N) the penalised part of the curve."""
        return state.effects[:, self.block.span] @ self.basis.T

    def sparse(self, n_effects: int) -> sparse.csr_array:
        """(N, U) the basis, as loadings on all effects."""
        return self.block.among(sparse.csr_array(self.basis), n_effects)

    def row_keys(self) -> Iterable[Array]:
        """Arrays that are all equal for two rows only if the rows are interchangeable."""
        return self.basis.T


@dataclass(frozen=True)
class Smooth:
    """An s() term in its mixed-model form (Wood, 2004): coefficients for lines, and blocks for the rest."""

    call: Call
    coefficients: tuple[int, ...]
    blocks: tuple[str, ...]

    def columns(self, frame: pd.DataFrame, encoder: Encoder) -> Columns:
        """Each curve's unpenalised columns and penalised basis, on these rows."""
        curves = smooth_basis(self.call, frame, encoder.learned)
        effects = (
            SmoothColumns(encoder.blocks[b], c.penalised) for b, c in zip(self.blocks, curves, strict=True)
        )
        matrix = np.hstack([curve.unpenalised for curve in curves])
        return Columns(matrix, np.array(self.coefficients), effects=tuple(effects))

    def readable(self, writer: ModelWriter, frame: pd.DataFrame, encoder: Encoder) -> list[Expr]:
        """Each curve's two parts, in the readable program."""
        terms, coefficients = [], iter(self.coefficients)
        for label, curve in zip(self.blocks, smooth_basis(self.call, frame, encoder.learned), strict=True):
            about, block = f"part of the basis of {deparse(self.call)}", encoder.blocks[label]
            for name, values in zip(curve.names, curve.unpenalised.T, strict=True):
                terms.append(
                    writer.scalar(next(coefficients)) * writer.column(name, values, f"unpenalised {about}")
                )
            basis = writer.matrix(f"{curve.label}_basis", curve.penalised, f"penalised {about}")
            terms.append(
                Expr(f"{basis} * {block.readable(writer, block.coefficients[0], str(block.size))}", True)
            )
        return terms


def build_smooth(call: Call, site: Site, builder: ModelBuilder) -> Smooth:
    """Add each curve's unpenalised coefficients, its SD `sds` and its block."""
    scope, coefficients, blocks = site.scope, [], []
    for curve in smooth_basis(call, builder.frame, builder.learned):
        coefficients += add_coefficients("bs", curve.names, curve.unpenalised.T, site, builder)
        own = f"{curve.label}_1"
        name, (default, unit) = scope.name("sds", own), default_sd_prior(curve.penalised, site, builder)
        prior = builder.prior(name, scope.keys("sds", own), default, lower=0)
        sd = builder.add(Parameter(name, prior, 0.5 * unit, unit, True), Quantity(name, "sd", scope=scope))
        levels = tuple(str(number + 1) for number in range(curve.penalised.shape[1]))
        blocks.append(scope.name("s", own))
        builder.pending[blocks[-1]] = PendingBlock(
            levels, is_grouping=False, one_level_per_row=False, sets={0: [Varying(blocks[-1], "", own, sd)]}
        )
    return Smooth(call, tuple(coefficients), tuple(blocks))
