"""The step of `bglm fit`."""

from dataclasses import replace

from bglm_cli.analysis.finding import Finding
from bglm_cli.analysis.summary.fit import summarise_fit
from bglm_cli.report.findings.summary import summary_finding
from bglm_cli.store.files import write_result
from bglm_cli.workflow.declared import check_declared
from bglm_cli.workflow.job import Job


def step(job: Job, group_effects: bool = False, extend: int | None = None) -> Finding:
    check_declared(job)
    if extend:
        job.extend(extend)
    finding = summary_finding(summarise_fit(job.fit, job.diagnosis, group_effects, job.cores))
    if job.fit.code:
        write_result(job.folder, "model.stan", job.fit.code)
    provenance = {key: job.saved.manifest[key] for key in ("versions", "data_hash")}
    return replace(finding, title=job.label, json={"name": job.written.name, **finding.json, **provenance})
