"""Kernel density estimates of draws, for plots and for the marginal mode."""

from math import inf

import numpy as np

from bglm_cli.arrays import Array
from bglm_cli.posterior.convergence import sorted_quantile

Curve = tuple[Array, Array]  # points, and the heights there
TAIL_FENCE = 5  # interquartile ranges beyond the quartiles: heavier tails would leave the peak a single bin
_FEWEST = 10  # draws of a mode whose density is worth estimating


def kernel_densities(
    ordered: Array, lower: Array | float, upper: Array | float, bins: int
) -> tuple[Array, Array]:
    """The (quantities, bins) grids and heights of sorted draws that are finite and not all equal.

    The kernel is Gaussian, with Silverman's (1986) bandwidth, and is reflected at the ends of the grid.
    """
    count, size = ordered.shape
    first, third, sd = sorted_quantile(ordered, 0.25), sorted_quantile(ordered, 0.75), ordered.std(axis=1)
    spread = np.where(third > first, third - first, sd)
    bandwidth = 0.9 * np.minimum(sd, spread / 1.34) * size**-0.2
    low = np.maximum(np.maximum(ordered[:, 0] - 3 * bandwidth, first - TAIL_FENCE * spread), lower)
    high = np.minimum(np.minimum(ordered[:, -1] + 3 * bandwidth, third + TAIL_FENCE * spread), upper)
    low, width = low[:, None], (high - low)[:, None] / bins
    places = np.clip(np.floor((ordered - low) / width), 0, bins - 1).astype(int)
    places[(ordered < low) | (ordered > high[:, None])] = bins  # counted apart, and dropped
    places += (bins + 1) * np.arange(count)[:, None]
    counts = np.bincount(places.ravel(), minlength=count * (bins + 1)).reshape(count, -1)[:, :-1]
    kernel = np.exp(-2 * (np.pi * np.fft.rfftfreq(2 * bins) * bandwidth[:, None] / width) ** 2)
    smoothed = np.fft.irfft(np.fft.rfft(np.hstack([counts, counts[:, ::-1]])) * kernel)[:, :bins]
    return low + width * (np.arange(bins) + 0.5), np.maximum(smoothed, 0) / (size * width)


def density_curve(draws: Array, lower: float = -inf, upper: float = inf, modes: Array | None = None) -> Curve:
    """The density of one quantity within its bounds. Empty if the draws differ by no more than rounding.

    Given each draw's mode, it is the mixture of the modes' densities, each with a bandwidth of its own.
    """
    if modes is not None and modes.any() and modes.size == np.size(draws):
        members = [np.ravel(draws)[modes.ravel() == mode] for mode in np.unique(modes)]
        curves = [(len(own), *density_curve(own, lower, upper)) for own in members if len(own) >= _FEWEST]
        if curves := [curve for curve in curves if len(curve[1])]:
            grid = np.unique(np.concatenate([x for _, x, _ in curves]))
            return grid, np.sum([n * np.interp(grid, x, y, 0, 0) for n, x, y in curves], axis=0) / modes.size
    ordered = np.sort(np.ravel(draws)[np.isfinite(np.ravel(draws))]).astype(float)
    if len(ordered) > 1 and ordered[0] < ordered[-1]:
        with np.errstate(all="ignore"):
            (grid,), (heights,) = kernel_densities(ordered[None], lower, upper, 256)
        if grid[0] < grid[1]:
            return grid, heights
    return np.zeros(0), np.zeros(0)
