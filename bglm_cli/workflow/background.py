"""What a model's report says beyond its findings: the recipe, the equations, the prose and the provenance."""

from collections.abc import Iterator, Sequence

import yaml

from bglm_cli import __version__
from bglm_cli.analysis.finding import Finding
from bglm_cli.analysis.summary.priors import summarise_priors
from bglm_cli.report.document import Listing
from bglm_cli.report.findings.summary import priors_finding
from bglm_cli.report.model_report import Background
from bglm_cli.report.prose.equations import equation_notes, model_equations
from bglm_cli.report.prose.methods import methods_text
from bglm_cli.report.prose.results import results_text
from bglm_cli.spec.load import spec_to_mapping
from bglm_cli.spec.schema import Spec
from bglm_cli.workflow.job import Job

_PRODUCT_NAMES = {"cmdstan": "CmdStan", "python": "Python", "numpy": "NumPy"}


def background_of(job: Job, findings: Sequence[Finding], pooling: Finding | None) -> Background:
    """The first finding is the fit's."""
    model, (summary, *analyses) = job.fit.model, findings
    listings = [Listing("The spec, with its parents and flags applied", _spec_text(job.spec))]
    listings += [Listing("The Stan program", job.fit.code)] * bool(job.fit.code)
    return Background(
        preparation=list(_preparation(job)),
        equations=list(model_equations(model)),
        equation_notes=list(equation_notes(model)),
        priors=priors_finding(summarise_priors(model)),
        pooling=pooling,
        methods=methods_text(summary.result, job.saved.manifest["versions"]),
        results=results_text([summary, *([pooling] if pooling else []), *analyses]),
        provenance=list(provenance(job)),
        listings=listings,
    )


def _preparation(job: Job) -> Iterator[tuple[str, str]]:
    data = job.spec.data
    if job.subset:
        yield "Subset", "{} = {}".format(*job.subset)
    if data.filter:
        yield "Filter", data.filter
    if data.derive:
        yield "Derived", "\n".join(f"{name} = {expression}" for name, expression in data.derive.items())


def provenance(job: Job) -> Iterator[tuple[str, str]]:
    manifest = job.saved.manifest
    versions = manifest["versions"]
    yield "Fitted with", ", ".join(f"{_PRODUCT_NAMES.get(k, k)} {v}" for k, v in versions.items() if v)
    if versions["bglm"] != __version__:
        yield "Reported with", f"bglm {__version__}"
    yield "Fitted on", manifest["created"].replace("T", " ").replace("+00:00", " UTC")
    yield "Seed", str(job.fit.seed)
    yield "Data hash", f"{manifest['data_hash']}\n(SHA-256 of the values and labels used)"


def _spec_text(spec: Spec) -> str:
    """Reports are passed around, so the folders of the data files are left out."""
    mapping = spec_to_mapping(spec)
    mapping["data"]["path"] = [path.name for path in spec.data.paths]
    return yaml.safe_dump(mapping, sort_keys=False, allow_unicode=True, default_flow_style=None, width=100)
