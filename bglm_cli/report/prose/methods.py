"""A draft of a paper's methods, made from the model and from what the sampler really did."""

import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from bglm_cli.analysis.comparison.inclusion import Inclusion
from bglm_cli.analysis.comparison.result import Comparison
from bglm_cli.analysis.effects.result import Effects
from bglm_cli.analysis.hypotheses.point import BRIDGED, CONDITIONAL, IMPORTANCE
from bglm_cli.analysis.hypotheses.testing import Hypotheses
from bglm_cli.analysis.ppcheck.result import PredictiveChecks
from bglm_cli.analysis.result import Result
from bglm_cli.analysis.sensitivity.scaling import Sensitivity
from bglm_cli.analysis.summary.description import (
    Description,
    FactorCoding,
    ResponseDescription,
    term_variables,
)
from bglm_cli.analysis.summary.diagnostics import Diagnosis
from bglm_cli.analysis.summary.fit import FitSummary
from bglm_cli.analysis.summary.meta_analysis import NEW_STUDY
from bglm_cli.formula.deparse import deparse
from bglm_cli.posterior.fit import Fit
from bglm_cli.priors.prior import Prior
from bglm_cli.report.findings.prior_curves import stated_prior
from bglm_cli.report.findings.summary import censoring_words
from bglm_cli.report.prose.naming import Names
from bglm_cli.report.prose.structure import structure_sentences
from bglm_cli.report.prose.wording import counted, in_words, percent, sentence, with_minus

MOST_NAMED = 20  # of the parameters that share one prior
_SPELLINGS = {
    "gaussian": "Gaussian", "bernoulli": "Bernoulli", "poisson": "Poisson", "weibull": "Weibull",
    "student": "Student-t", "negbinomial": "negative binomial", "exgaussian": "ex-Gaussian",
    "asym laplace": "asymmetric Laplace", "von mises": "von Mises", "dirichlet": "Dirichlet", "cox": "Cox",
    "wiener": "Wiener", "acat": "adjacent-category", "sratio": "stopping-ratio",
    "cratio": "continuation-ratio", "zero one inflated": "zero-one-inflated",
    "zero inflated": "zero-inflated", "beta binomial": "beta-binomial", "skew normal": "skew-normal",
}  # fmt: skip
_FROM_COUNTS = (
    "and their standard errors from the counts, adding 0.5 to each cell of a study with an empty one"
)
_EFFECT_SIZES = {
    "log_odds_ratio": f"log odds ratios {_FROM_COUNTS}",
    "log_risk_ratio": f"log risk ratios {_FROM_COUNTS}",
    "hedges_g": "Hedges's g and its standard error from each study's means and SDs",
    "fisher_z": "Fisher's z from each study's correlation",
}
_COMPARISONS = {
    "loo": "leave-one-out cross-validation with Pareto-smoothed importance sampling (Vehtari et al., 2017)",
    "waic": "the widely applicable information criterion (Vehtari et al., 2017)",
    "kfold": "K-fold cross-validation (Vehtari et al., 2017)",
    "lfo": "leave-future-out cross-validation",
    "bridge": "Bayes factors (Kass and Raftery, 1995), estimated by bridge sampling (Meng and Wong, 1996)",
}
_APPROXIMATIONS = {
    "laplace": "a normal distribution at its mode in transformed coordinates (the Laplace approximation)",
    "pathfinder": "single-path Pathfinder (Zhang, Carpenter, et al., 2022)",
}
_PRIOR_SOURCES = {
    "lkj": "LKJ priors are those of Lewandowski et al. (2009).",
    "horseshoe": "The horseshoe prior is the regularised one of Piironen and Vehtari (2017).",
    "r2d2": "The R2D2 prior is that of Zhang et al. (2022).",
}


def methods_paragraphs(
    summary: FitSummary, analyses: Sequence[Result], versions: Mapping[str, str]
) -> list[str]:
    """The model and its data, the priors, the sampling, and what is reported."""
    names, description = Names(summary.fit.model), summary.description
    paragraphs = (
        (*_model(names, summary), *structure_sentences(names), *_data(names, description)),
        _priors(names),
        _sampling(summary, versions),
        _reporting(summary, analyses),
    )
    return list(filter(None, map(" ".join, paragraphs)))


def _model(names: Names, summary: FitSummary) -> Iterator[str]:
    model, description = names.model, summary.description
    formulas = [formula.strip().replace("\n", " ") for formula in description.formula]
    adjectives = ["Bayesian", *["multilevel"] * bool(description.groups)]
    adjectives += ["non-linear"] * any(submodel.outline.nlpars for submodel in model.submodels)
    responses = [f"{names.column(each.name)} ({_likelihood(each)})" for each in description.responses]
    kind = f"{' '.join(adjectives)} regression"
    if pooled := summary.pooling:
        effects = "random-effects" if NEW_STUDY in pooled.overall else "common-effect"
        kind = f"Bayesian {effects} meta-{'regression' if pooled.is_moderated else 'analysis'}"
    yield f"We modelled {in_words(responses)} with a {kind}."
    derived = " ".join(model.spec.data.derive.values())
    yield from (f"We computed {text}." for name, text in _EFFECT_SIZES.items() if f"{name}(" in derived)
    yield (
        f"In the notation of brms (Bürkner, 2017), the formula{'s were' if len(formulas) > 1 else ' was'} "
        f"{'; '.join(formulas)}."
    )
    if any(len(each.submodels) > 1 for each in model.likelihoods):
        yield "The responses' residuals were allowed to correlate."
    if imputed := [names.column(name) for name, each in model.rows.outcomes.items() if each.is_missing.any()]:
        yield f"Missing values of {in_words(imputed)} were imputed within the model."
    for each in description.responses:
        if each.kind == "binary" and each.categories:
            yield f"The event modelled was {names.setting(each.name, each.categories[1])}."
    yield from _codings(names, description.factors)


def _likelihood(response: ResponseDescription) -> str:
    family = response.family.replace("_", " ")
    family = re.sub(rf"\b({'|'.join(_SPELLINGS)})\b", lambda found: _SPELLINGS[found[0]], family)
    links = [f"{link} link" + f" for {dpar}" * (dpar != "mu") for dpar, link in response.links.items()]
    return ", ".join((f"{family} likelihood", *links))


def _codings(names: Names, factors: Mapping[str, FactorCoding]) -> Iterator[str]:
    by_coding: dict[str, list[str]] = {}
    in_terms = {deparse(part.node) for part in term_variables(names.model)}
    for name, factor in factors.items():
        if factor.contrasts == "none" and name not in in_terms:  # it only splits a smooth or a process
            continue
        reference = f"{names.level(name, factor.levels[0])} for " * (factor.contrasts == "treatment")
        by_coding.setdefault(factor.contrasts, []).append(reference + names.column(name))
    for coding, own in by_coding.items():
        listed = in_words(own, len(own))
        if coding == "treatment":
            yield f"The reference level{'s were' if len(own) > 1 else ' was'} {listed}."
        elif coding == "none":
            yield f"Each level of {listed} had its own coefficient."
        else:
            yield f"We coded {listed} with {coding} contrasts."


def _data(names: Names, description: Description) -> Iterator[str]:
    data = description.data
    groups = [
        f"{counted(count, 'level')} of {names.column(name)}" for name, count in description.groups.items()
    ]
    reasons = {"that did not meet the filter": data.rows_filtered, "with missing values": data.rows_dropped}
    left_out = [f"{count:,} {why}" for why, count in reasons.items() if count]
    yield (
        f"We analysed {counted(data.rows_used, 'observation')}"
        + (f" from {in_words(groups)}" if groups else "")
        + (f", after excluding {in_words(left_out)}." if left_out else ".")
    )
    for each in description.responses:
        of = f" for {names.column(each.name)}" * (len(description.responses) > 1)
        if each.censoring:
            yield f"There were {censoring_words(each.censoring).replace(' row', ' observation')}{of}."
        if each.weighted:
            yield f"The observations had likelihood weights{of} that summed to {each.sum_of_weights:,.8g}."
    if data.imputations > 1:
        yield f"We fitted each of {data.imputations} imputed data sets and pooled the draws."


def prior_words(prior: Prior) -> str:
    """With the bounds that cut it, and the parameter that scales it."""
    support = prior.kernel.support(*prior.arguments) if prior.kernel else (-np.inf, np.inf)
    cuts = [f"above {prior.lower:g}"] * (prior.lower > support[0])
    cuts += [f"below {prior.upper:g}"] * (prior.upper < support[1])
    cut = ", truncated at 0," if cuts == ["above 0"] else f", restricted to values {' and '.join(cuts)},"
    text = re.sub(r"\d*\.\d{9,}", lambda long: f"{float(long[0]):.4g}", prior.text) + cut * bool(
        cuts and prior.constant is None
    )
    return with_minus(f"{text} in units of {prior.scale_by}" if prior.scale_by else text)


def _priors(names: Names) -> Iterator[str]:
    model = names.model
    stated = {each.name: prior for each in model.quantities if (prior := stated_prior(model, each))}
    holders: dict[str, list[str]] = {}
    for name, prior in stated.items():
        holders.setdefault(prior_words(prior), []).append(name)
    if holders:
        clauses = (f"{text} for {names.parameters(own, MOST_NAMED)}" for text, own in holders.items())
        yield f"The priors were {'; '.join(clauses)}."
    for stated_as, text in dict.fromkeys(
        (prior.stated, prior.text) for prior in stated.values() if prior.stated
    ):
        yield with_minus(f"The prior {text} was solved from {stated_as}.")
    yield from (text for stem, text in _PRIOR_SOURCES.items() if any(stem in t.lower() for t in holders))
    for taken, how in ("centre", "centred on"), ("scale", "scaled to"):
        if own := [name for name, prior in stated.items() if prior.from_data == taken]:
            noun, verb = ("priors", "were") if len(own) > 1 else ("prior", "was")
            yield f"The {noun} of {names.parameters(own, MOST_NAMED)} {verb} {how} the data."
    if {"centered", "b"} <= {quantity.kind for quantity in model.quantities}:
        yield "Priors on intercepts applied with the predictors at their means."


def _sampling(summary: FitSummary, versions: Mapping[str, str]) -> Iterator[str]:
    fit = summary.fit
    if fit.approximations:
        yield from _approximating(summary, versions)
        return
    if not fit.runs:
        total = len(fit.state)
        yield f"We took {total:,} independent draws from the prior alone, with bglm {versions['bglm']}."
        return
    runs = [run.attempt.settings for run in fit.runs]
    warmup = " to ".join(dict.fromkeys(f"{end(run.warmup for run in runs):,}" for end in (min, max)))
    size = f"{counted(fit.n_chains, 'chain')} of {counted(fit.n_draws, 'draw')}"
    thin = max(run.thin for run in runs)
    yield (
        f"We sampled the posterior with the No-U-Turn sampler (Hoffman and Gelman, 2014) in Stan (CmdStan "
        f"{versions['cmdstan']}; Carpenter et al., 2017), through bglm {versions['bglm']}."
    )
    thinning = f", keeping one iteration in {thin}" * (thin > 1)
    yield f"We ran {size} after {warmup} warm-up iterations{thinning} (seed {fit.seed})."
    if fit.is_pooled:
        if fit.n_imputations > 1:
            yield "The posterior of at least one imputed data set had separate modes."
        else:
            weights = in_words([f"{100 * mode.weight:.3g}%" for mode in summary.modes])
            yield f"The posterior had {len(summary.modes)} separate modes, with {weights} of its mass."
        yield "We sampled each mode in that way, estimated its mass by bridge sampling (Meng and Wong, 1996),"
        yield "pooled the draws in proportion to the masses, and checked convergence within each mode."
    yield f"For the parameters reported, the chains had {convergence_words(summary.diagnosis)}"
    yield "(Vehtari et al., 2021)."
    if summary.diagnosis.failures:
        yield "THE CHAINS FAILED THEIR CONVERGENCE CHECKS, SO THESE RESULTS ARE NOT FIT TO PUBLISH."


def _approximating(summary: FitSummary, versions: Mapping[str, str]) -> Iterator[str]:
    fit = summary.fit
    each = " for each imputed data set" * (fit.n_imputations > 1)
    yield (
        f"We approximated the posterior by {_APPROXIMATIONS[fit.sampler.algorithm]} in Stan (CmdStan "
        f"{versions['cmdstan']}; Carpenter et al., 2017), through bglm {versions['bglm']}."
    )
    yield (
        f"We took {counted(fit.n_draws, 'draw')}{each} from the approximation, with its tails widened (seed "
        f"{fit.seed}), and resampled them by Pareto-smoothed importance sampling (Vehtari et al., 2024), "
        "which had "
        f"{convergence_words(summary.diagnosis)}{' at worst' * bool(each)}."
    )
    yield "All results are therefore approximate."
    if summary.diagnosis.failures:
        yield "THE APPROXIMATION FAILED ITS CHECKS, SO THESE RESULTS ARE NOT FIT TO PUBLISH."


def failure_words(fit: Fit) -> str:
    """That a fit failed its diagnostics, in a sentence."""
    if fit.approximations:
        return "The approximation failed its checks."
    return "The chains failed their convergence checks."


def convergence_words(diagnosis: Diagnosis) -> str:
    """Rounded against the fit, so that a value just past a limit is never shown as within it."""
    checks = diagnosis.details
    if "pareto_k" in checks:
        k, size = np.ceil(100 * checks["pareto_k"]) / 100 + 0, checks["importance_ess"] // 1
        return with_minus(f"a Pareto k of {k:.2f} and an effective sample size of {size:,.0f}")
    rhat, size = checks["max_rhat"], np.minimum(checks["min_ess_bulk"], checks["min_ess_tail"])
    phrases = [f"R-hat at most {np.ceil(1000 * rhat) / 1000:.3f}"] if rhat > 0 else []
    phrases += [f"bulk and tail effective sample sizes of at least {size // 1:,.0f}"] * bool(
        np.isfinite(size)
    )
    divergences = counted(checks["divergences"], "divergent transition")
    return in_words([*phrases, divergences if checks["divergences"] else "no divergent transitions"])


def _reporting(summary: FitSummary, analyses: Sequence[Result]) -> Iterator[str]:
    settings, stage = summary.fit.model.spec.summary, summary.fit.stage
    level = f"{percent(settings.level)} {settings.interval_name}" + " credible" * (stage == "posterior")
    yield f"We report {stage} medians, with {level} intervals in brackets."
    tests = (test for found in analyses if isinstance(found, Hypotheses) for test in found.tests)
    if settings.rope or any(test.rope for test in tests):
        yield "A region of practical equivalence (ROPE; Kruschke, 2018) holds the values that we count as"
        yield "practically zero."
    for found in analyses:
        if isinstance(found, Effects) and found.declared:
            yield "Means and contrasts were computed for each draw, and then summarised."
            if any(effect.spec.over for effect in found.effects):
                yield "Estimates for a target population were post-stratified (Gelman and Little, 1997)."
        if isinstance(found, Hypotheses):
            yield from _testing(found)
    if stages := [each.fit.stage for each in analyses if isinstance(each, PredictiveChecks)]:
        yield f"We assessed the model with {in_words(stages)} predictive checks (Gabry et al., 2019)."
    for found in (each for each in analyses if isinstance(each, Sensitivity)):
        refits = ", and by refitting under other priors" * bool(found.alternatives)
        yield f"We assessed sensitivity to the priors by power-scaling (Kallioinen et al., 2024){refits}."


def _testing(found: Hypotheses) -> Iterator[str]:
    tested = [(test.factor, not test.odds or test.statement.against) for test in found.tests if test.factor]
    methods = " ".join(factor.method for factor, has_null in tested if has_null)
    ways = ["the Savage–Dickey density ratio (Wagenmakers et al., 2010)"] * (CONDITIONAL in methods)
    ways += ["bridge sampling (Meng and Wong, 1996)"] * (BRIDGED in methods)
    ways += [IMPORTANCE] * (IMPORTANCE in methods)
    clauses = [f"against point nulls by {' or '.join(ways)}"] * bool(ways)
    if not all(has_null for _, has_null in tested):
        clauses.append("for inequalities as the change in their odds")
    if clauses:
        yield sentence(f"we computed Bayes factors (Kass and Raftery, 1995) {', and '.join(clauses)}")


def comparison_methods(comparison: Comparison | Inclusion) -> str:
    """What a paper's methods say of a comparison of models, and of any average over them."""
    text = _inclusion(comparison) if isinstance(comparison, Inclusion) else _comparing(comparison)
    if not (average := comparison.average):
        return text
    how = "stacking (Yao et al., 2018)" if average.weighting == "stacking" else "posterior probability"
    return f"{text} We averaged predictions over the models (Hoeting et al., 1999), weighting them by {how}."


def _inclusion(found: Inclusion) -> str:
    kept = f", each with {in_words(list(found.space.kept))}" if found.space.kept else ""
    alike = "sub-models" if found.model_prior == "uniform" else "numbers of terms"
    return (
        f"We fitted the {len(found.models):,} sub-models that respect marginality{kept}, and estimated their "
        "marginal likelihoods by bridge sampling (Meng and Wong, 1996). Taking all "
        f"{alike} as equally likely at first, we computed each term's inclusion Bayes factor (Hinne et al., "
        "2020) across all sub-models and across matched ones."
    )


def _comparing(comparison: Comparison) -> str:
    ways = [_COMPARISONS[method] for method in comparison.by_method]
    deed = "compared the models" if len(comparison.compared) > 1 else "assessed the model"
    return " ".join([f"We {deed} by {in_words(ways)}.", *_approximated(comparison)])


def _approximated(comparison: Comparison) -> Iterator[str]:
    for algorithm, how in _APPROXIMATIONS.items():
        if names := [each.name for each in comparison.compared if each.fits[0].algorithm == algorithm]:
            yield (
                f"For {in_words(names, len(names))} we approximated the posterior by {how}, corrected by "
                "Pareto-smoothed importance sampling (Vehtari et al., 2024), so the results are approximate."
            )
