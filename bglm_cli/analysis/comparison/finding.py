"""The findings of several methods as one, with what must be said of the rows and responses behind them."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain

from bglm_cli.analysis.comparison.contender import Contender, complete_rows
from bglm_cli.analysis.finding import Finding, Row
from bglm_cli.errors import listing


def comparison_finding(
    contenders: Sequence[Contender], parts: Mapping[str, Finding], notes: Sequence[str], group: str | None
) -> Finding:
    """Fields that several methods give, such as elpd_diff, are the first's; `by_method` has them all."""
    models: list[Row] = [
        {"name": each.name, "log_jacobian": float(each.log_jacobian.sum())} for each in contenders
    ]
    for part in parts.values():
        models = [
            row | {k: v for k, v in own.items() if k not in row}
            for row, own in zip(models, part.json["models"], strict=True)
        ]
    verdicts = [part.json["verdict"] for part in parts.values() if part.json["verdict"]]
    verdict = " ".join(dict.fromkeys(verdicts)) or None
    rows = len(contenders[0].shared)
    refitted = [each.name for each in contenders if len(each.model.rows) > rows]
    facts = [
        ("Rows", f"{rows:,}" + (f" in common, to which {listing(refitted)} was refitted" if refitted else ""))
    ]
    if "kfold" in parts:
        unit, count, folds = (parts["kfold"].json[key] for key in ("unit", "units", "folds"))
        facts.append(
            ("Left out", f"by {unit}: {count:,} in {folds} folds. K-fold's SEs are over these {count:,}.")
        )
    by_rows = [method for method in parts if method in ("loo", "waic")]
    warnings = [
        f"{listing(by_rows)} leaves out single rows, but the spec asks about a new {group}. Use --method "
        "kfold."
    ] * bool(group and by_rows)
    json = {"methods": list(parts), "rows": rows, "verdict": verdict, "models": models}
    return Finding(
        "compare",
        "Model comparison",
        json | {"by_method": {method: part.json for method, part in parts.items()}},
        tuple(chain(*(part.tables for part in parts.values()))),
        (*facts, *([("Verdict", verdict)] if verdict else [])),
        tuple(dict.fromkeys(chain(notes, *(p.notes for p in parts.values()), _caveats(contenders, parts)))),
        tuple(dict.fromkeys(chain(warnings, *(part.warnings for part in parts.values())))),
        tuple(chain(*(part.failures for part in parts.values()))),
        lambda: chain(*(part.figures() for part in parts.values())),
    )


def _caveats(contenders: Sequence[Contender], parts: Mapping[str, Finding]) -> Iterator[str]:
    first = contenders[0]
    if any(outcome.weights is not None for outcome in first.model.rows.outcomes.values()):
        yield (
            "A weight is a power of its row's likelihood, and a row is left out with all its weight. If the "
            "weights are frequencies, repeat the rows instead, so that single observations are left out."
        )
    if set(parts) == {"bridge"}:
        return
    if incomplete := int((~complete_rows(first.model, first.shared)).sum()):
        yield f"{incomplete:,} rows with values that mi() imputes inform the fits, but are not scored."
    for contender in contenders:
        model = contender.model
        if len(contender.fits) > 1:
            yield (
                f"{contender.name}: each of {len(contender.fits)} imputed copies is scored; these are the "
                "means."
            )
        if model.is_autoregressive:
            yield (
                f"{contender.name}: under ar() each row is predicted from the observed rows before it, and "
                "a row "
                "that is left out still informs those after it. These are not scores of forecasts."
            )
    groupings = dict.fromkeys(b.label for each in contenders for b in each.model.blocks if b.is_grouping)
    if groupings and all(part.json.get("unit", "row") == "row" for part in parts.values()):
        yield (
            "These scores are for new rows of known groups. For new groups, add --group, as in --group "
            f"{next(iter(groupings))}."
        )
