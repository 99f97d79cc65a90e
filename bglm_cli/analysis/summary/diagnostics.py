"""Whether the chains, or an approximation, can be trusted, and what to do when they cannot."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np
from scipy.special import chdtri

from bglm_cli.arrays import Array
from bglm_cli.errors import listing, setting
from bglm_cli.posterior.approximation import USE_NUTS
from bglm_cli.posterior.convergence import FEWEST_DRAWS, convergence, energy_fraction, rhat, rough_rhat
from bglm_cli.posterior.fit import Fit, Part, Transitions
from bglm_cli.posterior.importance import pareto_k_limit
from bglm_cli.spec.checks import ConvergenceSpec
from bglm_cli.spec.schema import Spec

LEAST_EBFMI = 0.3  # Betancourt (2016)
_FALSE_ALARMS = 1e-4  # the chance that sound chains fail by any of their group effects
MORE_DRAWS = "To add draws, repeat `bglm fit` with `--extend 2000`."


@dataclass(frozen=True)
class ConvergenceCheck:
    """One diagnostic against its limit."""

    check: str
    value: float | int | None
    limit: float | int
    status: str  # "ok", "warning" or "failed"
    advice: str  # what was seen and what to do; empty when all is well


@dataclass(frozen=True, eq=False)
class Diagnosis:
    """The convergence checks of a fit. Modes and imputed copies are each judged on their own."""

    names: list[str]  # all but group effects and imputed values, which have a limit of their own
    mixing: Array  # (3, runs, names): R-hat, bulk ESS and tail ESS
    checks: tuple[ConvergenceCheck, ...]
    details: dict[str, Any]

    @property
    def failures(self) -> tuple[str, ...]:
        """The advice of each check that failed."""
        return tuple(check.advice for check in self.checks if check.status == "failed")

    @property
    def warnings(self) -> tuple[str, ...]:
        """The advice of each check that warned."""
        return tuple(check.advice for check in self.checks if check.status == "warning")

    def json(self) -> dict[str, Any]:
        """The `diagnostics` of a fit's JSON."""
        return {"passed": not self.failures, **self.details, "checks": [vars(check) for check in self.checks]}


def mixing_by_run(fit: Fit, names: Sequence[str]) -> Array:
    """(3, runs, names). Chains of different modes or imputations differ by design, so are never compared."""
    if fit.approximations:  # which has no chains
        return np.full((3, 1, len(names)), np.nan)
    samples = [run.own_draws for run in fit.runs] or [fit.sample]
    return np.stack([convergence(fit.draws(names, sample)) for sample in samples], axis=1)


def pooled(fit: Fit, mixing: Array) -> dict[str, Array]:
    """The worst R-hat, and the effective draws of all runs together.

    A mode gives the share of its draws that it weighs, and the whole is no better than the weights.
    """
    sizes = mixing[1:].sum(axis=1)
    if fit.is_pooled:
        by_copy = np.split(mixing[1:], np.cumsum([len(part.runs) for part in fit.parts])[:-1], axis=1)
        each = zip(fit.parts, by_copy, strict=True)
        sizes = np.sum([np.minimum(part.weights @ own, weight_ess(part)) for part, own in each], axis=0)
    return {"rhat": mixing[0].max(axis=0), "ess_bulk": sizes[0], "ess_tail": sizes[1]}


def weight_ess(part: Part) -> float:
    """The number of independent draws whose shares would give the modes' weights as precisely."""
    if len(part.runs) == 1:
        return np.inf
    with np.errstate(divide="ignore"):
        return float(np.min(part.weights * (1 - part.weights) / np.diag(part.weight_covariance)))


def diagnose(fit: Fit, limits: ConvergenceSpec) -> Diagnosis:
    """Hold a fit to the spec's limits, with the diagnostics of Vehtari et al. (2021)."""
    main = [name for name, quantity in fit.quantities.items() if quantity.kind != "imputed"]
    mixing = mixing_by_run(fit, main)
    if fit.stage == "prior":  # exact, independent draws have nothing to converge
        return Diagnosis(main, mixing, (), {"divergences": 0})
    if fit.approximations:
        return Diagnosis(main, mixing, *_importance_checks(fit, limits))
    free = [index for index, name in enumerate(main) if not fit.is_constant(name)]
    names = [main[index] for index in free]
    runs: list[Transitions] = [own for run in fit.runs if (own := run.own_draws.transitions)]
    divergent = np.array([int(run.divergent.sum()) for run in runs])
    deepest = sum(int((run.treedepth >= fit.sampler.max_treedepth).sum()) for run in runs)
    by_run = zip(fit.runs, runs, strict=True)
    ebfmi = np.hstack([run.attempt.ebfmi or energy_fraction(np.asarray(own.energy)) for run, own in by_run])
    checks = (
        _divergences(int(divergent.sum()), sum(run.lp.size for run in runs), fit, limits),
        *_mixing_checks(names, mixing[:, :, free], fit, limits),
        *_group_effect_check(fit, limits),
        _tree_depth(deepest, fit.sampler.max_treedepth),
        _energy(ebfmi),
        *_mode_checks(fit, limits),
    )
    details: dict[str, Any] = {
        "divergences": int(divergent.sum()),
        "max_treedepth_hits": deepest,
        "ebfmi": ebfmi.tolist(),
        **extremes(mixing[:, :, free]),
    }
    if fit.n_imputations > 1:
        copies = np.repeat(np.arange(fit.n_imputations), [len(part.runs) for part in fit.parts])
        details["imputations"] = [
            {"divergences": int(divergent[own].sum()), **extremes(mixing[:, own][:, :, free])}
            for own in copies == np.arange(fit.n_imputations)[:, None]
        ]
    return Diagnosis(main, mixing, checks, details)


def _importance_checks(
    fit: Fit, limits: ConvergenceSpec
) -> tuple[tuple[ConvergenceCheck, ...], dict[str, Any]]:
    """The checks of Vehtari et al. (2024) in the worst imputed copy, and their details."""
    each = [{"pareto_k": own.pareto_k, "importance_ess": own.ess} for own in fit.approximations]
    k, ess = max(own["pareto_k"] for own in each), min(own["importance_ess"] for own in each)
    limit = pareto_k_limit(fit.n_draws)
    too_far = (
        f"Pareto k is {k:.2f}, above {limit:.2g}: importance sampling cannot correct this approximation, so "
        f"neither the estimates nor their Monte Carlo errors can be trusted. {USE_NUTS}"
    )
    too_few = (
        f"Importance sampling left an ESS of {ess // 1:,.0f}, below {limits.ess:g}: the estimates are "
        "imprecise." + " Fit again with more --draws." * (k <= limit)
    )
    checks = [
        _judge("Pareto k", k, limit, k > limit, "failed", too_far),
        _judge("Importance ESS", ess // 1, limits.ess, ess < limits.ess, "failed", too_few),
    ]
    if failures := list(dict.fromkeys(text for part in fit.parts for text in part.failures)):
        checks.append(_judge("Modes of unknown mass", len(failures), 0, True, "failed", " ".join(failures)))
    details = {"pareto_k": k, "importance_ess": ess}
    return tuple(checks), details | ({"imputations": each} if len(each) > 1 else {})


def unused_settings(spec: Spec) -> Iterator[str]:
    """A warning of any keys that the spec sets and that an approximation does not read."""
    sampler = spec.sampler.model_dump(exclude_defaults=True, exclude={"algorithm", "chains", "draws", "seed"})
    limits = spec.checks.convergence.model_dump(exclude_defaults=True, exclude={"ess"})
    if keys := [f"sampler.{key}" for key in sampler] + [f"checks.convergence.{key}" for key in limits]:
        yield f"Only NUTS reads {listing(keys)}, which played no part in this approximate fit."


def sampling_problems(refit: Fit) -> str:
    """What the sampler could not mend in a refit, unless the spec's limits allow it. Empty if nothing."""
    limits = refit.model.spec.checks.convergence
    if refit.approximations:
        failed = (check for check in _importance_checks(refit, limits)[0] if check.status == "failed")
        return listing(f"a failed check ({check.check}: {check.value:.3g})" for check in failed)
    is_unweighed = any(check.status == "failed" for check in _mode_checks(refit, limits))
    problems = ["modes that could not be weighed"] * is_unweighed
    for attempt in (run.attempt for run in refit.runs):
        if attempt.divergences > limits.divergences or attempt.rhat > limits.rhat or attempt.ess < limits.ess:
            problems += attempt.problems
    return " and ".join(problems)


def _mode_checks(fit: Fit, limits: ConvergenceSpec) -> Iterator[ConvergenceCheck]:
    unweighed = [
        f"The mass{label} is not known, because {run.unweighed}. {MORE_DRAWS}"
        for run, label in zip(fit.runs, run_labels(fit), strict=True)
        if run.unweighed
    ]
    if failures := [*dict.fromkeys(text for part in fit.parts for text in part.failures), *unweighed]:
        yield ConvergenceCheck("Modes of unknown mass", len(failures), 0, "failed", " ".join(failures))
    elif fit.is_pooled:
        least = float(np.floor(min(weight_ess(part) for part in fit.parts)))
        advice = f"The modes' weights are only as precise as {least:g} draws would make them. {MORE_DRAWS}"
        yield _judge("ESS of the modes' weights", least, limits.ess, least < limits.ess, "failed", advice)
    if fit.sampler.chains < 2 and any(part.trusted is False for part in fit.parts):
        advice = "This posterior may have other modes, which one chain cannot show. Set `sampler.chains: 4`."
        yield ConvergenceCheck("Chains that look for other modes", 1, 2, "warning", advice)


def run_labels(fit: Fit) -> list[str]:
    """For each run, what tells it from the others, such as " in mode 2 of imputation 1"."""
    labels = []
    for copy, part in enumerate(fit.parts, 1):
        for mode in range(1, len(part.runs) + 1):
            words = [f"mode {mode}"] * (len(part.runs) > 1) + [f"imputation {copy}"] * (len(fit.parts) > 1)
            labels.append(f" in {' of '.join(words)}" if words else "")
    return labels


def extremes(mixing: Array) -> dict[str, float]:
    """The worst of each diagnostic, by its name in JSON."""
    return {
        "max_rhat": float(mixing[0].max(initial=0)),
        "min_ess_bulk": float(mixing[1].min(initial=np.inf)),
        "min_ess_tail": float(mixing[2].min(initial=np.inf)),
    }


def _judge(
    check: str, value: float, limit: float, is_bad: bool, status: str, advice: str
) -> ConvergenceCheck:
    return ConvergenceCheck(check, value, limit, status if is_bad else "ok", advice if is_bad else "")


def _divergences(count: int, total: int, fit: Fit, limits: ConvergenceSpec) -> ConvergenceCheck:
    target = max(run.attempt.settings.adapt_delta for run in fit.runs)
    smaller_steps = (
        f"Set `sampler.adapt_delta: {0.99 if target < 0.99 else 0.999}`, or give"
        if target < 0.999
        else "Give"
    )
    is_lengthened = any(run.attempt.settings.stride > 1 for run in fit.runs)
    what = "draws followed a divergent transition" if is_lengthened else "transitions diverged"
    advice = (
        f"{count:,} of {total:,} {what}, so part of the posterior may be "
        f"missing. {smaller_steps} tighter priors, above all to group SDs, or simplify the model."
    )
    return _judge("Divergences", count, limits.divergences, count > limits.divergences, "failed", advice)


def _mixing_checks(
    names: Sequence[str], mixing: Array, fit: Fit, limits: ConvergenceSpec
) -> Iterator[ConvergenceCheck]:
    worst, draws = extremes(mixing), fit.n_draws
    undefined = np.isnan(mixing[0])
    if undefined.any():
        advice = (
            f"{draws} draws a chain are too few to judge convergence. {MORE_DRAWS}"
            if draws < FEWEST_DRAWS
            else f"The chains never moved for {_named(fit, names, undefined)}. Check the priors."
        )
        yield ConvergenceCheck("Largest R-hat", None, limits.rhat, "failed", advice)
        return
    high = mixing[0] > limits.rhat
    advice = (
        f"R-hat is above {limits.rhat:g} for {_named(fit, names, high)}: the chains disagree. {MORE_DRAWS} "
        "If it stays high, look in the trace plots for a second mode or a parameter that the data leave open."
    )
    yield _judge("Largest R-hat", worst["max_rhat"], limits.rhat, high.any(), "failed", advice)
    for kind, sizes, harmed in ("bulk", mixing[1], "means and medians"), ("tail", mixing[2], "intervals"):
        low = ~(sizes >= limits.ess) & (limits.ess > 0)
        advice = (
            f"The {kind} ESS is below {limits.ess:g} for {_named(fit, names, low)}: {harmed} are imprecise. "
        )
        least = np.floor(worst[f"min_ess_{kind}"])
        yield _judge(
            f"Smallest {kind} ESS", float(least), limits.ess, low.any(), "failed", advice + MORE_DRAWS
        )


def _group_effect_check(fit: Fit, limits: ConvergenceSpec) -> Iterator[ConvergenceCheck]:
    """A failure if the chains disagree on a group effect or imputed value by more than chance allows.

    With m half-chains and an ESS of n, R-hat² - 1 is about m / n times a chi-square over its m - 1 degrees
    of freedom. The limit is its Bonferroni quantile for chains that mix only just well enough.
    """
    imputed = [name for name, quantity in fit.quantities.items() if quantity.kind == "imputed"]
    if not (names := [*fit.effect_names, *imputed]):
        return
    flagged, worst = np.zeros((len(fit.runs), len(names)), bool), (0.0, 0.0)
    for own, sample in zip(flagged, (run.own_draws for run in fit.runs), strict=True):
        halves, ess = 2 * len(sample.values), min(400, len(sample.state) / 10)
        excess = chdtri(halves - 1, _FALSE_ALARMS / flagged.size) / (halves - 1) * halves / ess
        limit = max(limits.rhat, round(float(np.sqrt(1 + excess)), 3))
        rough = np.concatenate([rough_rhat(sample.effects), rough_rhat(fit.draws(imputed, sample))])
        for index in np.flatnonzero(rough > 1 + (limit - 1) / 3):  # ranking them all would be slow
            if (found := float(rhat(fit.draws([names[index]], sample))[0])) > limit:
                own[index], worst = True, max(worst, (found, limit))
    if flagged.any():
        advice = (
            f"The chains disagree on {_named(fit, names, flagged)}: R-hat reaches {worst[0]:.2f}, and chance "
            f"explains at most {worst[1]:.2f}. {MORE_DRAWS} If it stays high, look for outlying rows there."
        )
        yield ConvergenceCheck("Largest R-hat of group effects", *worst, "failed", advice)


def _named(fit: Fit, names: Sequence[str], flagged: Array) -> str:
    """`flagged` is (runs, names)."""
    text, is_run_flagged = listing(compress(names, np.ravel(flagged.any(axis=0))), 5), flagged.any(axis=1)
    if fit.is_pooled:
        return text + " and".join(compress(run_labels(fit), np.ravel(is_run_flagged)))
    copies = listing(str(copy + 1) for copy in np.flatnonzero(is_run_flagged))
    return f"{text} in imputation {copies}" if len(flagged) > 1 else text


def _tree_depth(count: int, limit: int) -> ConvergenceCheck:
    advice = (
        f"{count:,} transitions reached the tree depth limit of {limit}. That costs speed, not validity. "
        f"Set {setting('sampler.max_treedepth', limit + 2)}, or give tighter priors."
    )
    return _judge("Tree depth limit hits", count, 0, count > 0, "warning", advice)


def _energy(ebfmi: Array) -> ConvergenceCheck:
    advice = (
        f"E-BFMI is below {LEAST_EBFMI} in {(ebfmi < LEAST_EBFMI).sum()} chain(s), which explore the tails "
        "slowly. Give lighter-tailed priors to group SDs, or set a longer sampler.warmup."
    )
    least = float(ebfmi.min())
    return _judge("Smallest E-BFMI", least, LEAST_EBFMI, least < LEAST_EBFMI, "warning", advice)


def group_effect_warnings(fit: Fit, names: Sequence[str], mixing: Array) -> Iterator[str]:
    """The usual limits only warn of group effects: among thousands, a few pass them by chance."""
    limits = fit.model.spec.checks.convergence
    poor = (mixing[0] > limits.rhat) | (np.minimum(mixing[1], mixing[2]) < limits.ess)
    if poor.any():
        yield (
            f"{poor.any(axis=0).sum():,} of {len(names):,} group effects or imputed values have R-hat above "
            f"{limits.rhat:g} or ESS below {limits.ess:g}: {_named(fit, names, poor)}. They "
            f"need more draws to be reported. {MORE_DRAWS}"
        )
