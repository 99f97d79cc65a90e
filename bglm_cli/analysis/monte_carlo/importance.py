"""Marginal likelihoods without a sampler, for the all but normal posteriors that large data give."""

import numpy as np

from bglm_cli.analysis.monte_carlo.estimate import Estimate, reweighted_mean
from bglm_cli.posterior.bridge import Proposal
from bglm_cli.program.program import Program

_PAIRS = 500
_LARGEST_ERROR = 0.003  # so strict that only weights within a few per cent of each other pass


def importance_evidence(program: Program, rng: np.random.Generator) -> Estimate | None:
    """The log marginal likelihood, from mirrored pairs of standard normal z; None if weights are uneven."""
    size = program.geometry.size
    proposal = Proposal(np.zeros(size), np.ones(size), None)
    ratios = proposal.log_ratio(program.log_density, rng.standard_normal((_PAIRS, size)))
    return reweighted_mean(ratios, 1, _LARGEST_ERROR)
