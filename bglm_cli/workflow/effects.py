"""The step of `bglm effects`."""

from bglm_cli.analysis.effects.plan import check_effects
from bglm_cli.analysis.effects.result import estimate_effects
from bglm_cli.analysis.finding import Finding
from bglm_cli.report.findings.effects import effects_finding
from bglm_cli.workflow.job import Job


def check(job: Job) -> None:
    check_effects(job.model)


def step(job: Job) -> Finding:
    check(job)
    return effects_finding(estimate_effects(job.fit))
