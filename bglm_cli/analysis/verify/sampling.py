"""A second sample of the posterior: the readable program, from dispersed starts, with no shortcut.

Chains land in modes by the sizes of their basins, not by their masses. So the space is cut into a cell for
each mode in which a chain settled. Each is sampled until it converges, and weighed by bridge sampling.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax

from bglm_cli.analysis.arviz_adapter import chain_diagnostics
from bglm_cli.arrays import Array
from bglm_cli.engine.build import executable
from bglm_cli.engine.notices import notice
from bglm_cli.engine.settings import Resources, Settings
from bglm_cli.engine.stan_program import StanDraws, log_prob, sample_program
from bglm_cli.errors import ToolchainError
from bglm_cli.fitting.plain import PlainProgram
from bglm_cli.fitting.runs import ESS, RHAT, are_stranded, rough_log_masses, varies
from bglm_cli.posterior.bridge import bridge_cells
from bglm_cli.posterior.estimate import Estimate, Unreliable
from bglm_cli.posterior.fit import Fit
from bglm_cli.posterior.partition import Partition, coordinates
from bglm_cli.program.likelihoods.by_rows import ByRows
from bglm_cli.program.modes import dispersed_start, is_log_concave
from bglm_cli.program.plan import noncentred_program
from bglm_cli.program.search.components import Labelling, mixtures
from bglm_cli.terms.parameters import State

DISPERSED, MANY_DISPERSED = 8, 24  # chains
_CHEAP_WORK = 5000
_PRIOR_POWER, _ASCENT_STEPS = 0.01, 100  # for the starts that follow the data
NEGLIGIBLE = 1e-5  # a weight; far below one draw's, since a mode that has not converged is weighed too light
_FROM_FIT = 2  # chains in each of the fit's modes
_LEAST_CHAINS = 4
_EXTREMES = 3  # chains of each kind in a harder attempt
_FEWEST = 100  # draws that describe a mode
_PLAUSIBLE = 7.0  # a log ratio of rough masses
_TOLERATED = 1e-3  # divergent transitions per draw, once the steps have been shortened
_STREAM = 2  # a fit has stream 0, and its refits 1
_FIRST = Settings(warmup=500, draws=1000, adapt_delta=0.9)
_HARDER = (  # adapt_delta applies only after divergences
    Settings(warmup=1000, draws=1000, thin=3, adapt_delta=0.99, max_treedepth=12),
    Settings(warmup=1000, draws=1000, thin=10, adapt_delta=0.999, max_treedepth=12),
)
_MOST_WORK = 2e10  # gradients times rows, in an attempt after the second
_ELEMENT = re.compile(r"(\w+)(?:\[([\d, ]+)\])?")


@dataclass(frozen=True, eq=False)
class Sample:
    """Draws of the readable program. Every array starts with the axes of chains and draws."""

    z: Array  # in the coordinates of a non-centred geometry, where masses are bridged
    log_density: Array  # over z
    points: Array  # the parameters on unbounded scales, where modes are told apart
    compared: Array  # the reported quantities, then the group effects
    divergent: Array
    gradients: Array

    def take(self, *index: Array | slice) -> "Sample":
        """The draws at an index into the axes of chains and draws."""
        return Sample(*(array[index] for array in vars(self).values()))

    def within(self, is_inside: Array) -> "Sample | None":
        """The marked draws, joined and cut into equal chains again, or None if they are too few."""
        inside, length = np.flatnonzero(is_inside), is_inside.shape[1]
        if len(inside) < _FEWEST:
            return None
        chains = max(_LEAST_CHAINS, round(len(inside) / length))
        return self.take(*np.divmod(np.resize(inside, (chains, len(inside) // chains)), length))

    @property
    def rough_log_mass(self) -> float:
        """Of the region that the draws cover, up to a constant."""
        z = self.z.reshape(1, -1, self.z.shape[2])
        return float(rough_log_masses(z, self.log_density.reshape(1, -1))[0])


@dataclass(frozen=True, eq=False)
class SampledMode:
    """One cell's draws, with ArviZ's worst diagnostics of them."""

    cell: int
    sample: Sample
    dispersed: int = 0  # of the dispersed chains, those that ended here
    rhat: float = np.nan
    ess: float = np.nan
    problems: tuple[str, ...] = ()
    log_mass: Estimate | None = None  # None if it could not be bridged, or need not be
    is_negligible: bool = False


@dataclass(frozen=True, eq=False)
class SecondSample:
    """The modes that the readable program's chains found, heaviest first."""

    modes: tuple[SampledMode, ...]
    partition: Partition
    starts: int  # that were dispersed
    attempts: int

    @property
    def problems(self) -> list[str]:
        """Why it cannot be relied on."""
        return list(dict.fromkeys(p for mode in self.modes if not mode.is_negligible for p in mode.problems))


@dataclass(frozen=True, eq=False)
class SecondSampler:
    """Samples the model of a fit to one copy of the data. The fit supplies only some extra starts."""

    fit: Fit
    resources: Resources
    copy: int = 0

    def sample(self) -> SecondSample:
        """Find the modes, and sample harder in each that matters until it converges."""
        first = self._run(self._starts(), _FIRST, ())
        arrived = ~are_stranded(first.z, first.log_density) & ~self._are_relabelled(first)
        dispersed = int(arrived[: self._n_dispersed].sum())
        first = first.take(arrived)
        partition, modes = self._modes(first, dispersed)
        modes = _with_negligible([self._judged(mode, partition, 0) for mode in modes], False)
        attempts = 1
        for settings in _HARDER:
            due = [m for m in modes if m.problems and not m.is_negligible]
            if not (due := [m for m in due if attempts == 1 or self._work(m, settings) <= _MOST_WORK]):
                break
            notice(f"The second sample had {' and '.join(due[0].problems)}; sampling again with more care")
            again = [self._harder(m, partition, settings, attempts) if m in due else m for m in modes]
            modes, attempts = _with_negligible(again, True), attempts + 1
        modes.sort(key=lambda mode: (mode.is_negligible, -mode.log_mass.value if mode.log_mass else np.inf))
        return SecondSample(tuple(modes), partition, self._n_dispersed, attempts)

    @cached_property
    def _plain(self) -> PlainProgram:
        """Its geometry owes nothing to the search for modes, and its density evaluates every row."""
        model = self.fit.model
        program, _ = noncentred_program(model, "plain")
        return PlainProgram(replace(program, evaluation=ByRows(model, model.rows)))

    @cached_property
    def _n_dispersed(self) -> int:
        """More where they cost little, unless group effects make them slow and other modes are unlikely."""
        model = self.fit.model
        is_cheap = self._plain.program.work <= _CHEAP_WORK
        return MANY_DISPERSED if is_cheap and not (model.blocks and is_log_concave(model)) else DISPERSED

    @cached_property
    def _fit_modes(self) -> list[Array]:
        """The positions of the fit's draws in each of its modes."""
        partition, state = self.fit.parts[0].partition, self.fit.state
        cells = partition.cell_of_state(self.fit.model, state) if partition else np.zeros(len(state))
        return [np.flatnonzero(cells == cell) for cell in np.unique(cells)]

    def _are_relabelled(self, first: Sample) -> Array:
        """Which chains have the fit's clusters under other labels, which the fit leaves out on purpose."""
        if not mixtures(model := self.fit.model):
            return np.zeros(len(first.z), bool)
        found, rng = [], np.random.default_rng(0)
        for chain, z in enumerate(first.z):
            _, state = next(self._plain.program.states(z[_evenly(20, len(z))], rng))
            log_mass = first.take(np.array([chain])).rough_log_mass
            found.append(Labelling.at(model, state, log_mass, log_mass))
        fitted = [each for each in found[self._n_dispersed :] if each]
        heaviest = max(each.log_mass for each in fitted)
        # A labelling that is clearly more probable than the fit's is a true disagreement.
        dropped = [
            bool(own and own.log_mass < heaviest + 1 and any(own.is_twin(each) for each in fitted))
            for own in found[: self._n_dispersed]
        ]
        return np.array(dropped + [False] * len(fitted))

    def _z(self, state: State) -> Array:
        return self._plain.coordinates(self._plain.readable.parameters(state))

    def _starts(self) -> Array:
        """The dispersed ones come first. Those from the fit reach any mode whose basin is small."""
        rng = np.random.default_rng([self.fit.seed, _STREAM, self.copy, 18])
        dispersed = [dispersed_start(self._plain.program, rng) for _ in range(self._n_dispersed)]
        dispersed[::4] = [self._towards_data(start) for start in dispersed[::4]]
        chosen = np.concatenate([own[_evenly(_FROM_FIT, len(own))] for own in self._fit_modes])
        return np.vstack([*dispersed, self._z(self.fit.state.take(chosen))])

    def _towards_data(self, start: Array) -> Array:
        """The start, moved uphill with the priors all but removed.

        Where priors and data conflict, no draw from the priors lies in the basin of the data's mode.
        """
        program = self._plain.program
        geometry, count, step = program.geometry, program.geometry.n_scalars, 1e-6

        def descent(scalars: Array) -> tuple[float, Array]:
            z = np.tile(start, (count + 1, 1))
            z[:, :count] = scalars + step * np.eye(count + 1, count, -1)
            theta = geometry.centre + z[:, :count] @ geometry.rotation.T
            found = (1 - _PRIOR_POWER) * program.space.log_prior(theta) - program.log_density(z)
            if not np.isfinite(found).all():
                return 1e100, np.zeros(count)
            found = np.arcsinh(found)  # far out it is so steep that the first step would overshoot
            return found[0], (found[1:] - found[0]) / step

        if not count:
            return start
        with np.errstate(all="ignore"):
            options = {"maxfun": _ASCENT_STEPS, "gtol": 0, "ftol": 1e-8}
            reached = minimize(descent, start[:count], jac=True, method="L-BFGS-B", options=options)
        return np.append(reached.x, start[count:])

    def _startable(self, z: Array, halvings: int = 12) -> Array:
        """The starts, less far out wherever Stan's density or gradient fails: one would stop all chains."""
        readable = self._plain.readable
        with suppress(ToolchainError):
            found = log_prob(readable.sampled_code, readable.data, self._plain.parameters(z))
            if (is_good := np.isfinite(np.column_stack(found)).all(axis=1)).all():
                return z
            if halvings:
                z[~is_good] = self._startable(z[~is_good] / 2, halvings - 1)
            return z
        if len(z) > 1:  # Stan does not say which it rejected
            return np.vstack([self._startable(half, halvings) for half in np.array_split(z, 2)])
        return self._startable(z / 2, halvings - 1) if halvings else z

    def _run(self, starts: Array, settings: Settings, stream: tuple[int, ...]) -> Sample:
        plain, readable = self._plain, self._plain.readable
        executable(readable.sampled_code)  # a failure to compile must not pass for a rejected start
        inits = plain.parameters(starts if stream else self._startable(starts))
        settings = replace(
            settings, chains=len(starts), seed=self.fit.seed, stream=(_STREAM, self.copy, *stream)
        )
        found = sample_program(
            readable.sampled_code,
            readable.data,
            settings,
            [{name: values[chain] for name, values in inits.items()} for chain in range(len(starts))],
            self.resources,
        )
        shape = found.log_prob.shape
        parameters = {name: found.variables[name].reshape(-1, *inits[name].shape[1:]) for name in inits}
        with np.errstate(all="ignore"):
            state, z = readable.state(parameters), plain.coordinates(parameters)
            compared = np.column_stack([*self._reported(found, state), state.effects])
        statistics = found.statistics["divergent"] > 0, found.statistics["n_leapfrog"]
        return self._as_sample(shape, state, z, compared, *statistics)

    def _as_sample(
        self, shape: tuple[int, ...], state: State, z: Array, compared: Array, *statistics: Array
    ) -> Sample:
        return Sample(
            z.reshape(*shape, -1),
            self._plain.program.log_density(z).reshape(shape),
            coordinates(self.fit.model, state, 0).reshape(*shape, -1),
            compared.reshape(*shape, -1),
            *statistics,
        )

    def _reported(self, found: StanDraws, state: State) -> Iterator[Array]:
        """Each quantity as Stan wrote it. For a large table Stan writes the parameters alone."""
        places = self._plain.readable.reported
        for quantity in self.fit.model.quantities:
            place = _ELEMENT.fullmatch(places[quantity.name])
            if place and place[1] in found.variables:
                index = [int(each) - 1 for each in place[2].split(",")] if place[2] else []
                draws: Any = found.variables[place[1]]  # NumPy's stubs refuse an unpacked index
                yield draws[:, :, *index].ravel()
            else:
                yield quantity.evaluate(state.values)

    def _modes(self, first: Sample, dispersed: int) -> tuple[Partition, list[SampledMode]]:
        """A mode for each stretch of a chain that lies apart from those before it.

        The narrowest come first, since a stretch that crosses between two modes is apart from neither.
        """
        halves = np.array_split(np.arange(first.z.shape[1]), 2)
        stretches = [
            first.take(np.array([[chain]]), half) for chain in range(len(first.z)) for half in halves
        ]
        moving = [each for each in stretches if each.divergent.mean() < 0.1] or stretches[:1]
        moving.sort(key=lambda each: np.log(each.points.std(axis=1) + 1e-300).sum())
        # Warm-up can throw chains out of a true mode of the fit's, which must not then count as a false one.
        least = max(each.rough_log_mass for each in moving) - _PLAUSIBLE
        moving += [own for own in self._fit_samples() if own.rough_log_mass > least]
        seeds: list[Sample] = []
        for stretch in moving:
            if all(_are_apart(stretch, seed) for seed in seeds):
                seeds.append(stretch)
        partition = Partition.around([seed.points[0] for seed in seeds])
        for _ in range(2):  # then around all of each cell's draws
            cells = _cells(partition, first)
            samples = [first.within(cells == cell) or seed for cell, seed in enumerate(seeds)]
            partition = Partition.around([own.points.reshape(-1, own.points.shape[2]) for own in samples])
        cells, modes = _cells(partition, first), []
        for cell, seed in enumerate(seeds):
            own = first.within(cells == cell)
            problems = () if own else ("a mode in which no chain would stay",)
            count = int((cells[:dispersed, -1] == cell).sum())
            modes.append(SampledMode(cell, own or seed, count, problems=problems))
        return partition, modes

    def _fit_samples(self) -> Iterator[Sample]:
        for positions in self._fit_modes:
            if len(positions) >= _FEWEST:
                state = self.fit.state.take(positions[_evenly(_FEWEST, len(positions))])
                blank = np.zeros((1, _FEWEST))
                yield self._as_sample(blank.shape, state, self._z(state), blank, blank, blank)

    def _judged(self, mode: SampledMode, partition: Partition, attempt: int) -> SampledMode:
        """With its diagnostics and, if there are other modes, its mass."""
        if mode.problems:
            return mode
        draws = np.moveaxis(mode.sample.compared, 2, 0)
        moving = np.flatnonzero(varies(draws.reshape(len(draws), -1)))
        found = chain_diagnostics({str(index): draws[index] for index in moving}).values()
        rhat = float(np.max([each.rhat for each in found], initial=1))
        ess = float(np.min([(each.ess_bulk, each.ess_tail) for each in found] or 0))
        divergences = int(mode.sample.divergent.sum())
        problems = [f"{divergences} divergent transitions"] * (
            divergences > bool(attempt) * _TOLERATED * mode.sample.divergent.size
        )
        problems += [f"an R-hat of {rhat:.3f}"] * (not rhat <= RHAT)
        problems += [f"an effective sample size of {ess:.0f}"] * (not ess >= ESS)
        log_mass = None
        if len(partition) > 1:
            try:
                log_mass = self._log_mass(mode, partition)
            except Unreliable:
                problems.append("a mode that could not be weighed")
        return replace(mode, rhat=rhat, ess=ess, problems=tuple(problems), log_mass=log_mass)

    def _log_mass(self, mode: SampledMode, partition: Partition) -> Estimate:
        rng = np.random.default_rng([self.fit.seed, _STREAM, self.copy, 19, mode.cell])
        return bridge_cells(self._plain.program, partition, [mode.cell], mode.sample.z, rng).estimate

    def _work(self, mode: SampledMode, settings: Settings) -> float:
        """That of a harder attempt, if its trajectories are as long as those of the last."""
        iterations = 2 * _EXTREMES * (settings.warmup + settings.draws * settings.thin)
        return float(mode.sample.gradients.mean()) * iterations * self._plain.program.work

    def _harder(
        self, mode: SampledMode, partition: Partition, settings: Settings, attempt: int
    ) -> SampledMode:
        """The most typical chains go on, and the least, so that a disagreement between them is not lost."""
        z = mode.sample.z
        oddness = np.abs(z.mean(axis=1) - np.median(z, axis=(0, 1))) / (z.std(axis=(0, 1)) + 1e-300)
        order = np.argsort(oddness.max(axis=1))
        before = z[np.union1d(order[:_EXTREMES], order[-_EXTREMES:])].reshape(-1, z.shape[2])
        starts = before[_evenly(max(_LEAST_CHAINS, len(before) // z.shape[1]), len(before))]
        if not mode.sample.divergent.any():
            settings = replace(settings, adapt_delta=_FIRST.adapt_delta if attempt == 1 else 0.95)
        found = self._run(starts, settings, (attempt, mode.cell))
        if not (own := found.within(_cells(partition, found) == mode.cell)):
            return mode
        return self._judged(SampledMode(mode.cell, own, mode.dispersed), partition, attempt)


def _evenly(count: int, length: int) -> Array:
    return ((np.arange(count) + 0.5) * length / count).astype(int)


def _cells(partition: Partition, sample: Sample) -> Array:
    return partition.cell(sample.points.reshape(-1, sample.points.shape[2])).reshape(sample.z.shape[:2])


def _are_apart(one: Sample, other: Sample) -> bool:
    ours, theirs = (np.quantile(each.points, [0.01, 0.99], axis=(0, 1)) for each in (one, other))
    return bool(((ours[0] > theirs[1]) | (theirs[0] > ours[1])).any())


def _with_negligible(modes: Sequence[SampledMode], is_second: bool) -> list[SampledMode]:
    """A mode that cannot be bridged is dismissed by its rough mass only after a second attempt."""
    bridged = softmax([mode.log_mass.value if mode.log_mass else -1e300 for mode in modes])
    rough = softmax([mode.sample.rough_log_mass for mode in modes])
    return [
        replace(
            mode, is_negligible=bool(exact < NEGLIGIBLE if mode.log_mass else is_second and own < NEGLIGIBLE)
        )
        for mode, exact, own in zip(modes, bridged, rough, strict=True)
    ]
