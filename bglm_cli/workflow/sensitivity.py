"""The step of `bglm sensitivity`. Each alternative is a saved fit of its own, under `sensitivity/`."""

from collections.abc import Sequence
from dataclasses import replace

from bglm_cli.analysis.finding import Finding
from bglm_cli.analysis.hypotheses.reading import declared_hypotheses
from bglm_cli.analysis.sensitivity.choice import BASELINE, alternatives_to, prior_blocks
from bglm_cli.workflow.job import Job


def check(job: Job) -> None:
    prior_blocks(job.model)
    alternatives_to(job.model, ())


def step(job: Job, scales: Sequence[float] = ()) -> Finding:
    from bglm_cli.analysis.sensitivity.scaling import Variant, power_scaling, side_by_side
    from bglm_cli.report.findings.sensitivity import sensitivity_finding
    from bglm_cli.workflow.copies import fits_of_copies
    from bglm_cli.workflow.hypothesis import tester_of

    prior_blocks(job.model)
    alternatives = alternatives_to(job.model, scales)
    models = [job.model, *(each.model for each in alternatives)] if alternatives else []
    statements = [declared_hypotheses(model) for model in models]
    if job.options.prior:
        note = "Draws from the prior owe everything to it. Leave out --prior to see what a posterior owes."
        return Finding("sensitivity", "Prior sensitivity", {"parameters": []}, notes=(note,))
    found = power_scaling(job.fit, fits_of_copies(job))
    if alternatives:
        jobs: list[tuple[str, dict[str, str], Job]] = [(BASELINE, {}, job)]
        jobs += [
            (a.name, a.changes, job.variant(a.model.spec, f"sensitivity/{a.name}")) for a in alternatives
        ]
        variants = []
        for (name, changes, own), tests in zip(jobs, statements, strict=True):
            tester = tester_of(own, with_scales=False)
            failures = () if own is job else own.convergence_failures()
            variants.append(Variant(name, changes, own.fit, [tester.test(test) for test in tests], failures))
        found = side_by_side(found, variants)
    finding = sensitivity_finding(found)
    return replace(finding, json={"name": job.written.name, **finding.json})
