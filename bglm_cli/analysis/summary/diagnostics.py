"""Whether the chains can be trusted, and what to do when they cannot."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np

from bglm_cli.analysis.finding import Table, columns_of
from bglm_cli.arrays import Array
from bglm_cli.errors import listing
from bglm_cli.posterior.convergence import FEWEST_DRAWS, convergence
from bglm_cli.posterior.fit import Fit
from bglm_cli.spec.checks import ConvergenceSpec

LEAST_EBFMI = 0.3  # Betancourt (2016)
MORE_DRAWS = "Add draws with `bglm fit --extend N`."


@dataclass(frozen=True)
class Check:
    check: str
    value: float | int | None
    limit: float | int
    status: str  # "ok", "warning" or "failed"
    advice: str  # what was seen and what to do; empty when all is well


@dataclass(frozen=True, eq=False)
class Diagnosis:
    names: list[str]  # all but group effects and imputed values, which only warn
    mixing: Array  # (3, imputations, names): R-hat, bulk ESS and tail ESS
    checks: tuple[Check, ...]
    details: dict[str, Any]

    @property
    def failures(self) -> tuple[str, ...]:
        return tuple(check.advice for check in self.checks if check.status == "failed")

    @property
    def warnings(self) -> tuple[str, ...]:
        return tuple(check.advice for check in self.checks if check.status == "warning")

    def json(self) -> dict[str, Any]:
        return {"passed": not self.failures, **self.details, "checks": [vars(check) for check in self.checks]}

    def table(self) -> Table:
        shown = {"check": "Check", "value": "Value", "limit": "Limit", "status": "Status"}
        rows = [
            vars(check) | {"value": _as_shown(check.value), "limit": f"{check.limit:g}"}
            for check in self.checks
        ]
        return Table("diagnostics", "Diagnostics", columns_of(rows), shown)


def _as_shown(value: float | int | None) -> str:
    return "" if value is None or np.isnan(value) else f"{value:.3f}" if value % 1 else f"{value:.0f}"


def mixing_by_imputation(draws: Array, imputations: int) -> Array:
    """(3, imputations, names). Chains of different imputations differ by design, so are never compared."""
    return np.stack([convergence(part) for part in np.split(draws, imputations, axis=1)], axis=1)


def pooled(mixing: Array) -> dict[str, Array]:
    """The worst R-hat, and the effective draws of all imputations together."""
    return {
        "rhat": mixing[0].max(axis=0),
        "ess_bulk": mixing[1].sum(axis=0),
        "ess_tail": mixing[2].sum(axis=0),
    }


def diagnose(fit: Fit, limits: ConvergenceSpec) -> Diagnosis:
    main = [name for name, quantity in fit.quantities.items() if quantity.kind != "imputed"]
    mixing = mixing_by_imputation(fit.draws(main), fit.n_imputations)
    if fit.prior_only:  # exact, independent draws have nothing to converge
        return Diagnosis(main, mixing, (), {"divergences": 0})
    free = [index for index, name in enumerate(main) if not fit.is_constant(name)]
    names = [main[index] for index in free]
    divergent = np.asarray(fit.arrays["divergent"]).sum(axis=1).astype(int)
    depth_limit = fit.record["sampler"]["max_treedepth"]
    deepest = int((np.asarray(fit.arrays["treedepth"]) >= depth_limit).sum())
    ebfmi = energy_fraction(np.asarray(fit.arrays["energy"]))
    checks = (
        _divergences(int(divergent.sum()), fit, limits),
        *_mixing_checks(names, mixing[:, :, free], fit.n_draws, limits),
        _tree_depth(deepest, depth_limit),
        _energy(ebfmi),
    )
    details: dict[str, Any] = {
        "divergences": int(divergent.sum()),
        "max_treedepth_hits": deepest,
        "ebfmi": ebfmi.tolist(),
        **_extremes(mixing[:, :, free]),
    }
    if fit.n_imputations > 1:
        details["imputations"] = [
            {"divergences": int(count.sum()), **_extremes(mixing[:, copy, free])}
            for copy, count in enumerate(np.split(divergent, fit.n_imputations))
        ]
    return Diagnosis(main, mixing, checks, details)


def energy_fraction(energy: Array) -> Array:
    """E-BFMI of each chain: how far momentum moves the energy, against how far it has to go."""
    with np.errstate(invalid="ignore", divide="ignore"):
        spread = ((energy - energy.mean(axis=1, keepdims=True)) ** 2).sum(axis=1)
        return (np.diff(energy, axis=1) ** 2).sum(axis=1) / spread


def _extremes(mixing: Array) -> dict[str, float]:
    return {
        "max_rhat": float(mixing[0].max(initial=0)),
        "min_ess_bulk": float(mixing[1].min(initial=np.inf)),
        "min_ess_tail": float(mixing[2].min(initial=np.inf)),
    }


def _judge(check: str, value: float, limit: float, is_bad: bool, status: str, advice: str) -> Check:
    return Check(check, value, limit, status if is_bad else "ok", advice if is_bad else "")


def _divergences(count: int, fit: Fit, limits: ConvergenceSpec) -> Check:
    target = max(part["settings"]["adapt_delta"] for part in fit.record["parts"])
    smaller_steps = f"Set sampler.adapt_delta above {target:g}, or give" if target < 0.999 else "Give"
    advice = (
        f"{count:,} of {fit.n_chains * fit.n_draws:,} transitions diverged, so part of the posterior may be "
        f"missing. {smaller_steps} tighter priors, above all to group SDs, or simplify the model."
    )
    return _judge("Divergences", count, limits.divergences, count > limits.divergences, "failed", advice)


def _mixing_checks(
    names: Sequence[str], mixing: Array, draws: int, limits: ConvergenceSpec
) -> Iterator[Check]:
    extremes = _extremes(mixing)
    undefined = np.isnan(mixing[0])
    if undefined.any():
        advice = (
            f"{draws} draws a chain are too few to judge convergence. {MORE_DRAWS}"
            if draws < FEWEST_DRAWS
            else f"The chains never moved for {_named(names, undefined)}. Check the priors."
        )
        yield Check("Largest R-hat", None, limits.rhat, "failed", advice)
        return
    high = mixing[0] > limits.rhat
    advice = (
        f"R-hat is above {limits.rhat:g} for {_named(names, high)}: the chains disagree. {MORE_DRAWS} "
        "If it stays high, look in the trace plots for a second mode or a parameter that the data leave open."
    )
    yield _judge("Largest R-hat", extremes["max_rhat"], limits.rhat, high.any(), "failed", advice)
    for kind, sizes, harmed in ("bulk", mixing[1], "means and medians"), ("tail", mixing[2], "intervals"):
        low = ~(sizes >= limits.ess) & (limits.ess > 0)
        advice = f"The {kind} ESS is below {limits.ess:g} for {_named(names, low)}: {harmed} are imprecise. "
        least = np.floor(extremes[f"min_ess_{kind}"])
        yield _judge(
            f"Smallest {kind} ESS", float(least), limits.ess, low.any(), "failed", advice + MORE_DRAWS
        )


def _named(names: Sequence[str], flagged: Array) -> str:
    text = listing(compress(names, np.ravel(flagged.any(axis=0))), 5)
    copies = listing(str(copy + 1) for copy in np.flatnonzero(flagged.any(axis=1)))
    return f"{text} in imputation {copies}" if len(flagged) > 1 else text


def _tree_depth(count: int, limit: int) -> Check:
    advice = (
        f"{count:,} transitions reached the tree depth limit of {limit}. That costs speed, not validity. "
        "Raise sampler.max_treedepth, or give tighter priors."
    )
    return _judge("Tree depth limit hits", count, 0, count > 0, "warning", advice)


def _energy(ebfmi: Array) -> Check:
    advice = (
        f"E-BFMI is below {LEAST_EBFMI} in {(ebfmi < LEAST_EBFMI).sum()} chain(s), which explore the tails "
        "slowly. Give lighter-tailed priors to group SDs, or set a longer sampler.warmup."
    )
    least = float(ebfmi.min())
    return _judge("Smallest E-BFMI", least, LEAST_EBFMI, least < LEAST_EBFMI, "warning", advice)


def group_effect_warnings(names: Sequence[str], mixing: Array, limits: ConvergenceSpec) -> Iterator[str]:
    """Group effects only warn: among thousands, a few pass any limit by chance."""
    poor = (mixing[0] > limits.rhat) | (np.minimum(mixing[1], mixing[2]) < limits.ess)
    if poor.any():
        yield (
            f"{poor.any(axis=0).sum():,} of {len(names):,} group effects or imputed values have R-hat above "
            f"{limits.rhat:g} or ESS below {limits.ess:g}: {_named(names, poor)}. They fail no check, but to "
            "report them, add draws with `bglm fit --extend N`."
        )
