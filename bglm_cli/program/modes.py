"""The modes of a posterior that may hold some of its mass, each with a program to sample it."""

from dataclasses import dataclass, replace

import numpy as np
from threadpoolctl import threadpool_limits

from bglm_cli.arrays import Array
from bglm_cli.model.model import Model
from bglm_cli.program.peaks import all_peaks
from bglm_cli.program.plan import Path, fitted_program, unfitted_program
from bglm_cli.program.program import Program

_NEGLIGIBLE = 12.0  # a log ratio of masses; generous, since Laplace's approximation can be far out


@dataclass(frozen=True, eq=False)
class Mode:
    """A local maximum of the posterior, and a program whose z = 0 lies at it."""

    program: Program
    path: Path  # the one really taken
    values: Array  # (P,) the parameters there, on their own scales
    log_mass: float  # by Laplace's approximation; only differences within one search have a meaning


@dataclass(frozen=True, eq=False)
class ModeSearch:
    """The modes that matter, heaviest first. Chains may well cross between some of them."""

    modes: tuple[Mode, ...]
    trusted: bool  # False if modes may have been missed, so that chains should start far apart


def find_modes(model: Model, path: Path) -> ModeSearch:
    """Search the posterior for its modes. The result is the same on every run and any number of cores."""
    with threadpool_limits(1), np.errstate(all="ignore"):
        if (first := fitted_program(model, None)) is None:
            program, taken = unfitted_program(model, path, None)
            values = program.space.constrain(program.geometry.centre[None])[0][0]
            return ModeSearch((Mode(program, taken, values, 0.0),), trusted=False)
        peaks = sorted(all_peaks(model, first, fitted_program)[0], key=lambda peak: -peak.log_mass)
    modes = (Mode(peak.program, "fast", peak.values, peak.log_mass) for peak in peaks)
    kept = (mode for mode in modes if mode.log_mass >= peaks[0].log_mass - _NEGLIGIBLE)
    return ModeSearch(tuple(plan_at(mode, path) for mode in kept), trusted=True)


def plan_at(mode: Mode, path: Path) -> Mode:
    """The same mode with the program of another path."""
    if path == mode.path:
        return mode
    with threadpool_limits(1), np.errstate(all="ignore"):
        if path == "fast" and (fitted := fitted_program(mode.program.model, mode.values)):
            return replace(mode, program=fitted, path=path)
        program, taken = unfitted_program(mode.program.model, path, mode.values)
    return replace(mode, program=program, path=taken)


def dispersed_start(program: Program, rng: np.random.Generator) -> Array:
    """(D,) a z of finite density, drawn on the scale of the priors and the data rather than of one mode.

    A fitted geometry suits only its own mode, so use these with the `rough` or `plain` path.
    """
    n_scalars, size = program.geometry.n_scalars, program.geometry.size
    for spread in 0.8 ** np.arange(60):
        z = spread * np.append(rng.uniform(-4, 4, n_scalars), rng.standard_normal(size - n_scalars))
        if np.isfinite(program.log_density(z[None])[0]):
            return z
    return np.zeros(size)
