"""`bglm run`: all that each spec declares and its report, over many specs and subsets."""

import hashlib
import math
import os
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any
from urllib.parse import quote

from bglm_cli.data.encoder_state import EncoderState
from bglm_cli.data.levels import as_factor
from bglm_cli.errors import CHECK_FAILED, DONE, InputError, Where, explain, gravest
from bglm_cli.model.build import load_dataset
from bglm_cli.report.finding import APPROXIMATE, Finding, ReportPart, Table, columns_of, summary_headings
from bglm_cli.report.formats import json_bytes
from bglm_cli.report.labels import Labels
from bglm_cli.spec.load import load_spec
from bglm_cli.spec.schema import Spec
from bglm_cli.spec.text import shown
from bglm_cli.store.folder import saved_fits
from bglm_cli.store.results import FolderState, Receipt, ResultWriter, read_state, receipts, set_aside, unmark
from bglm_cli.workflow.analyses import ANALYSES
from bglm_cli.workflow.commands import analyse_all, save_document, save_figures, save_report, save_table
from bglm_cli.workflow.folders import enclose, record_run, subset_shelf, withdraw_marks
from bglm_cli.workflow.job import Job, open_job, require_own_folders
from bglm_cli.workflow.options import Options

MOST_SUBSETS = 10_000
LONGEST_FOLDER_NAME = 120  # bytes
# The combined tables of --by and --each: the end of the file's stem, and the finding and list that it stacks.
COMBINED = {"": ("fit", "parameters"), "_hypotheses": ("hypothesis", "hypotheses")}


@dataclass(frozen=True)
class RunOutcome:
    """How one model's run ended."""

    label: str
    folder: Path | None  # None if the spec could not be read
    status: int
    message: str = ""  # the error, or the failed checks
    findings: tuple[Finding, ...] = ()
    documents: dict[str, Any] = field(default_factory=dict)  # each finding's JSON, by its file's stem
    state: FolderState = field(default_factory=dict)  # of its folder, as the run left it

    @property
    def fit(self) -> dict[str, Any] | None:
        """The summary, as `bglm fit --json` prints it."""
        return self.documents.get("fit")

    @property
    def warnings(self) -> list[str]:
        """Those of all its findings."""
        return list(dict.fromkeys(warning for finding in self.findings for warning in finding.warnings))


@dataclass(frozen=True)
class BatchOutcome:
    """What one call of `run` did."""

    outcomes: list[RunOutcome]
    tables: list[Table]  # for each spec that was split, its subsets' estimates
    index: Path | None = None


def run_document(outcomes: Sequence[RunOutcome]) -> dict[str, Any]:
    """The object in `run.json`."""
    runs = [
        {"name": o.label, "folder": o.folder and shown(o.folder), "status": o.status, "message": o.message}
        | o.documents
        for o in outcomes
    ]
    status = gravest(outcome.status for outcome in outcomes)
    return {"runs": runs, "status": status, "passed": status == DONE}


def run_job(job: Job) -> RunOutcome:
    """Raises only for an interrupt: among many models, one failure must not stop the rest."""
    parts, found = [], {}
    try:
        unmark(job.folder, "run")
        if not (job.spec.has_table or job.options.prior):
            return _run_design(job)
        folder, pending = analyse_all(job, "run")
        for part in pending:
            parts.append(part)
            if part.finding.name:  # a nameless one only says why an analysis was left out
                own = folder.prior if part.on_prior and folder.prior else folder
                saved = own.save(part.command, part.finding, plots=False)  # the report paints them together
                found["prior_" * part.on_prior + part.finding.name] = saved
        found["report"] = save_report(folder, parts)
        failures = dict.fromkeys(failure for finding in found.values() for failure in finding.failures)
        status, message = CHECK_FAILED if failures else DONE, "\n".join(failures)
        outcome = _with(RunOutcome(job.label, job.folder, status, message), found)
        record_run(job.folder, [status, message], job.options)
        state = read_state(job.folder)
        writer = folder.writer("run")
        writer = replace(writer, basis={job.folder: {**writer.basis[job.folder], "run": state["run"]}})
        writer.write("run.json", json_bytes(run_document([outcome])))
        _drop_undeclared(job, parts)
        if outcome.status == DONE:
            writer.mark()
    except Exception as error:
        return _with(_failed(job, error), found)
    return replace(outcome, state=state)


def _run_design(job: Job) -> RunOutcome:
    """All that a spec without data declares is its power analysis."""
    from bglm_cli.workflow.planning import power

    finding = power(job)
    status = DONE if finding.passed else CHECK_FAILED
    outcome = _with(
        RunOutcome(job.label, job.folder, status, "\n".join(finding.failures)), {"power": finding}
    )
    writer = ResultWriter(job.folder, question="run", command="run", say=job.options.say)
    writer.write("run.json", json_bytes(run_document([outcome])))
    if finding.passed:
        writer.mark()
    return outcome


def _drop_undeclared(job: Job, parts: Sequence[ReportPart]) -> None:
    """Move aside what an earlier run made and this one did not: an override may have declared more."""
    left_out = ANALYSES.keys() - {part.command for part in parts if part.finding.name and not part.on_prior}
    left_out &= {each.question for each in receipts(job.folder).values() if each.command == "run"}

    def is_due(receipt: Receipt) -> bool:
        is_mark = receipt.name.endswith(".ok") and receipt.name.removesuffix(".ok") in left_out
        return is_mark or (receipt.command == "run" and receipt.question in left_out)

    set_aside(job.folder, is_due, job.options.say)
    if not any(part.on_prior for part in parts):
        set_aside(job.folder / "prior", lambda each: each.command == "run of the posterior", job.options.say)


def _failed(job: Job, error: Exception) -> RunOutcome:
    with suppress(Exception):  # the first error is the one to tell
        record_run(job.folder, None, job.options)
    specs = [shown(job.spec.path)] if job.spec.path else []
    return RunOutcome(job.label, job.folder, *explain(error, specs), state=read_state(job.folder))


def _with(outcome: RunOutcome, found: dict[str, Finding]) -> RunOutcome:
    """Figures and results are left behind: they hold the whole fit, and this may travel between nodes."""
    findings = tuple(replace(finding, figures=tuple, result=None) for finding in found.values())
    return replace(
        outcome, findings=findings, documents={name: each.document() for name, each in found.items()}
    )


def run_specs(
    paths: Sequence[Path],
    options: Options,
    by: str | None = None,
    shard: tuple[int, int] | None = None,
    finished: Callable[[RunOutcome], None] = lambda outcome: None,
) -> BatchOutcome:
    """Shard (I, N) takes every Nth model from the Ith, and leaves the combining to a call without one."""
    opened = [_open(path, options) for path in paths]
    require_own_folders((job.home, job.spec) for job in opened if isinstance(job, Job))
    parts = [_split(job, by) if by and isinstance(job, Job) else [job] for job in opened]
    outcomes = _run_shard([unit for part in parts for unit in part], options, shard, finished)
    if shard or not (by or len(paths) > 1):
        return BatchOutcome(outcomes, [])
    remaining, tables = iter(outcomes), []
    for job, part in zip(opened, parts, strict=True):
        own = [next(remaining) for _ in part]
        if isinstance(job, Job) and isinstance(part[0], Job) and part[0].subset:
            tables.append(_combine(job, [unit for unit in part if isinstance(unit, Job)], own))
    home = opened[0].folder if len(opened) == 1 and isinstance(opened[0], Job) else options.root
    if not any(outcome.fit for outcome in outcomes) and not home.is_dir():
        return BatchOutcome(outcomes, tables)
    jobs = [job for job in opened if isinstance(job, Job)]
    return BatchOutcome(outcomes, tables, _write_index(home, jobs, outcomes, options))


def run_each(
    path: Path,
    options: Options,
    each: Mapping[str, Sequence[str]],
    shard: tuple[int, int] | None = None,
    finished: Callable[[RunOutcome], None] = lambda outcome: None,
) -> BatchOutcome:
    """One model for each combination of the variables' values, as `run_specs` runs several specs."""
    if saved_fits(path):
        raise InputError(
            "A saved fit has no $NAME to fill in.", Where(key="--each"), "Give its spec instead."
        )
    if math.prod(map(len, each.values())) > MOST_SUBSETS:
        raise InputError(f"That would be over {MOST_SUBSETS:,} models.", Where(key="--each"), "List fewer.")
    values = [dict(zip(each, chosen, strict=True)) for chosen in product(*each.values())]
    stem = load_spec(path, options.overrides, {"name": options.name or path.stem}, values[0]).name
    labels, home = [", ".join(own.values()) for own in values], options.root / stem / "each"
    opened = [
        _open(path, replace(options, out=home, name=name, variables=tuple(own.items())))
        for name, own in zip(folder_names(labels), values, strict=True)
    ]
    unmark(home, "run")
    opened = [
        own if isinstance(own, Job) else replace(own, label=n) for own, n in zip(opened, labels, strict=True)
    ]
    outcomes = _run_shard(opened, options, shard, finished)
    jobs = [job for job in opened if isinstance(job, Job)]
    if shard or not any(outcome.fit for outcome in outcomes):
        return BatchOutcome(outcomes, [])
    writer, spec = _writer(home, "each", outcomes, options), jobs[0].spec
    table = _combine_values(writer, spec, labels, values, outcomes, options)
    return BatchOutcome(outcomes, [table], _write_index(home, jobs, outcomes, options))


def _run_shard(
    units: Sequence[Job | RunOutcome],
    options: Options,
    shard: tuple[int, int] | None,
    finished: Callable[[RunOutcome], None],
) -> list[RunOutcome]:
    outcomes = []
    for outcome in _run_all(units[shard[0] - 1 :: shard[1]] if shard else units, options):
        outcomes.append(outcome)
        finished(outcome)
    return outcomes


def _open(path: Path, options: Options) -> Job | RunOutcome:
    try:
        job = open_job(path, options)
        unmark(job.folder, "run")
    except Exception as error:
        with suppress(Exception):  # the first error is the one to tell
            for folder in withdraw_marks("run", [path], options):
                record_run(folder, None, options)
        return RunOutcome(shown(path), None, *explain(error))
    return job


def _split(job: Job, column: str) -> Sequence[Job | RunOutcome]:
    """A job for each level of the column, in folders that displace those of any other levels."""
    try:
        levels = _levels(job, column)
        names = folder_names(levels)
        if job.options.prior:
            enclose(job, "prior", {"prior": "prior"})
        enclose(job, "by", {f"by/{name}": subset_shelf(column, name) for name in names}).displace()
    except Exception as error:
        return [_failed(job, error)]
    return [
        replace(job, home=job.home / "by" / name, subset=(column, level))
        for level, name in zip(levels, names, strict=True)
    ]


def _levels(job: Job, column: str) -> list[str]:
    where = Where(key=f"--by {column}")
    if job.source:
        raise InputError("A saved fit cannot be split.", where, "Give its spec instead.")
    labels = as_factor(load_dataset(job.spec, EncoderState()).column(column, where))
    levels = [str(level) for level in labels.cat.remove_unused_categories().cat.categories]
    if not 0 < len(levels) <= MOST_SUBSETS:
        problem = f"'{column}' has {len(levels):,} different values on the model's rows."
        remedy = f"Name a column with 1 to {MOST_SUBSETS:,}, or derive one with cut()."
        raise InputError(problem, where, remedy)
    if missing := int(labels.isna().sum()):
        job.options.say(f"{job.label}: {missing:,} row(s) have no {column}, and so are in no subset.")
    return levels


def folder_names(levels: list[str]) -> list[str]:
    """A level's own text wherever that is safe in a path, and distinct even where case is ignored."""
    names = [
        "".join(c if c.isalnum() or c in " +,-.=_" else quote(c, safe="") for c in text) for text in levels
    ]
    names = ["%2E" + name[1:] if name.startswith(".") else name for name in names]
    counts = Counter(name.casefold() for name in names)
    return [
        name
        if counts[name.casefold()] == 1 and 0 < len(name.encode()) <= LONGEST_FOLDER_NAME
        else f"{name[:30]}~{hashlib.sha256(level.encode()).hexdigest()[:8]}"
        for level, name in zip(levels, names, strict=True)
    ]


def _run_all(units: Sequence[Job | RunOutcome], options: Options) -> Iterator[RunOutcome]:
    jobs = [unit for unit in units if isinstance(unit, Job)]
    results: Iterator[RunOutcome | Exception] = map(run_job, jobs)
    if options.cluster and len(jobs) > 1:  # a lone model spreads its chains instead
        from bglm_cli.workflow.slurm import run_array

        # Each node works alone, on the cores that it is granted.
        alone = [replace(job, options=replace(job.options, cluster=None, cores=None)) for job in jobs]
        results = iter(run_array([partial(run_job, job) for job in alone], "Models", options))
    for unit in units:
        if isinstance(unit, RunOutcome):
            yield unit
        else:
            result = next(results)
            yield result if isinstance(result, RunOutcome) else _failed(unit, result)


def _writer(folder: Path, question: str, outcomes: Sequence[RunOutcome], options: Options) -> ResultWriter:
    """For a result that sums up several runs, and lasts as long as their folders stay as they left them."""
    basis = {each.folder: {"run": None, **each.state} for each in outcomes if each.folder}
    if state := read_state(folder):  # the home of the subsets
        basis.setdefault(folder, {key: state[key] for key in state.keys() - {"fit", "run"}})
    return ResultWriter(folder, basis, question, os.urandom(8).hex(), "run", options.say)


def _combine(job: Job, subsets: Sequence[Job], outcomes: Sequence[RunOutcome]) -> Table:
    labels = [{"by": s.subset[0], "level": s.subset[1]} for s in subsets if s.subset]
    writer, stacked = _writer(job.folder, "subsets", outcomes, job.options), _stack(labels, outcomes)
    title, headings = f"{job.label} by {labels[0]['by']}", {"level": labels[0]["by"]}
    return _save_stacked(writer, stacked, outcomes, title, headings, job.spec)


def _combine_values(
    writer: ResultWriter,
    spec: Spec,
    labels: Sequence[str],
    values: Sequence[Mapping[str, str]],
    outcomes: Sequence[RunOutcome],
    options: Options,
) -> Table:
    from bglm_cli.report.findings.each import each_figures, shared_terms

    names = [[row["name"] for row in (each.fit or {}).get("parameters", [])] for each in outcomes]
    terms = iter(term for own in shared_terms(names, values) for term in own)
    keys = [
        {"model": label, **{f"${k}": v for k, v in own.items()}}
        for label, own in zip(labels, values, strict=True)
    ]
    stacked = _stack(keys, outcomes)
    stacked[""] = [row | ({"term": next(terms)} if "name" in row else {}) for row in stacked[""]]
    figures = [replace(each, look=spec.plots) for each in each_figures(stacked[""], spec.summary)]
    save_figures(writer, figures, options.formats, options.cores or 1)
    return _save_stacked(writer, stacked, outcomes, "Each model", {"model": ", ".join(values[0])}, spec)


def _stack(labels: Sequence[Mapping[str, str]], outcomes: Sequence[RunOutcome]) -> dict[str, list[dict]]:
    """The rows of each of COMBINED. A model that failed has one too, so that it cannot be overlooked."""
    return {
        ending: [
            {**label, "status": outcome.status}
            | {key: cell for key, cell in row.items() if not isinstance(cell, dict | list | tuple)}
            | ({APPROXIMATE: True} if APPROXIMATE in outcome.documents.get(finding, {}) else {})
            for label, outcome in zip(labels, outcomes, strict=True)
            for row in outcome.documents.get(finding, {}).get(listed, [{}])
        ]
        for ending, (finding, listed) in COMBINED.items()
        if not ending or any(finding in outcome.documents for outcome in outcomes)
    }


def _save_stacked(
    writer: ResultWriter,
    stacked: Mapping[str, list[dict]],
    outcomes: Sequence[RunOutcome],
    title: str,
    headings: Mapping[str, str],
    spec: Spec,
) -> Table:
    """Save the tables under the writer's question, and give that of the parameters."""
    for ending, rows in stacked.items():
        save_table(writer, writer.question + ending, columns_of(rows))
    writer.displace()
    if all(outcome.status == DONE for outcome in outcomes):
        writer.mark()
    columns = columns_of(stacked[""])
    headings = {**headings, "name": "", **summary_headings(spec.summary)}
    headings |= {APPROXIMATE: "Approximate"} if APPROXIMATE in columns else {"rhat": "R-hat"}
    printed = {key: heading for key, heading in headings.items() if key in columns}
    labelled = Labels.merged(outcome.findings[0].tables[0].labels for outcome in outcomes if outcome.fit)
    return Table(writer.question, title, columns, printed, labels=labelled)


def _write_index(home: Path, jobs: Sequence[Job], outcomes: Sequence[RunOutcome], options: Options) -> Path:
    from bglm_cli.report.index import Listed, index_page, side_by_side
    from bglm_cli.report.paper_tables import SUFFIXES, paper_tables, table_file

    writer, specs = _writer(home, "index", outcomes, options), [job.spec for job in jobs]
    formats = [*options.tables_of(*specs), *["word"] * options.wants_word(*specs)]
    # A model that was refused or broke may have the report of an earlier run, which is not this one's.
    listed = [
        Listed(
            each.label,
            os.path.relpath(each.folder / f"{page}.html", writer.folder)
            if each.folder and (page := next((p for p in ("report", "power") if p in each.documents), None))
            else "",
            each.status,
            each.message,
            each.fit,
            len(each.warnings),
        )
        for each in outcomes
    ]
    fitted = [each for each in outcomes if each.fit]
    summaries = [each.findings[0].tables[0] for each in fitted]  # which carry each spec's labels and digits
    together = side_by_side(
        {each.label: each.documents for each in fitted},
        Labels.merged(table.labels for table in summaries),
        summaries[0].digits if summaries else None,
    )
    writer.write("run.json", json_bytes(run_document(outcomes)))
    save_table(writer, "coefficients", together.tables[0].columns)
    grids = paper_tables(together)
    for stem, grid in grids.items():
        for kind in dict.fromkeys(("latex", "markdown", *formats)):
            name = "coefficients" if stem == "coefficients" else f"coefficients_{stem}"
            writer.write(f"{name}.{SUFFIXES[kind]}", table_file([grid], kind))
    index = save_document(writer, "index", index_page(listed, grids.values()))
    writer.displace()
    return index
