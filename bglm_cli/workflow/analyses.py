"""The analyses of one fit, in memory.

Each has a function that plans it from the model alone, so that a wrong request is refused before sampling.
The plan is a `Step`, which takes the fitted model. Modules are imported late: a fit pays only for its own.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bglm_cli.engine import stages
from bglm_cli.errors import InputError, Where, listing
from bglm_cli.fitting.prior_draws import refuse_flat_priors
from bglm_cli.model.model import Model
from bglm_cli.model.propriety import prior_example
from bglm_cli.posterior.approximation import check_algorithm, require_nuts
from bglm_cli.posterior.fit import Stage
from bglm_cli.report.approximate import labelled_approximate
from bglm_cli.report.finding import Finding, ReportPart, Table, columns_of
from bglm_cli.report.presentation import check_presentation, presented
from bglm_cli.spec.checks import PredictiveSpec
from bglm_cli.spec.schema import Spec
from bglm_cli.workflow.fitted import PRIOR, FittedModel, Runner
from bglm_cli.workflow.options import ShardEnded

if TYPE_CHECKING:
    from bglm_cli.analysis.hypotheses.statement import Statement
    from bglm_cli.analysis.hypotheses.testing import Tester
    from bglm_cli.analysis.ppcheck.plan import Check

Step = Callable[[FittedModel, Runner], Finding]
# Takes a file's name and a function that writes to a path, and returns where the file is.
Saver = Callable[[str, Callable[[Path], None]], Path]

DRAWS_FILE = "predict_draws.csv"
LARGEST_UNASKED = 10**9  # bytes


def plan_fit(model: Model, group_effects: bool = False) -> Step:
    """The summary and diagnostics."""
    from bglm_cli.analysis.summary.fit import summarise_fit
    from bglm_cli.report.findings.summary import summary_finding

    def step(fitted: FittedModel, runner: Runner) -> Finding:
        finding = summary_finding(summarise_fit(fitted.fit, fitted.diagnosis, group_effects, runner.cores))
        origin = {"versions": fitted.provenance.versions, "data_hash": fitted.provenance.data_hash}
        document = {"name": model.spec.name, **finding.json, **origin}
        return replace(finding, title=fitted.inputs.label, json=document)

    return step


def plan_ppcheck(model: Model, asked: Sequence[PredictiveSpec] = ()) -> Step:
    """Predictive checks: those asked for, or else the spec's, or else those that suit the family."""
    from bglm_cli.analysis.ppcheck.plan import plan_checks

    return partial(_make_checks, plan_checks(model, False, asked))


def _plan_prior_checks(model: Model, asked: Sequence[PredictiveSpec] = ()) -> Step:
    from bglm_cli.analysis.ppcheck.plan import plan_checks

    refuse_flat_priors(model)
    return partial(_make_checks, plan_checks(model, True, asked))


def _make_checks(checks: Sequence["Check"], fitted: FittedModel, runner: Runner) -> Finding:
    from bglm_cli.analysis.ppcheck.result import run_checks
    from bglm_cli.report.findings.ppcheck import ppcheck_finding

    return ppcheck_finding(run_checks(fitted.copies, checks, runner.progress))


def plan_hypothesis(
    model: Model,
    tests: Sequence[str] = (),
    everything: bool = False,
    save: Saver | None = None,
    keep_draws: bool = False,
    **keys: Any,
) -> Step:
    """Tests of the statements given, of every coefficient against zero, or else of the spec's hypotheses.

    `keys` are further keys of each hypothesis that is given. `save` takes the draws.
    """
    if (keys := {key: value for key, value in keys.items() if value}) and not (tests or everything):
        remedy = f"Give a test too, or add `{next(iter(keys))}` to the spec's hypotheses."
        raise InputError(f"--{next(iter(keys))} goes with the tests that are given beside it.", remedy=remedy)
    statements = _statements(model, tests, everything, **keys)
    if not statements:
        remedy = "List some under `hypotheses`, give them after the spec, as in 'x > 0', or add --all."
        raise InputError("There is no hypothesis to test.", model.spec.where("hypotheses"), remedy)

    def step(fitted: FittedModel, runner: Runner) -> Finding:
        from bglm_cli.report.findings.hypotheses import hypothesis_finding

        if runner.shard:  # one test's refits follow from each other, so a shard takes whole tests
            own = statements[runner.shard[0] - 1 :: runner.shard[1]]
            _tester(fitted, replace(runner, shard=None)).test_all(own)
            raise ShardEnded
        finding = hypothesis_finding(_tester(fitted, runner).test_all(statements))
        finding = _with_draws(finding, fitted, save) if save and keep_draws else finding
        return replace(finding, json={"name": model.spec.name, **finding.json})

    return step


def _with_draws(finding: Finding, fitted: FittedModel, save: Saver) -> Finding:
    """Save the draws behind the rows of effects or hypotheses."""
    from bglm_cli.report.draw_files import long_table, named_draw_tables, stream_csv

    name, tables = (
        f"{finding.name}-draws.csv",
        named_draw_tables(finding.result.named_draws(), fitted.fit),
    )
    save(name, partial(stream_csv, (long_table(*parts) for parts in tables)))
    return replace(finding, notes=(*finding.notes, f"The draws are in {name}."))


def _statements(
    model: Model, tests: Sequence[str] = (), everything: bool = False, **keys: Any
) -> list["Statement"]:
    from bglm_cli.analysis.hypotheses.statement import (
        coefficients_against_zero,
        declared_hypotheses,
        given_hypotheses,
    )

    if not (tests or everything):
        return declared_hypotheses(model)
    against_zero = coefficients_against_zero(model, **keys) if everything else []
    return given_hypotheses(model, tests, **keys) + against_zero


def _tester(fitted: FittedModel, runner: Runner, with_scales: bool = True) -> "Tester":
    from bglm_cli.analysis.hypotheses.point import Baseline
    from bglm_cli.analysis.hypotheses.quantities import Quantities
    from bglm_cli.analysis.hypotheses.testing import Tester
    from bglm_cli.workflow.tasks import kept_refit

    baselines = [Baseline(fit, kept_refit(runner, fit, "Bayes factor")) for fit in fitted.copies]
    return Tester(Quantities(fitted.fit, fitted.copies), baselines, with_scales)


def forewarnings(
    model: Model, tests: Sequence[str] = (), everything: bool = False, **_: Any
) -> Iterator[str]:
    """To say before sampling: that a prior will give these hypotheses, or the spec's, no Bayes factor."""
    statements = _statements(model, tests, everything) if tests or everything or model.spec.hypotheses else []
    has_null = any(each.kind == "point" or each.against or each.support for each in statements)
    if has_null and model.spec.sampler.algorithm != "nuts":
        yield "Bayes factors against a null and support intervals need NUTS: an approximate fit gives none."
    statements += [statement.against for statement in statements if statement.against]
    named = {name for statement in statements if statement.kind == "point" for name in statement.names}
    if flat := [parameter for parameter in model.prior.flat if parameter.name in named]:
        yield (
            f"The prior of {listing(p.name for p in flat)} is flat, so a point hypothesis about it will get "
            f"no Bayes factor. If you want one, give a prior such as {prior_example(model, flat)}."
        )


def plan_effects(model: Model, save: Saver | None = None, keep_draws: bool = False) -> Step:
    """The spec's means, contrasts and slopes, or else the conditional effect of each term."""
    from bglm_cli.analysis.effects.plan import check_effects
    from bglm_cli.analysis.effects.result import estimate_effects
    from bglm_cli.report.findings.effects import effects_finding

    check_effects(model)

    def step(fitted: FittedModel, runner: Runner) -> Finding:
        finding = effects_finding(estimate_effects(fitted.fit, fitted.copies))
        return _with_draws(finding, fitted, save) if save and keep_draws else finding

    return step


def plan_residuals(model: Model) -> Step:
    """Each fitted row's residuals, and its prediction when it is left out."""
    from bglm_cli.analysis.predict.residuals import find_residuals, residual_responses
    from bglm_cli.report.findings.residuals import residuals_finding

    residual_responses(model)
    return lambda fitted, runner: residuals_finding(find_residuals(fitted.copies, runner.progress))


def _refuse_prior_residuals(model: Model) -> Step:
    raise InputError(
        "The prior was fitted to no rows, so only a posterior has residuals.",
        remedy="Leave out --prior, or check the priors with `bglm ppcheck --prior`.",
    )


def plan_smooths(model: Model, **asked: Any) -> Step:
    """Each smooth and Gaussian process by itself. `asked` goes to `smooth_grids`."""
    from bglm_cli.analysis.smooths import estimate_smooths, smooth_grids
    from bglm_cli.report.findings.smooths import smooths_finding

    grids = smooth_grids(model, **asked)
    return lambda fitted, runner: smooths_finding(estimate_smooths(fitted.fit, grids))


def plan_coef(model: Model, group: str | None = None) -> Step:
    """Each group's total coefficients, of one grouping factor or of all."""
    from bglm_cli.analysis.groups.shrinkage import group_coefficients
    from bglm_cli.analysis.groups.totals import chosen_totals
    from bglm_cli.report.findings.groups import coef_finding

    chosen_totals(model, group, Where(key="--group"))
    return lambda fitted, runner: coef_finding(group_coefficients(fitted.fit, group))


def plan_icc(model: Model) -> Step:
    """Intraclass correlations and shares of variance."""
    from bglm_cli.analysis.groups.variance import plan_partitions, variance_shares
    from bglm_cli.report.findings.groups import icc_finding

    plan_partitions(model)
    return lambda fitted, runner: icc_finding(variance_shares(fitted.copies))


def plan_sensitivity(model: Model, scales: Sequence[float] = ()) -> Step:
    """Power-scaling, and fits under the spec's other priors and under priors with their scales multiplied."""
    from bglm_cli.analysis.sensitivity.choice import BASELINE, alternatives_to, prior_blocks

    prior_blocks(model)
    alternatives = alternatives_to(model, scales)
    models = [model, *(each.model for each in alternatives)] if alternatives else []
    statements = [_statements(each) for each in models]

    def step(fitted: FittedModel, runner: Runner) -> Finding:
        from bglm_cli.analysis.sensitivity.scaling import Variant, power_scaling, side_by_side
        from bglm_cli.report.findings.sensitivity import sensitivity_finding

        found = power_scaling(fitted.fit, fitted.copies)
        if alternatives:
            fits: list[tuple[str, dict[str, str], FittedModel]] = [(BASELINE, {}, fitted)]
            for each in alternatives:
                spec = each.model.spec.model_copy(update={"sampler": fitted.model.spec.sampler})
                inputs = replace(fitted.inputs, model=replace(each.model, spec=spec))
                fits.append((each.name, each.changes, runner.related(inputs, f"sensitivity/{each.name}")))
            variants = []
            for (name, changes, own), tests in zip(fits, statements, strict=True):
                tester = _tester(own, runner, with_scales=False)
                failures = () if own is fitted else own.diagnosis.failures
                variants.append(Variant(name, changes, own.fit, [tester.test(t) for t in tests], failures))
            found = side_by_side(found, variants)
        finding = sensitivity_finding(found)
        return replace(finding, json={"name": model.spec.name, **finding.json})

    return step


def _plan_prior_sensitivity(model: Model, scales: Sequence[float] = ()) -> Step:
    plan_sensitivity(model, scales)  # a wrong declaration is still refused
    note = "Draws from the prior owe everything to it. Leave out --prior to see what a posterior owes."
    return lambda *_: Finding("sensitivity", "Prior sensitivity", {"parameters": []}, notes=(note,))


def plan_select(model: Model, **asked: Any) -> Step:
    """A cross-validated forward search over the terms, by projection. `asked` holds the command's flags."""
    from bglm_cli.workflow.selection import check_selection, select_terms

    require_nuts(model.spec, "Terms are selected by projecting an exact posterior, not an approximate one.")
    return partial(select_terms, check_selection(model, **asked), **asked)


def _refuse_to_select(model: Model, **_: Any) -> Step:
    raise InputError("Terms are selected by projecting a posterior.", remedy="Leave out --prior.")


def plan_predict(model: Model, save: Saver | None = None, **asked: Any) -> Step:
    """Predictions for the fitted rows or new ones. `asked` makes a `Request`; `save` takes the draws."""
    from bglm_cli.analysis.predict.request import Request, make_query
    from bglm_cli.analysis.predict.result import Predictor
    from bglm_cli.report.findings.predict import predict_finding

    request = Request(**asked)
    query = make_query(model, request)

    def step(fitted: FittedModel, runner: Runner) -> Finding:
        # A saved fit may encode rows by its own stored bases, and imputed copies have rows of their own.
        queries = [
            query if fit.model.encoder is model.encoder else make_query(fit.model, request)
            for fit in fitted.copies
        ]
        predictor = Predictor(fitted.copies, queries)
        finding = predict_finding(predictor.summarise(runner.progress))
        if not (save and request.keep_draws):
            return finding
        from bglm_cli.report.draw_files import long_table, stream_csv

        save(DRAWS_FILE, partial(stream_csv, (long_table(*parts) for parts in predictor.draw_tables())))
        return replace(finding, notes=(*finding.notes, f"The draws are in {DRAWS_FILE}."))

    return step


def plan_export(model: Model, *, save: Saver, formats: Sequence[str] = ()) -> Step:
    """The draws as files for other tools, each handed to `save`."""
    from bglm_cli.analysis.export import draw_tables, netcdf_variables, pointwise_bytes
    from bglm_cli.report.draw_files import stream_csv, stream_netcdf, stream_parquet
    from bglm_cli.report.formats import arrow_table

    def step(fitted: FittedModel, runner: Runner) -> Finding:
        fit = fitted.fit
        writers: dict[str, tuple[str, Callable[[Path], None]]] = {
            "csv": ("draws.csv", lambda path: stream_csv(map(arrow_table, draw_tables(fit)), path)),
            "parquet": ("draws.parquet", lambda path: stream_parquet(draw_tables(fit), path)),
            "netcdf": ("draws.nc", lambda path: stream_netcdf(netcdf_variables(fit, fitted.copies), path)),
        }
        chosen, notes, files = list(dict.fromkeys(formats or writers)), [], []
        if not formats and (size := pointwise_bytes(fit)) > LARGEST_UNASKED:
            chosen.remove("netcdf")
            notes.append(f"draws.nc would take {size / 1e9:.1f} GB. Ask for it with --format netcdf.")
        for name in chosen:
            path = save(*writers[name])
            files.append({"format": name, "file": path.name, "bytes": path.stat().st_size})
        size_words = f"{fit.n_chains} chains of {fit.n_draws:,}"
        if fit.approximations:
            size_words = f"{len(fit.state):,}"
            notes.append(
                "The draws were resampled, so some repeat. They are laid out as one chain"
                f"{' for each imputed copy' * (fit.n_imputations > 1)}, but R-hat means nothing for them."
            )
        elif fit.n_imputations > 1:
            each = fit.n_chains // fit.n_imputations
            notes.append(
                f"Each {each} chains belong to one imputed copy, so R-hat over all of them means nothing."
            )
        count = len(fit.names) + len(fit.effect_names)
        return Finding(
            "export",
            f"Draws from the {fit.stage}",
            {"chains": fit.n_chains, "draws": fit.n_draws, "parameters": count, "files": files},
            (Table("", "Files", columns_of(files)),),
            (("Draws", f"{size_words}, of {count:,} parameters"),),
            tuple(notes),
        )

    return step


def plan_verify(model: Model) -> Step:
    """A second sample from the readable program, held against the fit."""
    from bglm_cli.analysis.verify.result import verify
    from bglm_cli.report.findings.verification import verification_finding

    def step(fitted: FittedModel, runner: Runner) -> Finding:
        finding = verification_finding(verify(fitted.copies, runner.resources("Verifying")))
        return replace(finding, json={"name": model.spec.name, **finding.json})

    return step


def _refuse_to_verify(model: Model) -> Step:
    raise InputError(
        "Draws from the prior are exact and need no Stan program, so there is no sampling to verify.",
        remedy="Verify the posterior: give the spec, without --prior.",
    )


@dataclass(frozen=True)
class Analysis:
    """A command that analyses one fit."""

    plan: Callable[..., Step]
    sections: tuple[str, ...] = ()  # those that it reads, of the spec's sections that not all commands do
    saves: bool = False  # its plan takes a `Saver`
    accumulates: bool = False  # the files of different requests stand side by side
    on_prior: Callable[..., Step] | None = None  # the plan for draws from the prior, if it is another


ANALYSES = {
    "fit": Analysis(plan_fit),
    "ppcheck": Analysis(plan_ppcheck, ("checks",), accumulates=True, on_prior=_plan_prior_checks),
    "hypothesis": Analysis(plan_hypothesis, ("hypotheses",), saves=True),
    "effects": Analysis(plan_effects, ("effects",), saves=True),
    "residuals": Analysis(plan_residuals, on_prior=_refuse_prior_residuals),
    "smooths": Analysis(plan_smooths),
    "sensitivity": Analysis(
        plan_sensitivity, ("sensitivity", "hypotheses"), on_prior=_plan_prior_sensitivity
    ),
    "coef": Analysis(plan_coef),
    "icc": Analysis(plan_icc),
    "select": Analysis(plan_select, ("compare",), on_prior=_refuse_to_select),
    "verify": Analysis(plan_verify, on_prior=_refuse_to_verify),
    "predict": Analysis(plan_predict, saves=True),
    "export": Analysis(plan_export, saves=True, accumulates=True),
}


def plan_analysis(command: str, model: Model, stage: Stage, **request: Any) -> Step:
    """The step of one of ANALYSES, for draws from the model's prior or from its posterior."""
    analysis = ANALYSES[command]
    if command == "fit":  # the sampling comes next
        check_declared(model, stage)
    else:
        check_presentation(model)
    plan = analysis.on_prior if stage == "prior" and analysis.on_prior else analysis.plan
    step = plan(model, **request)

    @stages.stage("Summarising the draws" if command == "fit" else f"Running {command}")
    def named(fitted: FittedModel, runner: Runner) -> Finding:
        return _labelled(presented(step(fitted, runner), model), [fitted])

    return named


@dataclass(frozen=True)
class Declaration:
    """An analysis that a spec can ask for."""

    command: str
    is_in: Callable[[Spec], object]
    has_default: bool = False  # the report shows it even when nothing is declared
    on_prior: bool = False
    suits: Callable[[Model], object] = lambda _: True


DECLARATIONS = (  # in the order that `run` does them
    Declaration("ppcheck", lambda spec: spec.checks.prior_predictive, on_prior=True),
    Declaration("ppcheck", lambda spec: spec.checks.predictive, has_default=True),
    Declaration("coef", lambda spec: spec.summary.coef),
    Declaration("icc", lambda spec: spec.summary.icc),
    Declaration("hypothesis", lambda spec: spec.hypotheses),
    Declaration("effects", lambda spec: spec.effects, has_default=True),
    Declaration("smooths", lambda _: False, has_default=True, suits=lambda model: model.smooth_terms),
    Declaration(
        "sensitivity",
        lambda spec: spec.checks.sensitivity or spec.sensitivity.scales or spec.sensitivity.alternatives,
    ),
)


def check_declared(model: Model, stage: Stage = "posterior") -> None:
    """Refuse a wrong declaration: a misspelt name must be found before the sampling, not after it."""
    from bglm_cli.analysis.summary.coefficients import declared_ropes, ratio_coefficients
    from bglm_cli.analysis.summary.studies import read_studies

    if stage == "posterior":
        check_algorithm(model.spec)
    check_presentation(model)
    declared_ropes(model)
    ratio_coefficients(model)
    read_studies(model)
    for declaration in DECLARATIONS:
        if declaration.is_in(model.spec):
            plan_analysis(declaration.command, model, "prior" if declaration.on_prior else stage)


def declared_parts(fitted: FittedModel, runner: Runner) -> Iterator[ReportPart]:
    """What the spec declares, and what every model gets, beside the summary."""
    is_posterior = fitted.fit.stage == "posterior"
    for each in (each for each in DECLARATIONS if each.suits(fitted.model)):
        is_declared = each.is_in(fitted.model.spec)
        if not (is_declared or each.has_default) or (each.on_prior and not is_posterior):
            continue
        try:
            own = runner.related(fitted.inputs, PRIOR) if each.on_prior else fitted
            finding = plan_analysis(each.command, own.model, own.fit.stage)(own, runner)
        except InputError as error:
            # Only an analysis that was asked of this very posterior must succeed.
            if is_declared and is_posterior:
                raise
            finding = Finding("", each.command.title(), {}, notes=(f"Left out. {error.problem}",))
        yield ReportPart(each.command, finding, each.on_prior)


def _labelled(finding: Finding, fits: Sequence[FittedModel]) -> Finding:
    return labelled_approximate(finding, {fitted.inputs.label: fitted.fit.algorithm for fitted in fits})


def with_convergence(finding: Finding, fits: Sequence[FittedModel]) -> Finding:
    """The finding with the failures of the fits under it: no result is sound if one has not converged.

    It is labelled as approximate if one of them is.
    """
    failures = [
        f"{fitted.inputs.label}: {failure}" if len(fits) > 1 else failure
        for fitted in fits
        for failure in fitted.diagnosis.failures
    ]
    return replace(_labelled(finding, fits), failures=tuple(dict.fromkeys((*failures, *finding.failures))))
