"""Marginal likelihoods side by side: Bayes factors against the first model, and model probabilities."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import numpy as np
from scipy.special import softmax

from bglm_cli.analysis.comparison.contender import Contender
from bglm_cli.analysis.finding import Figure, Finding, Row, Table, columns_of
from bglm_cli.analysis.hypotheses.factors import evidence_in_words, factor_text
from bglm_cli.analysis.monte_carlo.bridge import log_marginal_likelihood
from bglm_cli.analysis.monte_carlo.estimate import Estimate, Unreliable
from bglm_cli.errors import InputError, listing
from bglm_cli.model.model import Model

_FIELDS = (
    *("log_marginal_likelihood", "log_marginal_likelihood_error", "log_marginal_likelihood_spread"),
    *("log_bayes_factor", "log_bayes_factor_error", "bayes_factor", "posterior_probability"),
)


def check_marginal_likelihoods(models: Mapping[str, Model]) -> None:
    measured = {
        name: sorted(np.sort(m.measured).tolist() for m in model.measurements)
        for name, model in models.items()
    }
    for name, model in models.items():
        if measured[name] != next(iter(measured.values())):
            raise InputError(
                "The models have different me() terms. Measurements are data, so the marginal likelihoods "
                "would be of different data.",
                model.spec.where("formula"),
                "Use --method loo, or test the coefficient with `bglm hypothesis`.",
            )
        if flat := model.prior.flat:
            raise InputError(
                f"{name} has no marginal likelihood, because the prior of {listing(p.name for p in flat)} "
                "is flat.",
                model.spec.where("priors"),
                f"Set priors.{model.prior_key(flat)} to the sizes that you would expect, or use --method "
                "loo.",
            )
        if len(model.spec.data.paths) > 1:
            raise InputError(
                f"{name} is fitted to imputed copies, which have no one marginal likelihood.",
                model.spec.where("data", "path"),
                "Use --method loo, or test the coefficients with `bglm hypothesis`.",
            )


def marginal_finding(contenders: Sequence[Contender]) -> Finding:
    rows, failures = [], []
    for contender in contenders:
        row: Row = {"name": contender.name} | dict.fromkeys(_FIELDS)
        try:
            bridged = log_marginal_likelihood(contender.fits[0])
            value = bridged.estimate.value + float(contender.log_jacobian.sum())
            row |= dict(zip(_FIELDS, (value, bridged.estimate.error, bridged.spread), strict=False))
        except Unreliable as reason:
            failures.append(
                f"{contender.name}: {reason}, so it has no estimate. Add draws: bglm fit --extend N."
            )
        rows.append(row)
    is_ranked = len(rows) > 1 and not failures
    headings = {
        "name": "Model",
        _FIELDS[0]: "Log marginal likelihood",
        _FIELDS[1]: "MC error",
        _FIELDS[2]: "Spread",
    }
    if is_ranked:
        rows = [row | relative for row, relative in zip(rows, _against_first(rows), strict=True)]
        headings |= {
            "factor": "Bayes factor",
            "log_bayes_factor": "log BF",
            "posterior_probability": "Probability",
        }
    printed = columns_of(row | {"factor": factor_text(row["log_bayes_factor"])} for row in rows)
    return Finding(
        "compare",
        "",
        {"models": rows, "verdict": _verdict(rows) if is_ranked else None},
        (Table("bridge", "", columns_of(rows)), Table("", "Marginal likelihoods", printed, headings)),
        notes=tuple(_notes(contenders, is_ranked)),
        failures=tuple(failures),
        figures=partial(_figures, rows) if is_ranked else tuple,
    )


def _estimate(row: Row) -> Estimate:
    return Estimate(row["log_marginal_likelihood"], row["log_marginal_likelihood_error"])


def _against_first(rows: Sequence[Row]) -> Iterator[Row]:
    probabilities = softmax([row["log_marginal_likelihood"] for row in rows]).tolist()
    for row, probability in zip(rows, probabilities, strict=True):
        factor = Estimate(0.0) if row is rows[0] else _estimate(row) - _estimate(rows[0])
        with np.errstate(over="ignore"):
            ratio = float(np.exp(factor.value))
        yield dict(zip(_FIELDS[3:], (factor.value, factor.error, ratio, probability), strict=True))


def _verdict(rows: Sequence[Row]) -> str:
    best, second, *_ = sorted(rows, key=lambda row: -row["log_marginal_likelihood"])
    factor = _estimate(best) - _estimate(second)
    words = evidence_in_words(factor.value, factor.error, (best["name"], second["name"]))
    pair = f"{best['name']} over {second['name']}"
    return f"Bayes factor of {pair}: {factor_text(factor.value)}. Evidence: {words}."


def _notes(contenders: Sequence[Contender], is_ranked: bool) -> Iterator[str]:
    yield "Spread is the SD of five repetitions of bridge sampling, each on a fifth of the draws."
    if not is_ranked:
        return
    yield (
        f"Bayes factors are against {contenders[0].name}. Probabilities take the models as equally likely "
        "at first."
    )
    everywhere = set.intersection(*({p.name for p in each.model.parameters} for each in contenders))
    defaults = {
        p.name: None
        for each in contenders
        for p in each.model.parameters
        if p.name not in everywhere and p.prior.origin.startswith("default")
    }
    if defaults:
        yield (
            f"The Bayes factors depend on the default priors of {listing(defaults)}, which only some of the "
            "models "
            "have. Defaults are vague, and a vague prior counts against its model."
        )


def _figures(rows: Sequence[Row]) -> Iterator[Figure]:
    columns = columns_of(rows)
    data: Row = {
        "names": columns["name"],
        "values": columns["log_bayes_factor"],
        "errors": columns["log_bayes_factor_error"],
    }
    data |= {
        "label": f"Log Bayes factor against {rows[0]['name']}",
        "note": "Bars reach 1 and 2 Monte Carlo errors.",
    }
    yield Figure("compare_bridge", "comparison", "Bayes factors", data)
