"""Everything that one spec declares, then its report."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from bglm_cli.analysis.finding import Finding
from bglm_cli.report.formats import json_bytes
from bglm_cli.spec.text import shown
from bglm_cli.store.files import mark_done, unmark, write_result
from bglm_cli.workflow.delivery import deliver
from bglm_cli.workflow.job import Job
from bglm_cli.workflow.status import CHECK_FAILED, DONE, explain, gravest


@dataclass(frozen=True)
class Entry:
    """How one model's run ended."""

    label: str
    folder: Path | None  # None if the spec could not be read
    status: int
    message: str = ""  # the error, or the failed checks
    findings: tuple[Finding, ...] = ()
    documents: dict[str, Any] = field(default_factory=dict)  # each finding's JSON, by its file's stem

    @property
    def fit(self) -> dict[str, Any] | None:
        return self.documents.get("fit")

    @property
    def warnings(self) -> list[str]:
        return list(dict.fromkeys(warning for finding in self.findings for warning in finding.warnings))

    def json(self) -> dict[str, Any]:
        folder = self.folder and shown(self.folder)
        return {
            "name": self.label,
            "folder": folder,
            "status": self.status,
            "message": self.message,
        } | self.documents


def failed_entry(label: str, folder: Path | None, error: Exception) -> Entry:
    return Entry(label, folder, *explain(error))


def run_document(entries: list[Entry]) -> dict[str, Any]:
    status = gravest(entry.status for entry in entries)
    return {"runs": [entry.json() for entry in entries], "status": status, "passed": status == DONE}


def run_job(job: Job) -> Entry:
    """Raises only for an interrupt: among many models, one failure must not stop the rest."""
    from bglm_cli.workflow.report import gather, write_report

    parts, found = [], {}
    try:
        unmark(job.folder, "run")
        for part in gather(job):
            parts.append(part)
            if part.finding.name:  # a nameless one only says why an analysis was left out
                name = ("" if part.job is job else "prior_") + part.finding.name
                found[name] = deliver(part.job, part.finding, plots=False)  # the report paints them together
        found["report"] = deliver(job, write_report(job, parts))
        failures = dict.fromkeys(failure for finding in found.values() for failure in finding.failures)
        status = CHECK_FAILED if failures else DONE
        entry = _with(Entry(job.label, job.folder, status, "\n".join(failures)), found)
        write_result(job.folder, "run.json", json_bytes(run_document([entry])))
        if status == DONE:
            mark_done(job.folder, "run")
    except Exception as error:
        return _with(failed_entry(job.label, job.folder, error), found)
    return entry


def _with(entry: Entry, found: dict[str, Finding]) -> Entry:
    """Figures and results are left behind: they hold the whole fit, and an entry may travel between nodes."""
    findings = tuple(replace(finding, figures=tuple, result=None) for finding in found.values())
    return replace(
        entry, findings=findings, documents={name: each.document() for name, each in found.items()}
    )
