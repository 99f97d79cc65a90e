"""Coefficients whose width follows the SDs, in a model whose effects are all integrated out.

An intercept over six groups is about sd / sqrt(6) wide, which makes a funnel wherever the SD is vague.
For fixed weights an estimate's variance is linear in the variance components, so each direction here has
the precision prior + (1 - prior) / (base + shares . components), which is 1 at the centre.
"""

from dataclasses import dataclass, field

import numpy as np

from bglm_cli.arrays import Array
from bglm_cli.stan import Datum, Fragment, index_data

_STATEMENT = """\
if (n_widened > 0) {  // coefficients are as wide as the SDs make them
  vector[n_widened] width = inv_sqrt(
    prior_share + (1 - prior_share) ./ (base_share + spread_shares * square(value[spreads])));
  value[moved] += widening_out * ((width - 1) .* (widening_in * deviation[moved]));
  target += sum(log(width));
}"""


@dataclass(frozen=True, eq=False)
class Widening:
    """Scales W directions among K unbounded coefficients by functions of V SDs. By default there are none."""

    moved: Array = field(default_factory=lambda: np.zeros(0, dtype=int))  # (K,) parameter indices
    spreads: Array = field(default_factory=lambda: np.zeros(0, dtype=int))  # (V,) likewise
    into: Array = field(default_factory=lambda: np.zeros((0, 0)))  # (W, K), and
    out_of: Array = field(default_factory=lambda: np.zeros((0, 0)))  # (K, W), whose product is the identity
    prior_share: Array = field(default_factory=lambda: np.zeros(0))  # (W,) of the precision
    base_share: Array = field(default_factory=lambda: np.zeros(0))  # (W,) of the variance, that is constant
    spread_shares: Array = field(default_factory=lambda: np.zeros((0, 0)))  # (W, V) for each unit of variance

    def widen(self, values: Array, deviations: Array) -> Array | float:
        """Moves (S, P) values in place, given their deviations from the centre. Gives the log Jacobian."""
        if not len(self.into):
            return 0.0
        variances = self.base_share + values[:, self.spreads] ** 2 @ self.spread_shares.T
        width = (self.prior_share + (1 - self.prior_share) / variances) ** -0.5
        values[:, self.moved] += (width - 1) * (deviations[:, self.moved] @ self.into.T) @ self.out_of.T
        return np.log(width).sum(axis=1)

    def stan(self) -> Fragment:
        """`widen` in Stan."""
        data = (
            Datum("int", "n_widened", len(self.into), "directions of the coefficients"),
            Datum("int", "n_moved", len(self.moved)),
            Datum("int", "n_spreads", len(self.spreads)),
            index_data("moved", "n_moved", self.moved),
            index_data("spreads", "n_spreads", self.spreads),
            Datum("matrix[n_widened, n_moved]", "widening_in", self.into),
            Datum("matrix[n_moved, n_widened]", "widening_out", self.out_of),
            Datum("vector[n_widened]", "prior_share", self.prior_share),
            Datum("vector[n_widened]", "base_share", self.base_share),
            Datum("matrix[n_widened, n_spreads]", "spread_shares", self.spread_shares),
        )
        return Fragment(data=data, statements=(_STATEMENT,))
