"""What ten times the rows or groups costs bglm, in time and memory for each effective draw; what ten times
the missing values or categories costs in set-up and in each gradient; and what a spare core saves.

usage: scaling.py [SERIES...]   # only these of the series of set-up and gradients
"""

import os
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit, softmax
from threadpoolctl import threadpool_limits

from benchmarks.cases import Case
from benchmarks.fits import BGLM, BGLM_DONE, fresh_folder, measure_fit, prime, write_spec
from benchmarks.places import WORK
from benchmarks.timing import FINISHED, timed
from benchmarks.tools import plain_environment
from bglm_cli.engine.sampling import sample
from bglm_cli.engine.settings import Resources, Settings
from bglm_cli.engine.stan_files import stan_json
from bglm_cli.model.build import load_model
from bglm_cli.program.modes import make_program
from bglm_cli.program.program import Program
from bglm_cli.spec.load import spec_from_mapping

_CAP = 600
_PREDICTORS = "y ~ " + " + ".join(f"x{index}" for index in range(10))
Draw = Callable[[np.random.Generator, np.ndarray], np.ndarray]

_RESPONSES: dict[str, Draw] = {
    "gaussian": lambda random, linear: random.normal(linear),
    "bernoulli": lambda random, linear: random.binomial(1, expit(linear)),
    "poisson": lambda random, linear: random.poisson(np.exp(linear)),
}
# The family, the smaller number of rows, and the rows of each group if there are groups.
_SERIES = (("gaussian", 100_000, 0), ("bernoulli", 10_000, 0), ("gaussian", 20_000, 8), ("poisson", 2_000, 8))


def _case(family: str, rows: int, per_group: int) -> Case:
    random, name = np.random.default_rng(1), f"scaling-{family}-{rows}-{per_group}"
    frame = pd.DataFrame(random.normal(size=(rows, 10))).add_prefix("x")
    linear = frame.to_numpy() @ np.linspace(-0.3, 0.3, 10)
    if per_group:
        frame["g"] = np.arange(rows) // per_group
        linear += random.normal(0, 0.7, rows // per_group)[frame["g"]]
    (WORK / "data").mkdir(parents=True, exist_ok=True)
    frame.assign(y=_RESPONSES[family](random, linear)).round(4).to_csv(
        WORK / "data" / f"{name}.csv", index=False
    )
    return Case(name, name, name, (_PREDICTORS + " + (1 | g)" * bool(per_group),), family)


def _one_chain(case: Case, cores: int) -> float:
    folder = fresh_folder(case.name, f"{cores}-cores")
    spec = write_spec(case, folder, sampler={"chains": 1})
    command: list[str | Path] = [BGLM, "fit", spec, "--no-plots", "--cores", str(cores)]
    timing = timed(command, plain_environment(), folder / "fit.log", _CAP, BGLM_DONE)
    return timing.seconds if timing.outcome == FINISHED else np.nan


def _measure(family: str, rows: int, per_group: int) -> tuple[float, float, float]:
    prime("bglm", case := _case(family, rows, per_group), _CAP)
    record = measure_fit("bglm", case, _CAP, repeats=1, cold=False)
    return record["warm"]["seconds"], record["warm"]["megabytes"], record["ess"]


def _incomplete(count: int) -> pd.DataFrame:
    """`count` missing values in each of a and b, a fifth of the rows."""
    random, rows = np.random.default_rng(1), 5 * count
    a = random.normal(0.5 * (x := random.normal(size=rows)))
    b = random.normal(0.5 * a)
    frame = pd.DataFrame({"x": x, "y": random.normal(a - b), "yes": random.binomial(1, expit(a - b))})
    return frame.assign(
        **{k: np.where(random.permutation(rows) < count, np.nan, v) for k, v in (("a", a), ("b", b))}
    )


def _categories(count: int, rows: int = 4000) -> pd.DataFrame:
    random = np.random.default_rng(1)
    x, level = random.normal(size=rows), np.arange(rows) % count
    log_odds, latent = 0.5 * x[:, None] * random.normal(size=count), x + random.logistic(size=rows)
    return pd.DataFrame(
        {
            "x": x,
            "step": level,
            "level": [f"l{each}" for each in level],
            "choice": [f"c{each}" for each in (log_odds + random.gumbel(size=log_odds.shape)).argmax(axis=1)],
            "rating": 1 + latent.argsort().argsort() * count // rows,
            "y": latent + 3 * level / count,
            "yes": random.binomial(1, expit(x + random.normal(0, 0.5, count)[level])),
        }
    )


def _columns(count: int, are_shares: bool, rows: int = 1000) -> pd.DataFrame:
    random = np.random.default_rng(1)
    chances = softmax(0.5 * (x := random.normal(size=(rows, 1))) * random.normal(size=count), axis=1)
    table = random.gamma(3 * count * chances) if are_shares else random.multinomial(50, chances)
    return (
        pd.DataFrame(table / table.sum(axis=1, keepdims=True) if are_shares else table)
        .add_prefix("c")
        .assign(x=x, n=50)
    )


_IMPUTED = ("b | mi() ~ mi(a)", "a | mi() ~ x")
_COUNTS, _SHARES = partial(_columns, are_shares=False), partial(_columns, are_shares=True)
# What grows, its smaller number, the table, the first family, and the formulas.
_WIDE: dict[str, tuple[str, int, Callable[[int], pd.DataFrame], str, tuple[str, ...]]] = {
    "missing": ("missing values and rows", 300, _incomplete, "gaussian", ("y ~ mi(a) + mi(b)", *_IMPUTED)),
    "binary": ("missing values and rows", 300, _incomplete, "bernoulli", ("yes ~ mi(a) + mi(b)", *_IMPUTED)),
    "categorical": ("categories", 20, _categories, "categorical", ("choice ~ x",)),
    "multinomial": ("categories", 20, _COUNTS, "multinomial", ("{all} | trials(n) ~ x",)),
    "dirichlet": ("categories", 20, _SHARES, "dirichlet", ("{all} ~ x",)),
    "cumulative": ("categories", 20, _categories, "cumulative", ("rating ~ x",)),
    "sratio": ("categories", 20, _categories, "sratio", ("rating ~ x",)),
    "acat": ("categories", 20, _categories, "acat", ("rating ~ x",)),
    "monotonic": ("levels of mo()", 20, _categories, "gaussian", ("y ~ mo(step)",)),
    "factor": ("levels of a factor", 20, _categories, "bernoulli", ("yes ~ level + x",)),
}


def _set_up(name: str, count: int) -> tuple[float, Program]:
    """The CPU seconds from a spec to Stan's text and data."""
    _, _, table, family, formulas = _WIDE[name]
    folder, columns = fresh_folder(f"scaling-{name}", str(count)), ", ".join(f"c{k}" for k in range(count))
    table(count).to_csv(folder / "table.csv", index=False)
    keys = {"formula": [each.format(all=f"cbind({columns})") for each in formulas], "rescor": False}
    spec = spec_from_mapping(
        {"data": "table.csv", "family": [family, *["gaussian"] * len(formulas[1:])], **keys}, folder
    )
    with threadpool_limits(1):
        before = time.process_time()
        program = make_program(load_model(spec))
        stan_json(program.data)
        return time.process_time() - before, program


def _gradient(program: Program) -> float:
    """Its CPU microseconds, from the difference between a long and a short run of whole trajectories."""

    def run(depth: int) -> np.ndarray:
        settings = Settings(
            chains=1, draws=4, warmup=0, max_treedepth=depth, step_size=1e-7, adapt_metric=False
        )
        before = sum(os.times()[2:4])
        chains = sample(
            program.code, program.data, np.zeros((1, program.geometry.size)), settings, Resources(1)
        )
        return np.array([sum(os.times()[2:4]) - before, chains.leapfrogs.sum()])

    run(1)  # which may compile
    short, depth = run(1), 6
    while (extra := run(depth) - short)[0] < 0.4 and depth < 16:
        depth += 2
    return float(1e6 * extra[0] / extra[1])


def _wide_series(names: list[str]) -> None:
    print("| family | what grows | from | set-up, CPU seconds | growth | gradient, microseconds | growth |")
    print("|---" * 7 + "|")
    for name in names:
        about, count, _, family, _ = _WIDE[name]
        _set_up(name, count)  # imports
        (small, one), (large, other) = (_set_up(name, size) for size in (count, 10 * count))
        quick, slow = _gradient(one), _gradient(other)
        cells = [family, about, f"{count:,} to {10 * count:,}", f"{small:.2f} to {large:.2f}"]
        cells += [f"x {large / small:.1f}", f"{quick:,.0f} to {slow:,.0f}", f"x {slow / quick:.1f}"]
        print("|", " | ".join(cells), "|", flush=True)


def main() -> None:
    _wide_series(sys.argv[1:] or list(_WIDE))
    if sys.argv[1:]:
        return
    print()
    print("| family | rows | groups | seconds | MB | ESS | time for each draw | memory for each draw |")
    print("|---" * 8 + "|")
    for family, rows, per_group in _SERIES:
        small, large = (_measure(family, size, per_group) for size in (rows, 10 * rows))
        groups = f"{rows // per_group:,} to {10 * rows // per_group:,}" if per_group else ""
        shown = [
            f"{a:,.{digits}f} to {b:,.{digits}f}"
            for a, b, digits in zip(small, large, (1, 0, 0), strict=True)
        ]
        growth = [f"x {large[k] / large[2] / (small[k] / small[2]):.1f}" for k in (0, 1)]
        print(
            "|", " | ".join([family, f"{rows:,} to {10 * rows:,}", groups, *shown, *growth]), "|", flush=True
        )
    case = _case("bernoulli", 100_000, 0)
    one, two = (_one_chain(case, cores) for cores in (1, 2))
    print(f"\nOne chain on 100,000 bernoulli rows: {one:.1f} s on one core and {two:.1f} s on two.")


if __name__ == "__main__":
    main()
