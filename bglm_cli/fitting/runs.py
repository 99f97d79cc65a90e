"""One run of the sampler: climb the ladder of settings until its chains pass their checks."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from bglm_cli.arrays import Array
from bglm_cli.engine.chains import Chains
from bglm_cli.engine.notices import notice, silent
from bglm_cli.engine.sampling import SegmentRunner, extend, lengthen, sample
from bglm_cli.engine.settings import Resources
from bglm_cli.engine.stages import stage
from bglm_cli.engine.stan_program import run_named_segment
from bglm_cli.errors import ToolchainError
from bglm_cli.fitting.attempts import Rung, ladder, starting_points
from bglm_cli.fitting.lengthening import lengthening
from bglm_cli.fitting.plain import PlainProgram
from bglm_cli.fitting.retries import PILOT_DRAWS, can_learn, is_badly_shaped, only_diverged, retry
from bglm_cli.model.model import Model
from bglm_cli.posterior.convergence import convergence, energy_fraction
from bglm_cli.posterior.fit import STATISTICS, Attempt, Draws, Run, Transitions
from bglm_cli.program.modes import Mode
from bglm_cli.spec.schema import SamplerSpec

# Fixed, unlike a spec's checks, which may be edited without changing the fit.
RHAT, ESS = 1.01, 400
_POOR_EFFICIENCY = 0.1  # effective draws per draw; above it, too few of them only means too short a run
_RHAT_NEEDS = 2000  # draws; with fewer, chance alone often takes some R-hat past its limit
_STRETCH = 100  # draws of a chain that are compared with others for signs of another mode
_SETTLED, _DRIFTING = 0.8, 0.9  # lag-1 autocorrelations within a stretch
_STRANDED = 20.0  # with one more for each dimension, the log ratio of masses that is surely negligible


@dataclass(eq=False)
class ModeAttempts:
    """The attempts at one mode, and the one to keep."""

    mode: Mode
    sampler: SamplerSpec
    stream: tuple[int, ...]
    history: list[Attempt] = field(default_factory=list)
    best: Run | None = None

    def rungs(self) -> Iterator[Rung]:
        """The ladder. The caller records an attempt on each rung before it asks for the next."""
        for rung in ladder(self.mode, self.sampler, self.stream, lambda: only_diverged(self.history[-1])):
            if self.history:
                last = self.history[-1]
                is_no_shorter = (
                    rung.path == last.path and rung.settings.adapt_delta <= last.settings.adapt_delta
                )
                if only_diverged(last) and is_no_shorter:
                    continue
                _tell(last, "sampling again with more care")
            yield rung

    def record(self, run: Run, must_keep: bool = False) -> None:
        """Note an attempt, and keep it if it is the best so far."""
        self.history.append(run.attempt)
        if run.attempt.settings.draws < self.sampler.draws:  # it was given up
            return
        if must_keep or not (self.best and run.attempt.problems and _badness(run) >= _badness(self.best)):
            self.best = run

    @property
    def run(self) -> Run:
        """The attempt kept, with the history of all."""
        assert self.best
        return replace(self.best, attempts=tuple(self.history))


def _tell(attempt: Attempt, remedy: str) -> None:
    notice(f"That run had {' and '.join(attempt.problems)}; {remedy}")


def _badness(run: Run) -> tuple[bool, float, float]:
    return run.attempt.rhat > 1.05, run.attempt.divergences, -run.attempt.ess


def sample_mode(attempts: ModeAttempts, resources: Resources, far_apart: bool) -> tuple[Run, list[str]]:
    """The run, and the parameters in which its chains found separate modes.

    Such a finding ends the attempts, since a later attempt could only hide it. The exception is a chain
    stranded where there is surely no mass, which next starts where another ended.
    """
    sampler = attempts.sampler
    restarts: dict[int, Array] = {}
    for rung in attempts.rungs():
        starts = starting_points(rung, far_apart)
        for chain, start in restarts.items():
            starts[chain] = start
        while True:
            is_first, may_retry = not attempts.history, not far_apart and rung.path == attempts.mode.path
            run, apart = _attempt(rung, starts, sampler, resources, far_apart, is_first and may_retry)
            attempts.record(run, must_keep=bool(apart) or (far_apart and run.attempt.rhat > 1.05))
            if apart or not run.attempt.problems:
                return attempts.run, apart
            if not (may_retry and (learned := retry(rung, run, sampler, is_first))):
                break
            _tell(run.attempt, "sampling again in coordinates learned from its draws")
            rung, starts = learned
        if far_apart:  # these rungs share one program
            ends = run.z[~(stranded := stranded_chains(run)), -1]
            restarts |= {int(chain): ends[chain % len(ends)] for chain in np.flatnonzero(stranded)}
    return attempts.run, []


def _attempt(
    rung: Rung, starts: Array, sampler: SamplerSpec, resources: Resources, far_apart: bool, may_give_up: bool
) -> tuple[Run, list[str]]:
    """A run, lengthened if that is all it needs; and the parameters in which it found separate modes."""
    model, settings = rung.program.model, rung.settings
    if may_give_up and settings.adapt_metric and rung.path != "plain" and settings.draws > PILOT_DRAWS:
        run = _piloted(rung, starts, resources)
        if run.attempt.settings.draws < settings.draws:
            return run, []
    else:
        run = sample_rung(rung, starts, resources)
    apart, before = _apart(model, run, far_apart), None
    while not apart and (factor := lengthening(run, before, sampler.thin)) > 1:
        _tell(run.attempt, f"going on to {factor} times as long")
        # It replaces the short run, which must not be kept in order to forget what the longer one met.
        before, run = run.attempt, lengthen_run(rung, run, factor, resources)
        apart = _apart(model, run, far_apart)
    return run, apart


def _piloted(rung: Rung, starts: Array, resources: Resources) -> Run:
    """The run, or just its first draws if they show that it will fail or crawl, and can teach the next."""
    (code, data, _), first = _sampled(rung), replace(rung.settings, draws=PILOT_DRAWS)
    report = resources.progress or silent
    early = replace(resources, progress=lambda name, *count: report(f"{name} the first draws", *count))
    pilot, rest = sample(code, data, starts, first, early), rung.settings.draws - PILOT_DRAWS
    if pilot.divergent.any() or is_badly_shaped(rung, pilot):
        run = _run(replace(rung, settings=first), code, pilot, resources.cores)
        if can_learn(run) and not _apart(rung.program.model, run, False):
            problems = run.attempt.problems or ("long trajectories",)
            return replace(run, attempt=replace(run.attempt, problems=problems))
    return _run(rung, code, extend(code, data, pilot, first, rest, resources), resources.cores)


def _apart(model: Model, run: Run, far_apart: bool) -> list[str]:
    if not (far_apart or run.attempt.problems):
        return []
    return separated(model, run.draws.take(~stranded_chains(run)), far_apart)


def sample_rung(rung: Rung, starts: Array, resources: Resources) -> Run:
    """One attempt."""
    code, data, runner = _sampled(rung)
    return _run(rung, code, sample(code, data, starts, rung.settings, resources, runner), resources.cores)


def _sampled(rung: Rung) -> tuple[str, Mapping[str, Any], SegmentRunner | None]:
    """The Stan program of a rung, its data, and what runs a segment of it."""
    if rung.path != "plain":
        return rung.program.code, rung.program.data, None
    plain = PlainProgram(rung.program)
    return plain.readable.sampled_code, plain.readable.data, partial(run_named_segment, plain)


def lengthen_run(rung: Rung, run: Run, factor: int, resources: Resources) -> Run:
    """With as many draws, from the same chains run on to `factor` times their length."""
    (code, data, runner), short = _sampled(rung), _chains(run)
    chains, settings = lengthen(code, data, short, run.attempt.settings, factor, resources, runner)
    longer = _run(replace(rung, settings=settings), code, chains, resources.cores)
    ebfmi = run.attempt.ebfmi or tuple(energy_fraction(short.energy).tolist())
    return replace(longer, attempt=replace(longer.attempt, ebfmi=ebfmi))


def extend_run(model: Model, run: Run, more: int, resources: Resources) -> Run:
    """With `more` draws for each chain, all of them judged afresh."""
    program, settings = run.program(model), run.attempt.settings
    rung = Rung(run.attempt.path, program, replace(settings, draws=settings.draws + more))
    code, data, runner = _sampled(rung)
    chains = extend(code, data, _chains(run), settings, more, resources, runner)
    longer = _run(rung, code, chains, resources.cores)
    attempt = replace(longer.attempt, ebfmi=run.attempt.ebfmi)
    return replace(longer, attempt=attempt, attempts=run.attempts, cells=run.cells, log_mass=run.log_mass)


def _chains(run: Run) -> Chains:
    assert run.draws.transitions
    adapted = {"z": run.z, "step_sizes": run.step_sizes, "inverse_metrics": run.inverse_metrics}
    return Chains(**adapted, **vars(run.draws.transitions))


def _run(rung: Rung, code: str, chains: Chains, cores: int) -> Run:
    _verify(rung, chains)
    if rung.path == "plain":  # Stan's lp__ is a density over other coordinates than z
        chains = replace(chains, lp=np.array([rung.program.log_density(z) for z in chains.z]))
    program, draws = rung.program, _on_model_scale(rung, chains, cores)
    attempt = judge(program.model, draws, Attempt(rung.path, rung.settings, 0, 1.0, 0.0, ()))
    adapted = chains.z, chains.step_sizes, chains.inverse_metrics
    return Run(draws, *adapted, program.geometry.to_arrays(), code, attempt, (attempt,))


def _verify(rung: Rung, chains: Chains) -> None:
    """Every analysis trusts the NumPy density, so each fit checks it against the one Stan sampled."""
    if rung.path == "plain":
        sampled, computed = PlainProgram(rung.program).densities(chains.z[:, -1])
    else:
        sampled, computed = chains.lp[:, -1], rung.program.log_density(chains.z[:, -1])
    require_same_densities(sampled, computed)


def require_same_densities(sampled: Array, computed: Array) -> None:
    """Raise ToolchainError unless Stan's log densities are NumPy's."""
    if not np.allclose(computed, sampled, rtol=1e-6, atol=0.05):
        raise ToolchainError(
            f"Stan's log density ({sampled}) differs from bglm's own ({computed}), so no result is given",
            remedy="This is a fault in bglm, or a loss of precision: rescale any extreme columns.",
        )


def _on_model_scale(rung: Rung, chains: Chains, cores: int) -> Draws:
    program, settings = rung.program, rung.settings
    n_chains, n_draws, _ = chains.z.shape
    values = np.empty((n_chains, n_draws, len(program.model.parameters)))
    effects = np.empty((program.model.n_effects, n_chains, n_draws))
    done = [0] * n_chains

    def fill(chain: int) -> None:
        rng = np.random.default_rng([settings.seed, chain, *settings.stream, 1])
        for rows, state in program.states(chains.z[chain], rng):
            values[chain, rows], effects[:, chain, rows] = state.values, state.effects.T
            done[chain] += len(state)
            mapping.reach(sum(done), n_chains * n_draws)

    with stage("Mapping the draws back") as mapping, ThreadPoolExecutor(cores) as pool:
        list(pool.map(fill, range(n_chains)))
    return Draws(values, effects, Transitions(*(getattr(chains, name) for name in STATISTICS)))


@stage("Checking convergence")
def judge(model: Model, draws: Draws, attempt: Attempt, other_ess: Sequence[float] = ()) -> Attempt:
    """The attempt with the diagnostics of these draws, and whatever in them calls for another."""
    assert draws.transitions
    count, divergences = len(draws.state), int(draws.transitions.divergent.sum())
    rhats, bulk, tail = convergence(_varying(model, draws)[1])
    rhat = float(np.nan_to_num(rhats, nan=99, posinf=99).max(initial=1))
    ess = min([float(np.nan_to_num(np.minimum(bulk, tail)).min(initial=count)), *other_ess])
    problems = [f"{divergences} divergent transitions"] if divergences else []
    # A run may keep only some of its draws, and is held to the standard of its whole length.
    length = attempt.settings.chains * attempt.settings.draws
    if rhat > RHAT and length >= _RHAT_NEEDS:
        problems.append(f"an R-hat of {rhat:.3f}")
    if ess < min(ESS, _POOR_EFFICIENCY * count) and length >= ESS:
        problems.append(f"an effective sample size of {ess:.0f}")
    return replace(attempt, divergences=divergences, rhat=rhat, ess=ess, problems=tuple(problems))


def _varying(model: Model, draws: Draws) -> tuple[Array, Array]:
    """The indices of the quantities that vary, and their (quantities, chains, draws) draws."""
    found = np.array([quantity.evaluate(draws.state.values) for quantity in model.quantities])
    indices = np.flatnonzero(varies(found))
    return indices, found[indices].reshape(len(indices), *draws.values.shape[:2])


def varies(draws: Array) -> Array:
    """Which rows of (quantities, S) draws differ by more than rounding."""
    return np.ptp(draws, axis=1) > 1e-12 * np.abs(draws).max(axis=1)


def rough_log_masses(z: Array, log_density: Array) -> Array:
    """(chains,) the log mass about each chain, up to a constant: mean log density plus a normal's entropy."""
    return log_density.mean(axis=1) + [np.log(np.maximum(own.std(axis=0), 1e-300)).sum() for own in z]


def are_stranded(z: Array, log_density: Array) -> Array:
    """(chains,) which lie where the mass is surely negligible."""
    log_mass = rough_log_masses(z, log_density)
    return log_mass < log_mass.max() - _STRANDED - z.shape[2]


def stranded_chains(run: Run) -> Array:
    """`are_stranded` of a run's chains."""
    assert run.draws.transitions
    return are_stranded(run.z, run.draws.transitions.lp)


def separated(model: Model, draws: Draws, far_apart: bool) -> list[str]:
    """The parameters in which two stretches of the chains have each settled, yet do not overlap.

    Chains that started `far_apart` need not have settled, unless divergences explain why they have not met.
    """
    assert draws.transitions
    indices, found = _varying(model, draws)
    is_apart = np.zeros(len(found), dtype=bool)
    if count := found.shape[2] // _STRETCH:
        stretches = found[:, :, -count * _STRETCH :].reshape(len(found), found.shape[1] * count, _STRETCH)
        centred = stretches - stretches.mean(axis=2, keepdims=True)
        lagged, squares = np.vecdot(centred[..., 1:], centred[..., :-1]), np.vecdot(centred, centred)
        # A parameter that all but stands still shifts the quick ones that depend on it.
        is_settled = (lagged < _SETTLED * squares) & (lagged < _DRIFTING * squares).all(axis=0)
        for index in np.flatnonzero(_disjoint(stretches, is_settled, 0.01)):
            medians = np.median(stretches[index, is_settled[index]], axis=1)
            is_apart[index] = has_valley(found[index], medians.min(), medians.max())
        if far_apart:
            is_apart |= _disjoint(found, draws.transitions.divergent.mean(axis=1) < 0.1, 0.05)
    quantities = [model.quantities[index] for index in indices[is_apart]]
    return [quantity.name for quantity in quantities if quantity.kind != "imputed"]


def has_valley(draws: Array, low: float, high: float) -> bool:
    """Whether draws thin out between two values, as they do not where a slow chain wanders over one mode."""
    counts, _ = np.histogram(draws, 12, (low, high))
    sides = np.minimum(np.maximum.accumulate(counts), np.maximum.accumulate(counts[::-1])[::-1])
    return bool((counts < sides / 2).any())


def _disjoint(samples: Array, counts: Array, tail: float) -> Array:
    """For each quantity of (quantities, samples, draws), whether two samples that count lie apart."""
    low, high = np.quantile(samples, [tail, 1 - tail], axis=2)
    return np.where(counts, low, -np.inf).max(axis=1) > np.where(counts, high, np.inf).min(axis=1)
