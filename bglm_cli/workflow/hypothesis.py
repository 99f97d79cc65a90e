"""The step of `bglm hypothesis`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from bglm_cli.analysis.finding import Finding
from bglm_cli.analysis.hypotheses.reading import (
    coefficients_against_zero,
    declared_hypotheses,
    given_hypotheses,
)
from bglm_cli.analysis.hypotheses.statement import Statement
from bglm_cli.errors import InputError, listing
from bglm_cli.store.folder import saved_fits
from bglm_cli.workflow.job import Job

if TYPE_CHECKING:  # `fit` imports this module for `check` alone
    from bglm_cli.analysis.hypotheses.testing import Tester


def check(job: Job) -> None:
    _foretell(job, declared_hypotheses(job.model))


def step(job: Job, tests: Sequence[str] = (), everything: bool = False) -> Finding:
    statements = given_hypotheses(job.model, tests) + (
        coefficients_against_zero(job.model) if everything else []
    )
    if not (tests or everything):
        statements = declared_hypotheses(job.model)
    if not statements:
        remedy = "List some under `hypotheses`, give them after the spec, as in 'x > 0', or add --all."
        raise InputError("There is no hypothesis to test.", job.written.where("hypotheses"), remedy)
    _foretell(job, statements)

    from bglm_cli.report.findings.hypotheses import hypothesis_finding

    finding = hypothesis_finding(tester_of(job).test_all(statements))
    return replace(finding, json={"name": job.written.name, **finding.json})


def tester_of(job: Job, with_scales: bool = True) -> "Tester":
    from bglm_cli.analysis.hypotheses.point import Baseline
    from bglm_cli.analysis.hypotheses.quantities import Quantities
    from bglm_cli.analysis.hypotheses.testing import Tester
    from bglm_cli.workflow.copies import fits_of_copies, refit_of

    baselines = [Baseline(fit, refit_of(job, "Bayes factor")) for fit in fits_of_copies(job)]
    return Tester(Quantities(job.fit), baselines, with_scales)


def _foretell(job: Job, statements: Sequence[Statement]) -> None:
    """Before the sampling is the time to learn that a prior will give no Bayes factor."""
    named = {name for statement in statements if statement.kind == "point" for name in statement.names}
    flat = [parameter for parameter in job.model.prior.flat if parameter.name in named]
    if flat and not saved_fits(job.folder):
        job.options.say(
            f"The prior of {listing(p.name for p in flat)} is flat, so a point hypothesis about it will get "
            "no "
            f"Bayes factor. Set priors.{job.model.prior_key(flat)} if you want one."
        )
