"""A smooth density of draws, for the eye only: no reported number rests on it."""

from math import ceil, inf

import numpy as np

from bglm_cli.arrays import Array

POINTS = 256
TAIL_FENCE = 6  # interquartile ranges beyond the quartiles: heavier tails would leave the peak a single bin


def density_curve(draws: Array, lower: float = -inf, upper: float = inf) -> tuple[Array, Array]:
    """A Gaussian kernel density with Silverman's bandwidth, reflected at the bounds. Empty for a constant."""
    draws = np.ravel(draws)
    draws = draws[np.isfinite(draws)]
    if len(draws) < 2 or draws.min() == draws.max():
        return np.zeros(0), np.zeros(0)
    first, third = np.quantile(draws, [0.25, 0.75])
    spread = third - first or draws.std()
    bandwidth = 0.9 * min(draws.std(), spread / 1.34) * len(draws) ** -0.2
    low = max(draws.min() - 2 * bandwidth, first - TAIL_FENCE * spread, lower)
    high = min(draws.max() + 2 * bandwidth, third + TAIL_FENCE * spread, upper)
    step = (high - low) / POINTS
    if not low + step > low:  # the draws differ by rounding alone
        return np.zeros(0), np.zeros(0)
    reach = min(ceil(4 * bandwidth / step), POINTS)
    bins = np.floor((draws - low) / step) + reach
    size = POINTS + 2 * reach
    counts = np.bincount(bins[(bins >= 0) & (bins < size)].astype(int), minlength=size)
    if low == lower:
        counts[:reach] = counts[reach : 2 * reach][::-1]
    if high == upper:
        counts[-reach - 1] += counts[-reach:].sum()
        counts[-reach:] = counts[-2 * reach : -reach][::-1]
    kernel = np.exp(-0.5 * (np.arange(-reach, reach + 1) * step / bandwidth) ** 2)
    heights = np.convolve(counts, kernel / kernel.sum(), "valid") / (len(draws) * step)
    return low + step * (np.arange(POINTS) + 0.5), heights
