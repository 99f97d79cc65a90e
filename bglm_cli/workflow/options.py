"""What a call may set, beside the spec. The command line's flags have the same names."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path


def _silent(*_: object) -> None:
    return None


@dataclass(frozen=True)
class Cluster:
    """What each of Slurm's jobs asks for. None leaves it to the cluster's default."""

    minutes: int = 60
    memory: str | None = None
    partition: str | None = None
    account: str | None = None


@dataclass(frozen=True)
class Options:
    out: Path = Path("results")
    name: str | None = None
    draws: int | None = None
    chains: int | None = None
    seed: int | None = None
    cores: int | None = None  # None is the whole allocation
    overrides: tuple[str, ...] = ()  # KEY=VALUE
    prior: bool = False
    plots: bool = True
    plot_formats: tuple[str, ...] = ("png",)
    force: bool = False
    no_fit: bool = False
    cluster: Cluster | None = None  # None works on this machine
    say: Callable[[str], None] = field(default=_silent, compare=False)  # news, such as why a fit is redone
    progress: Callable[[str, int, int], None] = field(default=_silent, compare=False)  # stage, done, total
