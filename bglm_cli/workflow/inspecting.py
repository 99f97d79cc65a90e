"""Looking at a spec without sampling, a compiler or a results folder."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from bglm_cli.spec.load import load_spec
from bglm_cli.workflow.job import Job
from bglm_cli.workflow.options import Options

if TYPE_CHECKING:
    from bglm_cli.analysis.finding import Finding
    from bglm_cli.program.program import Program


def unsaved_job(path: Path, overrides: Sequence[str] = ()) -> Job:
    """A job of which only the model is wanted."""
    spec, options = load_spec(path, overrides), Options(no_fit=True)
    return Job(spec, options, options.out / spec.name, spec.sampler, {})


def validate(job: Job) -> "Finding":
    """Every check that `run` makes before it samples."""
    from bglm_cli.analysis.finding import Finding
    from bglm_cli.analysis.summary.description import describe_model
    from bglm_cli.report.findings.summary import model_facts
    from bglm_cli.workflow.declared import check_declared

    check_declared(job)
    model, description = job.model, describe_model(job.model)
    names = [quantity.name for quantity in model.quantities if quantity.kind != "imputed"]
    return Finding(
        "validate",
        f"{job.label} is valid",
        {"name": job.label, "model": asdict(description), "parameters": names},
        facts=(*model_facts(description), ("Parameters", ", ".join(names))),
        notes=model.notes,
        warnings=model.dataset.notes,
    )


def program_of(job: Job) -> "Program":
    """What a fit's first attempt samples. Its fallbacks share the Stan text."""
    from bglm_cli.program.plan import make_program

    return make_program(job.model, plain=job.written.sampler.path == "plain")


def dependencies(path: Path, overrides: Sequence[str] = ()) -> list[Path]:
    """The files that results depend on. The data need not exist yet: Make may be about to make them."""
    spec = load_spec(path, overrides)
    files = [*([spec.path] if spec.path else []), *spec.parents, *spec.data.paths]
    if any("cov" in formula for formula in spec.formula):  # Make calls this often: spare it the import
        from bglm_cli.model.build import covariance_files

        files += covariance_files(spec)
    for data in spec.data.paths:
        if data.suffix.lower() == ".sas7bdat":
            from bglm_cli.data.files.typed import sas_catalog

            files += filter(None, [sas_catalog(data)])
    return list(dict.fromkeys(files))
