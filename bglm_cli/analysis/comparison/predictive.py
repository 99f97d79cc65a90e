"""From each row's scores to a comparison: totals, differences, weights and a verdict."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from bglm_cli.analysis.comparison.accuracy import accuracy_of
from bglm_cli.analysis.comparison.reliability import difference_warnings, row_warnings, troublesome_rows
from bglm_cli.analysis.comparison.scored import Scored, standard_error
from bglm_cli.analysis.comparison.weights import pseudo_bma_weights, stacking_weights
from bglm_cli.analysis.finding import Figure, Finding, Row, Table, columns_of
from bglm_cli.arrays import Array
from bglm_cli.errors import listing

SMALL_DIFFERENCE = 4.0  # in elpd; below it the standard error is unreliable and the gap of no account
_TITLES = {"loo": "Leave-one-out (PSIS)", "waic": "WAIC", "kfold": "K-fold cross-validation"}
_CRITERIA = {"loo": "looic", "waic": "waic", "kfold": "kfoldic"}
_CAPTION = (
    "Higher is better. A model whose interval reaches the dashed line cannot be told from the best one."
)


def predictive_finding(scored: Scored, seed: int) -> Finding:
    method, names = scored.method, [each.name for each in scored.contenders]
    rows = [_totals(scored, index) | troublesome_rows(scored, index) for index in range(len(names))]
    if len(rows) > 1:
        rows = [row | relative for row, relative in zip(rows, _differences(scored, seed), strict=True)]
    accuracy = [accuracy_of(scored, index) for index in range(len(rows))]
    headings = {
        "name": "Model",
        f"elpd_{method}": "ELPD",
        f"se_elpd_{method}": "SE",
        f"p_{method}": "Eff. params",
    }
    headings |= {"elpd_diff": "Difference", "se_diff": "SE", "stacking_weight": "Stacking"}
    headings |= {"pseudo_bma_weight": "Pseudo-BMA+", "verdict": "Verdict"}
    fit_headings = {
        "name": "Model",
        "response": "Response",
        "r2_bayes": "Bayesian R2",
        f"r2_{method}": "Held-out R2",
    }
    fit_headings |= {f"se_r2_{method}": "SE", f"rmse_{method}": "Held-out RMSE"}
    lines = [{"name": name, **each} for name, own in zip(names, accuracy, strict=True) for each in own]
    tables = (
        _table(method, _TITLES[method], rows, headings),
        _table(
            f"{method}_accuracy", "Accuracy, on the scale of each model's own response", lines, fit_headings
        ),
        Table(f"{method}_pointwise", "", _pointwise(scored)),
    )
    models = [
        row | (own[0] if len(each.model.submodels) == len(own) == 1 else {}) | {"responses": own}
        for row, own, each in zip(rows, accuracy, scored.contenders, strict=True)
    ]
    notes = ["R2 is residual-based and includes group effects. A held-out row is predicted without itself."]
    return Finding(
        "compare",
        "",
        {
            "models": models,
            "unit": scored.unit_name,
            "units": len(scored.elpd),
            "folds": int(scored.scores[0]["fold"].max()) if method == "kfold" else None,
            "verdict": _verdict(scored, rows),
        },
        tuple(table for table in tables if len(table)),
        notes=tuple(notes if lines else ()),
        warnings=(*row_warnings(scored, rows), *difference_warnings(scored)),
        figures=partial(_figures, scored, rows),
    )


def _table(name: str, title: str, rows: Sequence[Row], headings: dict[str, str]) -> Table:
    columns = columns_of(rows)
    return Table(name, title, columns, {key: text for key, text in headings.items() if key in columns})


def _totals(scored: Scored, index: int) -> Row:
    method, own, scores = scored.method, scored.elpd[:, index], scored.scores[index]
    total = float(own.sum())
    return {
        "name": scored.contenders[index].name,
        f"elpd_{method}": total,
        f"se_elpd_{method}": standard_error(own),
        f"p_{method}": float((scores["lpd"] - scores["elpd"]).sum()),
        _CRITERIA[method]: -2 * total,
    }


def _differences(scored: Scored, seed: int) -> Iterator[Row]:
    elpd, best = scored.elpd, scored.best
    weights = zip(stacking_weights(elpd).tolist(), pseudo_bma_weights(elpd, seed).tolist(), strict=True)
    for index, (stacking, pseudo_bma) in enumerate(weights):
        gaps = elpd[:, index] - elpd[:, best]
        difference, error = float(gaps.sum()), standard_error(gaps)
        is_clear = -difference > max(SMALL_DIFFERENCE, 2 * error)
        yield {
            "elpd_diff": difference,
            "se_diff": error,
            "stacking_weight": stacking,
            "pseudo_bma_weight": pseudo_bma,
            "verdict": "best" if index == best else "worse" if is_clear else "indistinguishable",
        }


def _pointwise(scored: Scored) -> dict[str, Array]:
    lines = [each.model.dataset.frame.index[scored.positions(each)] for each in scored.contenders]
    columns = {
        "name": np.repeat([each.name for each in scored.contenders], len(scored.units)).astype(object),
        "row": np.concatenate(lines),
        "elpd": scored.pointwise.T.ravel(),
    }
    extras = (key for key in ("pareto_k", "refitted", "fold") if key in scored.scores[0])
    return columns | {key: np.concatenate([scores[key] for scores in scored.scores]) for key in extras}


def _verdict(scored: Scored, rows: Sequence[Row]) -> str | None:
    if len(rows) == 1:
        return None
    best, close = (
        rows[scored.best]["name"],
        [row["name"] for row in rows if row["verdict"] == "indistinguishable"],
    )
    if not close:
        return f"{best} predicts a new {scored.unit_name} best."
    worse = [row["name"] for row in rows if row["verdict"] == "worse"]
    rest = f" They predict better than {listing(worse)}." if worse else ""
    return f"{best} and {listing(close)} are indistinguishable in predicting a new {scored.unit_name}.{rest}"


def _figures(scored: Scored, rows: Sequence[Row]) -> Iterator[Figure]:
    method, names = scored.method, [row["name"] for row in rows]
    if len(rows) > 1:
        columns = columns_of(rows)
        data = {
            "names": names,
            "values": columns["elpd_diff"],
            "errors": columns["se_diff"],
            "caption": _CAPTION,
        }
        data |= {"label": "ELPD, less that of the best model", "note": "Bars reach 1 and 2 standard errors."}
        yield Figure(f"compare_{method}", "comparison", _TITLES[method], data)
    if method == "loo":
        panels = [
            {
                "name": each.name,
                "rows": each.lines(scored.positions(each)),
                "k": scores["pareto_k"],
                "limit": limit,
            }
            for each, scores, limit in zip(
                scored.contenders, scored.scores, columns_of(rows)["pareto_k_limit"], strict=True
            )
        ]
        caption = "A row above the line sways the posterior too much for importance sampling to leave it out."
        yield Figure(
            "compare_pareto_k",
            "pareto_k",
            "Pareto k of each row",
            {"panels": panels, "caption": caption},
        )
