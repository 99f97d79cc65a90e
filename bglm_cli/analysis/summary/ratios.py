"""Exponentiated coefficients: odds ratios and rate ratios."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from bglm_cli.analysis.result import Summary, summaries
from bglm_cli.analysis.summary.rope import link_of, submodel_of
from bglm_cli.errors import InputError
from bglm_cli.model.model import Model
from bglm_cli.posterior.fit import Fit
from bglm_cli.terms.scope import Scope


@dataclass(frozen=True)
class Ratio:
    """One exponentiated coefficient."""

    name: str
    kind: str
    per: str
    estimate: Summary


def ratio_kinds(model: Model) -> dict[str, str]:
    """What exp() of each coefficient is called, if the spec asks for ratios."""
    if not model.spec.summary.exponentiate:
        return {}
    scopes = {q.name: q.scope for q in model.quantities if q.kind == "b" and q.scope and not q.scope.nlpar}
    kinds = {name: kind for name, scope in scopes.items() if (kind := _kind(model, scope))}
    if not kinds:
        raise InputError(
            "No coefficient of this model is on a log or logit scale, so exp() of it is not a ratio.",
            model.spec.where("summary", "exponentiate"),
            "Remove 'exponentiate'. For log(y), use y with the family lognormal.",
        )
    return kinds


def _kind(model: Model, scope: Scope) -> str | None:
    family, link = submodel_of(model, scope).response.family, link_of(model, scope).name
    if link == "logit":
        return "odds ratio"
    if link == "log" and not (scope.is_mean and family.on_log_scale):
        return "rate ratio" if scope.is_mean and family.kind == "count" else "ratio"
    return "ratio" if link == "identity" and scope.is_mean and family.on_log_scale else None


def exponentiate(fit: Fit) -> tuple[Ratio, ...]:
    """The summaries of exp() of each coefficient's draws, if the spec asks for them."""
    if not (kinds := ratio_kinds(fit.model)):
        return ()
    with np.errstate(over="ignore"):
        draws = np.exp(fit.draws(list(kinds)).reshape(len(kinds), -1))
    estimates = summaries(draws, fit.model.spec.summary.interval)
    return tuple(Ratio(n, kinds[n], "per 1 unit", each) for n, each in zip(kinds, estimates, strict=True))


def gap_notes(model: Model) -> Iterator[str]:
    kinds = ratio_kinds(model)
    for quantity in model.quantities:
        gap = quantity.covariate.gap if quantity.covariate else None
        if quantity.name in kinds and gap and not np.isclose(gap, 1):
            yield (
                f"The two values behind {quantity.name} are {gap:g} apart, not 1: the {kinds[quantity.name]} "
                f"between them is the one shown to the power {gap:g}."
            )
