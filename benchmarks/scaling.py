"""What ten times the rows or groups costs bglm, in time and memory for each effective draw; and what
a spare core saves."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

from benchmarks.cases import Case
from benchmarks.fits import BGLM, BGLM_DONE, fresh_folder, measure_fit, write_spec
from benchmarks.places import WORK
from benchmarks.timing import FINISHED, timed
from benchmarks.tools import plain_environment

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
    record = measure_fit("bglm", _case(family, rows, per_group), _CAP, repeats=1, cold=False)
    return record["warm"]["seconds"], record["warm"]["megabytes"], record["ess"]


def main() -> None:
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
