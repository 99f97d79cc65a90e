"""R-hat, effective sample size and Monte Carlo error, after Vehtari et al. (2021), vectorised.

Draws are (parameters, chains, draws) and results (parameters,). A parameter that is constant or not
finite, or whose chains are too short to split, gives NaN.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np
from scipy.special import ndtri

from bglm_cli.arrays import Array

FEWEST_DRAWS = 6  # per chain: each half needs three
BLOCK_CELLS = 2**17  # small enough that a block's temporaries stay in the processor's cache
FEW_PAIRS = 6

ChainStatistics = Callable[[Array], Sequence[Array]]


def convergence(draws: Array) -> tuple[Array, Array, Array]:
    """R-hat, bulk ESS and tail ESS, sharing the ranking."""

    def all_three(block: Array) -> tuple[Array, Array, Array]:
        scores, ordered = _normal_scores(_split(block)), _sorted(block)
        return _rank_rhat(block, scores, ordered), _ess(scores), _tail_ess(block, ordered)

    rhats, bulk, tail = _by_block(all_three, draws, results=3)
    return rhats, bulk, tail


def rhat(draws: Array) -> Array:
    """Rank-normalised split R-hat: the larger of the bulk's and the folded draws'."""
    return _by_block(lambda x: [_rank_rhat(x, _normal_scores(_split(x)), _sorted(x))], draws)[0]


def rough_rhat(draws: Array) -> Array:
    """Split R-hat of at most 200 spaced draws a chain, and of their deviations. It sorts nothing."""

    def larger(block: Array) -> list[Array]:
        halves = _split(block)
        folded = np.abs(halves - halves.mean(axis=(1, 2), keepdims=True))
        return [np.fmax(_plain_rhat(halves), _plain_rhat(folded))]

    return _by_block(larger, draws[:, :, :: max(1, draws.shape[2] // 100)])[0]


def ess_bulk(draws: Array) -> Array:
    """The effective sample size of the rank-normalised draws."""
    return _by_block(lambda x: [_ess(_normal_scores(_split(x)))], draws)[0]


def ess_mean(draws: Array) -> Array:
    """The effective sample size of the mean."""
    return _by_block(lambda x: [_ess(_split(x))], draws)[0]


def mcse_mean(draws: Array) -> Array:
    """The Monte Carlo standard error of the mean."""
    return _by_block(lambda x: [x.std(axis=(1, 2), ddof=1) / np.sqrt(_ess(_split(x)))], draws)[0]


def energy_fraction(energy: Array) -> Array:
    """E-BFMI of each chain: how far momentum moves the energy, against how far it has to go."""
    with np.errstate(invalid="ignore", divide="ignore"):
        spread = ((energy - energy.mean(axis=1, keepdims=True)) ** 2).sum(axis=1)
        return (np.diff(energy, axis=1) ** 2).sum(axis=1) / spread


def sorted_quantile(ordered: Array, probability: float) -> Array:
    """R's default quantile of each row, where the rows are sorted already."""
    position = probability * (ordered.shape[-1] - 1)
    below = int(position)
    if position == below:
        return ordered[..., below]
    low, high = ordered[..., below], ordered[..., below + 1]
    share = position - below
    return np.where(low == high, low, (1 - share) * low + share * high)


def _by_block(statistic: ChainStatistics, draws: Array, results: int = 1) -> Array:
    parameters, chains, length = draws.shape
    found = np.full((results, parameters), np.nan)
    if length < FEWEST_DRAWS:
        return found
    step = max(1, BLOCK_CELLS // (chains * length))
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        for first in range(0, parameters, step):
            block = np.ascontiguousarray(draws[first : first + step], dtype=float)
            spread = np.ptp(block, axis=(1, 2))
            usable = np.flatnonzero(np.isfinite(spread) & (spread > 0))
            if len(usable):
                found[:, first + usable] = statistic(block[usable])
    return found


def _sorted(draws: Array) -> Array:
    return np.sort(draws.reshape(len(draws), -1), axis=1)


def _split(draws: Array) -> Array:
    """Each chain as two; an odd chain loses its middle draw."""
    parameters, chains, length = draws.shape
    if length % 2:
        draws = np.delete(draws, length // 2, axis=2)
    return draws.reshape(parameters, 2 * chains, length // 2)


@lru_cache(maxsize=4)
def _score_of_doubled_rank(count: int) -> Array:
    """Blom's normal score at each half rank, since tied draws share the mean of their ranks."""
    ranks = 1 + np.arange(2 * count - 1) / 2
    return ndtri((ranks - 0.375) / (count + 0.25))


def _normal_scores(draws: Array) -> Array:
    """Sorting is far quicker than finding an order, so each draw carries its place in its last few bits."""
    flat = draws.reshape(len(draws), -1)
    count = flat.shape[1]
    by_rank, scores = _score_of_doubled_rank(count), np.empty_like(flat)
    untied, places, mask = by_rank[::2].copy(), np.arange(count), (1 << (count - 1).bit_length()) - 1
    for row, into in zip(flat, scores, strict=True):  # row by row, it all stays in the fastest cache
        keys = row.view(np.int64) & ~mask
        keys |= places
        keys.view(np.float64).sort()
        order = keys & mask
        ordered = row.take(order)
        if not (stays := np.flatnonzero(ordered[1:] <= ordered[:-1])).size:
            into[order] = untied
            continue
        if (ordered[stays + 1] < ordered[stays]).any():  # those bits told some draws apart
            order = order.take(ordered.argsort(kind="stable"))
            ordered = row.take(order)
            stays = np.flatnonzero(ordered[1:] == ordered[:-1])
        if len(stays) <= 1:  # as in folded draws, whose middle two are as far from the median
            into[order] = untied
            into[order[stays]] = into[order[stays + 1]] = by_rank[2 * stays + 1]
        else:
            edges = np.delete(np.arange(count + 1), stays + 1)
            into[order] = np.repeat(by_rank[edges[:-1] + edges[1:] - 1], np.diff(edges))
    return scores.reshape(draws.shape)


def _rank_rhat(draws: Array, scores: Array, ordered: Array) -> Array:
    folded = np.abs(draws - sorted_quantile(ordered, 0.5)[:, None, None])
    return np.fmax(_plain_rhat(scores), _plain_rhat(_normal_scores(_split(folded))))


def _plain_rhat(draws: Array) -> Array:
    length = draws.shape[2]
    between = draws.mean(axis=2).var(axis=1, ddof=1)
    within = draws.var(axis=2, ddof=1).mean(axis=1)
    return np.sqrt(between / within + (length - 1) / length)


def _tail_ess(draws: Array, ordered: Array) -> Array:
    halves = _split(draws)
    low, high = (_ess(halves <= sorted_quantile(ordered, p)[:, None, None]) for p in (0.05, 0.95))
    return np.minimum(low, high)


def _ess(draws: Array) -> Array:
    """Geyer's sum mostly ends within a few lags, and those cost less than a Fourier transform for all."""
    _, chains, length = draws.shape
    means = draws.mean(axis=2, keepdims=True)
    centred, between = draws - means, means.var(axis=1, ddof=1)
    last = max(0, (length - 4) // 2)  # pair of lags; the longest lags rest on too few draws
    lags = range(2 * min(last, FEW_PAIRS) + 2)
    products = [np.vecdot(centred[..., lag:], centred[..., : length - lag]).mean(axis=1) for lag in lags]
    time, end = _correlation_time(np.column_stack(products), between, length)
    if last > FEW_PAIRS and (slow := end == FEW_PAIRS).any():
        padded = 1 << (2 * length - 1).bit_length()
        spectrum = np.fft.rfft(centred[slow], padded, axis=2)
        every = np.fft.irfft((spectrum.real**2 + spectrum.imag**2).mean(axis=1), padded, axis=1)
        time[slow] = _correlation_time(every[:, : 2 * last + 2], between[slow], length)[0]
    return chains * length / np.maximum(time, 1 / np.log10(chains * length))


def _correlation_time(products: Array, between: Array, length: int) -> tuple[Array, Array]:
    """Sum pairs of lags while they are positive, forced to fall. Also gives the pair at which that ended.

    `products` (parameters, lags) are a chain's sums of lagged products; `between` is the variance of the
    chains' means, which raises every correlation when they disagree.
    """
    within, total = products[:, :1] / (length - 1), products[:, :1] / length + between
    correlation = 1 - (within - products / length) / total
    correlation[:, 0] = np.where(total[:, 0] > 0, 1, np.nan)
    even = correlation[:, ::2]
    pairs = even + correlation[:, 1::2]
    ended = ~(pairs > 0)
    ended[:, -1] = True
    end = ended.argmax(axis=1)
    kept = np.where(np.arange(pairs.shape[1]) < end[:, None], np.minimum.accumulate(pairs, axis=1), 0)
    at_end = np.arange(len(pairs)), end
    # The next even lag steadies the estimate for antithetic chains.
    remainder = np.where(pairs[at_end] >= 0, even[at_end], np.maximum(even[at_end], 0))
    return np.where(end > 0, 2 * kept.sum(axis=1) - 1, 1) + remainder, end
