"""The ladder of sampler settings: a quick bet first, and slower, safer ones if its diagnostics fail."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from bglm_cli.arrays import Array
from bglm_cli.engine.settings import Settings
from bglm_cli.errors import InputError
from bglm_cli.program.modes import Mode, dispersed_start, plan_at
from bglm_cli.program.plan import Path
from bglm_cli.program.program import Program
from bglm_cli.spec.schema import SamplerSpec

SHORT_WARMUP, _FULL_WARMUP = 150, 1000
_CHEAP_WORK = 400
_COSTLY_WORK = 5000
_LEAST_ADAPT_DELTA, _LEAST_IF_NORMAL = 0.55, 0.33
_ALL_BUT_NORMAL = 0.075  # the roughness, for each root of a dimension
_STEPS = (0.5, 0.3, 0.15)  # cross a standard normal in 7, 15 and 31 steps; trajectories only double
_MANY_DIMENSIONS = 80
_SEGMENT_WORK = 4e7  # draws times work: about a minute between checkpoints

_Plan = tuple[Path, int, float, bool]  # with the warm-up, adapt_delta, and whether the metric adapts
_SHORTEST_STEPS: _Plan = ("fast", _FULL_WARMUP, 0.999, True)


@dataclass(frozen=True)
class Rung:
    """A program, and settings to sample it with."""

    path: Path
    program: Program
    settings: Settings

    def thinned(self, factor: int) -> "Rung":
        """With chains `factor` times as long, of which as many draws are kept."""
        thin = self.settings.thin * factor
        segment_draws = _segment_draws(self.program.work * thin)
        return replace(self, settings=replace(self.settings, thin=thin, segment_draws=segment_draws))


def ladder(
    mode: Mode, sampler: SamplerSpec, stream: tuple[int, ...], only_diverged: Callable[[], bool]
) -> Iterator[Rung]:
    """The rungs for one mode. A warm-up or adapt_delta that the spec sets is kept on every one.

    `only_diverged` says whether the last attempt mixed well, so that shorter steps alone may mend it.
    """
    program, path, model = mode.program, mode.path, mode.program.model
    rungs: list[_Plan]
    if path == "fast":
        is_normal = _is_near_normal(program)
        rungs = [
            (path, SHORT_WARMUP if is_normal else 300, _first_adapt_delta(program, is_normal), not is_normal)
        ]
        rungs += [(path, _FULL_WARMUP, 0.98, True), _SHORTEST_STEPS, ("rough", _FULL_WARMUP, 0.995, True)]
    else:
        deltas = (0.99, 0.999) if model.shrinkages else (0.9, 0.99, 0.999)
        rungs = [(path, _FULL_WARMUP, delta, True) for delta in deltas]
    tried = []
    for number, rung in enumerate(rungs):
        if rung == _SHORTEST_STEPS and not only_diverged():
            continue
        rung_path, warmup, adapt_delta, adapt_metric = rung
        if rung_path != path:
            program, path = plan_at(mode, rung_path).program, rung_path
        settings = Settings(
            chains=sampler.chains,
            draws=sampler.draws,
            warmup=warmup if sampler.warmup == "auto" else sampler.warmup,
            seed=sampler.seed,
            adapt_delta=sampler.adapt_delta or adapt_delta,
            max_treedepth=sampler.max_treedepth,
            thin=sampler.thin,
            adapt_metric=adapt_metric,
            step_size=min(1.0, program.geometry.size**-0.25),
            segment_draws=_segment_draws(program.work * sampler.thin),
        )
        if (path, settings) not in tried:
            tried.append((path, settings))
            yield Rung(path, program, replace(settings, stream=(*stream, number)))


def _is_near_normal(program: Program) -> bool:
    """In many dimensions a short warm-up's noisy metric does more harm than a mild departure in each."""
    size = program.geometry.size
    return bool(_roughness(program) < (1.4 if size < _MANY_DIMENSIONS else 1 + 0.25 * size**0.5))


def _first_adapt_delta(program: Program, is_normal: bool) -> float:
    if program.work < _CHEAP_WORK:
        return 0.93  # shorter steps buy less correlated draws, here for next to nothing
    if len(program.geometry.bent):
        return 0.93  # a length-scale's posterior ends in a wall, however many other dimensions there are
    # In many dimensions errors add up, so that even a low target takes steps too short to diverge.
    size = program.geometry.size
    if size < _MANY_DIMENSIONS:
        return 0.8 if is_normal and not program.model.blocks else 0.9
    if program.geometry.transport and _roughness(program) < _ALL_BUT_NORMAL * size**0.5:
        # Its errors cancel again after half an orbit, so a long step loses less than its chance suggests.
        chances = (1 / (1 + 0.17 * step**2 * size**0.5) for step in _STEPS)
        return next((chance for chance in chances if chance >= _LEAST_IF_NORMAL), 0.8)
    if program.work < _COSTLY_WORK:
        return 0.8
    # The chance that a step is accepted in a standard normal.
    chances = (1 - 0.084 * step**2 * size**0.5 for step in _STEPS)
    return min(0.8, next((chance for chance in chances if chance >= _LEAST_ADAPT_DELTA), 0.8))


def _segment_draws(work: int) -> int:
    return next((draws for draws in (1000, 500, 250, 100) if draws * work <= _SEGMENT_WORK), 100)


def _roughness(program: Program) -> float:
    """The SD of the log density's departure from a standard normal's, over draws from that normal."""
    z = np.random.default_rng(0).standard_normal(
        (16 if program.work > 100_000 else 100, program.geometry.size)
    )
    with np.errstate(invalid="ignore"):
        departure = np.std(program.log_density(z) + 0.5 * (z**2).sum(axis=1))
    return float(departure) if np.isfinite(departure) else np.inf


def starting_points(rung: Rung, far_apart: bool = False) -> Array:
    """(chains, D), overdispersed about the mode: R-hat means little if chains start together.

    `far_apart` spreads them over the whole space instead, where they may find other modes.
    """
    program, settings = rung.program, rung.settings
    n_scalars, size = program.geometry.n_scalars, program.geometry.size
    starts = np.empty((settings.chains, size))
    # So far below the centre that its gradient may overflow, a point is no use either.
    central = program.log_density(np.zeros((1, size)))[0]
    floor = central - 100 * (abs(central) + size)
    for chain, start in enumerate(starts):
        rng = np.random.default_rng([settings.seed, chain, *settings.stream])
        if far_apart:
            start[:] = dispersed_start(program, rng)
            if np.isfinite(program.log_density(start[None])[0]):
                continue
        for spread in 0.8 ** np.arange(60):
            start[:] = spread * np.append(
                rng.uniform(-3, 3, n_scalars), rng.standard_normal(size - n_scalars)
            )
            if program.log_density(start[None])[0] > floor:
                break
        else:
            raise InputError(
                "no starting point gives the data a positive likelihood",
                program.model.spec.where("formula"),
                "Use the family's default link, or give priors and bounds that keep its parameters in range.",
            )
    return starts
