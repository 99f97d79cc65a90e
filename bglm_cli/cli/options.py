"""The arguments and flags that commands share."""

import csv
import json
import re
from collections.abc import Callable
from dataclasses import fields
from functools import wraps
from pathlib import Path
from typing import Any

import click

from bglm_cli.cli.console import print_result, say
from bglm_cli.cli.startup import load_libraries
from bglm_cli.engine.stages import progress
from bglm_cli.workflow.options import Cluster, Options, ShardEnded

Callback = Callable[..., Any]
PATH = click.Path(path_type=Path, readable=False)  # bglm's own messages are better than click's
POSITIVE = click.IntRange(1, 10**9)

spec_argument = click.argument("spec", type=PATH)
specs_argument = click.argument("specs", metavar="SPEC...", type=PATH, nargs=-1, required=True)
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object instead of tables.")
word_option = click.option("--word", is_flag=True, help="Also write the report as report.docx.")
cores_option = click.option(
    "--cores",
    type=POSITIVE,
    metavar="N",
    envvar="BGLM_CORES",
    help="Cores (BGLM_CORES, or the allocation).",
)
set_option = click.option(
    "--set", "overrides", metavar="KEY=VALUE", multiple=True, help="Override a key of the spec. May repeat."
)


def _minutes(_context: click.Context, _option: click.Parameter, text: str | None) -> int | None:
    if text is None:
        return None
    found = re.fullmatch(r"(?:(\d{1,3})-)?(\d{1,4}):(\d{1,4}):(\d{1,4})|(\d{1,7})", text)
    days, hours, minutes, seconds, bare = (int(part or 0) for part in found.groups()) if found else [0] * 5
    if total := bare + 1440 * days + 60 * hours + minutes + -(-seconds // 60):
        return total
    raise click.BadParameter(f"'{text}' is not a time. Write minutes, HH:MM:SS or D-HH:MM:SS.")


def _slurm_word(_context: click.Context, _option: click.Parameter, text: str | None) -> str | None:
    if text is not None and not re.fullmatch(r"[\w.,@+-]+", text):
        raise click.BadParameter(f"{text!r} may hold only letters, digits and . , @ + - _")
    return text


def _shard(_context: click.Context, _option: click.Parameter, text: str | None) -> tuple[int, int] | None:
    if text is None:
        return None
    found = re.fullmatch(r"(\d{1,9})/(\d{1,9})", text)
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise click.BadParameter(f"'{text}' is not I/N with I from 1 to N, such as 2/8.")
    return int(found[1]), int(found[2])


def shard_option(parts: str) -> Callable[[Callback], Callback]:
    """The flag --shard, for a command whose work divides into these parts."""
    return click.option(
        "--shard", metavar="I/N", callback=_shard, help=f"Do only part I of N of the {parts}."
    )


def _each(_context: click.Context, _option: click.Parameter, texts: tuple[str, ...]) -> dict[str, list[str]]:
    each: dict[str, list[str]] = {}
    for text in texts:
        name, _, listed = text.partition("=")
        values = [value.strip() for value in next(csv.reader([listed], skipinitialspace=True), [])]
        if not (name.isidentifier() and name.isascii() and values and all(values)):
            raise click.BadParameter(f"'{text}' is not NAME=A,B,..., such as outcome=height,weight.")
        if name in each or len(set(values)) < len(values):
            raise click.BadParameter(f"'{text}' repeats a name or a value.")
        each[name] = values
    return each


def each_option(action: str) -> Callable[[Callback], Callback]:
    """The flag --each, for a command that does this with each value."""
    return click.option(
        "--each", metavar="NAME=A,B", multiple=True, callback=_each,
        help=f"{action} for each value of $NAME in the spec. May repeat.",
    )  # fmt: skip


_FIT_OPTIONS = (
    click.option("--out", type=PATH, metavar="DIR", help="Results go to DIR/NAME/ (results)."),
    click.option("--name", metavar="NAME", help="The model's folder (the spec's name)."),
    click.option(
        "--algorithm",
        type=click.Choice(["nuts", "laplace", "pathfinder"]),
        help="NUTS, or a quick approximation (nuts).",
    ),
    click.option("--draws", type=POSITIVE, metavar="N", help="Draws per chain."),
    click.option("--chains", type=POSITIVE, metavar="N", help="The number of chains."),
    click.option(
        "--seed", type=click.IntRange(0, 2**64 - 1), metavar="N", help="The seed of every random stage."
    ),
    cores_option,
    set_option,
    click.option("--prior", is_flag=True, help="Work on draws from the prior, kept in DIR/NAME/prior/."),
    click.option("--no-plots", "plots", flag_value=False, default=True, help="Draw no plots."),
    click.option(
        "--plot-format",
        "plot_formats",
        type=click.Choice(["png", "svg", "pdf"]),
        multiple=True,
        default=["png"],
        help="The plots' format (png). May repeat.",
    ),
    click.option(
        "--table-format",
        "table_formats",
        type=click.Choice(["word", "latex", "markdown"]),
        multiple=True,
        help="Also save the tables for a paper, in tables/. May repeat.",
    ),
    click.option("--force", is_flag=True, help="Sample again whatever is saved. The fit before is kept."),
    click.option("--no-fit", is_flag=True, help="Exit 2 rather than fit the model."),
    json_option,
    click.option(
        "--executor", type=click.Choice(["local", "slurm"]), default="local", help="Where to sample (local)."
    ),
    click.option(
        "--time", "minutes", metavar="TIME", callback=_minutes, help="Slurm: each job's limit (60 min)."
    ),
    click.option(
        "--memory", metavar="SIZE", callback=_slurm_word, help="Slurm: each job's memory, as in 8G."
    ),
    click.option("--partition", metavar="NAME", callback=_slurm_word, help="Slurm: the partition."),
    click.option("--account", metavar="NAME", callback=_slurm_word, help="Slurm: the account to charge."),
)


def fit_options(function: Callback) -> Callback:
    """Add the flags of a command that needs a fit. The function gets them as `options` and `as_json`."""

    @wraps(function)
    def gather(**flags: Any) -> Any:
        asked = {f.name: value for f in fields(Cluster) if (value := flags.pop(f.name)) is not None}
        cluster = Cluster(**asked) if flags.pop("executor") == "slurm" else None
        if asked and cluster is None:
            raise click.UsageError("--time, --memory, --partition and --account need --executor slurm.")
        if flags["force"] and flags["no_fit"]:
            raise click.UsageError("--force and --no-fit contradict each other.")
        shared = {f.name: flags.pop(f.name) for f in fields(Options) if f.name in flags}
        options = Options(**shared, cluster=cluster, say=say, progress=progress)
        load_libraries()
        try:
            return function(options=options, **flags)
        except ShardEnded:
            say("This shard is done. When all are, repeat the command without --shard to get the results.")
            if flags.get("as_json"):
                print_result(json.dumps({"shard": options.shard}))

    for option in reversed(_FIT_OPTIONS):
        gather = option(gather)
    return gather
