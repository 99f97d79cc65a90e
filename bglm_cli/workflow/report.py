"""The step of `bglm report`: every analysis of a model, painted in one batch and set as one document."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from bglm_cli.analysis.finding import Finding
from bglm_cli.analysis.summary.meta_analysis import meta_analysis
from bglm_cli.analysis.summary.priors import summarise_priors
from bglm_cli.errors import InputError
from bglm_cli.report.comparison_report import Compared, comparison_report
from bglm_cli.report.findings.fit_figures import further_figures
from bglm_cli.report.findings.meta_analysis import meta_analysis_finding
from bglm_cli.report.findings.summary import priors_finding
from bglm_cli.report.model_report import Shown, model_report
from bglm_cli.report.prose.equations import model_equations
from bglm_cli.spec.text import shown
from bglm_cli.workflow import fit
from bglm_cli.workflow.background import background_of, provenance
from bglm_cli.workflow.declared import ANALYSES
from bglm_cli.workflow.delivery import save_finding
from bglm_cli.workflow.job import Job
from bglm_cli.workflow.options import Options
from bglm_cli.workflow.publishing import Plotted, paint_pictures, write_document


@dataclass(frozen=True)
class Part:
    command: str
    job: Job  # the prior's, for a prior predictive check
    finding: Finding


def step(job: Job) -> Finding:
    return write_report(job, list(gather(job)))


def gather(job: Job) -> Iterator[Part]:
    """The fit, then what the spec declares and what every model gets. None of it is saved."""
    yield Part("fit", job, fit.step(job))
    for analysis in ANALYSES:
        is_declared = analysis.declaration(job.written)
        if not (is_declared or analysis.has_default) or (analysis.on_prior and job.options.prior):
            continue
        try:
            finding = analysis.module.step(analysis.job(job))
        except InputError as error:
            # Only an analysis that was asked of this very posterior must succeed.
            if is_declared and not job.options.prior:
                raise
            finding = Finding("", analysis.command.title(), {}, notes=(f"Left out. {error.problem}",))
        yield Part(analysis.command, analysis.job(job), finding)


def write_report(job: Job, parts: Sequence[Part]) -> Finding:
    """The first part is the fit's. Saves every part's plots, but not its tables."""
    summary = parts[0].finding
    plotted = [
        Plotted(part.job.folder, part.finding.figures, "prior-" * (part.job is not job)) for part in parts
    ]
    plotted.append(Plotted(job.folder, partial(further_figures, summary.result)))
    job.require_unreplaced()
    first, *others, further = paint_pictures(job.folder, plotted, job.options)
    pooled = meta_analysis(job.fit)
    if pooling := meta_analysis_finding(pooled) if pooled else None:
        save_finding(job.folder, pooling, replace(job.options, plots=False))
    background = background_of(job, [part.finding for part in parts], pooling)
    analyses = [Shown(p.command, p.finding, pictures) for p, pictures in zip(parts[1:], others, strict=True)]
    document = model_report(Shown("fit", summary, first | further), analyses, background)
    page, text = write_document(job.folder, "report", document)
    return Finding(
        "report",
        f"Report of {job.label}",
        {
            "html": page.name,
            "markdown": text.name,
            "sections": [section.title for section in document.sections],
            "methods": background.methods,
            "results": background.results,
        },
        facts=(("HTML", shown(page)), ("Markdown", shown(text))),
        warnings=tuple(dict.fromkeys(text for part in parts for text in part.finding.warnings)),
        failures=tuple(dict.fromkeys(text for part in parts for text in part.finding.failures)),
    )


def write_finding_report(folder: Path, finding: Finding, options: Options, jobs: Sequence[Job] = ()) -> Path:
    """The report of one finding on several models, such as their comparison. Saves its plots too."""
    (pictures,) = paint_pictures(folder, [Plotted(folder, finding.figures)], options)
    models = [
        Compared(
            job.label,
            list(model_equations(job.fit.model)),
            priors_finding(summarise_priors(job.fit.model)).tables[0],
            list(provenance(job)),
        )
        for job in jobs
    ]
    return write_document(folder, "report", comparison_report(finding, pictures, models))[0]
