"""A fit as named arrays and a JSON record, which is how it is saved.

arrays:
  values, effects and each of the sampler's statistics: the fit's own draws, copy after copy;
  part0.z, part0.step_sizes, part0.inverse_metrics, part0.geometry.*: the first copy's run.
record:
  prior_only; sampler; parts, for each copy its run's `code`, `attempts`, and the attempt kept.

That is all of format 1. Format 2 adds `trusted` and `failures` to a part. If its search found several modes
it adds `modes`, a record for each run (the last `light` of them give no draws), and the arrays
part0.partition.* and part0.run_of_draw. A run's arrays, with draws of its own, are then under part0.mode0.

Format 3 adds arrays to a geometry, which change what its z means. Without them it means what it did before.
An approximate fit's part has no run, but the record `approximation` and the array part0.origins.
"""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np

from bglm_cli.arrays import Array
from bglm_cli.engine.settings import Settings
from bglm_cli.model.model import Model
from bglm_cli.posterior.approximation import Approximation
from bglm_cli.posterior.estimate import Estimate
from bglm_cli.posterior.fit import STATISTICS, Attempt, Draws, Fit, Part, Run, Transitions
from bglm_cli.posterior.partition import Partition
from bglm_cli.spec.schema import SamplerSpec

Arrays = Mapping[str, Array]
Record = Mapping[str, Any]
_ADAPTED = ("z", "step_sizes", "inverse_metrics")


def fit_arrays(fit: Fit) -> dict[str, Array]:
    """Every array of a fit, by name."""
    arrays = _draw_arrays(fit.sample)
    for copy, part in enumerate(fit.parts):
        if part.approximation:
            arrays[f"part{copy}.origins"] = part.approximation.origins
            continue
        if part.partition is None:
            arrays |= _prefixed(f"part{copy}.", _run_arrays(part.runs[0]))
            continue
        own = _prefixed("partition.", vars(part.partition)) | _prefixed("", {"run_of_draw": part.run_of_draw})
        for number, run in enumerate(part.runs + part.light):
            own |= _prefixed(
                f"mode{number}.", _run_arrays(run) | _draw_arrays(run.draws) | {"kept": run.kept}
            )
        arrays |= _prefixed(f"part{copy}.", own)
    return arrays


def fit_record(fit: Fit) -> dict[str, Any]:
    """All of a fit but its model and its arrays, as JSON."""
    parts = []
    for part in fit.parts:
        modes = [
            _run_record(run)
            | {"cells": run.cells, "log_mass": asdict(run.log_mass), "unweighed": run.unweighed}
            for run in part.runs + part.light
        ]
        own: dict[str, Any] = {"modes": modes, "light": len(part.light)}
        if found := part.approximation:
            own = {"approximation": {"code": found.code, "pareto_k": found.pareto_k}}
        elif part.partition is None:
            own = _run_record(part.runs[0])
        parts.append(own | {"trusted": part.trusted, "failures": part.failures})
    return {"prior_only": fit.stage == "prior", "sampler": fit.sampler.model_dump(), "parts": parts}


def open_fit(model: Model, arrays: Arrays, record: Record) -> Fit:
    """The fit that gave these arrays and this record, in any format."""
    sample, parts = _open_draws(arrays), []
    for copy, saved in enumerate(record["parts"]):
        own, partition = _under(f"part{copy}.", arrays), None
        if "approximation" in saved:
            found = Approximation(**saved["approximation"], origins=own["origins"])
            parts.append(Part((), saved["trusted"], failures=tuple(saved["failures"]), approximation=found))
            continue
        if "trusted" not in saved and saved["path"] == "plain":  # in format 1, it sampled z as `rough` does
            saved = saved | {"path": "rough"}
        if "modes" in saved:
            partition = Partition(**_under("partition.", own))
            by_mode = [(_under(f"mode{number}.", own), mode) for number, mode in enumerate(saved["modes"])]
            runs = tuple(_open_run(_open_draws(its), its, mode) for its, mode in by_mode)
        else:
            size = len(own["z"])
            runs = (_open_run(sample.take(slice(copy * size, (copy + 1) * size)), own, saved),)
        failures, heavy = tuple(saved.get("failures", ())), len(runs) - saved.get("light", 0)
        labels = own.get("run_of_draw")
        parts.append(Part(runs[:heavy], saved.get("trusted"), partition, labels, failures, runs[heavy:]))
    return Fit(model, SamplerSpec(**record["sampler"]), sample, tuple(parts))


def _prefixed(prefix: str, arrays: Mapping[str, Array | None]) -> dict[str, Array]:
    return {prefix + name: array for name, array in arrays.items() if array is not None}


def _under(prefix: str, arrays: Arrays) -> dict[str, Array]:
    return {name.removeprefix(prefix): np.asarray(a) for name, a in arrays.items() if name.startswith(prefix)}


def _draw_arrays(draws: Draws) -> dict[str, Array]:
    statistics = vars(draws.transitions) if draws.transitions else {}
    return {"values": draws.values, "effects": draws.effects, **statistics}


def _open_draws(arrays: Arrays) -> Draws:
    transitions = Transitions(*(arrays[name] for name in STATISTICS)) if "lp" in arrays else None
    return Draws(arrays["values"], arrays["effects"], transitions)


def _run_arrays(run: Run) -> dict[str, Array]:
    return {name: getattr(run, name) for name in _ADAPTED} | _prefixed("geometry.", run.geometry)


def _run_record(run: Run) -> dict[str, Any]:
    return asdict(run.attempt) | {"code": run.code, "attempts": [asdict(each) for each in run.attempts]}


def _open_run(draws: Draws, arrays: Arrays, record: Record) -> Run:
    z, step_sizes, inverse_metrics = (arrays[name] for name in _ADAPTED)
    return Run(
        *(draws, z, step_sizes, inverse_metrics),
        _under("geometry.", arrays),
        record["code"],
        _open_attempt(record),
        tuple(map(_open_attempt, record["attempts"])),
        tuple(record.get("cells", (0,))),
        arrays.get("kept"),
        Estimate(**record.get("log_mass", {"value": 0.0})),
        record.get("unweighed", ""),
    )


def _open_attempt(record: Record) -> Attempt:
    settings = Settings(**{**record["settings"], "stream": tuple(record["settings"]["stream"])})
    health = record["divergences"], record["rhat"], record["ess"]
    return Attempt(
        record["path"], settings, *health, tuple(record["problems"]), tuple(record.get("ebfmi", ()))
    )
