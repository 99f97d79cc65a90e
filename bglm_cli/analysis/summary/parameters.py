"""The table of parameters, worked out in blocks so that 30,000 group effects need little memory."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np

from bglm_cli.analysis import summarise as summaries
from bglm_cli.analysis.summary.diagnostics import mixing_by_imputation, pooled
from bglm_cli.analysis.summary.rope import Rope, ropes
from bglm_cli.arrays import Array
from bglm_cli.posterior.convergence import mcse_mean
from bglm_cli.posterior.fit import Fit

BLOCK_CELLS = 2**18
Result = TypeVar("Result")


def parameter_columns(fit: Fit, names: Sequence[str], mixing: Array, cores: int = 1) -> dict[str, Array]:
    """Every column of summary.csv but the name. `mixing` is that of these names."""
    regions = ropes(fit.model)
    blocks = _in_blocks(lambda some: _summarise_block(fit, some, regions), fit, names, cores)
    columns = {key: np.concatenate([block[key] for block in blocks]) for key in blocks[0]}
    mcse = columns.pop("mcse_mean")
    return columns | pooled(mixing) | {"mcse_mean": mcse}


def mixing_of(fit: Fit, names: Sequence[str], cores: int = 1) -> Array:
    blocks = _in_blocks(
        lambda some: mixing_by_imputation(fit.draws(some), fit.n_imputations), fit, names, cores
    )
    return np.concatenate(blocks, axis=2)


def _in_blocks(
    work: Callable[[Sequence[str]], Result], fit: Fit, names: Sequence[str], cores: int
) -> list[Result]:
    """The blocks do not depend on the cores, so neither do the numbers."""
    step = max(1, BLOCK_CELLS // (fit.n_chains * fit.n_draws))
    with ThreadPoolExecutor(cores) as pool:
        try:
            return list(pool.map(work, (names[first : first + step] for first in range(0, len(names), step))))
        finally:
            pool.shutdown(cancel_futures=True)


def _summarise_block(fit: Fit, names: Sequence[str], regions: Mapping[str, Rope]) -> dict[str, Array]:
    settings = fit.model.spec.summary
    by_chain = fit.draws(names)
    draws = by_chain.reshape(len(names), -1)
    summary = summaries.summarise(draws, settings.interval)
    low, high = np.array([regions.get(name, (np.nan, np.nan)) for name in names]).T
    # The pooled mean is the average of each imputation's, and the sampler's errors in those are independent.
    errors = [mcse_mean(part) for part in np.split(by_chain, fit.n_imputations, axis=1)]
    return {
        **summary,
        "mad": summaries.median_absolute_deviation(draws, summary["median"]),
        "map": summaries.marginal_mode(draws),
        "p_direction": summaries.probability_of_direction(draws),
        "rope_low": low,
        "rope_high": high,
        "rope_share": summaries.rope_share(draws, low, high, settings.rope_of, settings.interval),
        "mcse_mean": np.linalg.norm(errors, axis=0) / len(errors),
    }
