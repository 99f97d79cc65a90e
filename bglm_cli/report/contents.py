"""The reports of one model and of a comparison: what goes in each, and in which order."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from bglm_cli.analysis.summary.fit import FitSummary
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
    finding_blocks,
    grid_of,
    messages,
)
from bglm_cli.report.finding import Finding, Table
from bglm_cli.report.findings.comparison import comparison_verdict
from bglm_cli.report.formats import is_missing
from bglm_cli.report.prose.methods import convergence_words
from bglm_cli.report.prose.notation import Equation
from bglm_cli.report.prose.wording import counted

SECTION_OF_COMMAND = {
    "ppcheck": "Checks",
    "sensitivity": "Checks",
    "hypothesis": "Hypotheses",
    "effects": "Effects",
}
_VERIFICATION_LABELS: dict[str, tuple[Tone, str]] = {
    "agrees": ("good", "Verified"),
    "disagrees": ("bad", "Verification disagrees"),
    "inconclusive": ("warning", "Verification inconclusive"),
}
_MODEL_FACTS = ("Formula", "Family", "Response", "Weights")
_DIAGNOSTIC_FIGURES = ("trace", "density", "rank", "autocorrelation", "pairs")


@dataclass(frozen=True)
class Shown:
    """One command's finding with its pictures."""

    command: str
    finding: Finding
    pictures: Mapping[str, Picture]  # by the figure's name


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
class Background:
    """What the report says beyond its findings."""

    preparation: Sequence[tuple[str, str]]
    equations: Sequence[Equation]
    equation_notes: Sequence[str]
    priors: Finding
    pooling: Finding | None  # of a meta-analysis
    methods: str
    results: str
    provenance: Sequence[tuple[str, str]]
    listings: Sequence[Listing]
    verified: Verified | None = None


def model_report(fit: Shown, analyses: Sequence[Shown], background: Background) -> Document:
    """Set a fit and its analyses in the report's sections."""
    finding = fit.finding
    data_facts = [pair for pair in finding.facts if pair[0] not in (*_MODEL_FACTS, "Draws")]
    sections: dict[str, list[Element]] = {
        "Verdict": list(_verdict(finding, [each.finding for each in analyses], background.verified)),
        "Data": [Facts([*data_facts, *background.preparation])],
        "Model": [
            Facts([pair for pair in finding.facts if pair[0] in _MODEL_FACTS]),
            Equations(background.equations),
            *(Paragraph(note, "note") for note in background.equation_notes),
        ],
        "Priors": list(finding_blocks(background.priors, _pictures(fit, "priors"))),
        "Estimates": list(_estimates(fit, background.pooling)),
        "Diagnostics": [
            Facts([pair for pair in finding.facts if pair[0] == "Draws"]),
            *(grid_of(table) for table in finding.tables if table.name == "diagnostics"),
            *_pictures(fit, *_DIAGNOSTIC_FIGURES).values(),
        ],
        **{title: [] for title in SECTION_OF_COMMAND.values()},
    }
    for each in analyses:
        title = SECTION_OF_COMMAND.get(each.command, each.finding.title)
        blocks = sections.setdefault(title, [])
        blocks += [Heading(each.finding.title)] * (each.finding.title != title)
        blocks += finding_blocks(each.finding, each.pictures)
    sections["Methods and results"] = [
        Paragraph("A draft to edit, made from the numbers above.", "note"),
        Paragraph(background.methods, "draft"),
        Paragraph(background.results, "draft"),
    ]
    sections["Reproducibility"] = [Facts(background.provenance), *background.listings]
    subtitle = "\n".join(finding.result.description.formula)
    title = finding.title + " (prior only)" * finding.result.fit.prior_only
    return Document.of(title, subtitle, sections)


def _pictures(shown: Shown, *stems: str) -> dict[str, Picture]:
    """With their later pages: trace, trace_2 and so on."""
    pictures = shown.pictures.items()
    return {
        name: picture for stem in stems for name, picture in pictures if name.rstrip("_0123456789") == stem
    }


def _verdict(fit: Finding, analyses: Sequence[Finding], verified: Verified | None) -> Iterator[Element]:
    failures = list(dict.fromkeys(text for each in (fit, *analyses) for text in each.failures))
    warnings = list(dict.fromkeys(text for each in (fit, *analyses) for text in each.warnings))
    chains = _convergence(fit.result)
    if fit.result.diagnosis.failures:
        yield Message("bad", "Do not use these results", "The chains failed their convergence checks.")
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
    elif not fit.result.fit.prior_only:
        yield Paragraph(
            "This fit had not been verified when the report was written. bglm verify checks it against an "
            "independent sample from the readable Stan program.",
            "note",
        )


def _convergence(summary: FitSummary) -> str:
    if summary.fit.prior_only:
        return "These are draws from the prior: the response played no part in them."
    return f"The chains met the limits for convergence, with {convergence_words(summary.diagnosis)}."


def _estimates(fit: Shown, pooling: Finding | None) -> Iterator[Element]:
    tables = tuple(_widened(table) for table in fit.finding.tables if table.name != "diagnostics")
    yield from finding_blocks(replace(fit.finding, tables=tables, facts=()), {})
    if pooling:
        yield from finding_blocks(pooling, _pictures(fit, "forest"))
    elsewhere = _pictures(fit, "priors", "forest", *_DIAGNOSTIC_FIGURES)
    yield from (picture for name, picture in fit.pictures.items() if name not in elsewhere)


def _widened(table: Table) -> Table:
    """A page has room for the median, which the plots and the prose give, and for the ROPE's limits."""
    shown, columns = {}, dict(table.columns)
    for name, heading in table.shown.items():
        if name == "mean":
            shown["median"] = "Median"
        if name == "rope_share":
            shown["rope"] = "ROPE"
            columns["rope"] = list(map(_rope_text, columns["rope_low"], columns["rope_high"]))
        shown[name] = heading
    return replace(table, columns=columns, shown=shown)


def _rope_text(low: float, high: float) -> str:
    return "" if is_missing(low) else f"±{high:.3g}" if low == -high else f"[{low:.3g}, {high:.3g}]"


@dataclass(frozen=True)
class Compared:
    """What the report says of one of the models."""

    label: str
    equations: Sequence[Equation]
    priors: Table
    provenance: Sequence[tuple[str, str]]


def comparison_report(
    finding: Finding, pictures: Mapping[str, Picture], models: Sequence[Compared]
) -> Document:
    """The verdict, the comparison, and then each model with its priors, on which a Bayes factor depends."""
    verdict = messages(finding.failures, finding.warnings)
    if result := comparison_verdict(finding.result):
        tone: Tone = "bad" if finding.failures else "warning" if finding.warnings else "good"
        verdict.insert(0, Message(tone, "Result", result))
    rest = replace(finding, facts=tuple(fact for fact in finding.facts if fact[1] != result))
    described: list[Element] = []
    sourced: list[Element] = []
    for model in models:
        heading = Heading(model.label)
        described += [heading, Equations(model.equations), grid_of(model.priors)]
        sourced += [heading, Facts(model.provenance)]
    sections: dict[str, Sequence[Element]] = {
        "Verdict": verdict,
        "Comparison": list(finding_blocks(rest, pictures)),
        "Models": described,
        "Reproducibility": sourced,
    }
    return Document.of(finding.title, ", ".join(model.label for model in models), sections)
