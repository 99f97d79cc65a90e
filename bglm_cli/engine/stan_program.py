"""Sample, approximate or evaluate any Stan program through cmdstanpy, with a cached executable."""

import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import orjson

from bglm_cli.arrays import Array
from bglm_cli.engine.build import executable, is_threaded
from bglm_cli.engine.chains import STATISTICS
from bglm_cli.engine.failures import run_failure
from bglm_cli.engine.folders import SCRATCH_REMEDY, disk_full, scratch_folder, writing_to
from bglm_cli.engine.notices import IterationCounter
from bglm_cli.engine.processes import ProcessGroup, process_group
from bglm_cli.engine.segments import DATA_FILE, Segment, sampler_environment, seed_bytes
from bglm_cli.engine.settings import Resources, Settings
from bglm_cli.engine.stan_files import stan_json

_WORKER = Path(__file__).with_name("cmdstanpy_worker.py")
_ITERATION = re.compile(rb"Chain \[(\d+)\] Iteration: +(\d+)")
_CMDSTANPY_MARKS = re.compile(r"^Chain \[\d+\] |^[\d:]+ - cmdstanpy - .*\n", re.MULTILINE)
_DIGITS = 17  # enough to bring back every double exactly
_REPORTS = 25  # of progress, in a chain
_ELBO_DRAWS = 25  # at each of Pathfinder's iterations
_MOST_ITERATIONS = 200  # of L-BFGS; a posterior that needs more is far from normal


@dataclass(frozen=True)
class StanDraws:
    """The output of NUTS. Every array starts with the axes chains x draws, except the adapted metric."""

    variables: dict[str, Array]  # parameters, transformed parameters and generated quantities, by name
    log_prob: Array  # Stan's lp__: with the Jacobian, and without the constants of `~` statements
    statistics: dict[str, Array]  # accept_stat, stepsize, treedepth, n_leapfrog, divergent and energy
    inverse_metrics: Array | None  # chains x unconstrained parameters; None for the unit metric


def sample_program(
    code: str,
    data: Mapping[str, Any],
    settings: Settings,
    inits: Sequence[Mapping[str, Any]] | float = 2.0,
    resources: Resources | None = None,
) -> StanDraws:
    """Run NUTS on a Stan program. The chains are not checkpointed, and die with this process.

    `inits` gives each chain's constrained starting values by name; Stan draws any that are left out.
    A number is the radius of Stan's uniform starts on the unconstrained scale.
    """
    resources = resources or Resources()
    files = {DATA_FILE: stan_json(data)}
    if isinstance(inits, Sequence):
        files |= {f"init{chain}.json": stan_json(values) for chain, values in enumerate(inits)}
    length = settings.warmup + settings.draws * settings.thin
    options = _sampling_options(settings) | {
        "inits": list(files)[1:] if isinstance(inits, Sequence) else inits,
        "parallel_chains": min(settings.chains, resources.cores),
        "threads_per_chain": max(1, resources.cores // settings.chains) if is_threaded(code) else 1,
    }
    counter = IterationCounter(resources.progress, settings.chains * length) if resources.progress else None

    def on_line(line: bytes) -> None:
        if counter and (found := _ITERATION.match(line)):
            counter.reach(found[1], length, int(found[2]))

    arrays = _Request("sample", options, files, "Sampling", on_line).run_alone(code)
    log_density, inverse_metrics = arrays.pop("lp__"), arrays.pop("inv_metric__", None)
    variables = {name: array for name, array in arrays.items() if not name.endswith("__")}
    statistics = {name[:-2]: array for name, array in arrays.items() if name.endswith("__")}
    return StanDraws(variables, log_density, statistics, inverse_metrics)


def _stan_seed(*identity: int) -> int:
    return int.from_bytes(seed_bytes(*identity)[:4]) >> 1


def _sampling_options(settings: Settings) -> dict[str, Any]:
    return {
        "chains": settings.chains,
        "seed": _stan_seed(settings.seed, *settings.stream),
        "iter_warmup": settings.warmup,
        "iter_sampling": settings.draws * settings.thin,
        "thin": settings.thin,
        "max_treedepth": settings.max_treedepth,
        "metric": "diag_e" if settings.adapt_metric else "unit_e",
        "step_size": settings.step_size,
        "refresh": max(1, (settings.warmup + settings.draws * settings.thin) // _REPORTS),
        **({"adapt_delta": settings.adapt_delta} if settings.warmup else {"adapt_engaged": False}),
    }


class Coordinates(Protocol):
    """One-to-one maps between (S, D) points z and a program's named parameters."""

    def parameters(self, z: Array) -> Mapping[str, Array]:
        """Each with a first axis of length S."""

    def coordinates(self, parameters: Mapping[str, Array]) -> Array:
        """The inverse."""


def run_named_segment(
    maps: Coordinates,
    program: Path,
    group: ProcessGroup,
    settings: Settings,
    segment: Segment,
    threads: int,
    into: Mapping[str, Array],
    on_iteration: Callable[[int], None] | None,
) -> None:
    """`run_segment` for a program with named parameters. The metric is in Stan's coordinates."""
    own = replace(
        settings,
        chains=1,
        draws=segment.draws,
        warmup=0 if segment.first else settings.warmup,
        step_size=segment.step_size,
        stream=(segment.chain, segment.first, *settings.stream),
    )
    start = {name: value[0] for name, value in maps.parameters(segment.start[None]).items()}
    files = {"init.json": stan_json(start), "metric.json": stan_json({"inv_metric": segment.inverse_metric})}
    options = _sampling_options(own) | {"inits": "init.json"}
    options |= {"inv_metric": "metric.json"} if settings.adapt_metric else {}

    def on_line(line: bytes) -> None:
        if on_iteration and (found := _ITERATION.match(line)):
            on_iteration(int(found[2]))

    request = _Request("sample", options, files, f"Chain {segment.chain + 1}", on_line)
    arrays = request.run(program, group, f"../{DATA_FILE}")
    into["z"][:] = maps.coordinates({name: arrays[name][0] for name in start})
    for name, (column, _) in STATISTICS.items():
        into[name][:] = arrays[column][0]
    into["step_size"][:] = arrays["stepsize__"][0, -1]
    is_adapted = own.warmup and settings.adapt_metric
    into["inverse_metric"][:] = arrays["inv_metric__"][0] if is_adapted else segment.inverse_metric


def log_prob(
    code: str, data: Mapping[str, Any], points: Mapping[str, Any], jacobian: bool = True
) -> tuple[Array, Array]:
    """Stan's log density (S) and its gradient on the unconstrained scale (S x D) at S constrained points.

    `points` holds every variable of the parameters block, in the order of declaration, each with a first
    axis of length S. Constants are kept where the program has `target +=`. A rejected point is an error.
    """
    files = {DATA_FILE: stan_json(data), "points.csv": _stan_csv(points)}
    options = {"params": "points.csv", "jacobian": jacobian}
    table = _Request("log_prob", options, files, "Evaluating the density").run_alone(code)["table"]
    if len(table) != len(next(iter(points.values()))):  # CmdStan does not report a failed last write
        raise disk_full(scratch_folder(), SCRATCH_REMEDY)
    return table[:, 0], table[:, 1:]


def laplace_mode(code: str, data: Mapping[str, Any], start: Array) -> tuple[Array, float, Array]:
    """The mode of a program over `z`, its log density as NUTS has it, and the (D, D) Hessian there.

    The Hessian takes 2 D gradients. CmdStan's own draws from it are of no use: it does not check that the
    Hessian is negative definite, and without that its `log_q__` is not their density.
    """
    files = {DATA_FILE: stan_json(data), "init.json": stan_json({"z": start})}
    options = {"inits": "init.json", "iter": _MOST_ITERATIONS, "seed": 1}
    found = _Request("laplace", options, files, "The Laplace approximation").run_alone(code)
    return found["z"].reshape(-1), float(found["lp__"]), found["hessian"]


@dataclass(frozen=True)
class PathfinderDraws:
    """Independent draws from the normal that one path of Pathfinder chose (Zhang et al., 2022)."""

    z: Array  # (S, D)
    log_q: Array  # (S,) that normal's log density
    # Those by whose ELBO it was chosen, which flatter it and so are kept apart.
    trial_z: Array
    trial_log_p: Array  # up to a constant, since Pathfinder keeps terms that NUTS drops


def pathfinder_draws(
    code: str, data: Mapping[str, Any], start: Array, count: int, seed: Sequence[int]
) -> PathfinderDraws:
    """Of a program over `z`. With a single path, CmdStan neither weights its draws nor resamples them."""
    files = {DATA_FILE: stan_json(data), "init.json": stan_json({"z": start})}
    options = {
        "inits": "init.json",
        "seed": _stan_seed(*seed),
        "num_paths": 1,
        "draws": _ELBO_DRAWS + count,
        "num_elbo_draws": _ELBO_DRAWS,
        "max_lbfgs_iters": _MOST_ITERATIONS,
        "calculate_lp": False,
    }
    found = _Request("pathfinder", options, files, "Pathfinder").run_alone(code)
    z, trial = found["z"].reshape(-1, len(start)), slice(_ELBO_DRAWS)
    if len(z) != _ELBO_DRAWS + count:  # CmdStan does not report a failed last write
        raise disk_full(scratch_folder(), SCRATCH_REMEDY)
    return PathfinderDraws(
        z[trial.stop :], found["lp_approx__"][trial.stop :], z[trial], found["lp__"][trial]
    )


def _stan_csv(points: Mapping[str, Any]) -> bytes:
    """The points laid out as CmdStan's own draws are, with each variable's first index changing fastest."""
    names, blocks = [], []
    for name, value in points.items():
        array = np.asarray(value, dtype=np.float64)
        for index in np.ndindex(array.shape[:0:-1]):
            names.append(".".join([name, *(str(i + 1) for i in reversed(index))]))
        blocks.append(array.T.reshape(-1, len(array)).T)
    rows = (",".join(["0", *map(repr, row)]) for row in np.hstack(blocks).tolist())
    return "\n".join([",".join(["lp__", *names]), *rows, ""]).encode()


@dataclass(frozen=True)
class _Request:
    """One call of a method of cmdstanpy's model, with the files that its options name."""

    method: str
    options: Mapping[str, Any]
    files: Mapping[str, bytes]
    step: str  # starts the message if it fails
    on_line: Callable[[bytes], None] | None = None

    def run_alone(self, code: str) -> dict[str, Array]:
        program, scratch = executable(code), scratch_folder(for_cmdstanpy=True)
        with writing_to(scratch, SCRATCH_REMEDY), process_group(scratch) as group:
            return self.run(program, group, DATA_FILE)

    def run(self, program: Path, group: ProcessGroup, data: str) -> dict[str, Array]:
        options = {**self.options, "data": data, "sig_figs": _DIGITS}
        request = orjson.dumps({"executable": str(program), "method": self.method, "options": options})
        folder = Path(tempfile.mkdtemp(dir=group.folder))
        for name, content in {**self.files, "request.json": request}.items():
            (folder / name).write_bytes(content)
        environment = sampler_environment() | {"TMPDIR": str(folder)}
        result = group.run([sys.executable, "-Pu", _WORKER, folder], None, environment, self.on_line)
        if result.status:
            raise run_failure(self.step, replace(result, output=_CMDSTANPY_MARKS.sub("", result.output)))
        with np.load(folder / "answer.npz") as answer:
            arrays = dict(answer)
        shutil.rmtree(folder)
        return arrays
