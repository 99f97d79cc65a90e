"""Attempts that learn from the last one's draws, and so need only a short warm-up."""

from dataclasses import replace

import numpy as np

from bglm_cli.arrays import Array
from bglm_cli.engine.chains import Chains
from bglm_cli.fitting.attempts import SHORT_WARMUP, Rung
from bglm_cli.fitting.lengthening import has_mixed
from bglm_cli.posterior.fit import Attempt, Run
from bglm_cli.program.tuning.relearn import least_variance, relearned
from bglm_cli.spec.schema import SamplerSpec

PILOT_DRAWS = 200  # of each chain, after which a doubtful first attempt is looked at
_FEWEST = 400  # draws to learn from
_MOST_CELLS = 2e7  # of them that are read
_DELTAS = (0.95, 0.98, 0.99, 0.999)
_SHORTER = 3.4  # the fall in 1 - adapt_delta that about halves a step
_LAST_RESORT, _MOST_WORK = 4, 1e5  # a further fall in the step; and the work of a trajectory of such steps
_LONG_PATHS, _NARROW = 20, 0.1  # leapfrogs; and a variance, along a ridge that no diagonal metric can follow


def only_diverged(attempt: Attempt) -> bool:
    """Whether the chains mixed well, so that shorter steps alone may mend them."""
    return bool(attempt.divergences) and len(attempt.problems) == 1


def is_badly_shaped(rung: Rung, pilot: Chains) -> bool:
    """Whether trajectories are long because of correlations that a learned geometry would remove."""
    return bool(
        pilot.leapfrogs.mean() > _LONG_PATHS and least_variance(rung.program, _some(pilot.z)) < _NARROW
    )


def can_learn(run: Run) -> bool:
    """Whether the draws describe the posterior, in the coordinates that Stan sampled."""
    return run.attempt.path != "plain" and has_mixed(run.attempt) and run.z[..., 0].size >= _FEWEST


def retry(rung: Rung, run: Run, sampler: SamplerSpec, is_first: bool) -> tuple[Rung, Array] | None:
    """The next attempt and its starts, which are where the chains ended. None if the ladder must go on.

    A new geometry is tried once for its own sake. After that there must be divergences to shorten steps for.
    """
    attempt, delta = run.attempt, rung.settings.adapt_delta
    if attempt.divergences and not sampler.adapt_delta:
        delta = next(
            (each for each in _DELTAS if 1 - each <= (1 - delta) / _SHORTER), max(_DELTAS[-1], delta)
        )
    step_size, is_shorter = rung.settings.step_size, delta > rung.settings.adapt_delta
    if not (is_shorter or sampler.adapt_delta) and _can_shorten(rung, run):
        # No adapt_delta shortens the steps further: Stan's adaptation now ends near ten times the given size.
        step_size, is_shorter = float(np.median(run.step_sizes)) / (10 * _LAST_RESORT), True
    if not can_learn(run) or not (is_first or (only_diverged(attempt) and is_shorter)):
        return None
    program, starts = relearned(rung.program, _some(run.z), attempt.ess, run.z[:, -1])
    # Only Stan's metric can scale the entries of z that are neither scalars nor effects.
    geometry = program.geometry
    adapts = rung.settings.adapt_metric and geometry.size > geometry.n_scalars + len(geometry.linear_term)
    settings = replace(
        rung.settings,
        warmup=SHORT_WARMUP if sampler.warmup == "auto" and not adapts else rung.settings.warmup,
        adapt_delta=delta,
        adapt_metric=adapts,
        step_size=step_size,
        stream=(*rung.settings.stream, 50),
    )
    return Rung(rung.path, program, settings), starts


def _can_shorten(rung: Rung, run: Run) -> bool:
    """Whether much shorter steps are affordable. At a wall, only they make divergences rarer."""
    assert run.draws.transitions
    if not run.attempt.divergences or rung.settings.adapt_metric:  # a new metric forgets the given size
        return False
    leapfrogs = _LAST_RESORT * run.draws.transitions.leapfrogs.mean()
    return bool(
        leapfrogs < 2 ** (rung.settings.max_treedepth - 1) and leapfrogs * rung.program.work < _MOST_WORK
    )


def _some(z: Array) -> Array:
    """(S, D) evenly spaced draws."""
    step = max(1, min(int(z.size // _MOST_CELLS), z[..., 0].size // _FEWEST))
    return np.reshape(z[:, ::step], (-1, z.shape[2]))
