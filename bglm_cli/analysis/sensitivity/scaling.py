"""Which parameters are sensitive to which prior, by power-scaling and by refits under other priors."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from bglm_cli.analysis.hypotheses.testing import Tested
from bglm_cli.analysis.result import Result, Summary, record, summaries
from bglm_cli.analysis.sensitivity import power
from bglm_cli.analysis.sensitivity.choice import prior_blocks
from bglm_cli.arrays import Array
from bglm_cli.errors import listing
from bglm_cli.posterior.fit import Fit
from bglm_cli.spec.schema import SummarySpec

POWERS = (0.5, 0.8, 1.25, 2.0)
_ADVICE = {
    "prior-data conflict": "Prior and data pull {} in different directions",
    "strong prior, weak likelihood": "The data say little of {}, so the prior decides",
    "sensitive to the prior": "The prior moves {}, and more draws would show whether the data disagree",
    "borderline": "The prior may move {}, but that is within Monte Carlo error",
}
_REFIT = "A Bayes factor can depend on a prior that leaves the posterior alone. Add --refit to see both."


@dataclass(frozen=True)
class ParameterSensitivity:
    """How far one posterior moves per doubling of a power. None where the reweighting is unreliable."""

    name: str
    prior: float | None
    likelihood: float | None
    diagnosis: str | None
    main_prior: str | None
    by_prior: Mapping[str, float | None]


@dataclass(frozen=True)
class PowerShift:
    """One posterior with the prior or the likelihood raised to a power. `shift` is in its own SDs."""

    name: str
    component: str
    power: float
    pareto_k: float
    mean: float | None = None
    sd: float | None = None
    shift: float | None = None


@dataclass(frozen=True)
class Variant:
    """A fit under other priors, with the spec's hypotheses tested on it."""

    name: str
    changes: Mapping[str, str]
    fit: Fit
    hypotheses: Sequence[Tested]
    failures: Sequence[str] = ()

    @cached_property
    def estimates(self) -> dict[str, Summary]:
        """Of its parameters that vary."""
        names = varying_names(self.fit)
        draws = self.fit.draws(names).reshape(len(names), len(self.fit.state))
        return dict(zip(names, summaries(draws, self.fit.model.spec.summary), strict=True))


@dataclass(frozen=True, eq=False)
class Sensitivity(Result):
    """What a posterior owes to its priors. Any `alternatives` start with the fit itself."""

    settings: SummarySpec
    scaled: tuple[str, ...]  # the priors, by key
    pareto_k: Mapping[str, float]  # of the prior and of the likelihood
    parameters: tuple[ParameterSensitivity, ...]
    powers: tuple[PowerShift, ...]
    alternatives: tuple[Variant, ...] = ()

    def records(self) -> list[dict[str, Any]]:
        """A row for each parameter."""
        return [{k: cell for k, cell in record(row).items() if k != "by_prior"} for row in self.parameters]


def varying_names(fit: Fit) -> list[str]:
    """The reported parameters that are not constant, less the scales that make up a shrinkage prior."""
    parts = {fit.model.parameters[index].name for index in fit.model.prior.shrinkage_parts}
    return [
        name
        for name, each in fit.quantities.items()
        if each.kind not in ("imputed", "centered")
        and not fit.is_constant(name)
        and not (each.kind == "term" and name in parts)
    ]


def power_scaling(fit: Fit, copies: Sequence[Fit]) -> Sensitivity:
    """Reweight the draws. `copies` are the fit's imputed copies, or the fit alone."""
    names, blocks = varying_names(fit), prior_blocks(fit.model)
    draws = fit.draws(names).reshape(len(names), len(fit.state))
    by_block = power.log_priors(fit.model, fit.state.values, blocks)
    whole = {
        "prior": sum(by_block.values(), np.zeros(len(fit.state))),
        "likelihood": np.concatenate([power.log_likelihood(copy) for copy in copies]),
    }

    def near(component: Array) -> list[power.Reweighting]:
        return [power.reweight(component, each, len(copies)) for each in power.NEAR_POWERS]

    def measure(weights: Sequence[power.Reweighting]) -> list[float | None]:
        is_sound = all(each.is_sound for each in weights)
        return power.sensitivities(draws, weights).tolist() if is_sound else [None] * len(names)

    reweighted = {label: near(component) for label, component in whole.items()}
    of_blocks = {label: measure(near(component)) for label, component in by_block.items()}
    rows = []
    for i, (prior, likelihood) in enumerate(zip(*map(measure, reweighted.values()), strict=True)):
        verdict: str | None = "unreliable" if prior is None or likelihood is None else None
        if prior is not None and likelihood is not None and prior >= power.THRESHOLD:
            errors = (
                power.monte_carlo_errors(draws[[i]], own, len(copies))[0] for own in reweighted.values()
            )
            verdict = power.diagnosis(prior, likelihood, *errors)
        by_prior = {label: found[i] for label, found in of_blocks.items()}
        main = max(by_prior, key=lambda label: of_blocks[label][i] or 0) if verdict in _ADVICE else None
        rows.append(ParameterSensitivity(names[i], prior, likelihood, verdict, main, by_prior))
    return Sensitivity(
        fit.model.spec.summary,
        tuple(blocks),
        {label: max(each.pareto_k for each in own) for label, own in reweighted.items()},
        tuple(rows),
        tuple(_shifts(names, draws, whole, len(copies))),
        notes=tuple(_notes(fit)),
        warnings=tuple(_warnings(rows)),
    )


def side_by_side(found: Sensitivity, variants: Sequence[Variant]) -> Sensitivity:
    """Add refits to the result of power-scaling. The first variant is the fit itself."""
    variants = [_without_new_factors(variant, variants[0]) for variant in variants]
    changes = [
        f"{v.name}: {listing(f'{name} ~ {text}' for name, text in v.changes.items())}." for v in variants[1:]
    ]
    failures = [f"{v.name}: {failure}" for v in variants for failure in v.failures]
    failures += [
        f"{t.statement.label} ({v.name}): {t.note}" for v in variants for t in v.hypotheses if not t.reliable
    ]
    notes = (*(note for note in found.notes if note != _REFIT), *changes)
    return replace(found, alternatives=tuple(variants), notes=notes, failures=tuple(failures))


def _without_new_factors(variant: Variant, fitted: Variant) -> Variant:
    """Rescaling makes no Bayes factor possible: a prior that was centred on the data still is."""
    if variant.name in fitted.fit.model.spec.sensitivity.alternatives:
        return variant
    tests = [
        replace(test, factor=None, note=base.note) if base.reliable and not base.factor else test
        for test, base in zip(variant.hypotheses, fitted.hypotheses, strict=True)
    ]
    return replace(variant, hypotheses=tests)


def _shifts(
    names: Sequence[str], draws: Array, components: Mapping[str, Array], copies: int
) -> Iterator[PowerShift]:
    """Means and SDs at larger powers, withheld where the weights are unreliable."""
    means, sds = draws.mean(axis=1), draws.std(axis=1)
    centred = draws - means[:, None]
    for label, component in components.items():
        for exponent in POWERS:
            scaled = power.reweight(component, exponent, copies)
            moved = centred @ scaled.weights
            spread = np.sqrt(np.maximum(centred**2 @ scaled.weights - moved**2, 0))
            for i, name in enumerate(names):
                found = np.array([means[i] + moved[i], spread[i], moved[i] / sds[i]]).tolist()
                yield PowerShift(name, label, exponent, scaled.pareto_k, *found * scaled.is_sound)


def _notes(fit: Fit) -> Iterator[str]:
    if flat := fit.model.prior.flat:
        yield (
            f"A flat prior is the same at any power, so that of {listing(p.name for p in flat)} is not "
            "tested."
        )
    if fit.model.spec.hypotheses:
        yield _REFIT


def _warnings(rows: Sequence[ParameterSensitivity]) -> Iterator[str]:
    for verdict, advice in _ADVICE.items():
        if found := [row for row in rows if row.diagnosis == verdict]:
            priors = listing(dict.fromkeys(str(row.main_prior) for row in found))
            yield (
                f"{advice.format(listing(row.name for row in found))}. Check that the prior of {priors} "
                "says what you intend."
            )
    if any(row.diagnosis == "unreliable" for row in rows):
        yield "Power-scaling is unreliable here, as its Pareto k shows. Add --refit, or draw more."
