"""The analyses that a spec can declare, in the order that `run` does them.

Each is a module of this package with `check(job)`, which refuses a wrong declaration from `job.model` alone,
and `step(job) -> Finding`. A module is imported only when it is needed.
"""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from types import ModuleType

from bglm_cli.spec.schema import Spec
from bglm_cli.workflow.job import Job


@dataclass(frozen=True)
class Analysis:
    command: str
    declaration: Callable[[Spec], object]
    has_default: bool = False  # the report shows it even when nothing is declared
    on_prior: bool = False

    @property
    def module(self) -> ModuleType:
        return import_module(f"bglm_cli.workflow.{self.command}")

    def job(self, job: Job) -> Job:
        return job.prior_job if self.on_prior else job


ANALYSES = (
    Analysis("ppcheck", lambda spec: spec.checks.prior_predictive, on_prior=True),
    Analysis("ppcheck", lambda spec: spec.checks.predictive, has_default=True),
    Analysis("hypothesis", lambda spec: spec.hypotheses),
    Analysis("effects", lambda spec: spec.effects, has_default=True),
    Analysis(
        "sensitivity",
        lambda spec: spec.checks.sensitivity or spec.sensitivity.scales or spec.sensitivity.alternatives,
    ),
)


def check_declared(job: Job) -> None:
    """A misspelt name must be found before the sampling, not after it."""
    from bglm_cli.analysis.summary.coefficients import declared_ropes, ratio_coefficients

    declared_ropes(job.model)
    ratio_coefficients(job.model)
    for analysis in ANALYSES:
        if analysis.declaration(job.written):
            analysis.module.check(analysis.job(job))
