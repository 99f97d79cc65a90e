"""The figures by which a reader judges the chains. Draws are (parameters, chains, draws)."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from bglm_cli.arrays import Array
from bglm_cli.report.finding import Figure, paged

MOST_TRACE_POINTS = 500
RANK_BINS = 20
MOST_LAGS = 20
MOST_PAIRED = 5
MOST_PAIR_POINTS = 1000


def trace_figures(names: Sequence[str], draws: Array, divergent: Array, note: str) -> Iterator[Figure]:
    """Each chain's path, thinned, with the divergences marked."""
    step = math.ceil(draws.shape[2] / MOST_TRACE_POINTS)
    data = {
        "positions": np.arange(1, draws.shape[2] + 1, step),
        "divergent": np.flatnonzero(divergent.any(axis=0)) + 1,
        "note": f"One draw in {step} is shown. {note}" if step > 1 else note,
        "caption": "Chains that have converged overlap in one level band, without drift or flat stretches.",
    }
    items = list(zip(names, draws[:, :, ::step], strict=True))
    return paged(Figure("trace", "chains.trace", "Traces of the chains, after warm-up", data), items)


def rank_figure(names: Sequence[str], draws: Array, note: str) -> Figure:
    """The rank plot of Vehtari et al. (2021)."""
    data = {
        "items": list(zip(names, rank_shares(draws), strict=True)),
        "note": note,
        "caption": "All draws are ranked together and then counted by chain. When chains explore the same "
        "distribution, each stays near the dashed line.",
    }
    return Figure("rank", "chains.rank", "Ranks of the draws, by chain", data)


def rank_shares(draws: Array) -> Array:
    """(parameters, chains, bins): each chain's count in a bin of pooled ranks, over the count expected."""
    count, chains, length = draws.shape
    total = chains * length
    bins = min(RANK_BINS, length)
    bin_of_rank = np.arange(total) * bins // total
    chain_of_rank = np.argsort(draws.reshape(count, total), axis=1) // length
    counts = [np.bincount(row * bins + bin_of_rank, minlength=chains * bins) for row in chain_of_rank]
    return np.reshape(counts, (count, chains, bins)) / (np.bincount(bin_of_rank) / chains)


def autocorrelation_figure(names: Sequence[str], draws: Array, note: str) -> Figure:
    """Each chain's autocorrelation by lag."""
    data = {
        "items": list(zip(names, autocorrelations(draws), strict=True)),
        "note": note,
        "caption": "The sooner a line falls to zero, the more a draw is worth. Below zero is harmless.",
    }
    return Figure("autocorrelation", "chains.autocorrelation", "Autocorrelation within each chain", data)


def autocorrelations(draws: Array) -> Array:
    """(parameters, chains, lags), as R's acf."""
    centred, length = draws - draws.mean(axis=2, keepdims=True), draws.shape[2]
    lags = range(min(MOST_LAGS + 1, length))
    sums = np.stack([np.vecdot(centred[..., lag:], centred[..., : length - lag]) for lag in lags], axis=2)
    with np.errstate(invalid="ignore"):  # a stuck chain has none
        return sums / sums[..., :1]


def pairs_figure(names: Sequence[str], draws: Array, divergent: Array, positive: Sequence[bool]) -> Figure:
    """With divergences, the parameters in which they stand out most; otherwise the first few."""
    pooled, diverged = draws.reshape(len(names), -1), divergent.ravel()
    chosen = list(range(min(len(names), MOST_PAIRED)))
    if diverged.any():
        ranks = pooled.argsort(axis=1).argsort(axis=1) / pooled.shape[1]
        chosen = sorted(np.argsort(-np.abs(ranks[:, diverged].mean(axis=1) - 0.5))[:MOST_PAIRED].tolist())
    step = math.ceil(pooled.shape[1] / MOST_PAIR_POINTS)
    data = {
        "names": [names[index] for index in chosen],
        "draws": pooled[chosen, ::step],
        "divergent": pooled[chosen][:, diverged],
        # A funnel's neck shows only on the log scale.
        "log": [positive[i] and 0 < 30 * pooled[i].min() < pooled[i].max() for i in chosen],
        "caption": "Narrow ridges mean that the data hardly tell two parameters apart. Divergences, "
        "if any, gather where the sampler could not follow the posterior.",
    }
    return Figure("pairs", "chains.pairs", "Pairs of parameters", data)
