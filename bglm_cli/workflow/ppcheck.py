"""The step of `bglm ppcheck`."""

from collections.abc import Sequence

from bglm_cli.analysis.finding import Finding
from bglm_cli.analysis.ppcheck.finding import ppcheck_finding
from bglm_cli.analysis.ppcheck.plan import Check, plan_checks
from bglm_cli.fitting.prior_draws import refuse_flat_priors
from bglm_cli.spec.checks import PredictiveSpec
from bglm_cli.workflow.copies import fits_of_copies
from bglm_cli.workflow.job import Job


def check(job: Job, asked: Sequence[PredictiveSpec] = ()) -> list[Check]:
    if job.options.prior:
        refuse_flat_priors(job.model)
    return plan_checks(job.model, job.options.prior, asked)


def step(job: Job, asked: Sequence[PredictiveSpec] = ()) -> Finding:
    checks = check(job, asked)
    return ppcheck_finding(fits_of_copies(job), checks, job.options.progress)
