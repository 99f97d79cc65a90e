"""What a call may set, beside the spec. The command line's flags have the same names."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from bglm_cli.engine.notices import Progress, Say, silent

if TYPE_CHECKING:
    from bglm_cli.spec.schema import Spec

Subset = tuple[str, str]  # a column and one of its levels
SAMPLER_FLAGS = ("algorithm", "draws", "chains", "seed")  # the options that set keys of `sampler`


class ShardEnded(Exception):
    """A shard has done its part. The same command without --shard gathers the parts."""


def label_of(name: str, subset: Subset | None) -> str:
    """A model's name, with its subset."""
    return name + (" [{} = {}]".format(*subset) if subset else "")


@dataclass(frozen=True)
class Cluster:
    """What each of Slurm's jobs asks for. None leaves it to sbatch's variables, or to the default."""

    minutes: int | None = None
    memory: str | None = None
    partition: str | None = None
    account: str | None = None


@dataclass(frozen=True)
class Options:
    """The flags that all commands with a fit share."""

    out: Path | None = None  # None is `results`, or a saved fit's own folder
    name: str | None = None
    algorithm: str | None = None
    draws: int | None = None
    chains: int | None = None
    seed: int | None = None
    cores: int | None = None  # None is the whole allocation
    overrides: tuple[str, ...] = ()  # KEY=VALUE
    variables: tuple[tuple[str, str], ...] = ()  # the value of each $NAME in the spec
    prior: bool = False
    plots: bool = True
    plot_formats: tuple[str, ...] = ("png",)
    table_formats: tuple[str, ...] = ()  # beside those of the spec
    word: bool = False  # reports as Word too, whatever the spec says
    force: bool = False
    no_fit: bool = False
    cluster: Cluster | None = None  # None works on this machine
    shard: tuple[int, int] | None = None  # part I of N of the command's many fits
    say: Say = field(default=silent, compare=False)  # news, such as why a fit is redone
    progress: Progress = field(default=silent, compare=False)

    @property
    def root(self) -> Path:
        """The folder of the models' folders."""
        return self.out or Path("results")

    @property
    def formats(self) -> tuple[str, ...]:
        """The formats to save plots in, if any."""
        return self.plot_formats if self.plots else ()

    def tables_of(self, *specs: "Spec") -> tuple[str, ...]:
        """The formats to save tables in beside CSV: the call's and the specs'."""
        declared = (kind for spec in specs for kind in spec.tables.formats)
        return tuple(dict.fromkeys((*self.table_formats, *declared)))

    def wants_word(self, *specs: "Spec") -> bool:
        """Whether the call or a spec asks for the report as a Word file too."""
        return self.word or any(spec.report.word for spec in specs)
