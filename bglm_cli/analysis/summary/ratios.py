"""Exponentiated coefficients: odds ratios and rate ratios."""

from collections.abc import Iterator

import numpy as np

from bglm_cli.analysis.finding import Columns, Table
from bglm_cli.analysis.summarise import summarise, summary_headings
from bglm_cli.analysis.summary.rope import link_of, submodel_of
from bglm_cli.errors import InputError
from bglm_cli.model.model import Model
from bglm_cli.posterior.fit import Fit
from bglm_cli.terms.scope import Scope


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


def ratio_table(fit: Fit) -> Table | None:
    if not (kinds := ratio_kinds(fit.model)):
        return None
    interval = fit.model.spec.summary.interval
    with np.errstate(over="ignore"):
        draws = np.exp(fit.draws(list(kinds)).reshape(len(kinds), -1))
    columns: Columns = {
        "name": list(kinds),
        "kind": list(kinds.values()),
        "per": ["per 1 unit"] * len(kinds),
        **summarise(draws, interval),
    }
    ends = {key: heading for key, heading in summary_headings(interval).items() if key.startswith("ci_")}
    shown = {"name": "", "kind": "Kind", "median": "Median", **ends}
    return Table("ratios", "Exponentiated coefficients, per 1 unit", columns, shown)


def gap_notes(model: Model) -> Iterator[str]:
    kinds = ratio_kinds(model)
    for quantity in model.quantities:
        gap = quantity.covariate.gap if quantity.covariate else None
        if quantity.name in kinds and gap and not np.isclose(gap, 1):
            yield (
                f"The two values behind {quantity.name} are {gap:g} apart, not 1: the {kinds[quantity.name]} "
                f"between them is the one shown to the power {gap:g}."
            )
