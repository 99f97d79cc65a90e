"""Where each observation falls in its predictive distribution, with or without itself among the data.

That place is its probability integral transform (PIT). The places should be uniform.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from bglm_cli.analysis.comparison.moment_matching import mended_rows
from bglm_cli.analysis.ppcheck.probes import Numbers, coverage_row
from bglm_cli.analysis.ppcheck.replicates import Observations
from bglm_cli.arrays import Array
from bglm_cli.families.outcome import INTERVAL, LEFT, OBSERVED, RIGHT
from bglm_cli.model.submodel import Submodel
from bglm_cli.posterior.importance import pareto_k_limit, smooth_ratios
from bglm_cli.posterior.prediction import Block, leave_one_out_given, row_blocks, spaced_draws

_KEPT_DRAWS, _KEPT_CELLS = 400, 10_000_000


@dataclass(frozen=True, eq=False)
class Pit:
    """The probability integral transform of each observation."""

    values: Array
    unreliable: Array  # whether each row's Pareto k is too large
    by_draw: Array | None  # (draws, N) under single draws, where no row is left out

    def numbers(self, members: Array | slice, interval: float) -> Numbers:
        """How uniform one group's values are.

        A posterior has been fitted to the rows, which pulls their values to the middle. Under a single draw a
        replicate's values are exactly uniform, so the tail probability is averaged over those of draws.
        """
        found = uniformity(self.values[members], interval)
        if self.by_draw is None:
            return found | {"high_pareto_k": int(self.unreliable[members].sum())}
        tails = [uniformity(own[members], interval)["tail_probability"] for own in self.by_draw]
        return found | {"tail_probability": float(np.mean(tails))}


def transform(sample: Observations, leave_out: bool, rng: np.random.Generator) -> Pit:
    """Rows are left out by importance sampling, and by moment matching where that fails."""
    fit, count = sample.fit, len(sample.positions)
    values, pareto_k, luck = np.empty(count), np.zeros(count), rng.random(count)
    kept = spaced_draws(len(fit.state), 1 if leave_out else min(_KEPT_DRAWS, max(20, _KEPT_CELLS // count)))
    by_draw = np.empty((len(kept), count))
    given = leave_one_out_given(fit.model) if leave_out else "earlier"
    for block in row_blocks(fit.model, fit.state, positions=sample.positions, given=given):
        places = randomised_pit(block, sample.submodel, luck[block.span])
        values[block.span], by_draw[:, block.span] = places.mean(axis=0), places[kept]
        if leave_out:
            smoothed = smooth_ratios(-block.log_likelihood().T)
            values[block.span] = np.einsum("ns,sn->n", smoothed.weights, places)
            pareto_k[block.span] = smoothed.pareto_k
    by_row = np.zeros(len(fit.model.rows))
    by_row[sample.positions] = pareto_k
    for position, k, [(block, weights)] in mended_rows([fit], by_row):
        own = sample.positions == position
        values[own], pareto_k[own] = weights @ randomised_pit(block, sample.submodel, luck[own])[:, 0], k
    return Pit(values, ~(pareto_k <= pareto_k_limit(len(fit.state))), None if leave_out else by_draw)


def randomised_pit(block: Block, submodel: Submodel, luck: Array) -> Array:
    """(S, rows) the distribution function at each observation.

    A discrete or censored one covers a stretch of it, in which its uniform `luck` places it (Dunn and Smyth,
    1996).
    """
    response, (outcome, values) = submodel.response, block.conditional(submodel)
    support, y = response.family.support, outcome.y

    def cdf(at: Array) -> Array:
        return response.cdf(replace(outcome, y=at), values)

    low = high = cdf(y)
    if support.whole or support.atoms:
        low = cdf(y - 1 if support.whole else np.nextafter(y, -np.inf))
    if (codes := outcome.censoring) is not None:
        ends = high if outcome.y_upper is None else cdf(np.where(codes == INTERVAL, outcome.y_upper, y))
        low, high = (
            np.select([codes == LEFT, codes == OBSERVED], [0, low], high),
            np.where(codes == RIGHT, 1, ends),
        )
    return low + luck * (high - low)


def uniformity(values: Array, interval: float) -> Numbers:
    """Coverage, and Kolmogorov's tail probability with Stephens's correction for small samples."""
    count, ordered = len(values), np.sort(values)
    gap = float(np.abs(ordered - (np.arange(count) + 0.5) / count).max() + 0.5 / count)
    tail = float(special.kolmogorov(gap * kolmogorov_scale(count)))
    share = float((np.abs(values - 0.5) <= interval / 2).mean())
    return coverage_row(share, interval) | {"tail_probability": tail, "uniformity_gap": gap}


def kolmogorov_scale(count: int) -> float:
    """The factor that gives the largest gap Kolmogorov's limiting distribution (Stephens, 1970)."""
    return count**0.5 + 0.12 + 0.11 / count**0.5
