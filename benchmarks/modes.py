"""Fit random multimodal problems, and hold each answer to quadrature. No wrong answer may exit 0.

An answer is wrong if the exact posterior probability below its median is not within 0.08 of a half, or that
beyond either end of its 95% interval is not within 0.03 of 0.025. `--search-only` samples nothing, and counts
the problems in which the search misses a mode that holds 1% of the mass.

usage: python -m benchmarks.modes [--problems N] [--first-seed N] [--search-only] [KIND...]
"""

import argparse
import json
import sys
import tempfile
from collections import Counter
from pathlib import Path

import yaml
from click.testing import CliRunner

from benchmarks.multimodal import KINDS, Problem, problem_of
from bglm_cli.cli.main import bglm
from bglm_cli.model.build import load_model
from bglm_cli.program.modes import find_modes
from bglm_cli.spec.load import spec_from_mapping

_TOLERANCES = {"ci_low": (0.025, 0.03), "median": (0.5, 0.08), "ci_high": (0.975, 0.03)}
_FAULTS = ("wrong, exit 0", "missed")


def fit_verdict(problem: Problem, folder: Path) -> str:
    """What `bglm fit` makes of the problem."""
    problem.table.to_csv(folder / "table.csv", index=False)
    (folder / "spec.yaml").write_text(yaml.safe_dump({"data": "table.csv", **problem.spec}))
    arguments = ["fit", str(folder / "spec.yaml"), "--out", str(folder / "out"), "--json", "--no-plots"]
    result = CliRunner().invoke(bglm, arguments, catch_exceptions=False)
    if result.exit_code not in (0, 3):
        return f"exit {result.exit_code}"
    rows = {row["name"]: row for row in json.loads(result.stdout)["parameters"]}
    is_right = all(
        abs(marginal.cdf(rows[name][key]) - probability) <= tolerance
        for name, marginal in problem.exact.items()
        for key, (probability, tolerance) in _TOLERANCES.items()
    )
    return f"{'right' if is_right else 'wrong'}, exit {result.exit_code}"


def search_verdict(problem: Problem, folder: Path) -> str:
    """Whether the search finds a mode in every separate stretch of the exact marginals that matters."""
    problem.table.to_csv(folder / "table.csv", index=False)
    model = load_model(spec_from_mapping({"data": "table.csv", **problem.spec}, folder))
    search, names = find_modes(model, "fast"), [parameter.name for parameter in model.parameters]
    is_complete = all(
        any(low <= mode.values[names.index(name)] <= high for mode in search.modes)
        for name, marginal in problem.exact.items()
        for low, high, mass in marginal.basins()
        if mass > 0.01
    )
    return ("found" if is_complete else "missed") + ("" if search.trusted else ", untrusted")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", metavar="KIND", help=", ".join(KINDS))
    parser.add_argument("--problems", type=int, default=50, help="of each kind")
    parser.add_argument("--first-seed", type=int, default=1000)
    parser.add_argument("--search-only", action="store_true")
    options = parser.parse_args()
    judge = search_verdict if options.search_only else fit_verdict
    counts = {kind: Counter[str]() for kind in options.kinds or KINDS}
    for seed in range(options.first_seed, options.first_seed + options.problems):
        for kind, count in counts.items():
            problem = problem_of(kind, seed)
            with tempfile.TemporaryDirectory() as folder:
                verdict = judge(problem, Path(folder))
            modes = max(sum(mass > 0.01 for *_, mass in each.basins()) for each in problem.exact.values())
            count.update([verdict, *["several modes"] * int(modes > 1)])
            print(f"{kind} {seed}: modes {modes}; {verdict}", file=sys.stderr, flush=True)
    for kind, count in counts.items():
        print(f"{kind}: {dict(count)}")
    return int(any(count[fault] for count in counts.values() for fault in _FAULTS))


if __name__ == "__main__":
    sys.exit(main())
