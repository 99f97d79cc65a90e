"""Saving what a step found: its JSON, its tables and its plots."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from bglm_cli.analysis.finding import Finding
from bglm_cli.engine.cores import available_cores
from bglm_cli.report.formats import json_bytes, write_csv
from bglm_cli.store.files import result_file, write_result
from bglm_cli.workflow.job import Job
from bglm_cli.workflow.options import Options


def deliver(job: Job, finding: Finding, plots: bool = True) -> Finding:
    """Save a finding in its model's folder. Returns it as saved: with the verdict on convergence."""
    finding = with_convergence(finding, [job])
    job.require_unreplaced()
    save_finding(job.folder, finding, job.options if plots else replace(job.options, plots=False))
    return finding


def with_convergence(finding: Finding, jobs: Sequence[Job]) -> Finding:
    """No result is sound if a fit under it has not converged."""
    failures = [
        f"{job.label}: {failure}" if len(jobs) > 1 else failure
        for job in jobs
        for failure in job.convergence_failures()
    ]
    return replace(finding, failures=tuple(dict.fromkeys((*failures, *finding.failures))))


def save_finding(folder: Path, finding: Finding, options: Options) -> None:
    for table in finding.tables:
        if table.name:
            with result_file(folder, f"{table.name}.csv") as path:
                write_csv(table.columns, path)
    if options.plots:
        _save_plots(folder, finding, options)
    write_result(folder, f"{finding.name}.json", json_bytes(finding.document()))


def _save_plots(folder: Path, finding: Finding, options: Options) -> None:
    from bglm_cli.report.plots.batch import paint_all

    figures = list(finding.figures())
    for figure, files in paint_all(figures, options.plot_formats, options.cores or available_cores()):
        for suffix, content in files.items():
            write_result(folder, f"plots/{figure.name}.{suffix}", content)
