"""A simplex as a broken stick, under which a Dirichlet prior is a product of betas."""

from collections.abc import Sequence

import numpy as np

from bglm_cli.arrays import Array
from bglm_cli.priors.kernels import BETA
from bglm_cli.priors.keys import Choice
from bglm_cli.priors.prior import Prior
from bglm_cli.terms.builder import ModelBuilder
from bglm_cli.terms.parameters import Parameter

STAN_BROKEN_STICK = """\
// A simplex: each piece takes its share of what the pieces before it left.
vector broken_stick(vector share) {
  vector[size(share) + 1] piece;
  real left = 1;
  for (k in 1:size(share)) {
    piece[k] = left * share[k];
    left *= 1 - share[k];
  }
  piece[size(share) + 1] = left;
  return piece;
}"""


def broken_stick(values: Array, shares: Sequence[int]) -> Array:
    """(S, len(shares) + 1)"""
    taken, ones = values[:, list(shares)], np.ones((len(values), 1))
    return np.hstack([taken, ones]) * np.hstack([ones, np.cumprod(1 - taken, axis=1)])


def beta_prior(a: float, b: float, choice: Choice) -> Prior:
    return Prior(choice.text, BETA, (a, b, 0.0, 1.0), 0.0, 1.0, origin=choice.origin)


def add_simplex(
    name: str, concentrations: Sequence[float], choice: Choice, builder: ModelBuilder
) -> tuple[int, ...]:
    indices = []
    for k, own in enumerate(concentrations[:-1], 1):
        rest = sum(concentrations[k:])
        indices.append(
            builder.add(Parameter(f"{name}[{k}]", beta_prior(own, rest, choice), own / (own + rest)))
        )
    return tuple(indices)
