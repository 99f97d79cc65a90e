"""`bglm run` over many specs and subsets: here, as one shard, or as a Slurm array."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from bglm_cli.analysis.finding import Table, columns_of
from bglm_cli.report.formats import json_bytes, write_csv
from bglm_cli.spec.text import shown
from bglm_cli.store.files import mark_done, result_file, unmark, write_result
from bglm_cli.store.folder import claim
from bglm_cli.workflow.commands import open_for
from bglm_cli.workflow.job import Job
from bglm_cli.workflow.opening import require_own_folders
from bglm_cli.workflow.options import Options
from bglm_cli.workflow.run import Entry, failed_entry, run_document, run_job
from bglm_cli.workflow.spreading import for_worker
from bglm_cli.workflow.status import DONE
from bglm_cli.workflow.subsets import split_job

# The combined tables of --by: the file's stem, and the finding and the list that each stacks.
COMBINED = {"subsets": ("fit", "parameters"), "subsets_hypotheses": ("hypothesis", "hypotheses")}


@dataclass(frozen=True)
class Batch:
    entries: list[Entry]
    tables: list[Table]  # for each spec that was split, its subsets' estimates
    index: Path | None = None


def run_specs(
    paths: Sequence[Path],
    options: Options,
    by: str | None = None,
    shard: tuple[int, int] | None = None,
    finished: Callable[[Entry], None] = lambda entry: None,
) -> Batch:
    """Shard (I, N) takes every Nth model from the Ith, and leaves the combining to a call without one."""
    opened = [_open(path, options) for path in paths]
    require_own_folders(job for job in opened if isinstance(job, Job))
    parts = [_split(job, by) if by and isinstance(job, Job) else [job] for job in opened]
    units = [unit for part in parts for unit in part]
    if shard:
        units = units[shard[0] - 1 :: shard[1]]
    entries = []
    for entry in _run_all(units, options):
        entries.append(entry)
        finished(entry)
    if shard or not (by or len(paths) > 1):
        return Batch(entries, [])
    remaining, tables = iter(entries), []
    for job, part in zip(opened, parts, strict=True):
        own = [next(remaining) for _ in part]
        if isinstance(job, Job) and isinstance(part[0], Job) and part[0].subset:
            tables.append(_combine(job, [unit for unit in part if isinstance(unit, Job)], own))
    home = opened[0].folder if len(opened) == 1 and isinstance(opened[0], Job) else options.out
    if not any(entry.fit for entry in entries):
        return Batch(entries, tables)
    return Batch(entries, tables, _write_overview(home, entries))


def _open(path: Path, options: Options) -> Job | Entry:
    try:
        job = open_for("run", path, options)
        unmark(job.folder, "run")
    except Exception as error:
        return failed_entry(shown(path), None, error)
    return job


def _split(job: Job, column: str) -> Sequence[Job | Entry]:
    try:
        subsets = split_job(job, column)
        claim(job.home, job.written.path)
    except Exception as error:
        return [failed_entry(job.label, job.folder, error)]
    return subsets


def _run_all(units: Sequence[Job | Entry], options: Options) -> Iterator[Entry]:
    jobs = [unit for unit in units if isinstance(unit, Job)]
    results: Iterator[Entry | Exception]
    if options.cluster and len(jobs) > 1:  # a lone model spreads its chains instead
        from bglm_cli.workflow.slurm import run_array

        results = iter(run_array([partial(run_job, for_worker(job)) for job in jobs], "Models", options))
    else:
        results = (run_job(replace(job)) for job in jobs)  # a copy, so that each fit is freed after its turn
    for unit in units:
        result = next(results) if isinstance(unit, Job) else unit
        yield result if isinstance(result, Entry) else failed_entry(unit.label, unit.folder, result)


def _combine(job: Job, subsets: Sequence[Job], entries: Sequence[Entry]) -> Table:
    """A subset that failed still has a row, so that its absence cannot be overlooked."""
    labels = [{"by": s.subset[0], "level": s.subset[1]} for s in subsets if s.subset]
    tables = {}
    for stem, (finding, listed) in COMBINED.items():
        if stem == "subsets" or any(finding in entry.documents for entry in entries):
            tables[stem] = columns_of(
                label | {"status": entry.status} | {k: v for k, v in row.items() if _is_cell(v)}
                for label, entry in zip(labels, entries, strict=True)
                for row in entry.documents.get(finding, {}).get(listed, [{}])
            )
            with result_file(job.folder, f"{stem}.csv") as path:
                write_csv(tables[stem], path)
    if all(entry.status == DONE for entry in entries):
        mark_done(job.folder, "run")
    return _shown_estimates(job, labels[0]["by"], tables["subsets"])


def _is_cell(value: object) -> bool:
    return not isinstance(value, dict | list | tuple)


def _shown_estimates(job: Job, column: str, columns: dict[str, list]) -> Table:
    from bglm_cli.analysis.summarise import summary_headings

    headings = {
        "level": column,
        "name": "",
        **summary_headings(job.written.summary.interval),
        "rhat": "R-hat",
    }
    return Table(
        "subsets", f"{job.label} by {column}", columns, {k: v for k, v in headings.items() if k in columns}
    )


def _write_overview(folder: Path, entries: list[Entry]) -> Path:
    from bglm_cli.workflow import index

    rows = [index.Entry(e.label, e.folder, e.status, e.message, e.fit, len(e.warnings)) for e in entries]
    write_result(folder, "run.json", json_bytes(run_document(entries)))
    return index.write_index(folder, rows)
