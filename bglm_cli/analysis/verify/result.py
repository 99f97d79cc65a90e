"""Whether a fit and the second sample differ by more than Monte Carlo error."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from scipy.special import ndtri, softmax, stdtrit

from bglm_cli.analysis.result import Result, record
from bglm_cli.analysis.verify.sampling import SampledMode, SecondSample, SecondSampler
from bglm_cli.arrays import Array
from bglm_cli.engine.settings import Resources
from bglm_cli.errors import listing
from bglm_cli.fitting.runs import varies
from bglm_cli.posterior.approximation import USE_NUTS
from bglm_cli.posterior.convergence import mcse_mean
from bglm_cli.posterior.estimate import Estimate, share_covariance
from bglm_cli.posterior.fit import Fit
from bglm_cli.program.search.components import mixtures

Verdict = Literal["agrees", "disagrees", "inconclusive"]

FALSE_ALARM = 0.001  # the chance that a right fit disagrees, over all comparisons together
POWER = 0.9  # with which the smallest visible difference is seen
STATISTICS = ("mean", "spread", "lower tail", "upper tail")
_DEGREES = 100  # of freedom, since Monte Carlo errors are themselves estimates
_CLIPPED, _TAIL = 0.005, 0.05
_SHOWN = (_TAIL, 0.5, 1 - _TAIL)
_FEWEST = 100  # of the fit's draws in a mode; with fewer, only its weight is compared
_BLOCK_CELLS = 500_000


@dataclass(frozen=True)
class ComparedQuantity:
    """One quantity within one mode. Each z is the fit less the second sample, in Monte Carlo errors."""

    imputation: int
    mode: int
    name: str
    is_group_effect: bool
    mean: float
    verify_mean: float
    sd: float
    verify_sd: float
    q5: float
    median: float
    q95: float
    verify_q5: float
    verify_median: float
    verify_q95: float
    z_mean: float
    z_spread: float
    z_lower_tail: float
    z_upper_tail: float
    mean_error: float  # of the difference in means, in posterior SDs
    spread_error: float  # of the difference in spreads, as a share of the spread

    @property
    def scores(self) -> tuple[float, ...]:
        """The z of each of STATISTICS."""
        return self.z_mean, self.z_spread, self.z_lower_tail, self.z_upper_tail

    @property
    def largest(self) -> float:
        """The size of the largest z."""
        return max(map(abs, self.scores))


@dataclass(frozen=True)
class ComparedMode:
    """A mode's share of the fit's draws beside its bridged weight, and how its chains fared."""

    imputation: int
    mode: int
    weight: float
    verify_weight: float  # NaN if some mode that matters could not be weighed
    z_weight: float
    dispersed_chains: int
    draws: int
    rhat: float
    ess: float
    divergences: int


@dataclass(frozen=True, kw_only=True, eq=False)
class Verification(Result):
    """The verdict, and the comparisons that it rests on."""

    verdict: Verdict
    quantities: tuple[ComparedQuantity, ...]
    modes: tuple[ComparedMode, ...]
    comparisons: int
    limit: float  # on the size of any z
    starts: int  # dispersed ones, for each copy
    attempts: int
    unconverged: frozenset[int]  # the imputed copies whose second sample cannot be relied on

    @property
    def visible(self) -> tuple[float, float]:
        """The least shift of a mean in SDs, and share of a spread, that would be seen in any quantity.

        It holds for each copy's heaviest mode in which the fit has draws.
        """
        heaviest = {row.imputation: row.mode for row in reversed(self.quantities)}
        errors = [(r.mean_error, r.spread_error) for r in self.quantities if r.mode == heaviest[r.imputation]]
        shift, spread = (self.limit + ndtri(POWER)) * np.max(errors or [(np.nan, np.nan)], axis=0)
        return float(shift), float(spread)

    def status(self, imputation: int, z: float) -> Verdict:
        """The verdict on one comparison."""
        if imputation in self.unconverged:
            return "inconclusive"
        return "disagrees" if abs(z) > self.limit else "agrees"

    def records(self) -> list[dict[str, Any]]:
        """Each quantity in each mode."""
        return [
            record(row) | {"verdict": self.status(row.imputation, row.largest)} for row in self.quantities
        ]


def verify(copies: Sequence[Fit], resources: Resources) -> Verification:
    """Sample each imputed copy's model afresh, and compare it with that copy's fit."""
    quantities, modes, problems, attempts = [], [], {}, 0
    for number, fit in enumerate(copies, 1):
        second = SecondSampler(fit, resources, number).sample()
        cells = second.partition.cell_of_state(fit.model, fit.state).reshape(fit.n_chains, fit.n_draws)
        modes += list(_compare_weights(fit, cells, second, number))
        for rank, mode in enumerate(second.modes, 1):
            is_inside = cells == mode.cell
            if not (mode.is_negligible or np.isnan(mode.ess)) and is_inside.sum() >= min(_FEWEST, cells.size):
                quantities += list(compare_draws(fit, is_inside, mode.sample.compared, (number, rank)))
        attempts = max(attempts, second.attempts)
        if second.problems:
            problems[number] = second.problems
    count = len(STATISTICS) * len(quantities) + len(modes) - len(copies)
    found = Verification(
        verdict="inconclusive" if problems else "agrees",
        quantities=tuple(quantities),
        modes=tuple(modes),
        comparisons=count,
        limit=limit_for(count),
        starts=second.starts,
        attempts=attempts,
        unconverged=frozenset(problems),
        notes=tuple(_notes(copies, modes, second.starts)),
        warnings=tuple(_inconclusive(problems, len(copies))),
    )
    failures = tuple(_disagreements(found, len(copies), bool(copies[0].approximations)))
    return replace(found, verdict="disagrees", failures=failures) if failures else found


def limit_for(comparisons: int) -> float:
    """The largest z that chance explains, by Bonferroni's inequality."""
    return float(-stdtrit(_DEGREES, FALSE_ALARM / 2 / max(1, comparisons)))


def compare_draws(
    fit: Fit, is_inside: Array, second: Array, place: tuple[int, int] = (1, 1)
) -> Iterator[ComparedQuantity]:
    """The fit's marked draws against (chains, draws, quantities) others of its quantities and effects."""
    names, size = [*fit.names, *fit.effect_names], max(1, _BLOCK_CELLS // is_inside.size)
    for first in range(0, len(names), size):
        ours = fit.draws(names[first : first + size])
        theirs = np.moveaxis(second[..., first : first + size], 2, 0)
        both = np.hstack([ours[:, is_inside], theirs.reshape(len(theirs), -1)])
        if not len(moving := np.flatnonzero(varies(both))):
            continue
        ours, theirs, both = ours[moving], theirs[moving], both[moving]
        gaps, errors, scales = zip(
            *(_difference(fit, is_inside, of(ours), of(theirs)) for of in _statistics(both)), strict=True
        )
        inside = ours[:, is_inside]
        columns = [inside.mean(axis=1), theirs.mean(axis=(1, 2)), inside.std(axis=1), theirs.std(axis=(1, 2))]
        columns += [*np.quantile(inside, _SHOWN, axis=1), *np.quantile(theirs, _SHOWN, axis=(1, 2))]
        columns += [gap / error for gap, error in zip(gaps, errors, strict=True)]
        columns += [errors[0] / np.clip(both, *_quantiles(both, _CLIPPED)[..., 0]).std(axis=1)]
        columns += [errors[1] / scales[1]]
        for index, numbers in zip(first + moving, np.column_stack(columns).tolist(), strict=True):
            yield ComparedQuantity(*place, names[index], bool(index >= len(fit.names)), *numbers)


def _quantiles(both: Array, tail: float) -> Array:
    return np.quantile(both, [tail, 1 - tail], axis=1)[..., None, None]


def _statistics(both: Array) -> list[Callable[[Array], Array]]:
    """The functions of draws whose means are compared. All are bounded, so heavy tails do no harm."""
    (least, most), (low, high), (median, _) = (_quantiles(both, tail) for tail in (_CLIPPED, _TAIL, 0.5))
    return [
        lambda draws: np.clip(draws, least, most) - median,
        lambda draws: np.abs(np.clip(draws, least, most) - median),
        lambda draws: (draws < low).astype(float),
        lambda draws: (draws > high).astype(float),
    ]


def _difference(fit: Fit, is_inside: Array, ours: Array, theirs: Array) -> tuple[Array, Array, Array]:
    """The difference of two means, its Monte Carlo error, and the second mean."""
    inside, others = ours[:, is_inside], theirs.reshape(len(theirs), -1)
    # A mean within a mode is a ratio of two means over all draws; this is its linearisation.
    influence = (ours - inside.mean(axis=1)[:, None, None]) * is_inside / is_inside.mean()
    variance, total = np.hstack([inside, others]).var(axis=1), np.zeros(len(ours))
    for own, error in (inside, fit.mcse_mean(influence)), (others, mcse_mean(theirs)):
        # A sample that chanced on few extreme draws understates its error: it gets the common variance.
        with np.errstate(all="ignore"):
            share = np.nan_to_num(error**2 / own.var(axis=1), nan=1 / own.shape[1], posinf=1 / own.shape[1])
        total += share * np.maximum(own.var(axis=1), variance)
    return inside.mean(axis=1) - others.mean(axis=1), np.sqrt(total) + 1e-300, others.mean(axis=1)


def _compare_weights(fit: Fit, cells: Array, second: SecondSample, number: int) -> Iterator[ComparedMode]:
    weights, errors = _weights(second.modes)
    for rank, (mode, weight, error) in enumerate(zip(second.modes, weights, errors, strict=True), 1):
        is_inside = (cells == mode.cell).astype(float)
        share, middle = float(is_inside.mean()), (is_inside.mean() + weight) / 2
        # No less than the error of independent draws, which also covers a mode with no draw or one.
        own = np.fmax(fit.mcse_mean(is_inside[None])[0], np.sqrt(middle * (1 - middle) / cells.size))
        z = float((share - weight) / np.sqrt(own**2 + error**2 + cells.size**-2.0))
        divergent = mode.sample.divergent
        health = mode.dispersed, divergent.size, mode.rhat, mode.ess, int(divergent.sum())
        yield ComparedMode(number, rank, share, float(weight), z, *health)


def _weights(modes: Sequence[SampledMode]) -> tuple[Array, Array]:
    """The modes' weights, and their errors by the delta method."""
    if len(modes) == 1:
        return np.ones(1), np.zeros(1)
    if not all(mode.log_mass or mode.is_negligible for mode in modes):
        return np.full(len(modes), np.nan), np.full(len(modes), np.nan)
    masses = [mode.log_mass or Estimate(-np.inf) for mode in modes]
    return softmax([each.value for each in masses]), np.sqrt(np.diag(share_covariance(masses)))


def _in_copy(number: int, copies: int) -> str:
    return f" in imputed copy {number}" * (copies > 1)


def _disagreements(found: Verification, copies: int, is_approximate: bool) -> Iterator[str]:
    said = []
    for mode in found.modes:
        if found.status(mode.imputation, mode.z_weight) == "disagrees":
            said.append(
                f"Mode {mode.mode}{_in_copy(mode.imputation, copies)} holds {mode.verify_weight:.1%} of the "
                f"posterior, but {mode.weight:.1%} of the fit's draws."
            )
    rows = [row for row in found.quantities if found.status(row.imputation, row.largest) == "disagrees"]
    if rows := sorted(rows, key=lambda row: -row.largest):
        worst = rows[0]
        said.append(
            f"They differ in {listing(dict.fromkeys(row.name for row in rows), 5)}, and most in the "
            f"{STATISTICS[int(np.argmax(np.abs(worst.scores)))]} of {worst.name}"
            f"{_in_copy(worst.imputation, copies)}: by {worst.largest:.1f} Monte Carlo errors, where chance "
            f"explains {found.limit:.1f}."
        )
    if said:
        remedy = (
            "Fit again with `sampler.path: plain`, and verify that; if this version of bglm made the fit, "
            "please report the fault."
        )
        yield (
            f"The fit disagrees with a second sample from the readable Stan program. {' '.join(said[:4])} "
            f"Do not use this fit. {USE_NUTS if is_approximate else remedy}"
        )


def _inconclusive(problems: dict[int, list[str]], copies: int) -> Iterator[str]:
    for number, own in problems.items():
        yield (
            f"The verification is inconclusive{_in_copy(number, copies)}: the second sample had "
            f"{' and '.join(own)}. That is no evidence against the fit, since the readable program is harder "
            "to sample. Centred and scaled predictors, or narrower priors, may let it converge."
        )


def _notes(copies: Sequence[Fit], modes: Sequence[ComparedMode], starts: int) -> Iterator[str]:
    if stranded := starts * len(copies) - sum(mode.dispersed_chains for mode in modes):
        twins = " or in another labelling of the components" * bool(mixtures(copies[0].model))
        place = f"where there is next to no mass{twins}"
        yield f"Of the dispersed chains, {stranded} ended {place}, and were left out."
    if any(run.attempt.path == "plain" for fit in copies for run in fit.runs):
        yield "The fit sampled the readable program too, so this checks its sampling and its modes only."
    if any(mode.weight > 0 and not mode.dispersed_chains for mode in modes):
        yield "A mode that no dispersed chain reached was sampled from starts among the fit's draws."
