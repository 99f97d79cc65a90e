"""`calibrate` and `update`: one model fitted many times, to simulated tables or to more and more rows."""

import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bglm_cli.analysis.design.calibration import FALSE_ALARM, Ranker, calibration
from bglm_cli.analysis.hypotheses.point import Baseline
from bglm_cli.analysis.hypotheses.quantities import Quantities
from bglm_cli.analysis.hypotheses.statement import Statement, declared_hypotheses
from bglm_cli.analysis.hypotheses.testing import Tester
from bglm_cli.analysis.updating import Look, Schedule, look_at, updates
from bglm_cli.engine.notices import notices_to, silent
from bglm_cli.errors import InputError
from bglm_cli.fitting.fit import fit_model
from bglm_cli.posterior.approximation import check_algorithm, require_nuts
from bglm_cli.report.approximate import labelled_approximate
from bglm_cli.report.finding import Finding
from bglm_cli.report.findings.calibration import calibration_finding
from bglm_cli.report.findings.updating import update_finding
from bglm_cli.report.presentation import check_presentation, presented
from bglm_cli.spec.schema import Spec
from bglm_cli.store.fingerprint import fingerprint
from bglm_cli.store.results import unmark
from bglm_cli.workflow.analyses import forewarnings
from bglm_cli.workflow.commands import save_finding
from bglm_cli.workflow.fitted import Inputs, Runner, sample
from bglm_cli.workflow.folders import enclose
from bglm_cli.workflow.job import Job, sampler_flags, spec_state, spec_with
from bglm_cli.workflow.saved_fits import inputs_of, runner_of
from bglm_cli.workflow.tasks import Tasks, run_tasks

SIMULATIONS = 200
_SIMULATIONS_PER_JOB, _LOOKS_PER_JOB = 25, 5  # in one job of a Slurm array

Plan = Callable[[Runner], Finding]  # made only of input that has passed its checks


def plan_calibration(spec: Spec, count: int | None = None, false_alarm: float = FALSE_ALARM) -> Plan:
    """Simulation-based calibration. The plan fits the simulations that its runner's journals lack."""
    check_algorithm(spec)
    ranker, count = Ranker.of(spec), count or SIMULATIONS
    simulator = ranker.simulator
    check_presentation(simulator.typical_study().model_for_checks())
    identity = [
        fingerprint(simulator.model, [simulator.model.dataset]),
        simulator.model.learned.to_json(),
        simulator.spec.model_dump(mode="json", include={"sampler": True, "checks": {"convergence"}}),
        simulator.design.model_dump(),
        simulator.design.censor and _row_hashes(simulator.planned).sum().item(),  # it may name any column
    ]

    def run(runner: Runner) -> Finding:
        tasks = Tasks(identity, range(count), partial(_rank, ranker), per_job=_SIMULATIONS_PER_JOB)
        found = calibration(ranker, run_tasks(runner, "Simulations", tasks)[0], count, false_alarm)
        finding = presented(calibration_finding(found), found.model)
        return labelled_approximate(finding, {spec.name: spec.sampler.algorithm})

    return run


def _rank(ranker: Ranker, number: int, runner: Runner) -> dict[str, Any]:
    with notices_to(silent), np.errstate(all="ignore"):
        return ranker.run(number, partial(fit_model, resources=runner.resources()))


def plan_update(inputs: Inputs, every: int | None, by: str | None, first: int | None) -> Plan:
    """A fit at each look. A look's task is numbered by its rows, so that it still serves a longer table."""
    require_nuts(inputs.model.spec, "The first looks have too few rows for a normal approximation.")
    schedule, spec = Schedule.of(inputs.model, every, by, first), inputs.model.spec
    statements = [replace(each, support=None) for each in declared_hypotheses(inputs.model)]
    check_presentation(inputs.model)
    so_far = np.sum([_row_hashes(each.frame) for each in inputs.datasets], axis=0)[schedule.order].cumsum()
    looks = {int(so_far[look.rows - 1]): look for look in schedule.looks}
    identity = [
        schedule.first.signature(),
        schedule.first.learned.to_json(),
        [spec_state(spec)[key] for key in ("model", "hypotheses", "effects")],
        spec.model_dump(mode="json", include={"summary": True, "checks": {"convergence"}}),
    ]

    def run(runner: Runner) -> Finding:
        for warning in forewarnings(schedule.first):
            runner.say(warning)
        work = partial(_look, schedule, inputs, statements, looks)
        tasks = Tasks(identity, list(looks), work, per_job=_LOOKS_PER_JOB)
        return presented(update_finding(updates(schedule, *run_tasks(runner, "Looks", tasks))), inputs.model)

    return run


def _look(
    schedule: Schedule,
    whole: Inputs,
    statements: Sequence[Statement],
    looks: Mapping[int, Look],
    number: int,
    runner: Runner,
) -> dict[str, Any]:
    look, runner = looks[number], replace(runner, checkpoints=None)
    try:
        with notices_to(silent), np.errstate(all="ignore"):
            copies = tuple(each.take(schedule.rows(look)) for each in whole.datasets)
            fitted = sample(Inputs(schedule.model(look), copies), runner)
            if fitted.diagnosis.failures:
                failed = (check.check for check in fitted.diagnosis.checks if check.status == "failed")
                return {
                    "failures": [f"The fit failed its checks: {', '.join(failed)}. More --draws may mend it."]
                }
            baselines = [Baseline(each, runner.refit(each.sampler, "")) for each in fitted.copies]
            tester = Tester(Quantities(fitted.fit, fitted.copies), baselines, with_scales=False)
            return look_at(tester, schedule.parameters, statements)
    except InputError as error:
        return {"failures": [str(InputError(error.problem))]}


def _row_hashes(frame: pd.DataFrame) -> Any:
    return pd.util.hash_pandas_object(frame).to_numpy()


def _perform(job: Job, command: str, make_plan: Callable[[], Plan]) -> Finding:
    options = job.options
    unmark(job.home, command)
    plan = make_plan()
    writer = enclose(job, command, {}, command=command)
    runner = runner_of(options, job.home)
    assert runner.journals
    journals = runner.journals / command
    if options.force:
        shutil.rmtree(journals, ignore_errors=True)
    finding = plan(replace(runner, journals=journals))
    writer = save_finding(writer, finding, options.formats, runner.cores, options.tables_of(job.spec))
    if finding.passed:
        writer.mark()
    return finding


def calibrate(job: Job, count: int | None = None) -> Finding:
    """Calibrate a job's model with the sampler's settings that `fit` would use, and save the result."""
    return _perform(job, "calibrate", lambda: plan_calibration(spec_with(job, sampler_flags(job)), count))


def update(job: Job, every: int | None, by: str | None, first: int | None) -> Finding:
    """Follow a job's posterior as its rows arrive, and save the result. Its saved fit is left alone."""
    return _perform(job, "update", lambda: plan_update(inputs_of(job), every, by, first))
