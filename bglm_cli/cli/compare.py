from pathlib import Path
from typing import Any

import click

from bglm_cli.cli.options import fit_options, specs_argument
from bglm_cli.workflow.options import Options


@click.command()
@specs_argument
@click.option(
    "--method",
    "methods",
    type=click.Choice(["loo", "waic", "kfold", "bridge"]),
    multiple=True,
    help="How to compare (loo). May repeat.",
)
@click.option("--reloo", is_flag=True, help="loo: refit without each row whose Pareto k is too high.")
@click.option("--folds", type=click.IntRange(min=2), metavar="K", help="kfold: the number of folds (10).")
@click.option("--group", metavar="COLUMN", help="kfold: leave out this column's groups whole.")
@click.option("--common-rows", is_flag=True, help="Refit on the rows that all the models share.")
@fit_options
def command(specs: tuple[Path, ...], options: Options, as_json: bool, **asked: Any) -> None:
    """Compare models by cross-validation or by Bayes factors.

    Rows are in the order given, and Bayes factors are against the first model. One spec is allowed.
    """
    from bglm_cli.cli.steps import finish
    from bglm_cli.workflow.compare import Request, compare

    finish(compare(specs, options, Request(**asked)), as_json)
