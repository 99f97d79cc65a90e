"""The Bayesian Analysis Reporting Guidelines (Kruschke, 2021): what a report gives, and what it cannot."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from bglm_cli.analysis.hypotheses.testing import Hypotheses
from bglm_cli.analysis.ppcheck.result import PredictiveChecks
from bglm_cli.analysis.result import Result
from bglm_cli.analysis.sensitivity.scaling import Sensitivity
from bglm_cli.analysis.summary.fit import FitSummary
from bglm_cli.report.document import Element, Facts, Heading, Paragraph

HDI_DRAWS = 10_000  # the effective draws that Kruschke asks for, to fix the ends of an HDI


@dataclass(frozen=True)
class Point:
    """One point of the guidelines, or a few that go together."""

    name: str
    given: str = ""  # where the report has it
    missing: str = ""  # what the author has still to do


def guideline_points(summary: FitSummary, analyses: Sequence[Result]) -> list[Point]:
    """Those that apply to a fit, judged by the analyses that its report has."""
    stages = {each.fit.stage for each in analyses if isinstance(each, PredictiveChecks)}
    return [
        Point(
            "Preamble", missing="State the goals of the analysis and, if readers need it, why it is Bayesian."
        ),
        Point("1A Variables", "Data", "Say what each variable measures, and how the data were collected."),
        Point("1B Likelihood", "Model", "Say which parameters are of primary interest."),
        Point("1C Priors", "Priors", "Justify the priors, the defaults among them too."),
        Point("1D Formal specification", "Model, Priors and Reproducibility"),
        _either(
            "1E Prior predictive check", "prior" in stages, "Checks", "Declare `checks.prior_predictive`."
        ),
        Point("2A Software", "Methods and results"),
        *_computation(summary),
        _either(
            "3A Posterior predictive check", "posterior" in stages, "Checks", "Check the posterior's fit."
        ),
        Point("3B Posterior summaries", "Estimates"),
        *_decisions(summary, analyses),
        *_sensitivity(analyses),
        Point(
            "6 Reproducibility", "Reproducibility", "Post the data, spec and draws (`bglm export`) publicly."
        ),
    ]


def _either(name: str, is_met: bool, given: str, missing: str) -> Point:
    return Point(name, given) if is_met else Point(name, missing=missing)


def _computation(summary: FitSummary) -> Iterator[Point]:
    if summary.fit.approximations:
        yield Point(
            "2B, 2C Convergence and resolution", missing="The fit is approximate: confirm it with NUTS."
        )
    if not summary.fit.runs:
        return
    missing = "The chains failed their checks: see the verdict." * bool(summary.diagnosis.failures)
    least = summary.diagnosis.details["min_ess_bulk"]
    if not missing and summary.fit.model.spec.summary.interval_type == "hdi" and least < HDI_DRAWS:
        missing = (
            f"For HDIs the guidelines ask for {HDI_DRAWS:,} effective draws, and there are {least:,.0f}."
        )
    yield Point("2B, 2C Convergence and resolution", "Estimates and Diagnostics, for the parameters", missing)


def _decisions(summary: FitSummary, analyses: Sequence[Result]) -> Iterator[Point]:
    tests = [test for each in analyses if isinstance(each, Hypotheses) for test in each.tests]
    has_factors = any(test.factor for test in tests)
    if has_factors:
        yield Point("3C Bayes factors", "Hypotheses", "Give posterior probabilities for your own prior odds.")
    if any(test.statement.kind != "estimate" for test in tests):
        missing = "Say why a decision is needed, by which rule, and at what cost if it is wrong."
        yield Point("4A, 4B Decisions", missing=missing)
    if any(test.rope for test in tests) or any(math.isfinite(row.rope_low) for row in summary.parameters):
        yield Point(
            "4C ROPE", "Estimates", "Justify the limits of any ROPE that you report (`summary.rope`)."
        )
    if has_factors:
        yield Point("4D Threshold", missing="State and justify the posterior probability that would decide.")


def _sensitivity(analyses: Sequence[Result]) -> Iterator[Point]:
    found = [each for each in analyses if isinstance(each, Sensitivity)]
    if any(each.alternatives for each in found):
        yield Point("5 Sensitivity to the priors", "Checks", "Say whether any conclusion changes.")
    else:
        missing = "Refit under other priors: declare `sensitivity.scales` or `sensitivity.alternatives`."
        yield Point("5 Sensitivity to the priors", "Checks, by power-scaling" * bool(found), missing)


def guideline_blocks(points: Sequence[Point]) -> Iterator[Element]:
    """The report's section: first what is left to do."""
    yield Paragraph("The points of the Bayesian Analysis Reporting Guidelines (Kruschke, 2021).", "note")
    yield Heading("Still yours to supply")
    yield Facts([(point.name, point.missing) for point in points if point.missing])
    yield Heading("Given in this report")
    yield Facts([(point.name, point.given) for point in points if point.given])
