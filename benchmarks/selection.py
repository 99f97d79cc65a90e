"""Time `bglm select` beside projpred's cv_varsel(), with the same search, folds and projected draws.

Run `python -m benchmarks.selection`. It exits 1 if the target is missed. Each side's reference model is
fitted first, untimed. The refits of the folds are timed.
"""

import json
import os
import sys
from pathlib import Path

import click
import numpy as np
import pandas as pd
from scipy.special import expit

from benchmarks.cases import Case
from benchmarks.fits import BGLM, BGLM_DONE, fresh_folder, repeated, write_spec
from benchmarks.places import SCRIPTS, WORK
from benchmarks.timing import FINISHED, Timing, timed
from benchmarks.tools import CORES, debian_rscript, plain_environment

MOST_SHARE = 0.5
_CAP, _ROWS, _FOLDS, _MAX_SIZE = 1800, 500, 5, 5
_NAMES = [f"x{index}" for index in range(1, 21)]
_TRUE = {"x3": 1.5, "x10": -1.0, "x17": 0.7}

CASE = Case("selection", "", "selection", ("y ~ " + " + ".join(_NAMES),), "bernoulli")


def write_table() -> Path:
    """Twenty predictors with correlation 0.5^|i - j|, of which three matter."""
    random, path = np.random.default_rng(1), WORK / "data" / f"{CASE.data}.csv"
    lags = np.abs(np.subtract.outer(np.arange(len(_NAMES)), np.arange(len(_NAMES))))
    x = random.multivariate_normal(np.zeros(len(_NAMES)), 0.5**lags, _ROWS, method="cholesky")
    table = pd.DataFrame(x.round(4), columns=_NAMES)
    path.parent.mkdir(parents=True, exist_ok=True)
    table["y"] = random.binomial(1, expit(sum(slope * table[name] for name, slope in _TRUE.items())))
    table.to_csv(path, index=False)
    return path


def _run(command: list[str | Path], log: Path, good: tuple[int, ...] = (0,)) -> Timing:
    timing = timed(command, plain_environment(), log, _CAP, good)
    if timing.outcome != FINISHED:
        sys.exit(f"A run ended as '{timing.outcome}': see {log}")
    return timing


def _in_bglm(seed: int) -> Timing:
    """In a fresh folder, so that no fold is already saved."""
    folder = fresh_folder(CASE.name, "bglm")
    spec = write_spec(CASE, folder, priors={"b": "normal(0, 1)"}, sampler={"seed": seed})
    flags: list[str | Path] = [spec, "--no-plots", "--cores", str(CORES)]
    _run([BGLM, "fit", *flags], folder / "fit.log", BGLM_DONE)
    search = ["--no-fit", "--folds", str(_FOLDS), "--max-size", str(_MAX_SIZE)]
    return _run([BGLM, "select", *flags, *search], folder / "select.log", BGLM_DONE)


def _in_projpred(table: Path) -> Timing:
    folder = fresh_folder(CASE.name, "projpred")
    script: list[str | Path] = [
        debian_rscript("rstanarm", "projpred"),
        SCRIPTS / "select_projpred.R",
        str(CORES),
    ]
    _run([*script, "fit", table, CASE.formulas[0]], folder / "fit.log")
    return _run([*script, "select", str(_FOLDS), str(_MAX_SIZE)], folder / "select.log")


def _told(tool: str, timing: Timing) -> list[str]:
    """Print the outcome, and return the first terms of the path."""
    (path,) = (WORK / "runs" / CASE.name / tool).rglob("select.json")
    found = json.loads(path.read_text())
    terms = [row["term"] for row in found["path"] if row["term"]]
    click.echo(
        f"{tool}: {timing.seconds:.1f} s, {timing.megabytes:,.0f} MB, path {' '.join(terms)}, "
        f"suggested size {found['suggested_size']}"
    )
    return terms[: len(_TRUE)]


@click.command()
@click.option("--repeats", default=3, show_default=True, help="Runs of bglm.")
@click.option("--projpred/--no-projpred", default=True, help="Run projpred too.")
def main(repeats: int, projpred: bool) -> None:
    """Time a cross-validated forward search over a logistic regression's 20 terms, as a whole process."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:CORES])
    table = write_table()
    ours = repeated(_in_bglm, repeats)
    path = _told("bglm", ours)
    if projpred:
        theirs = _in_projpred(table)
        missed = ["agreement"] * (_told("projpred", theirs) != path)
        click.echo(f"bglm took {ours.seconds / theirs.seconds:.0%} of projpred's time.")
        if missed := missed + ["time"] * (ours.seconds > MOST_SHARE * theirs.seconds):
            sys.exit(f"Missed: {', '.join(missed)}")


if __name__ == "__main__":
    main()
