"""Summaries of draws, for many quantities at once. Draws are (quantities, S); results are (quantities,)."""

import math
from typing import Literal

import numpy as np

from bglm_cli.analysis.density import density_curve, kernel_densities
from bglm_cli.arrays import Array
from bglm_cli.posterior.convergence import sorted_quantile

SUMMARY_FIELDS = ("mean", "sd", "median", "ci_low", "ci_high", "hdi_low", "hdi_high")
MAD_TO_SD = 1.4826
MODE_BINS = 512


def summarise(draws: Array, interval: float = 0.95) -> dict[str, Array]:
    """The summary that every command reports, as columns."""
    ordered = np.sort(np.atleast_2d(np.asarray(draws, dtype=float)), axis=1)
    tail = (1 - interval) / 2
    with np.errstate(invalid="ignore", over="ignore"):
        fixed = ordered[:, 0] == ordered[:, -1]  # rounding must not give a constant a spread
        columns = (
            np.where(fixed, ordered[:, 0], ordered.mean(axis=1)),
            np.where(fixed, 0, ordered.std(axis=1, ddof=min(1, ordered.shape[1] - 1))),
            *(sorted_quantile(ordered, p) for p in (0.5, tail, 1 - tail)),
            *_narrowest_interval(ordered, interval),
        )
    undefined = np.isnan(ordered[:, -1])  # NaN sorts last
    return {
        name: np.where(undefined, np.nan, values)
        for name, values in zip(SUMMARY_FIELDS, columns, strict=True)
    }


def _narrowest_interval(ordered: Array, interval: float) -> tuple[Array, Array]:
    count = ordered.shape[1]
    span = min(math.ceil(round(interval * count, 9)), count - 1)
    first = (ordered[:, span:] - ordered[:, : count - span]).argmin(axis=1)
    rows = np.arange(len(ordered))
    return ordered[rows, first], ordered[rows, first + span]


def median_absolute_deviation(draws: Array, medians: Array) -> Array:
    """Scaled, as in R, to equal the SD of a normal distribution."""
    return MAD_TO_SD * sorted_quantile(np.sort(np.abs(draws - medians[:, None]), axis=1), 0.5)


def probability_of_direction(draws: Array) -> Array:
    """The share of draws that have the more common sign."""
    return np.maximum((draws > 0).mean(axis=1), (draws < 0).mean(axis=1))


def rope_share(
    draws: Array,
    low: Array | float,
    high: Array | float,
    of: Literal["posterior", "interval"] = "posterior",
    interval: float = 0.95,
) -> Array:
    """The share of all draws, or of those in the equal-tailed interval, that lie in [low, high]."""
    lows, highs = np.reshape(low, (-1, 1)), np.reshape(high, (-1, 1))
    counted = np.ones(draws.shape, dtype=bool)
    if of == "interval":
        tail = (1 - interval) / 2
        ends = np.quantile(draws, [tail, 1 - tail], axis=1, keepdims=True)
        counted = (draws >= ends[0]) & (draws <= ends[1])
    share = (counted & (draws >= lows) & (draws <= highs)).sum(axis=1) / np.maximum(counted.sum(axis=1), 1)
    return np.where(np.isnan(lows + highs)[:, 0], np.nan, share)


def marginal_mode(draws: Array, mode_of_draw: Array | None = None) -> Array:
    """The peak of a Gaussian kernel density with Silverman's bandwidth.

    The density is reflected at the extreme draws, so that an SD piled up at zero has its mode there.
    Draws pooled from several modes of the posterior get a bandwidth for each.
    """
    ordered = np.sort(draws, axis=1)
    modes = sorted_quantile(ordered, 0.5).copy()
    with np.errstate(invalid="ignore", over="ignore"):
        quartiles = sorted_quantile(ordered, 0.25), sorted_quantile(ordered, 0.75)
        spread = quartiles[1] - quartiles[0]
        smooth = (spread > 0) & np.isfinite(ordered.std(axis=1))
    if smooth.any():
        ordered = ordered[smooth]
        grids, heights = kernel_densities(ordered, ordered[:, 0], ordered[:, -1], MODE_BINS)
        modes[smooth] = grids[np.arange(len(grids)), heights.argmax(axis=1)]
    for row in np.flatnonzero(smooth) if mode_of_draw is not None and mode_of_draw.any() else ():
        grid, heights = density_curve(draws[row], draws[row].min(), draws[row].max(), mode_of_draw)
        modes[row] = grid[heights.argmax()] if len(grid) else modes[row]
    return modes
