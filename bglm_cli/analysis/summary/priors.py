"""What `bglm priors` shows: the prior that each parameter really has, and where it came from."""

from typing import Any

import numpy as np

from bglm_cli.analysis.finding import Finding, Row, Table, columns_of
from bglm_cli.errors import listing
from bglm_cli.model.model import Model
from bglm_cli.priors.prior import Prior


def prior_rows(model: Model) -> list[Row]:
    """In the summary's order. Correlations and simplexes are given by their own marginal priors."""
    priors = {parameter.name: parameter.prior for parameter in model.parameters if not parameter.is_datum}
    priors |= {q.name: q.marginal_prior for q in model.quantities if q.marginal_prior}
    shrunken = {model.parameters[i].name for shrinkage in model.shrinkages for i in shrinkage.coefficients}
    names = dict.fromkeys([*(q.name for q in model.quantities if q.name in priors), *priors])
    return [_row(name, priors[name], model.spec.summary.interval, name in shrunken) for name in names]


def _row(name: str, prior: Prior, interval: float, is_shrunken: bool) -> Row:
    tail = (1 - interval) / 2
    is_known = not (prior.is_flat or prior.scale_by or is_shrunken)
    low, high = prior.quantile(np.array([tail, 1 - tail])).tolist() if is_known else (None, None)
    return {
        "name": name,
        "prior": prior.text,
        "lower": prior.lower if np.isfinite(prior.lower) else None,
        "upper": prior.upper if np.isfinite(prior.upper) else None,
        "scale": prior.scale_by,
        "ci_low": low,
        "ci_high": high,
        "flat": prior.is_flat,
        "origin": prior.origin,
    }


def as_spec(model: Model) -> dict[str, Any]:
    """A `priors` section that gives the same priors on any data, since defaults depend on these data."""
    section: dict[str, Any] = {}
    for key, given in model.spec.priors.items():
        written = given.model_dump(exclude_none=True)
        section[key] = written["prior"] if list(written) == ["prior"] else written
    kinds = {quantity.name: quantity.kind for quantity in model.quantities}
    for parameter in model.parameters:
        name, prior = parameter.name, parameter.prior
        if prior.origin.startswith("default") and not prior.is_flat:
            if kinds.get(name) == "centered":
                name = "".join(name.rsplit("_centered", 1))
            elif prior.text.startswith("lkj"):
                name = name.partition("__")[0]
            elif prior.text.startswith("dirichlet"):
                name = name.rpartition("[")[0]
            section[name] = prior.text
    return section


def priors_finding(model: Model) -> Finding:
    rows = prior_rows(model)
    shown = {"name": "Parameter", "prior": "Prior", "lower": "Lower", "upper": "Upper", "scale": "Over"}
    shown |= {
        "ci_low": f"{100 * model.spec.summary.interval:g}% ETI low",
        "ci_high": "high",
        "origin": "From",
    }
    shown = {key: heading for key, heading in shown.items() if any(row[key] is not None for row in rows)}
    notes = list(model.notes)
    if flat := [row["name"] for row in rows if row["flat"]]:
        notes.append(
            f"Flat: {listing(flat)}. A flat prior gives no Bayes factor and no prior predictive check. Set "
            f"`priors: {{{model.prior_key(model.prior.flat)}: ...}}` or `default_priors: rstanarm`."
        )
    if any(quantity.kind == "centered" for quantity in model.quantities):
        notes.append(
            "The key `Intercept` sets the prior of the intercept at centred predictors, not of b_Intercept."
        )
    return Finding(
        "priors",
        "",
        {"priors": rows, "spec": {"priors": as_spec(model)}},
        (Table("", f"Priors of {model.spec.name}", columns_of(rows), shown),),
        notes=tuple(notes),
        warnings=model.dataset.notes,
    )
