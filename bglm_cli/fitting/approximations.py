"""`algorithm: laplace` and `pathfinder`: a normal approximation over z, corrected by importance sampling.

Both use the fast path's executable and coordinates, in which the posterior is already near a standard normal.
The weights are Pareto-smoothed (Vehtari et al., 2024), and the proposals are resampled by them.
"""

from concurrent.futures import ThreadPoolExecutor
from typing import NoReturn

import numpy as np
import scipy
from scipy.special import log_softmax

from bglm_cli.arrays import Array
from bglm_cli.engine.settings import Resources
from bglm_cli.engine.stan_program import laplace_mode, pathfinder_draws
from bglm_cli.errors import InputError, ToolchainError
from bglm_cli.fitting.runs import require_same_densities
from bglm_cli.model.model import Model
from bglm_cli.posterior.approximation import USE_NUTS, Approximation
from bglm_cli.posterior.fit import Draws, Part
from bglm_cli.posterior.importance import resample, smooth_ratios
from bglm_cli.program.modes import find_modes
from bglm_cli.program.program import Program
from bglm_cli.spec.schema import SamplerSpec

MOST_HESSIAN_SIZE = 2000  # dimensions: CmdStan inverts the dense Hessian, and writes it out as text
MOST_PROPOSED = 10**8  # numbers, which Pathfinder writes out as text
_BATCH = 100  # proposals to a thread; fixed, so that rounding does not depend on the cores
_WIDENED = 0.25  # the share of proposals that reach further into the tails
_STREAM = 21
_OTHER_MODES = (
    "The search could not rule out other modes of this posterior, and an approximation describes only one. "
    + USE_NUTS
)


def approximate(
    model: Model, sampler: SamplerSpec, resources: Resources, stream: tuple[int, ...]
) -> tuple[Draws, Part]:
    """As many draws as all the chains would give, in one row, with a proposal's copies side by side."""
    search, count = find_modes(model, "fast"), sampler.chains * sampler.draws
    if len(search.modes) > 1:
        _refuse(
            model,
            f"The posterior has {len(search.modes)} modes that may matter, and an approximation would "
            "describe only one.",
        )
    program, seed = search.modes[0].program, (sampler.seed, *stream, _STREAM)
    if count * program.geometry.size > MOST_PROPOSED:
        _refuse(
            model,
            f"{count:,} draws in {program.geometry.size:,} dimensions are too many to approximate: the "
            f"limit is {MOST_PROPOSED:,} numbers, and importance sampling seldom works in so many.",
        )
    rng = np.random.default_rng(seed)
    if sampler.algorithm == "laplace":
        z, log_q = _laplace(program, count, rng)
    else:
        z, log_q = _pathfinder(program, count, rng, seed)
    z, log_q = with_wider_tails(z, log_q, rng)
    smoothed = smooth_ratios(_log_densities(program, z, resources) - log_q)
    if not np.isfinite(weights := smoothed.weights[0]).all():
        _refuse(model, "No draw from the approximation gives the data a positive likelihood.")
    origins = resample(weights, rng)
    values, effects = np.empty((1, count, len(model.parameters))), np.empty((model.n_effects, 1, count))
    for rows, state in program.states(z[origins], rng):
        values[0, rows], effects[:, 0, rows] = state.values, state.effects.T
    found = Approximation(program.code, float(smoothed.pareto_k[0]), origins)
    failures = () if search.trusted else (_OTHER_MODES,)
    return Draws(values, effects), Part((), search.trusted, failures=failures, approximation=found)


def _refuse(model: Model, problem: str, remedy: str = USE_NUTS) -> NoReturn:
    raise InputError(problem, model.spec.where("sampler", "algorithm"), remedy)


def _laplace(program: Program, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """(S, D) proposals, and their log density up to a constant."""
    if (size := program.geometry.size) > MOST_HESSIAN_SIZE:
        _refuse(
            program.model,
            f"This model is sampled in {size:,} dimensions, and the Laplace approximation's dense Hessian is "
            f"affordable in at most {MOST_HESSIAN_SIZE:,}.",
            "Use `--algorithm pathfinder`, which needs no Hessian, or `--algorithm nuts`.",
        )
    mode, log_p, hessian = laplace_mode(program.code, program.data, _start(program, rng))
    require_same_densities(np.array([log_p]), program.log_density(mode[None]))
    white = rng.standard_normal((count, size))
    try:
        steps = scipy.linalg.solve_triangular(np.linalg.cholesky(-hessian).T, white.T).T
    except (np.linalg.LinAlgError, ValueError):  # no maximum: z's own scale serves, and Pareto k judges it
        steps = white
    return mode + steps, -0.5 * np.vecdot(white, white)


def _pathfinder(
    program: Program, count: int, rng: np.random.Generator, seed: tuple[int, ...]
) -> tuple[Array, Array]:
    """(S, D) proposals, and their log density."""
    try:
        found = pathfinder_draws(program.code, program.data, _start(program, rng), count, seed)
    except ToolchainError as error:
        if "None of the LBFGS iterations" in error.problem or "failed to start" in error.problem:
            _refuse(program.model, "Pathfinder found no normal approximation to this posterior.")
        raise
    computed = program.log_density(found.trial_z)
    if (is_finite := np.isfinite(computed)).any():  # far out in a tail, NumPy may overflow first
        sampled, computed = found.trial_log_p[is_finite], computed[is_finite]
        require_same_densities(sampled - np.median(sampled - computed), computed)
    return found.z, found.log_q


def _start(program: Program, rng: np.random.Generator) -> Array:
    """A typical z rather than the centre: L-BFGS learns the curvature only from the steps that it takes."""
    size = program.geometry.size
    points = np.append(0.5 ** np.arange(8), 0)[:, None] * rng.standard_normal(size)
    heights = program.log_density(points)
    return points[np.argmax(heights > heights.max() - 100 - 2 * size)]


def with_wider_tails(z: Array, log_q: Array, rng: np.random.Generator) -> tuple[Array, Array]:
    """A normal's (S, D) proposals with some stretched from the centre, and what their weights divide by.

    A normal's tails are lighter than most posteriors', which makes SDs and Monte Carlo errors too small even
    where Pareto k passes. This is a defensive mixture (Hesterberg, 1995). Pathfinder gives its density only
    at its own draws, so each proposal is weighed against its own component, times that component's share of
    the point. Any shares that add up to 1 are valid (Veach and Guibas, 1995), and a diagonal normal's serve.
    """
    (count, size), centre = z.shape, z.mean(axis=0)
    scales, log_chances = np.array([1, 1 + 2 / np.sqrt(size)]), np.log([1 - _WIDENED, _WIDENED])
    own = np.where(rng.random(count) < _WIDENED, 1, 0)
    steps = z - centre
    squares = np.einsum("sd,sd,d->s", steps, steps, 1 / np.maximum(steps.var(axis=0), 1e-300))
    squares = squares[:, None] * (scales[own, None] / scales) ** 2  # of each point, in each component's units
    log_heights = log_chances - size * np.log(scales)
    log_shares = log_softmax(log_heights - squares / 2, axis=1)[np.arange(count), own]
    steps *= scales[own, None]
    return np.add(steps, centre, out=steps), log_q + log_heights[own] - log_shares


def _log_densities(program: Program, z: Array, resources: Resources) -> Array:
    found, batches = [], (z[first : first + _BATCH] for first in range(0, len(z), _BATCH))
    with ThreadPoolExecutor(resources.cores) as pool:
        try:
            for own in pool.map(program.log_density, batches):
                found.append(own)
                if resources.progress:
                    resources.progress("weighting", min(len(found) * _BATCH, len(z)), len(z))
        finally:
            pool.shutdown(cancel_futures=True)
    return np.concatenate(found)
