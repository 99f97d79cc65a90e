"""`simulate` and `power`: from a spec's design to its studies, their fits and the files that tell of them."""

import hashlib
import shutil
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from bglm_cli.analysis.design.power import power_analysis
from bglm_cli.analysis.design.studies import Simulator, Study, scenarios
from bglm_cli.analysis.design.trial import Record, Trial
from bglm_cli.analysis.design.truth import Pilot
from bglm_cli.analysis.result import Row
from bglm_cli.errors import InputError, setting
from bglm_cli.model.model import Model
from bglm_cli.posterior.approximation import require_nuts
from bglm_cli.report.finding import Finding
from bglm_cli.report.findings.power import power_finding, simulation_finding
from bglm_cli.report.presentation import check_presentation, presented
from bglm_cli.spec.schema import Spec
from bglm_cli.spec.text import shown
from bglm_cli.store.folder import saved_fits
from bglm_cli.store.results import ResultWriter, unmark
from bglm_cli.workflow.commands import save_document, save_finding, save_pictures
from bglm_cli.workflow.fitted import FittedModel, Runner
from bglm_cli.workflow.folders import enclose
from bglm_cli.workflow.job import Job, spec_state
from bglm_cli.workflow.saved_fits import load, runner_of
from bglm_cli.workflow.tasks import Tasks, run_tasks

_PER_JOB = 250  # studies in one job of a Slurm array


def simulators(spec: Spec, pilot: FittedModel | None = None) -> list[Simulator]:
    """One for each scenario. `pilot` stands in for the fit that the design's truth names."""
    if not spec.design:
        example = setting("design.truth", {"b_Intercept": 0, "b": 0.5, "sigma": 1})
        remedy = f"Give the true values, as in {example}, and the `units` if there is no table yet."
        raise InputError("The spec has no design.", spec.where(), remedy)
    if not pilot and (folder := spec.design.pilot):
        if not saved_fits(Path(folder)):
            remedy = "Name a model's folder, such as results/NAME, from where the spec is; or write `prior`."
            raise InputError(
                f"There is no fit in {shown(Path(folder))}.", spec.where("design", "truth"), remedy
            )
        pilot = load(folder)
    if pilot and pilot.fit.approximations:
        problem = "The pilot fit is approximate, so its draws are no truth."
        raise InputError(problem, spec.where("design", "truth"), "Fit the pilot by NUTS.")
    if pilot and pilot.diagnosis.failures:
        problem = f"The pilot fit failed its checks, so its draws are no truth. {pilot.diagnosis.failures[0]}"
        raise InputError(problem, spec.where("design", "truth"))
    source = Pilot.of(pilot.fit) if pilot else None
    return [Simulator(spec, scenario, source) for scenario in scenarios(spec)]


def typical_model(made: list[Simulator]) -> Model:
    """The model of the first study, once every scenario is found fit to be analysed."""
    for simulator in made:
        Trial.of(simulator)
    model = made[0].typical_study().model_for_checks()
    note = "The spec has no responses yet, so this is the model of its first simulated study."
    return replace(model, notes=(note, *made[0].notes, *model.notes), subset=model.rows)


def studies(made: list[Simulator], count: int) -> Iterator[tuple[Row, Study]]:
    """The first studies of each scenario, which are those that `power` fits. Each comes with its labels."""
    for place, simulator in enumerate(made, 1):
        sizes = {f"n_{unit}": size for unit, size in simulator.scenario.units.items()}
        for number in range(count):
            study = simulator.study(number)
            truth = {q.name: study.truth[q.name] for q in study.generator.quantities if q.kind != "centered"}
            yield {"scenario": place, "study": number + 1, **sizes, "rows": len(study.source)} | truth, study


def analyse_power(made: list[Simulator], runner: Runner, count: int | None = None) -> Finding:
    """Fit the studies that the runner's journals lack, and tally them all."""
    require_nuts(made[0].spec, "`design.method` chooses how studies are fitted, so no approximation applies.")
    trials = [Trial.of(simulator) for simulator in made]
    check_presentation(made[0].typical_study().model_for_checks())
    numbers = range(count or made[0].design.simulations)
    series = (Tasks(_identity(each), numbers, partial(_run, each), per_job=_PER_JOB) for each in trials)
    found = power_analysis(trials, run_tasks(runner, "Studies", *series))
    return presented(power_finding(found), found.model)


def _run(trial: Trial, number: int, runner: Runner) -> Record:
    return trial.run(number, replace(runner, checkpoints=None).refit)


def _identity(trial: Trial) -> Any:
    """What decides a study's record. Other scenarios do not, nor does a success that stops nothing."""
    simulator = trial.simulator
    spec, design, pilot = simulator.spec, simulator.design, simulator.truth.pilot
    tokens, rows = spec_state(spec), simulator.model.dataset.frame
    digest = hashlib.sha256(pd.util.hash_pandas_object(simulator.planned).to_numpy().tobytes())
    digest.update(pd.util.hash_pandas_object(rows).to_numpy().tobytes())
    for draws in pilot.draws.values() if pilot else ():
        digest.update(draws.tobytes())
    return [
        [tokens[key] for key in ("model", "hypotheses", "effects")],
        spec.model_dump(mode="json", include={"summary": True, "checks": {"convergence"}, "knots": True}),
        design.model_dump(
            exclude={"units", "truth", "simulations", *([] if design.sequential else ["success"])}
        ),
        [list(simulator.scenario.units.items()), simulator.scenario.truth, design.draws_from_prior],
        [simulator.model.signature()["covariances"], trial.least_ess, digest.hexdigest()],
    ]


def _start(job: Job, command: str) -> tuple[list[Simulator], ResultWriter]:
    unmark(job.home, command)
    made = simulators(job.spec)
    return made, enclose(job, command, {}, command=command)


def simulate(job: Job, count: int) -> Finding:
    """Write `count` tables of each scenario, and a list of them with their true values."""
    (made, writer), listed = _start(job, "simulate"), []
    for labels, study in studies(made, count):
        name = "simulated/scenario_{scenario}_study_{study}.csv".format(**labels)
        with writer.file(name) as path:
            study.table.to_csv(path, index=False, na_rep="NA", lineterminator="\n")
        listed.append({"file": name} | labels)
        job.options.progress("Tables", len(listed), count * len(made))
    finding = simulation_finding(made[0], listed)
    save_finding(writer, finding).mark()
    return finding


def power(job: Job, count: int | None = None) -> Finding:
    """The power analysis of a job's design, saved with its report."""
    from bglm_cli.report.contents import power_report

    (made, writer), options = _start(job, "power"), job.options
    runner = runner_of(options, job.home)
    assert runner.journals
    runner = replace(runner, journals=runner.journals / "power")
    if options.force and runner.journals:
        shutil.rmtree(runner.journals, ignore_errors=True)
    finding = analyse_power(made, runner, count)
    document, pictures = power_report(finding, options.formats, runner.cores)
    page = replace(writer, answer="report")
    save_pictures(page, pictures)
    save_document(page, "power", document, options.wants_word(job.spec))
    writer = save_finding(writer, finding, table_formats=options.tables_of(job.spec))
    if finding.passed:
        writer.mark()
    return finding
