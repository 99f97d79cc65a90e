"""Time one tool's fit of one case, from CSV to summary, and read what it found."""

import json
import shutil
import sys
from collections.abc import Callable
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from statistics import median
from typing import Any

import pandas as pd
import yaml

from benchmarks.cases import Case
from benchmarks.datasets import table_path, with_paths
from benchmarks.places import SCRIPTS, WORK
from benchmarks.timing import FINISHED, Timing, timed, typical
from benchmarks.tools import CORES, bambi_python, brms_environment, debian_rscript, plain_environment
from bglm_cli.engine.folders import cache_folder
from bglm_cli.posterior.convergence import ess_bulk, rhat

BAYESIAN, LIKELIHOOD = ("brms", "rstanarm", "bambi"), ("lme4", "glmmtmb")
TOOLS = ("bglm", *BAYESIAN, *LIKELIHOOD)
BGLM = Path(sys.executable).with_name("bglm")
BGLM_DONE = (0, 3)  # 3: it has results, and a check failed, which the table shows
DRAWS = 1000

_PRIMING_DRAWS = 10
_PRIMING_SECONDS = 45  # time to compile; on large data, even ten draws take far longer
_REPEATED_UNDER_SECONDS = 20


def repeated(run: Callable[[int], Timing], repeats: int) -> Timing:
    """Quick runs are noisy, so they are repeated. `run` takes the seed."""
    timings = [run(1)]
    while len(timings) < repeats and timings[-1].outcome == FINISHED:
        if timings[0].seconds > _REPEATED_UNDER_SECONDS:
            break
        timings.append(run(len(timings) + 1))
    return typical(timings)


def fresh_folder(*names: str) -> Path:
    folder = WORK.joinpath("runs", *names)
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    return folder


def prime(tool: str, case: Case, cap: float) -> None:
    """Fill the tool's caches: executables, bytecode and the page cache."""
    folder = fresh_folder(case.name, f"{tool}-priming")
    if tool == "bglm":
        _fit_bglm(case, folder, 1, cap, plain_environment())
    else:
        fit_peer(tool, case, folder, _PRIMING_SECONDS, draws=_PRIMING_DRAWS)


def measure_fit(tool: str, case: Case, cap: float, repeats: int, cold: bool) -> dict[str, Any]:
    """The record of a tool that has been primed on this case."""
    folder = fresh_folder(case.name, tool)
    found: list[dict[str, Any]] = []

    def run(seed: int) -> Timing:
        if tool == "bglm":
            timing = _fit_bglm(case, folder, seed, cap, plain_environment())
        else:
            timing = fit_peer(tool, case, folder, cap, seed=seed)
        if timing.outcome == FINISHED and tool not in LIKELIHOOD:
            found.append(_read_bglm(folder) if tool == "bglm" else _read_peer(folder))
        return timing

    warm = repeated(run, repeats)
    result: dict[str, Any] = {"warm": asdict(warm)}
    if warm.outcome == FINISHED:
        result |= _pooled(found) if found else json.loads((folder / "run.json").read_text())
        if cold and tool in ("bglm", "brms"):
            result["cold"] = asdict(_fit_cold(tool, case, cap))
    return result


def write_spec(case: Case, folder: Path, **more: Any) -> Path:
    formulas = list(map(with_paths, case.formulas))
    spec = {"data": str(table_path(case.data)), "formula": formulas, "family": case.family, **case.spec}
    path = folder / "model.yaml"
    path.write_text(yaml.safe_dump(spec | more))
    return path


def fit_peer(tool: str, case: Case, folder: Path, cap: float, **changes: Any) -> Timing:
    job = {
        "data": str(table_path(case.data)),
        "formulas": list(map(with_paths, case.formulas_of(tool))),
        "more": with_paths(case.for_brms),
        "family": case.family,
        "tool": tool,
        "cores": CORES,
        "draws": DRAWS,
        "seed": 1,
        "cache": str(WORK / "brms-programs"),
    } | changes
    Path(job["cache"]).mkdir(exist_ok=True)
    (folder / "job.json").write_text(json.dumps(job))
    if tool == "brms":
        command, environment = ["Rscript", SCRIPTS / "fit_brms.R"], brms_environment()
    elif tool == "rstanarm":
        command, environment = [debian_rscript("rstanarm"), SCRIPTS / "fit_rstanarm.R"], plain_environment()
    elif tool in LIKELIHOOD:
        command = [debian_rscript("lme4", "glmmTMB"), SCRIPTS / "fit_likelihood.R"]
        environment = plain_environment()
    else:
        command, environment = [bambi_python(), SCRIPTS / "fit_bambi.py"], plain_environment()
    return timed([*command, "job.json"], environment, folder / "fit.log", cap)


def _fit_bglm(case: Case, folder: Path, seed: int, cap: float, environment: dict[str, str]) -> Timing:
    options = ["--force", "--no-plots", "--json", "--seed", str(seed), "--cores", str(CORES)]
    shutil.rmtree(folder / "results", ignore_errors=True)
    return timed(
        [BGLM, "fit", write_spec(case, folder), *options], environment, folder / "fit.log", cap, BGLM_DONE
    )


def _fit_cold(tool: str, case: Case, cap: float) -> Timing:
    """With the toolchain and its precompiled header, and no executable."""
    folder = fresh_folder(case.name, f"{tool}-cold")
    cache = folder / "cache"
    if tool == "brms":
        return fit_peer(tool, case, folder, cap, cache=str(cache))
    cache.mkdir()
    for kept in (*cache_folder().glob("cmdstan-*"), cache_folder() / "parts"):
        (cache / kept.name).symlink_to(kept)
    return _fit_bglm(case, folder, 1, cap, plain_environment() | {"BGLM_CACHE": str(cache)})


def _read_bglm(folder: Path) -> dict[str, Any]:
    printed = json.loads((folder / "fit.out").read_text())
    rows = [
        row for row in printed["parameters"] if row["ess_bulk"] and not row["name"].startswith("Intercept")
    ]
    fields = ("mean", "sd", "ess_bulk", "rhat")
    return {
        "version": version("bglm"),
        "divergences": printed["diagnostics"]["divergences"],
        "parameters": {row["name"]: {field: row[field] for field in fields} for row in rows},
    }


def _read_peer(folder: Path) -> dict[str, Any]:
    """The peers' draws go through the same estimators as bglm's."""
    table = pd.read_csv(folder / "draws.csv")
    table = table.loc[:, table.std() > 0]  # under se(), brms lists a sigma that is fixed at 0
    draws = table.to_numpy().T.reshape(table.shape[1], 4, -1)
    columns = {"mean": table.mean(), "sd": table.std(), "ess_bulk": ess_bulk(draws), "rhat": rhat(draws)}
    return json.loads((folder / "run.json").read_text()) | {
        "parameters": pd.DataFrame(columns).to_dict("index")
    }


def _pooled(found: list[dict[str, Any]]) -> dict[str, Any]:
    """The median run's smallest ESS, the worst run's diagnostics, and the best-mixed run's posterior."""
    rhats = [max(row["rhat"] for row in run["parameters"].values()) for run in found]
    return found[rhats.index(min(rhats))] | {
        "ess": median(min(row["ess_bulk"] for row in run["parameters"].values()) for run in found),
        "rhat": max(rhats),
        "divergences": max(run["divergences"] for run in found),
    }
