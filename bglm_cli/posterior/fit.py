"""A fit: a model with draws from its posterior, or from its prior.

A fit has a `Part` for each imputed copy of its data, and a part has a `Run` of the sampler for each mode.
Usually there is one of each. An approximate fit's part has an `Approximation` in place of runs, and its draws
stand in one row, as if one chain. Analyses read the fit's own draws, which always weigh equally.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import TYPE_CHECKING, Literal

import numpy as np
from scipy.special import softmax

from bglm_cli.arrays import Array
from bglm_cli.engine.settings import Settings
from bglm_cli.model.model import Model
from bglm_cli.posterior.approximation import Approximation
from bglm_cli.posterior.convergence import mcse_mean
from bglm_cli.posterior.estimate import Estimate, share_covariance
from bglm_cli.spec.schema import Algorithm, SamplerSpec
from bglm_cli.terms.parameters import Quantity, State

if TYPE_CHECKING:
    from bglm_cli.posterior.partition import Partition
    from bglm_cli.program.plan import Path
    from bglm_cli.program.program import Program

Stage = Literal["prior", "posterior"]


@dataclass(frozen=True, eq=False)
class Transitions:
    """What NUTS says of each draw. Every array is (chains, draws)."""

    lp: Array
    divergent: Array
    treedepth: Array
    leapfrogs: Array
    energy: Array
    accept: Array


STATISTICS = tuple(field.name for field in fields(Transitions))


@dataclass(frozen=True, eq=False)
class Draws:
    """Draws on the model's own scale."""

    values: Array  # (chains, draws, P)
    effects: Array  # (U, chains, draws)
    transitions: Transitions | None = None  # None for draws from the prior or from an approximation

    @cached_property
    def state(self) -> State:
        """All draws, chain after chain."""
        count, effects = self.values.shape[0] * self.values.shape[1], np.asarray(self.effects)
        return State(np.asarray(self.values).reshape(count, -1), effects.reshape(len(effects), count).T)

    def take(self, *index: Array | slice) -> "Draws":
        """The draws at an index into the axes of chains and draws."""
        taken = self.transitions and Transitions(*(getattr(self.transitions, n)[index] for n in STATISTICS))
        return Draws(self.values[index], self.effects[:, *index], taken)

    def at(self, positions: Array) -> "Draws":
        """The draws at (chains, draws) positions, which count chain after chain."""
        return self.take(*np.divmod(positions, self.values.shape[1]))


def stack_chains(each: Sequence[Draws]) -> Draws:
    """The chains of several samples from the posterior, one after another."""
    if len(each) == 1:
        return each[0]
    return Draws(
        np.concatenate([own.values for own in each]),
        np.concatenate([own.effects for own in each], axis=1),
        each[0].transitions
        and Transitions(*(np.concatenate([getattr(own.transitions, n) for own in each]) for n in STATISTICS)),
    )


@dataclass(frozen=True)
class Attempt:
    """One rung of the ladder of sampler settings, and how its chains fared."""

    path: "Path"
    settings: Settings
    divergences: int
    rhat: float  # the largest
    ess: float  # the smallest, bulk or tail
    problems: tuple[str, ...]
    ebfmi: tuple[float, ...] = ()  # of chains before they were lengthened: thinning would flatter it


@dataclass(frozen=True, eq=False)
class Run:
    """The chains that sampled one mode, or several modes that they cross between."""

    draws: Draws
    z: Array  # (chains, draws, D) in the sampler's space, where the posterior is near a standard normal
    step_sizes: Array  # (chains,)
    inverse_metrics: Array  # (chains, D)
    geometry: Mapping[str, Array]  # what gives z its meaning
    code: str
    attempt: Attempt  # the one kept
    attempts: tuple[Attempt, ...]
    # The rest is for a posterior with several modes.
    cells: tuple[int, ...] = (0,)  # of the part's partition: the region that this run answers for
    kept: Array | None = None  # (chains, n) positions of the draws in that region, if some are outside it
    log_mass: Estimate = Estimate(0.0)
    unweighed: str = ""  # why bridge sampling failed, if `log_mass` is only the search's approximation

    @cached_property
    def own_draws(self) -> Draws:
        """The draws that lie in the run's own region."""
        return self.draws if self.kept is None else self.draws.at(self.kept)

    def program(self, model: Model) -> "Program":
        """The program sampled. Its `log_density(z)` is batched, needs no CmdStan and keeps every constant,
        so that it integrates to the marginal likelihood."""
        from bglm_cli.program.plan import restore_program

        return restore_program(model, self.attempt.path, {k: np.asarray(v) for k, v in self.geometry.items()})


@dataclass(frozen=True, eq=False)
class Part:
    """The sampling of one copy of the data."""

    runs: tuple[Run, ...]  # heaviest first
    trusted: bool | None = True  # the search for modes; None for a fit older than that search
    partition: "Partition | None" = None  # if the search found several modes, however light
    run_of_draw: Array | None = None  # (chains, draws), if there are several runs
    failures: tuple[str, ...] = ()  # what more draws cannot mend, such as chains in modes of unknown mass
    light: tuple[Run, ...] = ()  # of modes too light for one draw, which may yet matter with a row left out
    approximation: Approximation | None = None  # in place of any runs

    @property
    def weights(self) -> Array:
        """Each run's share of the posterior."""
        return softmax([run.log_mass.value for run in self.runs])

    @property
    def weight_covariance(self) -> Array:
        """Of the weights' Monte Carlo errors, by the delta method."""
        return share_covariance([run.log_mass for run in self.runs])

    def mcse_mean(self, draws: Array) -> Array:
        """The Monte Carlo error of the means of (quantities, chains, draws).

        Pooling fixes the number of draws from each mode, so the spread between modes is no sampling noise.
        It enters through the error of the weights instead, and their rounding to whole draws.
        """
        if self.approximation:
            return self.approximation.mcse_mean(draws)
        if self.run_of_draw is None:
            return mcse_mean(draws)
        members = self.run_of_draw.reshape(-1, 1) == np.arange(len(self.runs))
        means = draws.reshape(len(draws), -1) @ (members / np.maximum(members.sum(axis=0), 1))
        within = np.nan_to_num(mcse_mean(draws - means[:, self.run_of_draw]))
        gaps = (means - means[:, :1]) * members.any(axis=0)
        rounding = gaps @ (members.mean(axis=0) - self.weights)
        error = np.sqrt(within**2 + np.abs(np.vecdot(gaps @ self.weight_covariance, gaps)) + rounding**2)
        return np.where(np.ptp(draws, axis=(1, 2)) > 0, error, np.nan)


@dataclass(frozen=True, eq=False)
class Fit:
    """A model and its draws. With imputed data the chains run copy after copy."""

    model: Model
    sampler: SamplerSpec  # as asked for; each run has the settings that it used
    sample: Draws
    parts: tuple[Part, ...] = ()

    @property
    def stage(self) -> Stage:
        """What the draws are from. Those from the prior are exact and independent, and met no data."""
        return "prior" if self.sample.transitions is None and not self.parts else "posterior"

    @property
    def algorithm(self) -> Algorithm | None:
        """What made the draws. Those from the prior need none, whatever the spec asks for."""
        return None if self.stage == "prior" else self.sampler.algorithm

    @property
    def approximations(self) -> list[Approximation]:
        """One for each copy if the fit is approximate, and otherwise none."""
        return [part.approximation for part in self.parts if part.approximation]

    @property
    def seed(self) -> int:
        """The seed of every random stage."""
        return self.sampler.seed

    @property
    def n_chains(self) -> int:
        """Over all imputed copies."""
        return self.sample.values.shape[0]

    @property
    def n_draws(self) -> int:
        """Per chain."""
        return self.sample.values.shape[1]

    @property
    def n_imputations(self) -> int:
        """The number of copies of the data."""
        return max(1, len(self.parts))

    @property
    def runs(self) -> list[Run]:
        """Of every copy and mode; none for draws from the prior or from an approximation."""
        return [run for part in self.parts for run in part.runs]

    @property
    def is_pooled(self) -> bool:
        """Whether modes were sampled separately and pooled by their masses."""
        return len(self.runs) > len(self.parts)

    @cached_property
    def mode_of_draw(self) -> Array:
        """(chains, draws) which of its copy's modes each draw is from; 0 is the heaviest."""
        first = np.zeros((self.n_chains // self.n_imputations, self.n_draws), dtype=int)
        return np.concatenate(
            [first if p.run_of_draw is None else p.run_of_draw for p in self.parts] or [first]
        )

    @property
    def code(self) -> str:
        """The Stan program that was sampled, if any was."""
        return (self.parts[0].approximation or self.runs[0]).code if self.parts else ""

    @property
    def state(self) -> State:
        """All draws, chain after chain."""
        return self.sample.state

    @cached_property
    def quantities(self) -> dict[str, Quantity]:
        """The reported parameters, by name."""
        return {quantity.name: quantity for quantity in self.model.quantities}

    @property
    def names(self) -> list[str]:
        """Of the reported parameters."""
        return list(self.quantities)

    @cached_property
    def effect_names(self) -> list[str]:
        """Of the group effects, in the order of `state.effects`."""
        return self.model.effect_names

    @cached_property
    def effect_index(self) -> dict[str, int]:
        """Each group effect's place in `state.effects`, by its name."""
        return {name: index for index, name in enumerate(self.effect_names)}

    def draws(self, names: Sequence[str], sample: Draws | None = None) -> Array:
        """(names, chains, draws) of parameters and group effects, in the fit's own sample or in a run's."""
        sample = sample or self.sample
        result = np.empty((len(names), len(sample.state)))
        for row, name in zip(result, names, strict=True):
            if name in self.quantities:
                row[:] = self.quantities[name].evaluate(sample.state.values)
            else:
                row[:] = sample.state.effects[:, self.effect_index[name]]
        return result.reshape(len(names), *sample.values.shape[:2])

    def mcse_mean(self, draws: Array) -> Array:
        """The Monte Carlo error of the means of (quantities, chains, draws), whatever was pooled.

        The mean is the average of each imputed copy's, and the errors of those are independent.
        """
        if not self.parts:
            return mcse_mean(draws)
        by_copy = zip(self.parts, np.split(draws, len(self.parts), axis=1), strict=True)
        return np.linalg.norm([part.mcse_mean(own) for part, own in by_copy], axis=0) / len(self.parts)

    def draw_labels(self, positions: Array) -> dict[str, Array]:
        """The columns that identify draws in a table, as R's posterior package names them."""
        chain, iteration = np.divmod(positions, self.n_draws)
        labels = {".chain": chain + 1, ".iteration": iteration + 1, ".draw": positions + 1}
        return labels | ({".approximate": np.ones_like(positions)} if self.approximations else {})

    def is_constant(self, name: str) -> bool:
        """Whether the model fixes this quantity, so that it has no convergence to check."""
        quantity = self.quantities.get(name)
        if quantity and quantity.marginal_prior:
            return quantity.marginal_prior.constant is not None
        weights = quantity.weights if quantity else None
        return bool(weights) and all(
            self.model.parameters[i].prior.constant is not None and i not in self.model.prior.derived
            for i in weights or ()
        )

    def imputation(self, copy: int, model: Model) -> "Fit":
        """The draws of one imputed copy, whose model the caller builds with this fit's encodings."""
        size = self.n_chains // self.n_imputations
        sample = self.sample.take(slice(copy * size, (copy + 1) * size))
        return replace(self, model=model, sample=sample, parts=self.parts[copy : copy + 1])

    @cached_property
    def program(self) -> "Program":
        """That of the first run. Its `log_joint` is the whole model's, whichever mode it was fitted to."""
        return self.runs[0].program(self.model)


# Fits a variant of a model with the fit's own sampler settings. The number tells the refits of one
# analysis apart, such as folds, so that each has its own random stream.
Refit = Callable[[Model, int], Fit]
