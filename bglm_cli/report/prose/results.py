"""A draft of a paper's results. It gives the numbers of the tables, each with the tables' caveats."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

from bglm_cli.analysis.effects.result import Effects
from bglm_cli.analysis.groups.variance import VarianceShares
from bglm_cli.analysis.hypotheses.factors import BayesFactor, factor_text
from bglm_cli.analysis.hypotheses.statement import Statement
from bglm_cli.analysis.hypotheses.testing import Hypotheses, Tested
from bglm_cli.analysis.ppcheck.result import PredictiveChecks
from bglm_cli.analysis.result import Result, Summary
from bglm_cli.analysis.sensitivity.power import THRESHOLD
from bglm_cli.analysis.sensitivity.scaling import Sensitivity
from bglm_cli.analysis.summary.coefficients import (
    Coefficient,
    Ratio,
    coefficients,
    declared_ropes,
    ratio_notes,
)
from bglm_cli.analysis.summary.fit import FitSummary, ParameterSummary
from bglm_cli.analysis.summary.meta_analysis import MetaAnalysis
from bglm_cli.model.model import Model
from bglm_cli.report.prose.effects import effect_sentences
from bglm_cli.report.prose.naming import Names
from bglm_cli.report.prose.wording import (
    alike,
    estimate,
    in_words,
    percent,
    ratio,
    rounded,
    sentence,
    share_text,
)

MOST_NAMED = 12  # in one list, or of one term's coefficients
_STATISTICS = {
    "min": "minimum",
    "max": "maximum",
    "sd": "SD",
    "skew": "skewness",
    "var": "variance",
    "zeros": "share of zeros",
    "ones": "share of ones",
    "upper": "share of upper responses",
}
_CHECKS = {
    **dict.fromkeys(("dens_overlay", "ecdf_overlay", "hist", "bars", "rootogram"), "the distribution"),
    "km_overlay": "the survival curve",
    **dict.fromkeys(("calibration", "loo_pit", "pit_ecdf", "loo_pit_qq"), "the calibration"),
    **dict.fromkeys(("intervals", "ribbon"), "the coverage of intervals"),
}


def results_paragraphs(model: Model, analyses: Sequence[Result]) -> list[str]:
    """A paragraph for each kind of result that has sentences, in the order of a paper."""
    names = Names(model)
    paragraphs = (
        " ".join(text for result in analyses if isinstance(result, kind) for text in tell(result, names))
        for kind, tell in _TELLERS.items()
    )
    return list(filter(None, paragraphs))


def _in_rope(share: float, low: float, high: float, rope_of: str) -> str:
    first, last = rounded(low, high, spread=(high - low) / 2)
    whole = "draws" if rope_of == "posterior" else "interval"
    ends = f"±{last}" if low == -high else f"{first} to {last}"
    return f"{share_text(share)} of the {whole} in the ROPE of {ends}"


def _were(named: Sequence[tuple[str, Summary]]) -> str:
    """As in `The SD was 2.1 [1.0, 3.0], and the correlation 0.2 [0.1, 0.3].`"""
    *others, last = (
        f"{name} {'' if index else 'was '}{estimate(own)}"
        for index, (name, own) in enumerate(named[:MOST_NAMED])
    )
    text = f"{', '.join(others)}, and {last}" if others else last
    text += " (the tables give the rest)" * (len(named) > MOST_NAMED)
    return sentence(text if text.startswith(("the ", "threshold")) else f"the estimate of {text}")


def _fit(summary: FitSummary, names: Names) -> Iterator[str]:
    def of_kind(kind: str) -> list[tuple[str, Summary]]:
        rows = (row for row in summary.parameters if row.kind == kind and row.estimate.sd)
        # The weights of a spline and the steps of mo() mean little one by one.
        return [
            (names.parameter(r.name), r.estimate) for r in rows if not r.name.startswith(("sbhaz", "simo"))
        ]

    if summary.fit.stage == "prior":
        yield "These values come from the prior alone."
    if summary.fit.approximations:
        yield "These values are approximate."
    yield from _coefficients(summary, names)
    yield from map(names.phrase, ratio_notes(summary.fit.model))
    is_pooled = summary.pooling and not summary.pooling.is_moderated  # its own paragraph has these numbers
    for kind in ("intercept", "sd", "cor", "term", "family")[3 if is_pooled else 0 :]:
        named = of_kind(kind)
        if len(correlations := [own for name, own in named if " correlation between " in name]) > 3:
            low, high = (end(correlations, key=lambda own: own.median) for end in (min, max))
            number = alike(correlations)
            yield f"The {len(correlations)} correlations ranged from {number(low)} to {number(high)}."
            named = [pair for pair in named if " correlation between " not in pair[0]]
        if len(named) > 1 and all(re.fullmatch(r"threshold \d+", name) for name, _ in named):
            yield f"The thresholds were {in_words([estimate(own) for _, own in named], MOST_NAMED)}."
        elif named:
            yield _were(named)
    for row in summary.r2:
        if row.estimate.ci_high > 1e-9:  # with no predictor it is 0 but for rounding
            caveats = ["residual-based", *["group effects included"] * bool(row.group_effects)]
            caveats += ["in the first imputed data set"] * (summary.fit.n_imputations > 1)
            caveats += [
                "unweighted" for r in summary.description.responses if r.name == row.response and r.weighted
            ]
            of = f" of {names.column(row.response)}" * (len(summary.description.responses) > 1)
            aside = f"{', '.join(caveats)}; Gelman et al., 2019"
            yield f"The Bayesian R²{of} was {estimate(row.estimate)} ({aside})."
    if summary.prior_conflicts:
        yield f"The data conflicted with the prior of {names.parameters(list(summary.prior_conflicts))}."


def _coefficients(summary: FitSummary, names: Names) -> Iterator[str]:
    """Every term is told: any of them may be the one that the study is about."""
    model, ratios = summary.fit.model, {each.name: each for each in summary.ratios}
    rows = {row.name: row for row in summary.parameters if row.estimate.sd}
    free = [each for each in coefficients(model).values() if each.name in rows]
    coded: list[str] = []
    for (_, term), group in groupby(free, key=lambda each: (each.scope, each.meaning.term)):
        members, term = list(group), names.labels.product(term)
        if not members[0].meaning.stands_alone:
            yield f"The tables give the coefficients of {term}, which are to be read as part of a curve."
        elif any(re.search(r" times \(|^the contrast of", each.meaning.text) for each in members):
            coded.append(term)
        elif len(members) > MOST_NAMED:
            medians = [rows[each.name].estimate.median for each in members]
            ends = " to ".join(rounded(min(medians), max(medians), spread=max(medians) - min(medians)))
            yield f"The {len(members)} coefficients of {term} had medians from {ends} (see the tables)."
        else:
            told = [_coefficient(each, rows[each.name], ratios.get(each.name), names) for each in members]
            yield from _merged(told)
    if terms := in_words(list(dict.fromkeys(coded))):
        yield f"The coefficients of {terms} are scaled contrasts, and are given in the tables."


def _merged(sentences: Sequence[str]) -> Sequence[str]:
    """One sentence for the levels of a factor, if all are compared with one reference under one condition."""
    found = [
        re.fullmatch(r"For (.*?) \(([^()]*) versus ([^()]*)\)(,.*?) was (.*)\.", text) for text in sentences
    ]
    parts = [each.groups() for each in found if each and not each[1].startswith("the interaction")]
    if len(parts) < max(len(sentences), 2) or len({(own[0], *own[2:4]) for own in parts}) > 1:
        return sentences
    column, _, reference, subject, _ = parts[0]
    is_number = all(re.fullmatch(r"[−\d.]+", own[1]) for own in parts)
    lead, place = (
        (f"Compared with {column} =", f"at {column} =")
        if is_number
        else (f"For {column}, compared with", "for")
    )
    values = [value.replace("] (", f"] {place} {level} (", 1) for _, level, *_, value in parts]
    return [f"{lead} {reference}{subject} was {in_words(values, MOST_NAMED)}."]


def _scale_words(coefficient: Coefficient, names: Names) -> str:
    """What the linear predictor is, as in `the log odds of died = yes`."""
    if not (scale := coefficient.scale):
        return f"the parameter {coefficient.scope.nlpar}"
    subject = names.subject(scale.subject)
    if scale.link == "identity":
        return subject
    if scale.measure in ("odds", "hazard", "rate"):
        return f"the log {scale.measure}" + f" of {subject}" * (scale.measure != "hazard")
    return f"{subject} on the {scale.link} scale"


def _step(text: str, names: Names) -> str:
    """One part of a coefficient's meaning, as in `arm (drug versus placebo)` or `age (per unit)`."""
    if found := re.fullmatch(r"per (1 unit|SD|average step) of (.*)", text):
        return f"{names.column(found[2].strip('`'))} (per {found[1].removeprefix('1 ')})"
    if found := re.fullmatch(r"(?!.* = .* = )(.*?) = (.*) against (.*)", text):
        column = found[1].strip("`")
        return (
            f"{names.column(column)} ({names.level(column, found[2])} versus {names.level(column, found[3])})"
        )
    return names.phrase(text)


def _coefficient(coefficient: Coefficient, row: ParameterSummary, exp: Ratio | None, names: Names) -> str:
    meaning, scale = coefficient.meaning, _scale_words(coefficient, names)
    main, *rest = re.split(r"(?=, (?:at|within|with the other) )", meaning.text, maxsplit=1)
    held = f"{names.phrase(rest[0])}," if rest else ""
    steps = [_step(part, names) for part in main.split(" × ")]
    if not meaning.differences:  # the sign of a level says nothing of an effect
        text = f"For {names.phrase(main.removeprefix('the level for '))}{held or ','} {scale} was"
        return f"{text} {estimate(row.estimate)}" + (f" ({exp.kind} {ratio(exp.estimate)})." if exp else ".")
    is_up, slope = row.estimate.median > 0, re.fullmatch(r"(.*) \((per [^()]*)\)", steps[0])
    value = ratio(exp.estimate) if exp else estimate(row.estimate)
    noun = "coefficient for" if len(steps) > 1 else "difference in"
    subject = f"the {exp.kind} for {names.subject(exp.of)}" if exp else f"the {noun} {scale}"
    if exp and len(names.model.predictors) == 1 and "odds" not in exp.kind:  # it can be of nothing else
        subject = f"the {exp.kind}"
    subject += "," * ("," in re.sub(r"\(.*?\)", "", subject))  # it ends in an aside
    if len(steps) > 1:
        text = f"For the interaction of {' with '.join(steps)}{held or ','} {subject} was {value}"
    elif slope:
        text = f"T{subject[1:]} {slope[2]} of {slope[1]}{held} was {value}"
    else:
        text = f"For {steps[0]}{held or ','} {subject} was {value}"
    direction = (("below 1", "above 1") if exp else ("negative", "positive"))[is_up]
    asides = [f"{direction} with probability {share_text(row.p_direction)}"]
    if row.name in declared_ropes(names.model):  # nobody has justified a default, so it stays in the table
        rope = _in_rope(row.rope_share, row.rope_low, row.rope_high, names.model.spec.summary.rope_of)
        asides.append(rope + " on the log scale" * bool(exp))
    return f"{text} ({'; '.join(asides)})."


def _meta_analysis(pooled: MetaAnalysis, names: Names) -> Iterator[str]:
    rows = {name: estimate(summary) for name, summary in pooled.overall.items()}
    averaged, left = (", averaged over the moderators,", "residual ") if pooled.is_moderated else ("", "")
    effect = pooled.measure.name if pooled.measure else "effect"
    compared = f" ({names.phrase(pooled.comparison).replace(' against ', ' versus ')})" * bool(
        pooled.comparison
    )
    count = f"Across {len(pooled.studies):,} {'studies' if pooled.comparison else 'estimates'}"
    yield f"{count}, the pooled {effect}{compared}{averaged} was {rows['Pooled effect']}."
    if "τ" in rows:
        scale = f" on the scale of the {pooled.measure.pooled_as}" if pooled.measure else ""
        share = (
            f", and I² was {rows['I² (%)']} percent (Higgins and Thompson, 2002)" if "I² (%)" in rows else ""
        )
        yield f"The {left}SD between studies (τ) was {rows['τ']}{scale}{share}."
    if new := rows.get("Effect in a new study"):
        yield f"The predicted true {effect} in a new study{averaged} was {new}."


def _hypotheses(found: Hypotheses, names: Names) -> Iterator[str]:
    settings = found.quantities.fit.model.spec.summary
    told: set[str] = set()  # several hypotheses may be about one quantity
    for test in found.tests:
        statement, rope = test.statement, test.rope
        named = _claim(statement, names) + f" (“{statement.name}”)" * bool(statement.name)
        if statement.kind == "estimate":
            yield f"We estimated {named} at {estimate(test.estimates[0])}."
        else:
            estimates = [f"{names.operand(text)} was {estimate(own)}" for text, own in _estimates(test)]
            yield from _evidence(test, named, found.quantities.fit.stage, names)
            if new := [text for text in estimates if text not in told]:
                yield f"The estimate of {in_words(new, 100)}."
            told.update(new)
        if support := test.support:
            quantity, factor = (
                names.operand(statement.estimands[0].text),
                f"a factor of {support.level:g} or more",
            )
            if support.low is None or support.high is None:
                yield f"The data supported no value of {quantity} by {factor} (Wagenmakers et al., 2022)."
            else:
                low, high = rounded(support.low, support.high, spread=test.estimates[0].sd)
                yield (
                    f"The data supported values of {quantity} from {low} to {high} by {factor} "
                    "(Wagenmakers et al., 2022)."
                )
        subject = f"{statement.estimands[0].text} in {rope}"
        if rope and statement.kind != "interval" and subject not in told:
            told.add(subject)
            yield (
                f"With {_in_rope(rope.share, rope.low, rope.high, settings.rope_of)}, the decision by the "
                f"{percent(settings.level)} {settings.interval_name} interval was “{rope.decision}”."
            )


def _claim(statement: Statement, names: Names) -> str:
    """As in `the coefficient of dose is positive`. A longer statement stays in symbols."""
    sides = re.split(r" ([<>]=?|==?) ", statement.text)
    if statement.kind == "estimate":
        return names.operand(statement.text)
    if len(sides) != 3:
        return names.phrase(statement.text)
    relation = {"<": "is less than", ">": "exceeds", "=": "equals"}[sides[1][0]]
    rest = f"{relation} {names.operand(sides[2])}"
    signs = {"is less than 0": "is negative", "exceeds 0": "is positive"}
    return f"{names.operand(sides[0])} {signs.get(rest, rest)}"


def _estimates(test: Tested) -> Iterator[tuple[str, Summary]]:
    """What is tested. For `x > 5` that is x, which reads better than x - 5."""
    bounds = {f"{c.left.text} - {c.right.text}": c for c in test.statement.comparisons if c.right.number}
    for estimand, own in zip(test.statement.estimands, test.estimates, strict=True):
        if (found := bounds.get(estimand.text)) and (shift := found.right.number):
            moved = replace(
                own, median=own.median + shift, ci_low=own.ci_low + shift, ci_high=own.ci_high + shift
            )
            yield found.left.text, moved
        else:
            yield estimand.text, own


def _evidence(test: Tested, named: str, stage: str, names: Names) -> Iterator[str]:
    if odds := test.odds:
        if odds.bound:  # rounded outwards, and no finer than the effective draws support
            tail = math.ceil(1000 / (1 + math.exp(abs(odds.log_odds.value)))) / 10
            chance = (
                f"above {100 - tail:.1f}% (every draw)"
                if odds.probability
                else f"below {tail:.1f}% (no draw)"
            )
        else:
            error = float(f"{100 * (odds.error or 0):.1g}")
            chance = f"{share_text(odds.probability)} (Monte Carlo error {error:g} percentage points)"
        yield f"The {stage} probability that {named} was {chance}."
    if factor := test.factor:
        null = test.statement.against
        sides = (
            f"for this against {f'the null that {_claim(null, names)}' if null else 'its complement'}"
            if odds
            else f"for the fitted model against the null hypothesis that {named}"
        )
        yield f"The Bayes factor {sides} was {factor.text} ({'; '.join(_caveats(factor))})."
    elif not odds:
        yield f"We tested the null hypothesis that {named}."
    if test.note and not (factor and factor.bound):
        yield f"{test.note.split('. ')[0].rstrip('.')}."  # the reason, without the remedy


def _caveats(factor: BayesFactor) -> Iterator[str]:
    if factor.bound:
        yield "a bound set by the number of draws"
    else:
        yield f"Monte Carlo error of its log {float(f'{factor.log.error:.1g}'):g}"
    if {"half", "double"} <= factor.rescaled.keys():
        half, double = (factor_text(factor.rescaled[name].value) for name in ("half", "double"))
        yield f"{half} with the prior's scale halved, {double} with it doubled"


def _statistic(name: str) -> str:
    return f"{name[1:]}% quantile" if re.fullmatch(r"q[\d.]+", name) else _STATISTICS.get(name, name)


def _checks(found: PredictiveChecks, names: Names) -> Iterator[str]:
    def words(check: str) -> str:
        own, by, group = check.partition(" by ")
        kind, *statistics = own.split()
        subject = in_words([f"the {_statistic(name)}" for name in statistics]) or _CHECKS.get(
            kind, "the errors"
        )
        return subject + by + names.column(group)

    stage = found.fit.stage.title()
    judged = [row for row in found.rows if row.tail_probability is not None]
    if poor := [words(row.check) for row in judged if row.flagged or row.passed is False]:
        yield f"{stage} predictive checks showed a misfit in {in_words(list(dict.fromkeys(poor)))}."
    elif judged:
        checks = in_words(list(dict.fromkeys(words(row.check) for row in judged)))
        yield f"{stage} predictive checks of {checks} flagged no misfit."


def _sensitivity(found: Sensitivity, names: Names) -> Iterator[str]:
    unknown = [row.name for row in found.parameters if row.diagnosis == "unreliable"]
    borderline = [row.name for row in found.parameters if row.diagnosis == "borderline"]
    moved = [r.name for r in found.parameters if (r.prior or 0) >= THRESHOLD and r.name not in borderline]
    if found.scaled and len(unknown) < len(found.parameters):
        scaled = f" of {in_words(found.scaled)}" * bool(names.model.spec.sensitivity.priors)
        sensitive = names.parameters(moved) or "no parameter"
        yield f"Power-scaling found {sensitive} to be sensitive to the priors{scaled}."
    if borderline:
        yield f"Monte Carlo error left it open whether the priors move {names.parameters(borderline)}."
    if unknown:
        yield f"Power-scaling was unreliable for {names.parameters(unknown)}."
    for variant in found.alternatives[1:]:
        shifts = {
            name: abs(own.mean - base.mean) / base.sd
            for name, base in found.alternatives[0].estimates.items()
            if (own := variant.estimates.get(name))
        }
        if name := max(shifts, key=shifts.__getitem__, default=""):
            yield (
                f"Under the priors “{variant.name}”, the mean that moved most was that of "
                f"{names.parameter(name)}, by {shifts[name]:.2f} posterior SDs."
            )


def _intraclass(found: VarianceShares, names: Names) -> Iterator[str]:
    rows = (row for row in found.rows if row.measure == "icc")
    for (response, scale), own in groupby(rows, key=lambda row: (row.response, row.scale)):
        parts = [f"{estimate(row.estimate)} for {names.column(row.source)}" for row in own]
        yield (
            f"Given the predictors, the intraclass correlation of {names.column(response)} on the {scale} "
            f"scale was {in_words(parts)} (the adjusted ICC; Nakagawa et al., 2017)."
        )


_TELLERS: dict[type, Callable[[Any, Names], Iterator[str]]] = {
    MetaAnalysis: _meta_analysis,
    FitSummary: _fit,
    VarianceShares: _intraclass,
    Effects: effect_sentences,
    Hypotheses: _hypotheses,
    PredictiveChecks: _checks,
    Sensitivity: _sensitivity,
}
