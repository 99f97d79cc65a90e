"""A posterior with several modes: sample each, weigh it by bridge sampling, and pool the draws.

The space is cut into cells, one for each mode. A run answers for a region of cells: it keeps the draws that
fall there, and its mass is that of the density restricted to the region. So nothing is counted twice,
however seldom or often chains cross. Regions are merged if chains cross freely, or will not stay in one.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy.special import logsumexp, softmax

from bglm_cli.arrays import Array
from bglm_cli.engine.failures import StartError
from bglm_cli.engine.notices import notice
from bglm_cli.engine.settings import Resources, Settings
from bglm_cli.errors import InputError, listing
from bglm_cli.fitting.attempts import Rung, ladder, starting_points
from bglm_cli.fitting.runs import ESS, ModeAttempts, judge, sample_rung, separated, stranded_chains
from bglm_cli.model.model import Model
from bglm_cli.posterior.bridge import bridge_run
from bglm_cli.posterior.convergence import ess_mean
from bglm_cli.posterior.estimate import Estimate, Unreliable
from bglm_cli.posterior.fit import Draws, Part, Run, stack_chains
from bglm_cli.posterior.partition import Partition, coordinates
from bglm_cli.program.latents import n_missing
from bglm_cli.program.likelihoods.gaussian_latents import IntegratedLatents
from bglm_cli.program.modes import Mode, ModeSearch, plan_at
from bglm_cli.spec.schema import SamplerSpec

_LEAST_KEPT = 0.25  # the share of its draws that a run must have in its own region
_MOSTLY = 0.5  # a share below which the chains may have been thrown out
_FREELY = 0.025  # entries into another region, per draw
_SLIGHT = 1e-3  # an approximate weight at which a mode that chains flee needs no longer run to be found
_NEGLIGIBLE = 1e-5  # an approximate weight at which a mode that cannot be weighed is of no account
_THINNINGS = (1, 10, 40, 160)
_MOST_WORK = 1e6  # of all longer runs together, for each draw: two minutes or so at the default length
_STEP_WORK = 100  # of a leapfrog step, apart from its program's
_FEWEST = 100  # draws that describe a cell
_UNWEIGHED_ERROR = 1.0  # of an approximate log mass


def disagreement(names: Sequence[str]) -> str:
    """The failure of chains that found modes which the search did not."""
    return (
        f"The chains found separate modes, which differ in {listing(names, 5)}, and their masses are not "
        "known. More draws will not help. Look at the trace plots, and give priors or bounds that rule out "
        "any mode that makes no sense."
    )


@dataclass(eq=False)
class _Region:
    """Cells that one run answers for. It samples with the program of the first."""

    cells: tuple[int, ...]
    least_thinning: int = 1
    run: Run | None = None
    is_too_short: bool = False


@dataclass(eq=False)
class ModeSampler:
    """Samples the modes that a search found."""

    model: Model
    search: ModeSearch
    sampler: SamplerSpec
    resources: Resources
    stream: tuple[int, ...]
    _failures: list[str] = field(default_factory=list)
    _sampled: dict[Settings, Run] = field(default_factory=dict)
    _spent: float = 0.0  # on longer runs; counted in steps, not seconds, so that a fit can be reproduced

    def sample(self) -> tuple[Draws, Part]:
        """The pooled draws, and the runs that they come from."""
        notice(f"The posterior has {len(self.search.modes)} modes that may matter; sampling each")
        self._drop_unstartable()
        regions = [_Region((cell,)) for cell in range(len(self.search.modes))]
        while pending := [region for region in regions if not region.run]:
            region = pending[-1]  # the lightest, whose chains are the likeliest to leave
            if other := self._climb(region, regions):
                regions = [each for each in regions if each not in (region, other)]
                regions = sorted([*regions, self._merged(region, other)], key=lambda each: min(each.cells))
        runs = [region.run for region in regions if region.run]
        if any(region.is_too_short for region in regions):
            self._failures.append(
                "The posterior has a mode that may hold some of its mass, but that chains leave quickly and "
                "seldom enter, so it could not be weighed. Run longer chains with `sampler.thin: 10`."
            )
        if not self.search.trusted:
            self._scout()
        part = Part(
            tuple(runs), self.search.trusted, self._partition, None, tuple(dict.fromkeys(self._failures))
        )
        return pool(self.model, part, self.sampler.seed)

    def _stream(self, cell: int) -> tuple[int, ...]:
        return (*self.stream, 100 + cell) if cell else self.stream

    def _attempt(self, rung: Rung, narrowing: float = 1.0) -> Run:
        if rung.settings not in self._sampled:
            starts = starting_points(rung)
            starts[:, : rung.program.geometry.n_scalars] *= narrowing
            run = self._sampled[rung.settings] = sample_rung(rung, starts, self.resources)
            if (factor := rung.settings.thin / self.sampler.thin) > 1:
                self._spent += factor * _work(rung, run)
        return self._sampled[rung.settings]

    def _attempt_within(self, region: _Region, rung: Rung) -> Run:
        """An attempt that, if its chains flee, is made again from close to the mode with short, fixed steps.

        A wide start or the long trial steps of warm-up can throw a chain out of a mode that it would not
        otherwise leave, and to which no chain would come back.
        """
        run = self._attempt(rung)
        is_slight = self._approximate_mass(region.cells) < np.log(10 * _NEGLIGIBLE)
        if is_slight or rung.path == "plain" or np.isin(self._cells(run), region.cells).mean() >= _MOSTLY:
            return run
        step_size = rung.settings.step_size * (1 - rung.settings.adapt_delta) ** 0.4
        settings = replace(rung.settings, warmup=0, adapt_metric=False, step_size=step_size)
        gentle = self._attempt(replace(rung, settings=settings), narrowing=1 / 3)
        return max(run, gentle, key=lambda each: np.isin(self._cells(each), region.cells).mean())

    def _pilot(self, cell: int) -> Run:
        """The first attempt at a mode."""
        return self._attempt(next(ladder(self.search.modes[cell], self.sampler, self._stream(cell), bool)))

    @cached_property
    def _pilots(self) -> list[Run]:
        return [self._pilot(cell) for cell in range(len(self.search.modes))]

    def _drop_unstartable(self) -> None:
        """Leave out a lesser mode at which no chain can start. It fails the fit unless negligible."""
        cell = 1
        while cell < len(modes := self.search.modes):
            try:
                self._pilot(cell)
                cell += 1
            except (StartError, InputError):
                if self._approximate_mass([cell]) > np.log(_NEGLIGIBLE):
                    self._failures.append(
                        "The posterior has a mode that may hold some of its mass, but at which no chain "
                        "could start. Give priors or bounds that keep the parameters in a sensible range."
                    )
                self.search = replace(self.search, modes=modes[:cell] + modes[cell + 1 :])

    @cached_property
    def _pilot_points(self) -> list[Array]:
        # Effects that some program integrates out are normal given the rest, and so tell no modes apart.
        n_effects = min(mode.program.n_sampled_effects for mode in self.search.modes)
        return [coordinates(self.model, run.draws.state, n_effects) for run in self._pilots]

    @cached_property
    def _partition(self) -> Partition:
        """Around the search's approximations at first, and then around the draws that stayed near them."""
        pilots, program = self._pilot_points, self.search.modes[0].program
        # Missing values that are drawn afresh would put one z in several cells, and bias their masses.
        are_drawn = isinstance(program.evaluation, IntegratedLatents)
        n_ignored = int(program.space.is_sampled[: n_missing(self.model)].sum()) * are_drawn
        samples = [self._approximation(*each) for each in zip(self.search.modes, pilots, strict=True)]
        for _ in range(2):
            partition = Partition.around(samples, n_ignored)
            stayed = [points[partition.cell(points) == cell] for cell, points in enumerate(pilots)]
            samples = [new if len(new) >= _FEWEST else old for new, old in zip(stayed, samples, strict=True)]
        return Partition.around(samples, n_ignored)

    def _approximation(self, mode: Mode, pilot: Array) -> Array:
        """Points from the normal approximation at a mode or, failing one, with the spread of its chains."""
        fitted, rng = plan_at(mode, "fast"), np.random.default_rng([self.sampler.seed, 16])
        n_effects = pilot.shape[1] - int(fitted.program.space.is_sampled.sum())
        z = rng.standard_normal((500, fitted.program.geometry.size)) * (fitted.path == "fast")
        with np.errstate(all="ignore"):
            points = np.vstack(
                [coordinates(self.model, s, n_effects) for _, s in fitted.program.states(z, rng)]
            )
        if fitted.path == "fast":
            return points
        by_chain = pilot.reshape(self.sampler.chains, -1, pilot.shape[1])
        return points[0] + (by_chain - np.median(by_chain, axis=1, keepdims=True)).reshape(pilot.shape)

    def _cells(self, run: Run) -> Array:
        return cells_of(self.model, self._partition, run)

    def _approximate_mass(self, cells: Sequence[int]) -> float:
        """The log of the cells' share of the posterior, by the search's approximation."""
        masses = np.array([mode.log_mass for mode in self.search.modes])
        return float(logsumexp(masses[list(cells)]) - logsumexp(masses))

    def _climb(self, region: _Region, regions: Sequence[_Region]) -> _Region | None:
        """Give the region its run, or return another region with which it must be merged."""
        lead = region.cells[0]
        attempts = ModeAttempts(self.search.modes[lead], self.sampler, self._stream(lead))
        thinning, apart = 0, False
        for rung in attempts.rungs():
            thinning = thinning or min(region.least_thinning, self._longest(rung))
            if thinning > self._longest(rung):  # a shorter run could only hide how seldom chains cross
                break
            while True:
                run = self._attempt_within(region, rung.thinned(thinning))
                cells = self._cells(run)
                if other := self._must_join(region, cells, regions):
                    return other
                run = confine(self.model, replace(run, cells=region.cells), cells)
                apart = bool(run.attempt.problems) and len(region.cells) == 1 and self._unknown_modes(run)
                attempts.record(run, must_keep=apart)
                if apart or not _needs_longer(run) or self._longest(rung) <= thinning:
                    break
                thinning = _THINNINGS[_THINNINGS.index(thinning) + 1]
                notice("The chains seldom cross between the modes; sampling for longer")
                if run.attempt.divergences:
                    break
            is_longest = run.attempt.settings.thin > self.sampler.thin and not run.attempt.divergences
            if apart or is_longest or not run.attempt.problems:
                break
        region.is_too_short = attempts.run.attempt.settings.thin < region.least_thinning * self.sampler.thin
        region.run = replace(attempts.run, log_mass=Estimate(self._approximate_mass(region.cells)))
        return None

    def _unknown_modes(self, run: Run) -> bool:
        if self._approximate_mass(run.cells) > np.log(_NEGLIGIBLE) and (
            names := separated(self.model, run.own_draws, False)
        ):
            self._failures.append(disagreement(names))
            return True
        return False

    def _longest(self, rung: Rung) -> int:
        """The most thinning that the work left allows, at the cost of a run of the usual length."""
        work = _work(rung, self._attempt(rung)) * rung.settings.thin / self.sampler.thin
        return max((factor for factor in _THINNINGS if self._spent + factor * work <= _MOST_WORK), default=1)

    def _must_join(self, region: _Region, cells: Array, regions: Sequence[_Region]) -> _Region | None:
        """The region to which these chains fled, or into which they cross freely."""
        others = [other for other in regions if other is not region]
        if np.isin(cells, region.cells).mean() < _LEAST_KEPT:
            return max(others, key=lambda other: np.isin(cells, other.cells).sum())
        for other in others:
            is_there = np.isin(cells, other.cells)
            # A border that cuts through a mode also looks like crossing, but not to both modes' chains alike.
            theirs = np.isin(self._cells(self._pilots[other.cells[0]]), other.cells)
            if _entries(is_there) >= _FREELY * cells.size and abs(is_there.mean() - theirs.mean()) < 0.3:
                return other
        return None

    def _merged(self, region: _Region, other: _Region) -> _Region:
        own, theirs = (self._cells(self._pilots[each.cells[0]]) for each in (region, other))
        self._check_alike(self._pilot_points[region.cells[0]], own.ravel(), other.cells[0])
        # The program of the region where chains spend more of their time.
        first, second = (region, other) if np.isin(own, region.cells).mean() > 0.5 else (other, region)
        visits = _entries(np.isin(own if first is region else theirs, second.cells))
        is_rare = visits < _FREELY * own.size / 2 and self._approximate_mass(second.cells) > np.log(_SLIGHT)
        needed = _THINNINGS[1] if is_rare and self.sampler.thin < _THINNINGS[1] else 1
        return _Region(first.cells + second.cells, max(needed, region.least_thinning, other.least_thinning))

    def _check_alike(self, points: Array, cells: Array, cell: int) -> None:
        """Chains that reach a cell must find there what its own chains do, or the cell holds two modes."""
        visitors, residents = points[cells == cell], self._pilot_points[cell]
        residents = residents[self._partition.cell(residents) == cell]
        if min(len(visitors), len(residents)) < _FEWEST:
            return
        ours, theirs = (np.quantile(each, [0.1, 0.9], axis=0) for each in (visitors, residents))
        if (is_apart := (ours[0] > theirs[1]) | (theirs[0] > ours[1])).any():
            names = [p.name for p in self.model.parameters if p.prior.constant is None]
            named = [name for name, differs in zip(names, is_apart, strict=False) if differs]
            self._failures.append(disagreement(named or ["the group effects"]))

    def _scout(self) -> None:
        """Where the search may have missed modes, chains from far apart must find none but the known ones."""
        mode = self.search.modes[0]
        mode = plan_at(mode, "rough") if mode.path == "fast" else mode
        rung = next(ladder(mode, self.sampler, (*self.stream, 99), bool))
        scout = sample_rung(rung, starting_points(rung, far_apart=True), self.resources)
        n_effects = self._pilot_points[0].shape[1] - int(mode.program.space.is_sampled.sum())
        for chain in np.flatnonzero(~stranded_chains(scout)):
            points = coordinates(self.model, scout.draws.take(slice(chain, chain + 1)).state, n_effects)
            cells = self._partition.cell(points)
            self._check_alike(points, cells, int(np.bincount(cells).argmax()))


def cells_of(model: Model, partition: Partition, run: Run) -> Array:
    """(chains, draws) the cell of each of a run's draws."""
    return partition.cell_of_state(model, run.draws.state).reshape(run.z.shape[:2])


def _work(rung: Rung, run: Run) -> float:
    """Of one transition."""
    assert run.draws.transitions
    return float(run.draws.transitions.leapfrogs.mean()) * (rung.program.work + _STEP_WORK)


def _needs_longer(run: Run) -> bool:
    """Whether chains that cross between modes have mixed too little, which shorter steps would not mend."""
    attempt, is_crossing = run.attempt, len(run.cells) > 1 or run.kept is not None
    is_short = attempt.ess < min(ESS, _LEAST_KEPT * run.z.shape[0] * run.z.shape[1])
    return is_crossing and (is_short or len(attempt.problems) > bool(attempt.divergences))


def _entries(is_there: Array) -> int:
    return int((is_there[:, 1:] & ~is_there[:, :-1]).sum())


def confine(model: Model, run: Run, cells: Array) -> Run:
    """The run with just the draws in its own region, and judged by them.

    A chain watched only while it is in a region is a Markov chain for the posterior restricted to that
    region. Chains stay for unequal times, so their draws are joined and cut into equal lengths again.
    """
    inside, chains = np.flatnonzero(np.isin(cells, run.cells)), len(cells)
    kept = np.resize(inside, (chains, max(1, len(inside) // chains))) if len(inside) < cells.size else None
    run = replace(run, kept=kept)
    own = cells if kept is None else cells.ravel()[kept]
    # Each cell's share must be as well known as a tail probability of 5%, and so a slighter one less well.
    members = (own == np.reshape(run.cells, (-1, 1, 1))).astype(float)
    shares = members.mean(axis=(1, 2))
    sizes = ess_mean(members) * 0.05 / np.clip(np.minimum(shares, 1 - shares), 0.005, 0.05)
    return replace(run, attempt=judge(model, run.own_draws, run.attempt, sizes[np.isfinite(sizes)].tolist()))


def pool(model: Model, part: Part, seed: int) -> tuple[Draws, Part]:
    """Weigh a part's runs, whose masses are approximate so far, and draw from each as often as it weighs."""
    shape = part.runs[0].z.shape[:2]
    count = shape[0] * shape[1]
    runs = _weighed(model, part, seed) if len(part.runs) > 1 else part.runs
    weights = softmax([run.log_mass.value for run in runs])
    # A run that earns no draw is set aside, unless its mass is in doubt and may not be negligible.
    is_doubtful = np.array([bool(run.unweighed) or run.attempt.rhat > 1.05 for run in runs])
    is_wanted = (weights * count >= 0.5) | (is_doubtful & (weights > _NEGLIGIBLE))
    light = [runs[k] for k in np.flatnonzero(~is_wanted & ~is_doubtful)]
    heavy = [runs[k] for k in np.argsort(-weights, kind="stable") if is_wanted[k]]
    part = replace(part, runs=tuple(heavy), light=(*light, *part.light))
    if len(part.runs) == 1 and part.runs[0].kept is None:
        return part.runs[0].draws, replace(part, run_of_draw=None)
    counts = np.diff(np.round(count * np.cumsum([0, *part.weights]))).astype(int)
    # At random places, so that any part of the draws, however it is picked, has each mode in its share.
    labels = np.random.default_rng([seed, 17]).permutation(np.repeat(np.arange(len(counts)), counts))
    chosen = []
    for run, wanted in zip(part.runs, counts, strict=True):
        evenly = ((np.arange(wanted) + 0.5) * len(run.own_draws.state) / max(wanted, 1)).astype(int)
        chosen.append(run.own_draws.at(evenly[:, None]))
    positions = np.argsort(np.argsort(labels, kind="stable")).reshape(shape)
    run_of_draw = labels.reshape(shape) if len(part.runs) > 1 else None
    return stack_chains(chosen).at(positions), replace(part, run_of_draw=run_of_draw)


def _weighed(model: Model, part: Part, seed: int) -> tuple[Run, ...]:
    """A run that cannot be bridged keeps its approximate mass, relative to the heaviest that can."""
    runs, shifts = [], []
    for run in part.runs:
        try:
            mass = bridge_run(model, run, part.partition, seed).estimate
            shifts.append((mass.value, mass.value - run.log_mass.value))
            runs.append(replace(run, log_mass=mass, unweighed=""))
        except Unreliable as reason:
            runs.append(replace(run, unweighed=str(reason)))
    shift = max(shifts, default=(0.0, 0.0))[1]
    return tuple(
        replace(run, log_mass=Estimate(run.log_mass.value + shift, _UNWEIGHED_ERROR))
        if run.unweighed
        else run
        for run in runs
    )
