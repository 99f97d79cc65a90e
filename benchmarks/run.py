"""Run the benchmark, keep each result as it comes, and write the tables."""

import json
import os
import platform
import re
import sys
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import click
import psutil

from benchmarks.analyses import measure_analyses
from benchmarks.cases import CASES, SETS, Case
from benchmarks.datasets import is_simulated, table_path
from benchmarks.fits import TOOLS, measure_fit, prime
from benchmarks.places import PAGE, RESULTS, WORK
from benchmarks.ratios import OUTRUN, agreement, is_sound
from benchmarks.tables import Results, render, render_details
from benchmarks.timing import FAILED, FINISHED, OUT_OF_MEMORY
from benchmarks.tools import CORES
from bglm_cli.engine.build import set_up

_START, _END = "<!-- results: written by make bench -->", "<!-- end of results -->"
_LEAST_CAP = 10.0


@click.command()
@click.argument("cases", nargs=-1, type=click.Choice([*SETS, *CASES]), metavar="[CASE or SET]...")
@click.option("--tool", "tools", multiple=True, type=click.Choice(TOOLS), help="Run only this tool.")
@click.option("--cap", default=600.0, show_default=True, help="Seconds after which a run is stopped.")
@click.option("--repeats", default=3, show_default=True, help="Runs of whatever takes under 20 s.")
@click.option("--cold/--no-cold", default=True, help="Time bglm and brms with compiling too.")
@click.option("--analyses/--no-analyses", default=True, help="Time the commands that follow a fit.")
@click.option("--publish", is_flag=True, help="Write docs/benchmarks.md even if some cases are missing.")
@click.option("--tables-only", is_flag=True, help="Run nothing: use the saved results.")
def main(
    cases: tuple[str, ...], tools: tuple[str, ...], publish: bool, tables_only: bool, **how: Any
) -> None:
    """Time bglm beside its peers on these cases or sets of cases, or on all."""
    if not tables_only:
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:CORES])
        set_up()
        for case in (case for name in cases or CASES for case in SETS.get(name) or [CASES[name]]):
            cap = how["cap"]
            for tool in tools or TOOLS:
                if tool in case.tools:
                    prime(tool, case, cap)
                    warm = _measure(tool, case, **how | {"cap": cap})["warm"]
                    if tool == "brms" and warm["outcome"] == FINISHED:
                        cap = min(cap, max(_LEAST_CAP, OUTRUN * warm["seconds"]))
    results = _saved()
    if not results:
        sys.exit("There is no result of bglm's to compare with.")
    tables = render(results)
    click.echo(f"{tables}\n\n{render_details(results)}")
    if publish or len(results) == len(CASES):
        before, _, rest = PAGE.read_text().partition(_START)
        PAGE.write_text(f"{before}{_START}\n\n{tables}\n\n{_END}{rest.partition(_END)[2]}")
    if faults := _faults(results):
        sys.exit("\n".join(faults))


def _measure(tool: str, case: Case, cap: float, repeats: int, cold: bool, analyses: bool) -> dict[str, Any]:
    click.echo(f"{case.name}, {tool}: ", nl=False, err=True)
    record = measure_fit(tool, case, cap, repeats, cold)
    click.echo(f"{record['warm']['outcome']}, {record['warm']['seconds']:.1f} s", err=True)
    if analyses and case.focus and (tool == "bglm" or (tool == "brms" and case.peers_analyse)):
        record["analyses"] = measure_analyses(tool, case, cap, repeats)
    record |= {
        "rows": table_path(case.data).read_bytes().count(b"\n") - 1,
        "simulated": is_simulated(case.data),
        "machine": _machine(),
        "when": f"{datetime.now(UTC):%Y-%m-%d %H:%M}",
    }
    (RESULTS / case.name).mkdir(parents=True, exist_ok=True)
    (RESULTS / case.name / f"{tool}.json").write_text(json.dumps(record, indent=1))
    return record


def _machine() -> str:
    named = re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
    cores, memory = len(os.sched_getaffinity(0)), psutil.virtual_memory().total / 2**30
    return f"{cores} cores of {named[1] if named else platform.machine()} with {memory:.0f} GiB"


def _saved() -> Results:
    """A peer's record counts only beside one of bglm's from the same machine and the same data."""
    results = {}
    for name in CASES:
        tools = {path.stem: json.loads(path.read_text()) for path in (RESULTS / name).glob("*.json")}
        if ours := tools.get("bglm"):
            results[name] = {
                tool: record
                for tool, record in tools.items()
                if all(record[key] == ours[key] for key in ("machine", "simulated"))
            }
    return results


def _faults(results: Results) -> list[str]:
    faults = []
    for name, tools in results.items():
        for tool, record in tools.items():
            timings = [record["warm"], record.get("cold", {}), *record.get("analyses", {}).values()]
            fatal = (FAILED, OUT_OF_MEMORY) if tool == "bglm" else (FAILED,)
            if record.get("analyses") == {} or any(timing.get("outcome") in fatal for timing in timings):
                faults.append(f"{tool} failed on {name}: see the logs in {WORK / 'runs' / name}")
        ours, brms = tools["bglm"], tools.get("brms", {})
        if "parameters" in ours and is_sound(brms) and not agreement(ours, brms).holds:
            faults.append(f"bglm and brms disagree on {name}")
    return faults


if __name__ == "__main__":
    main()
