from functools import partial
from pathlib import Path
from typing import Any

import click

from bglm_cli.cli.options import PATH, POSITIVE, fit_options, spec_argument
from bglm_cli.workflow.options import Options


@click.command()
@spec_argument
@click.option("--new-data", type=PATH, metavar="FILE", help="Predict this table's rows, not the fitted ones.")
@click.option(
    "--type", type=click.Choice(["expected", "linear", "new"]), default="expected",
    help="The mean, the linear predictor, or new observations (expected).",
)  # fmt: skip
@click.option(
    "--groups", type=click.Choice(["given", "typical", "population", "new"]), default="given",
    help="Each row's own group effects, none, their average, or fresh ones (given).",
)  # fmt: skip
@click.option(
    "--new-levels", type=click.Choice(["draw", "typical", "refuse"]), default="draw",
    help="What a group that was not fitted gets (draw).",
)  # fmt: skip
@click.option("--dpar", metavar="NAME", help="Predict a family or non-linear parameter, such as sigma.")
@click.option("--response", metavar="NAME", help="Predict one of several responses.")
@click.option("--ndraws", type=POSITIVE, metavar="N", help="Use this many of the draws (all).")
@click.option("--keep-draws", is_flag=True, help="Also write every draw, to predict_draws.csv.")
@fit_options
def command(spec: Path, options: Options, as_json: bool, **flags: Any) -> None:
    """Predict the fitted rows or new ones.

    The summaries go to predict.csv, beside the input's own columns.
    """
    from bglm_cli.analysis.predict.request import Request
    from bglm_cli.cli.steps import run_step
    from bglm_cli.workflow.predict import step

    run_step("predict", spec, options, as_json, partial(step, request=Request(**flags)))
