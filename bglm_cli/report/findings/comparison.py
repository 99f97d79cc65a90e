"""What `bglm compare` shows."""

from collections.abc import Iterator
from functools import partial
from itertools import chain

import numpy as np

from bglm_cli.analysis.comparison.marginal import MarginalComparison
from bglm_cli.analysis.comparison.predictive import Pointwise, PredictiveComparison
from bglm_cli.analysis.comparison.result import Comparison, first_of_each
from bglm_cli.analysis.hypotheses.factors import evidence_in_words, factor_text
from bglm_cli.analysis.result import Row
from bglm_cli.errors import listing
from bglm_cli.report.finding import Figure, Finding, Table, TableColumns, columns_of
from bglm_cli.report.findings.averaging import with_average

_TITLES = {
    "loo": "Leave-one-out (PSIS)",
    "waic": "WAIC",
    "kfold": "K-fold cross-validation",
    "lfo": "Leave-future-out, one step ahead",
}


def comparison_finding(comparison: Comparison) -> Finding:
    """The tables, JSON and figures of a comparison, method after method."""
    compared, verdict = comparison.compared, comparison_verdict(comparison)
    parts = {
        method: _marginal(part) if isinstance(part, MarginalComparison) else _predictive(part)
        for method, part in comparison.by_method.items()
    }
    names: list[Row] = [
        {"name": each.name, "log_jacobian": float(each.log_jacobian.sum())} for each in compared
    ]
    rows = len(compared[0].shared)
    refitted = listing(each.name for each in compared if len(each.model.rows) > rows)
    facts = [("Rows", f"{rows:,}" + f" in common, to which {refitted} was refitted" * bool(refitted))]
    finding = Finding.of(
        comparison,
        "compare",
        "Model comparison",
        {
            "methods": list(parts),
            "rows": rows,
            "verdict": verdict,
            "models": first_of_each([names, *(part.json["models"] for part in parts.values())]),
            "by_method": {method: part.json for method, part in parts.items()},
        },
        tuple(table for part in parts.values() for table in part.tables),
        facts=tuple(chain(facts, *(p.facts for p in parts.values()), [("Verdict", verdict)] * bool(verdict))),
        legend=tuple(dict.fromkeys(note for part in parts.values() for note in part.notes)),
        figures=lambda: chain(*(part.figures() for part in parts.values())),
    )
    return with_average(finding, comparison.average)


def comparison_verdict(comparison: Comparison) -> str | None:
    """What the methods conclude, in a sentence each. None for a model on its own."""
    return " ".join(dict.fromkeys(filter(None, map(_verdict, comparison.by_method.values())))) or None


def _verdict(part: PredictiveComparison | MarginalComparison) -> str | None:
    if isinstance(part, MarginalComparison):
        if not part.leaders:
            return None
        best, second, factor = part.leaders
        words = evidence_in_words(factor.value, factor.error, (best, second))
        return f"Bayes factor of {best} over {second}: {factor_text(factor.value)}. Evidence: {words}."
    best, close, worse = (
        listing(each.name for each in part.models if each.difference and each.difference.verdict == verdict)
        for verdict in ("best", "indistinguishable", "worse")
    )
    doubtful = listing(m.name for m in part.models if m.pareto_k and m.pareto_k.high_pareto_k_rows)
    how = " with --reloo" * (part.pointwise.is_joint or part.pointwise.compared[0].given == "others")
    how *= not any(each.fits[0].approximations for each in part.pointwise.compared)
    doubt = f" That may change{how}, since Pareto k is high for {doubtful}." * bool(doubtful)
    if not close:
        return f"{best} predicts a new {part.pointwise.unit_name} best.{doubt}" if best else None
    rest = f" They predict better than {worse}." * bool(worse) + doubt
    return f"{best} and {close} are indistinguishable in predicting a new {part.pointwise.unit_name}.{rest}"


def _predictive(part: PredictiveComparison) -> Finding:
    pointwise, rows = part.pointwise, part.records()
    method, unit, units = pointwise.method, pointwise.unit_name, len(pointwise.elpd)
    accuracy = [[each.record(method) for each in model.accuracy] for model in part.models]
    lines = [{"name": row["name"], **each} for row, own in zip(rows, accuracy, strict=True) for each in own]
    shown = {
        "name": "Model",
        f"elpd_{method}": "ELPD",
        f"se_elpd_{method}": "SE",
        f"p_{method}": "Eff. params",
    }
    shown |= {"elpd_diff": "Difference", "se_diff": "SE", "stacking_weight": "Stacking"}
    shown |= {"pseudo_bma_weight": "Pseudo-BMA+", "verdict": "Verdict", "response": "Response"}
    shown |= {"r2_bayes": "Bayesian R2", f"r2_{method}": "Held-out R2", f"se_r2_{method}": "SE"}
    shown |= {f"rmse_{method}": "Held-out RMSE"}
    tables = [
        Table(name, title, columns_of(own), {k: v for k, v in shown.items() if any(k in row for row in own)})
        for name, title, own in (
            (method, _TITLES[method], rows),
            (f"{method}_accuracy", "Accuracy, on the scale of each model's own response", lines),
        )
        if own
    ]
    models = [
        row | (own[0] if len(each.model.submodels) == len(own) == 1 else {}) | {"responses": own}
        for row, own, each in zip(rows, accuracy, pointwise.compared, strict=True)
    ]
    left_out = f"by {unit}: {units:,} in {part.folds} folds. K-fold's SEs are over these {units:,}."
    legend = "R2 is residual-based and includes group effects. A held-out row is predicted without itself."
    return Finding(
        "compare",
        "",
        {"models": models, "unit": unit, "units": units, "folds": part.folds, "verdict": _verdict(part)},
        (*tables, Table(f"{method}_pointwise", "", _by_row(pointwise))),
        (("Left out", left_out),)
        if part.folds
        else (("Predicted", f"the last {units:,} rows"),) * (method == "lfo"),
        (legend,) if lines else (),
        figures=partial(_predictive_figures, part),
    )


def _by_row(pointwise: Pointwise) -> TableColumns:
    compared, scores = pointwise.compared, pointwise.scores
    columns = {
        "name": np.repeat([each.name for each in compared], len(pointwise.units)).astype(object),
        "row": np.concatenate([each.lines(pointwise.positions(each)) for each in compared]),
        "elpd": pointwise.by_row.T.ravel(),
    }
    extras = (key for key in ("pareto_k", "moment_matched", "refitted", "fold") if key in scores[0])
    return columns | {key: np.concatenate([own[key] for own in scores]) for key in extras}


def _predictive_figures(part: PredictiveComparison) -> Iterator[Figure]:
    pointwise = part.pointwise
    if differences := [model.difference for model in part.models if model.difference]:
        data = {
            "names": [model.name for model in part.models],
            "values": [each.elpd_diff for each in differences],
            "errors": [each.se_diff for each in differences],
            "label": "ELPD, less that of the best model",
            "note": "Bars reach 1 and 2 standard errors.",
            "caption": "Higher is better. A model whose interval reaches the dashed line cannot be told from "
            "the best one.",
        }
        yield Figure(f"compare_{pointwise.method}", "comparison.differences", _TITLES[pointwise.method], data)
    panels = [
        {"name": each.name, "rows": each.lines(pointwise.positions(each)), "k": scores["pareto_k"]}
        | {"limit": model.pareto_k.pareto_k_limit}
        for each, scores, model in zip(pointwise.compared, pointwise.scores, part.models, strict=True)
        if model.pareto_k
    ]
    if panels:
        caption = "A row above the line sways the posterior too much for importance sampling to leave it out."
        yield Figure(
            "compare_pareto_k",
            "comparison.pareto_k",
            "Pareto k of each row",
            {"panels": panels, "caption": caption},
        )


def _marginal(part: MarginalComparison) -> Finding:
    rows, total = part.records(), "log_marginal_likelihood"
    shown = {"name": "Model", total: "Log marginal likelihood", f"{total}_error": "MC error"}
    shown |= {f"{total}_spread": "Spread"}
    if part.leaders:
        shown |= {
            "factor": "Bayes factor",
            "log_bayes_factor": "log BF",
            "posterior_probability": "Probability",
        }
    columns = columns_of(rows)
    printed = columns | {"factor": [factor_text(each.log_bayes_factor) for each in part.models]}
    data = {
        "names": columns["name"],
        "values": columns["log_bayes_factor"],
        "errors": columns["log_bayes_factor_error"],
        "label": f"Log Bayes factor against {part.models[0].name}",
        "note": "Bars reach 1 and 2 Monte Carlo errors.",
    }
    return Finding(
        "compare",
        "",
        {"models": rows, "verdict": _verdict(part)},
        (Table("bridge", "", columns), Table("", "Marginal likelihoods", printed, shown)),
        notes=("Spread is the SD of five repetitions of bridge sampling, each on a fifth of the draws.",),
        figures=lambda: (
            [Figure("compare_bridge", "comparison.differences", "Bayes factors", data)]
            if part.leaders
            else []
        ),
    )
