"""A results paragraph. It reads the findings' JSON, so it can only repeat numbers that the tables hold."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from bglm_cli.analysis.effects.contrasts import MEASURE_NAMES
from bglm_cli.analysis.finding import Finding
from bglm_cli.analysis.hypotheses.finding import bayes_factor_text, factor_text
from bglm_cli.analysis.summarise import SUMMARY_FIELDS
from bglm_cli.report.prose.wording import counted, in_words, rounded, share_text, with_interval

MOST_NAMED = 8

Json = Mapping[str, Any]


def results_text(findings: Sequence[Finding]) -> str:
    told = (_TELLERS[name](finding.json) for name in _TELLERS for finding in findings if finding.name == name)
    return " ".join(sentence for sentences in told for sentence in sentences)


def _is_number(value: Any) -> bool:
    return value is not None and math.isfinite(value)


def _estimate(row: Json) -> str:
    return with_interval(row["median"], row["ci_low"], row["ci_high"])


def _ratio(row: Json) -> str:
    """A ratio's interval is lopsided, so its lower end sets the decimals."""
    low, high = row["ci_low"], row["ci_high"]
    return with_interval(row["median"], low, high, spread=min(abs(low), (high - low) / 2))


def _each(rows: Sequence[Json], estimate: Callable[[Json], str] = _estimate) -> str:
    named = [estimate(row) + f" for {row['name']}" * bool(row["name"]) for row in rows[:MOST_NAMED]]
    return in_words(named, MOST_NAMED) + " (the tables give the rest)" * (len(rows) > MOST_NAMED)


def _fit(fit: Json) -> Iterator[str]:
    def of_kind(*kinds: str) -> list[Json]:
        """Without constants, or the linear part of a smooth, which means nothing by itself."""
        rows = (row for row in fit["parameters"] if row["kind"] in kinds)
        return [row for row in rows if row["sd"] != 0 and not row["name"].startswith("bs_")]

    ratios, intercepts, slopes = (
        {row["name"]: row for row in fit["ratios"]},
        of_kind("intercept"),
        of_kind("b"),
    )
    if [row["name"] for row in intercepts] == ["b_Intercept"]:
        yield f"The intercept was {_estimate(intercepts[0])}."
    elif intercepts:
        yield f"The intercepts were {_each(intercepts)}."
    yield from (_coefficient(row, ratios.get(row["name"]), fit["rope_of"]) for row in slopes[:MOST_NAMED])
    if len(slopes) > MOST_NAMED:
        yield f"The tables give {counted(len(slopes) - MOST_NAMED, 'more coefficient')}."
    if others := of_kind("sd", "cor", "family"):
        yield f"We also estimated {_each(others)}."
    for row in (
        row for row in fit["r2"] if row["ci_high"] > 1e-9
    ):  # with no predictor it is 0 but for rounding
        included = ", group effects included," * bool(row["group_effects"])
        yield f"The residual-based Bayesian R² of {row['response']}{included} was {_estimate(row)}."


def _coefficient(row: Json, ratio: Json | None, rope_of: str) -> str:
    text = f"The coefficient {row['name']} was {_estimate(row)}"
    if ratio:
        text += f" ({ratio['kind']} {_ratio(ratio)} {ratio['per']})"
    sign = "positive" if row["median"] > 0 else "negative"
    text += f", and {sign} with probability {share_text(row['p_direction'])}"
    if _is_number(row["rope_share"]):
        low, high = rounded(
            row["rope_low"], row["rope_high"], spread=(row["rope_high"] - row["rope_low"]) / 2
        )
        whole = "draws" if rope_of == "posterior" else "interval"
        text += f", with {share_text(row['rope_share'])} of its {whole} in the ROPE of {low} to {high}"
    return f"{text}."


def _meta_analysis(json: Json) -> Iterator[str]:
    rows = {row["quantity"]: _estimate(row) for row in json["overall"]}
    averaged, left = (", averaged over the moderators,", "residual ") if json["moderated"] else ("", "")
    yield f"The pooled effect{averaged} was {rows['Pooled effect']}."
    if "τ" in rows:
        share = f", with I² = {rows['I² (%)']} percent" if "I² (%)" in rows else ""
        yield f"The {left}heterogeneity was τ = {rows['τ']}{share}."
        yield f"The predicted true effect in a new study{averaged} was {rows['Effect in a new study']}."


def _effects(json: Json) -> Iterator[str]:
    """Contrasts and slopes. Means are too many for a sentence."""
    for effect in json["effects"]:
        rows, measure = effect.get("contrasts"), effect.get("measure", "")
        if not rows and effect["kind"] != "slopes":
            continue
        what = MEASURE_NAMES[measure] if rows else "slope"
        named = [{**row, "name": _grid_point(row)} for row in rows or effect["rows"]]
        estimand = effect["estimand"].partition(" [average")[0]
        yield f"The {what} ({estimand}) was {_each(named, _ratio if 'ratio' in measure else _estimate)}."


def _grid_point(row: Json) -> str:
    """As in `OJ - VC at dose = 0.5`."""
    labels = {key: value for key, value in row.items() if key not in (*SUMMARY_FIELDS, "name", "pd")}
    contrast = labels.pop("contrast", "")
    values = ", ".join(f"{k} = {v:g}" if isinstance(v, float) else f"{k} = {v}" for k, v in labels.items())
    return " at ".join(filter(None, (contrast, values)))


def _hypotheses(json: Json) -> Iterator[str]:
    for row in json["hypotheses"][:MOST_NAMED]:
        factor, typed = bayes_factor_text(row), row["hypothesis"]
        if row["kind"] == "estimate":
            yield f"The quantity {typed} was {_estimate(row)}."
        elif row["kind"] == "point" and factor:
            yield f"The Bayes factor of the fitted model against {typed} was {factor}{_robustness(row)}."
        elif row["probability"] is not None:
            against = f", and its Bayes factor against its complement was {factor}" if factor else ""
            yield f"The probability that {typed} was {share_text(row['probability'])}{against}."


def _robustness(row: Json) -> str:
    half, double = row.get("log_bf10_half"), row.get("log_bf10_double")
    if half is None or double is None:
        return ""
    return f" ({factor_text(half)} with the prior's scale halved, {factor_text(double)} with it doubled)"


def _checks(json: Json) -> Iterator[str]:
    stage = "Prior" if json["prior"] else "Posterior"
    judged = [row for row in json["checks"] if row["tail_probability"] is not None]
    poor = [row["check"] for row in judged if row["flagged"] or row["passed"] is False]
    if poor:
        yield f"{stage} predictive checks showed a misfit ({in_words(list(dict.fromkeys(poor)))})."
    elif judged:
        checks = in_words(list(dict.fromkeys(row["check"] for row in judged)))
        yield f"{stage} predictive checks ({checks}) flagged no misfit."


def _sensitivity(json: Json) -> Iterator[str]:
    rows = json["parameters"]
    unknown = [row["name"] for row in rows if row["diagnosis"] == "unreliable"]
    moved = [row["name"] for row in rows if row["prior"] is not None and row["prior"] >= json["threshold"]]
    if len(unknown) < len(rows):
        yield f"Power-scaling found {in_words(moved) or 'no parameter'} to be sensitive to the priors."
    if unknown:
        yield f"Power-scaling was unreliable for {in_words(unknown)}."


_TELLERS: dict[str, Callable[[Json], Iterator[str]]] = {
    "fit": _fit,
    "meta_analysis": _meta_analysis,
    "effects": _effects,
    "hypothesis": _hypotheses,
    "ppcheck": _checks,
    "sensitivity": _sensitivity,
}
