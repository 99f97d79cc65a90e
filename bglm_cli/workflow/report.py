"""Reports as documents in memory: of one model, and of a comparison."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import yaml

from bglm_cli.analysis.summary.meta_analysis import meta_analysis
from bglm_cli.analysis.summary.priors import summarise_priors
from bglm_cli.model.readable import ReadableProgram
from bglm_cli.report.contents import Background, Compared, Shown, Verified, comparison_report, model_report
from bglm_cli.report.document import Document, Listing, Picture
from bglm_cli.report.finding import Figure, Finding
from bglm_cli.report.findings.fit_figures import further_figures
from bglm_cli.report.findings.meta_analysis import meta_analysis_finding
from bglm_cli.report.findings.summary import priors_finding
from bglm_cli.report.plots.batch import paint_all
from bglm_cli.report.prose.equations import equation_notes, model_equations
from bglm_cli.report.prose.methods import methods_text
from bglm_cli.report.prose.results import results_text
from bglm_cli.spec.load import spec_to_mapping
from bglm_cli.spec.schema import Spec
from bglm_cli.version import __version__
from bglm_cli.workflow.analyses import ReportPart
from bglm_cli.workflow.fitted import FittedModel

# The Markdown has copies of its own: a later command may redraw plots/ for another question.
PICTURES = "report_files"
_PRODUCT_NAMES = {"cmdstan": "CmdStan", "python": "Python", "numpy": "NumPy"}


@dataclass(frozen=True)
class Plot:
    """A painted figure."""

    picture: Picture
    files: Mapping[str, bytes]  # by suffix


@dataclass(frozen=True)
class PaintedReport:
    """A document and the plots in it."""

    document: Document
    plots: Sequence[Mapping[str, Plot]]  # by name: each part's, and then any that only the report has
    background: Background | None = None


def report_model(
    fitted: FittedModel,
    parts: Sequence[ReportPart],
    formats: Sequence[str],
    cores: int,
    verified: Verified | None = None,
) -> PaintedReport:
    """One model's report. The first part is the summary. With no `formats`, it has no plots."""
    summary, model = parts[0].finding, fitted.model
    figures = [(part.finding.figures(), "prior-" * part.on_prior) for part in parts] if formats else []
    figures += [(further_figures(summary.result), "")] if formats else [((), "")] * (len(parts) + 1)
    plots = _paint([(list(own), prefix) for own, prefix in figures], formats, cores)
    first, *others, further = map(_pictures, plots)
    pooled = meta_analysis(fitted.fit)
    pooling = meta_analysis_finding(pooled) if pooled else None
    listings = [Listing("The spec, with its parents and flags applied", _spec_text(model.spec))]
    listings += [Listing("The Stan program", ReadableProgram(model).code)] if fitted.fit.code else []
    background = Background(
        preparation=list(_preparation(fitted)),
        equations=list(model_equations(model)),
        equation_notes=list(equation_notes(model)),
        priors=priors_finding(summarise_priors(model)),
        pooling=pooling,
        methods=methods_text(summary.result, fitted.provenance.versions),
        results=results_text([summary, *([pooling] if pooling else []), *(p.finding for p in parts[1:])]),
        provenance=list(_provenance(fitted)),
        listings=listings,
        verified=verified,
    )
    analyses = [Shown(p.command, p.finding, pictures) for p, pictures in zip(parts[1:], others, strict=True)]
    return PaintedReport(
        model_report(Shown("fit", summary, first | further), analyses, background), plots, background
    )


def report_comparison(
    finding: Finding, fits: Sequence[FittedModel], formats: Sequence[str], cores: int
) -> PaintedReport:
    """The report of one finding on several models."""
    plots = _paint([(list(finding.figures()), "")], formats, cores)
    models = [
        Compared(
            fitted.inputs.label,
            list(model_equations(fitted.model)),
            priors_finding(summarise_priors(fitted.model)).tables[0],
            list(_provenance(fitted)),
        )
        for fitted in fits
    ]
    return PaintedReport(comparison_report(finding, _pictures(plots[0]), models), plots)


def _paint(
    sources: Sequence[tuple[list[Figure], str]], formats: Sequence[str], cores: int
) -> list[dict[str, Plot]]:
    """Paint all in one batch. Each source has a prefix that keeps its pictures apart from another's."""
    together = [figure for figures, _ in sources for figure in figures]
    painted = {
        id(f): files for f, files in paint_all(together, tuple(dict.fromkeys(("png", *formats))), cores)
    }

    def plot(figure: Figure, prefix: str) -> Plot:
        files, path = painted[id(figure)], f"{PICTURES}/{prefix}{figure.name}.png"
        picture = Picture(figure.title, figure.data.get("caption", ""), path, files["png"])
        return Plot(picture, {suffix: files[suffix] for suffix in formats})

    return [{figure.name: plot(figure, prefix) for figure in figures} for figures, prefix in sources]


def _pictures(plots: Mapping[str, Plot]) -> dict[str, Picture]:
    return {name: plot.picture for name, plot in plots.items()}


def _preparation(fitted: FittedModel) -> Iterator[tuple[str, str]]:
    data = fitted.model.spec.data
    if fitted.inputs.subset:
        yield "Subset", "{} = {}".format(*fitted.inputs.subset)
    if data.filter:
        yield "Filter", data.filter
    if data.derive:
        yield "Derived", "\n".join(f"{name} = {expression}" for name, expression in data.derive.items())


def _provenance(fitted: FittedModel) -> Iterator[tuple[str, str]]:
    provenance, versions = fitted.provenance, fitted.provenance.versions
    yield "Fitted with", ", ".join(f"{_PRODUCT_NAMES.get(k, k)} {v}" for k, v in versions.items() if v)
    if versions["bglm"] != __version__:
        yield "Reported with", f"bglm {__version__}"
    yield "Fitted on", provenance.created.replace("T", " ").replace("+00:00", " UTC")
    yield "Seed", str(fitted.fit.seed)
    yield "Data hash", f"{provenance.data_hash}\n(SHA-256 of the values and labels used)"


def _spec_text(spec: Spec) -> str:
    """Reports are passed around, so the folders of the data files are left out."""
    mapping = spec_to_mapping(spec)
    mapping["data"]["path"] = [path.name for path in spec.data.paths]
    return yaml.safe_dump(mapping, sort_keys=False, allow_unicode=True, default_flow_style=None, width=100)
