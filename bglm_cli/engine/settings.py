"""What to sample (which decides the draws) and what to sample with (which never does)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from bglm_cli.engine.cores import available_cores
from bglm_cli.engine.notices import Progress


@dataclass(frozen=True)
class Settings:
    """The options of NUTS. Equal settings give equal draws."""

    chains: int = 4
    draws: int = 1000  # kept, for each chain: it runs draws * thin iterations after warm-up
    warmup: int = 1000
    seed: int = 1
    adapt_delta: float = 0.8
    max_treedepth: int = 10
    thin: int = 1
    stride: int = 1  # the factor of `thin` that is not left to Stan, which would drop divergences unseen
    adapt_metric: bool = True  # False keeps the unit metric and adapts the step size alone
    step_size: float = 1.0  # where adaptation starts
    segment_draws: int = 1000  # the draws between checkpoints; each segment is a process that reads the data
    stream: tuple[int, ...] = ()  # attempt, fold, imputation: whatever needs random numbers of its own


@dataclass(frozen=True)
class Resources:
    """Where and how widely the chains run, and who hears of their progress."""

    cores: int = field(default_factory=available_cores)
    checkpoints: Path | None = None  # finished segments are kept here, and taken from here
    progress: Progress | None = None
    # Given picklable tasks, one for each unfinished chain, it runs them anywhere that sees `checkpoints`.
    spread: Callable[[Sequence[Callable[[], None]]], object] | None = None
