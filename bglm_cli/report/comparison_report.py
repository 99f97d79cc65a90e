"""The report of a comparison. It shows each model's priors, on which a Bayes factor depends."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from bglm_cli.report import document as parts
from bglm_cli.report.finding import Finding, Table
from bglm_cli.report.findings.comparison import comparison_verdict
from bglm_cli.report.prose.notation import Equation


@dataclass(frozen=True)
class Compared:
    """What the report says of one of the models."""

    label: str
    equations: Sequence[Equation]
    priors: Table
    provenance: Sequence[tuple[str, str]]


def comparison_report(
    finding: Finding, pictures: Mapping[str, parts.Picture], models: Sequence[Compared]
) -> parts.Document:
    """The verdict, the comparison, and then each model and where it came from."""
    verdict = parts.messages(finding.failures, finding.warnings)
    if result := comparison_verdict(finding.result):
        tone: parts.Tone = "bad" if finding.failures else "warning" if finding.warnings else "good"
        verdict.insert(0, parts.Message(tone, "Result", result))
    rest = replace(finding, facts=tuple(fact for fact in finding.facts if fact[1] != result))
    described: list[parts.Element] = []
    sourced: list[parts.Element] = []
    for model in models:
        heading = parts.Heading(model.label)
        described += [heading, parts.Equations(model.equations), parts.grid_of(model.priors)]
        sourced += [heading, parts.Facts(model.provenance)]
    sections: dict[str, Sequence[parts.Element]] = {
        "Verdict": verdict,
        "Comparison": list(parts.finding_blocks(rest, pictures)),
        "Models": described,
        "Reproducibility": sourced,
    }
    return parts.Document.of(finding.title, ", ".join(model.label for model in models), sections)
