"""The reports of one model and of a comparison: what goes in each, and in which order."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import yaml

from bglm_cli.analysis.summary.fit import FitSummary
from bglm_cli.analysis.summary.priors import summarise_priors
from bglm_cli.errors import listing
from bglm_cli.model.model import Model
from bglm_cli.model.readable import ReadableProgram
from bglm_cli.posterior.fit import Fit
from bglm_cli.report.approximate import FACT, figures_like, labelled_approximate
from bglm_cli.report.document import (
    Document,
    Element,
    Equations,
    Facts,
    Heading,
    Listing,
    Message,
    Paragraph,
    Picture,
    Tone,
    messages,
)
from bglm_cli.report.finding import Figure, Finding, ReportPart
from bglm_cli.report.findings.fit_figures import further_figures
from bglm_cli.report.findings.meta_analysis import meta_analysis_finding
from bglm_cli.report.findings.summary import priors_finding
from bglm_cli.report.paper_tables import finding_blocks
from bglm_cli.report.plots.batch import paint_all
from bglm_cli.report.presentation import presented, relabelled, styled
from bglm_cli.report.prose.equations import equation_notes, model_equations
from bglm_cli.report.prose.guidelines import guideline_blocks, guideline_points
from bglm_cli.report.prose.methods import (
    comparison_methods,
    convergence_words,
    failure_words,
    methods_paragraphs,
)
from bglm_cli.report.prose.references import Reference, bibtex, cited_in
from bglm_cli.report.prose.results import results_paragraphs
from bglm_cli.report.prose.wording import counted
from bglm_cli.report.rounding import grid_of
from bglm_cli.spec.data import DataSpec
from bglm_cli.spec.load import spec_to_mapping
from bglm_cli.spec.schema import Spec
from bglm_cli.store.saved import Provenance
from bglm_cli.version import __version__

Pictures = Mapping[str, Picture]  # by the figure's name
# The Markdown has copies of its own: a later command may redraw plots/ for another question.
PICTURES = "report_files"
SECTION_OF_COMMAND = {
    "ppcheck": "Checks",
    "sensitivity": "Checks",
    "coef": "Groups",
    "icc": "Groups",
    "hypothesis": "Hypotheses",
    "effects": "Effects",
    "smooths": "Effects",
}
_VERIFICATION_LABELS: dict[str, tuple[Tone, str]] = {
    "agrees": ("good", "Verified"),
    "disagrees": ("bad", "Verification disagrees"),
    "inconclusive": ("warning", "Verification inconclusive"),
}
_MODEL_FACTS = ("Formula", "Family", "Response", "Weights")
_DIAGNOSTIC_FIGURES = ("trace", "density", "rank", "autocorrelation", "pairs")
_PRODUCT_NAMES = {"cmdstan": "CmdStan", "python": "Python", "numpy": "NumPy"}


@dataclass(frozen=True)
class Verified:
    """How the fit's verification came out."""

    verdict: str
    statement: str

    @classmethod
    def of(cls, document: Mapping[str, str]) -> "Verified":
        """From the JSON of `verify`."""
        return cls(document["verdict"], document["statement"])

    @property
    def failures(self) -> tuple[str, ...]:
        """A disagreement fails the report too."""
        text = f"The fit failed its verification. {self.statement} See verify.csv and verify_modes.csv."
        return (text,) * (self.verdict == "disagrees")


@dataclass(frozen=True)
class ModelReport:
    """A model's report, with the pieces of it that are also given on their own."""

    document: Document
    pictures: Sequence[Pictures]  # each part's, and then those that only the report has
    methods: str
    results: str
    bibtex: str
    to_supply: tuple[str, ...]  # the points of the reporting guidelines that are left to the author
    priors: Finding
    pooling: Finding | None  # of a meta-analysis
    warnings: tuple[str, ...]
    failures: tuple[str, ...]


def model_report(
    parts: Sequence[ReportPart],
    provenance: Provenance,
    subset: tuple[str, str] | None,
    verified: Verified | None,
    formats: Sequence[str],
    cores: int,
) -> ModelReport:
    """Set a fit's analyses in sections. The first part is the summary. With no `formats`, it has no plots."""
    finding, *others = findings = [part.finding for part in parts]
    summary: FitSummary = finding.result
    fit, model = summary.fit, summary.fit.model
    sources = [(part.finding.figures, "prior-" * part.on_prior) for part in parts]
    further = figures_like(finding, partial(styled, partial(further_figures, summary), model))
    pictures = _paint([*sources, (further, "")], formats, cores)
    own = {**pictures[0], **pictures[-1]}
    pooling = presented(meta_analysis_finding(summary.pooling), model) if summary.pooling else None
    pooling = pooling and labelled_approximate(pooling, {model.spec.name: fit.algorithm})
    priors = presented(priors_finding(summarise_priors(model)), model)
    analyses = [each.result for each in (finding, *([pooling] if pooling else []), *others) if each.result]
    methods, results = (
        methods_paragraphs(summary, analyses, provenance.versions),
        results_paragraphs(model, analyses),
    )
    points = guideline_points(summary, analyses)
    failures = tuple(dict.fromkeys(text for each in findings for text in each.failures))
    warnings = tuple(dict.fromkeys(text for each in findings for text in each.warnings))

    data_facts = [pair for pair in finding.facts if pair[0] not in (*_MODEL_FACTS, "Draws", FACT)]
    sections: dict[str, list[Element]] = {
        "Verdict": [*_approximate(finding), *_verdict(summary, failures, warnings, verified)],
        "Data": [Facts([*data_facts, *_preparation(model.spec.data, subset), *_labelled(model.spec)])],
        "Model": [
            Facts([pair for pair in finding.facts if pair[0] in _MODEL_FACTS]),
            Equations(list(model_equations(model))),
            *(Paragraph(note, "note") for note in equation_notes(model)),
        ],
        "Priors": list(finding_blocks(priors, _named(own, "priors"))),
        "Estimates": list(_estimates(finding, own, pooling)),
        "Diagnostics": [
            Facts([pair for pair in finding.facts if pair[0] == "Draws"]),
            *(grid_of(table) for table in finding.tables if table.name == "diagnostics"),
            *_named(own, *_DIAGNOSTIC_FIGURES).values(),
        ],
        **{title: [] for title in SECTION_OF_COMMAND.values()},
    }
    for part, shown in zip(parts[1:], pictures[1:-1], strict=True):
        title = SECTION_OF_COMMAND.get(part.command, part.finding.title)
        blocks = sections.setdefault(title, [])
        blocks += [Heading(part.finding.title)] * (part.finding.title != title)
        blocks += finding_blocks(part.finding, shown)
    sections["Methods and results"] = [
        Paragraph("A draft to edit, made from the numbers above.", "note"),
        Heading("Methods"),
        *(Paragraph(text, "draft") for text in methods),
        Heading("Results"),
        *(Paragraph(text, "draft") for text in results),
    ]
    sections["Reporting guidelines"] = list(guideline_blocks(points))
    sections["References"] = _references(sections)
    sections["Reproducibility"] = [Facts(list(_origin(fit.seed, provenance))), *_listings(fit)]
    title = finding.title + " (prior only)" * (fit.stage == "prior")
    document = Document(title, "\n".join(summary.description.formula), _filled(sections))
    failures += verified.failures if verified else ()
    drafts = "\n\n".join(methods), "\n\n".join(results), bibliography(document)
    to_supply = tuple(f"{point.name}: {point.missing}" for point in points if point.missing)
    return ModelReport(document, pictures, *drafts, to_supply, priors, pooling, warnings, failures)


def _references(sections: Mapping[str, Sequence[Element]]) -> list[Element]:
    return [Paragraph(each.text, "reference") for each in _cited(sections)]


def _cited(sections: Mapping[str, Sequence[Element]]) -> list[Reference]:
    blocks = (block for title, own in sections.items() if title != "References" for block in own)
    return cited_in(text for block in blocks for text in _words(block))


def bibliography(document: Document) -> str:
    """The works that a report cites, as BibTeX."""
    return bibtex(_cited(document.sections))


def _words(block: Element) -> Iterator[str]:
    """Those in which a work may be cited."""
    if isinstance(block, Paragraph | Message):
        yield block.text
    elif isinstance(block, Picture):
        yield block.caption


def _labelled(spec: Spec) -> Iterator[tuple[str, str]]:
    """The formula and the equations keep the names, so the reader needs the key."""
    if pairs := [f"{name}: {own.label}" for name, own in spec.labels.items() if own.label]:
        yield "Labels", "; ".join(pairs)


def _filled(sections: Mapping[str, Sequence[Element]]) -> dict[str, Sequence[Element]]:
    """Without empty sections, and with each note only where it first stands."""
    seen: list[Element] = []
    kept: dict[str, Sequence[Element]] = {}
    for title, blocks in sections.items():
        kept[title] = [block for block in blocks if block not in seen]
        seen += [block for block in blocks if isinstance(block, Paragraph) and block.role == "note"]
    return {title: blocks for title, blocks in kept.items() if blocks}


def _paint(
    sources: Sequence[tuple[Callable[[], Iterable[Figure]], str]], formats: Sequence[str], cores: int
) -> list[Pictures]:
    """Paint all in one batch. Each source has a prefix that keeps its pictures apart from another's."""
    drawn = [(list(figures()) if formats else [], prefix) for figures, prefix in sources]
    together = [figure for figures, _ in drawn for figure in figures]
    painted = {
        id(f): files for f, files in paint_all(together, tuple(dict.fromkeys(("png", *formats))), cores)
    }

    def picture(figure: Figure, prefix: str) -> Picture:
        files, path = painted[id(figure)], f"{PICTURES}/{prefix}{figure.name}.png"
        shown = relabelled(figure)
        asked = {suffix: content for suffix, content in files.items() if suffix != "png" or suffix in formats}
        note = files.get("txt", b"").decode().strip().removeprefix(f"{shown.title}.")
        caption = f"{shown.data.get('caption', '')} {note.strip()}".strip()
        return Picture(shown.title, caption, path, files["png"], asked, figure.look.dpi, "txt" not in files)

    return [{figure.name: picture(figure, prefix) for figure in figures} for figures, prefix in drawn]


def _named(pictures: Pictures, *stems: str) -> Pictures:
    """With their later pages: trace, trace_2 and so on."""
    return {name: pictures[name] for stem in stems for name in pictures if name.rstrip("_0123456789") == stem}


def _approximate(finding: Finding) -> list[Message]:
    return [
        Message("warning", FACT, f"These results are {text}") for key, text in finding.facts if key == FACT
    ]


def _verdict(
    summary: FitSummary, failures: Sequence[str], warnings: Sequence[str], verified: Verified | None
) -> Iterator[Element]:
    chains = _convergence(summary)
    if summary.diagnosis.failures:
        yield Message("bad", "Do not use these results", failure_words(summary.fit))
    elif verified and verified.failures:
        yield Message("bad", "Do not use these results", "The fit failed its verification.")
    elif failures:
        yield Message("bad", f"{counted(len(failures), 'check')} failed", chains)
    elif warnings:
        yield Message("warning", f"Passed, with {counted(len(warnings), 'warning')}", chains)
    else:
        yield Message("good", "Passed", f"{chains} No check failed or warned.")
    yield from messages(failures, warnings)
    if verified:
        yield Message(*_VERIFICATION_LABELS[verified.verdict], verified.statement)
    elif summary.fit.parts:
        yield Paragraph(
            "This fit had not been verified when the report was written. bglm verify checks it against an "
            "independent sample from the readable Stan program.",
            "note",
        )


def _convergence(summary: FitSummary) -> str:
    if summary.fit.approximations:
        return f"Importance sampling met its limits, with {convergence_words(summary.diagnosis)}."
    if not summary.fit.runs:
        return "These are draws from the prior: the response played no part in them."
    return f"The chains met the limits for convergence, with {convergence_words(summary.diagnosis)}."


def _estimates(finding: Finding, pictures: Pictures, pooling: Finding | None) -> Iterator[Element]:
    tables = tuple(table for table in finding.tables if table.name != "diagnostics")
    yield from finding_blocks(replace(finding, tables=tables, facts=()), {})
    if pooling:
        yield from finding_blocks(pooling, _named(pictures, "forest"))
    elsewhere = _named(pictures, "priors", "forest", *_DIAGNOSTIC_FIGURES)
    yield from (picture for name, picture in pictures.items() if name not in elsewhere)


def _preparation(data: DataSpec, subset: tuple[str, str] | None) -> Iterator[tuple[str, str]]:
    if subset:
        yield "Subset", "{} = {}".format(*subset)
    if data.longer:
        longer = data.longer
        yield "Reshaped", f"{listing(longer.columns, 8)} into rows, by {listing(longer.names_to)}"
    if data.filter:
        yield "Filter", data.filter
    if data.derive:
        yield "Derived", "\n".join(f"{name} = {expression}" for name, expression in data.derive.items())
    if data.keep:
        yield "Kept", data.keep


def _origin(seed: int, provenance: Provenance) -> Iterator[tuple[str, str]]:
    versions = provenance.versions
    yield "Fitted with", ", ".join(f"{_PRODUCT_NAMES.get(k, k)} {v}" for k, v in versions.items() if v)
    if versions["bglm"] != __version__:
        yield "Reported with", f"bglm {__version__}"
    yield "Fitted on", provenance.created.replace("T", " ").replace("+00:00", " UTC")
    yield "Seed", str(seed)
    yield "Data hash", f"{provenance.data_hash}\n(SHA-256 of the values and labels used)"


def _listings(fit: Fit) -> Iterator[Listing]:
    """Reports are passed around, so the folders of the data files are left out."""
    mapping = spec_to_mapping(fit.model.spec)
    mapping["data"]["path"] = [path.name for path in fit.model.spec.data.paths]
    for name, effect in fit.model.spec.effects.items():
        if effect.over:
            mapping["effects"][name]["over"]["path"] = effect.over.name
    text = yaml.safe_dump(mapping, sort_keys=False, allow_unicode=True, default_flow_style=None, width=100)
    yield Listing("The spec, with its parents and flags applied", text)
    if fit.code:
        yield Listing("The Stan program", ReadableProgram(fit.model).code)


def power_report(finding: Finding, formats: Sequence[str], cores: int) -> tuple[Document, Pictures]:
    """A power analysis: the paragraph for a preregistration, then the tallies and the model."""
    (pictures,) = _paint([(finding.figures, "power/")], formats, cores)
    sections: dict[str, Sequence[Element]] = {
        "Warnings": messages(finding.failures, finding.warnings),
        "For a preregistration": [Paragraph(finding.json["preregistration"], "draft")],
        "Results": list(finding_blocks(finding, pictures)),
        "Model": [Equations(list(model_equations(finding.result.model)))],
    }
    return Document(finding.title, "", _filled(sections)), pictures


def comparison_report(
    finding: Finding, models: Mapping[str, tuple[Model, Provenance]], formats: Sequence[str], cores: int
) -> tuple[Document, Pictures]:
    """The verdict, the comparison, and then each model with its priors, on which a Bayes factor depends."""
    (pictures,) = _paint([(finding.figures, "")], formats, cores)
    verdict = messages(finding.failures, finding.warnings)
    if result := finding.json["verdict"]:
        tone: Tone = "bad" if finding.failures else "warning" if finding.warnings else "good"
        verdict.insert(0, Message(tone, "Result", result))
    verdict = _approximate(finding) + verdict
    rest = replace(finding, facts=tuple(fact for fact in finding.facts if fact[1] != result))
    methods = comparison_methods(finding.result)
    described: list[Element] = []
    sourced: list[Element] = []
    for label, (model, provenance) in models.items():
        (priors,) = presented(priors_finding(summarise_priors(model)), model).tables
        described += [Heading(label), Equations(list(model_equations(model))), grid_of(priors)]
        sourced += [Heading(label), Facts(list(_origin(model.spec.sampler.seed, provenance)))]
    sections: dict[str, Sequence[Element]] = {
        "Verdict": verdict,
        "Comparison": list(finding_blocks(rest, pictures)),
        "Models": described,
        "Methods": [Paragraph(methods, "draft")],
    }
    sections |= {"References": _references(sections), "Reproducibility": sourced}
    return Document(finding.title, ", ".join(models), _filled(sections)), pictures
