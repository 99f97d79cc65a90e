"""Models and fits as Python objects. Each method hands its arguments to the function that a command calls."""

import json
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, get_args, get_origin, get_type_hints

import numpy as np
import pandas as pd

from bglm_cli.api.process import in_python, require_count, warn, working
from bglm_cli.api.results import PAINTING, ByRow, Estimates, Predictions, Report, Result, convergence_table
from bglm_cli.data.files.typed import frame_to_arrow
from bglm_cli.data.prepare import FRAME, with_frames
from bglm_cli.errors import InputError, Where, suggest
from bglm_cli.report.approximate import figures_like
from bglm_cli.report.finding import Figure, Finding, ReportPart
from bglm_cli.report.labels import Labels
from bglm_cli.report.presentation import presented, styled
from bglm_cli.spec.data import DataSpec
from bglm_cli.spec.effects import Contrast, Quantity
from bglm_cli.spec.load import load_spec, spec_from_mapping, with_sections
from bglm_cli.spec.schema import Algorithm, Spec
from bglm_cli.store.folder import saved_fits as fits_in
from bglm_cli.store.results import read_result
from bglm_cli.workflow import analyses, saved_fits
from bglm_cli.workflow.fitted import FittedModel, Inputs, extend, load_inputs, prior_inputs, sample
from bglm_cli.workflow.specs import program_of

if TYPE_CHECKING:
    from bglm_cli.analysis.comparison.inclusion import Inclusion
    from bglm_cli.analysis.comparison.result import Comparison
    from bglm_cli.analysis.effects.result import Effects
    from bglm_cli.analysis.groups.shrinkage import GroupCoefficients
    from bglm_cli.analysis.groups.variance import VarianceShares
    from bglm_cli.analysis.hypotheses.testing import Hypotheses
    from bglm_cli.analysis.ppcheck.result import PredictiveChecks
    from bglm_cli.analysis.predict.residuals import Residuals
    from bglm_cli.analysis.selection.result import Selection
    from bglm_cli.analysis.sensitivity.scaling import Sensitivity
    from bglm_cli.analysis.smooths import Smooths
    from bglm_cli.analysis.summary.fit import FitSummary
    from bglm_cli.analysis.summary.priors import PriorSummary
    from bglm_cli.analysis.verify.result import Verification
    from bglm_cli.model.model import Model as BuiltModel

File = str | os.PathLike[str]
Keywords = Mapping[str, Any]
Names = str | Sequence[str]
Method = Literal["loo", "waic", "kfold", "lfo", "bridge"]


class _Declared:
    """What a model can show without any draws."""

    _inputs: Inputs
    _labels: pd.Index | None = None  # the index of the pandas DataFrame that the data came from

    @property
    def name(self) -> str:
        """The spec's `name`."""
        return self._inputs.label

    def priors(self) -> "Result[PriorSummary]":
        """Each parameter's prior, and where it came from."""
        from bglm_cli.analysis.summary.priors import summarise_priors
        from bglm_cli.report.findings.prior_curves import prior_figures
        from bglm_cli.report.findings.summary import priors_finding

        with working():
            model = self._inputs.model
            found = presented(priors_finding(summarise_priors(model)), model)
            return Result(found, (), _more_figures(prior_figures, found, model))

    def stancode(self, *, sampled: bool = False) -> str:
        """The readable Stan program or, with `sampled`, the one that the fast path runs."""
        with working():
            return program_of(self._inputs.model, sampled)[0]

    def standata(self, *, sampled: bool = False) -> dict[str, Any]:
        """That program's data as numbers and lists, for cmdstanpy or a JSON file."""
        with working():
            _, data = program_of(self._inputs.model, sampled)
        return {name: np.asarray(value).tolist() for name, value in data.items()}


class Model(_Declared):
    """A spec with its data, checked but not sampled. It takes the spec and its keys as `fit` does."""

    def __init__(
        self,
        spec: File | Keywords | None = None,
        *,
        data: Any = None,
        formula: Names | None = None,
        family: Names | None = None,
        priors: Keywords | None = None,
        for_prior: bool = False,
        **keys: Any,
    ) -> None:
        """With `for_prior` the table needs no response, and the model then has only its prior to give."""
        with working():
            read, frames = read_spec(
                spec, _given(data=data, formula=formula, family=family, priors=priors, **keys)
            )
            read = with_frames(read, *frames) if frames else read
            self._inputs = (prior_inputs if for_prior else load_inputs)(read)
            analyses.check_declared(
                self._inputs.model, "prior" if self._inputs.model.dataset.stand_ins else "posterior"
            )
        self._labels = _labels_of(frames[0]) if frames else None

    def fit(self, *, prior: bool = False, cores: int | None = None) -> "Fit":
        """Draw from the posterior or, with `prior`, from the prior."""
        from bglm_cli.fitting.prior_draws import refuse_flat_priors

        with working(cores) as runner:
            if prior:
                refuse_flat_priors(self._inputs.model)
                analyses.check_declared(self._inputs.model, "prior")
            for message in analyses.forewarnings(self._inputs.model):
                runner.say(message)
            made = Fit(sample(self._inputs, runner, "prior" if prior else "posterior"), cores, self._labels)
        made.summary()  # for its warnings
        return made

    @cached_property
    def _description(self) -> Result[None]:
        from bglm_cli.analysis.summary.description import describe_model
        from bglm_cli.report.findings.summary import model_facts

        model = self._inputs.model
        facts = tuple(model_facts(describe_model(model)))
        return Result(
            Finding("", self.name, {}, facts=facts, notes=model.notes, warnings=model.dataset.notes)
        )

    def __repr__(self) -> str:
        return repr(self._description)

    def _repr_html_(self) -> str:
        return self._description._repr_html_()


class Fit(_Declared):
    """A model with its draws, made by `fit` or `load`. No method changes its draws."""

    _verification: Keywords | None = None  # the JSON of the last one

    def __init__(self, fitted: FittedModel, cores: int | None = None, labels: pd.Index | None = None) -> None:
        self._fitted, self._inputs, self._cores, self._labels = fitted, fitted.inputs, cores, labels

    @property
    def passed(self) -> bool:
        """Whether the chains passed every check of convergence."""
        return not self.failures

    @property
    def approximate(self) -> bool:
        """Whether the draws are from `laplace` or `pathfinder`. The checks are then of their weights."""
        return bool(self._fitted.fit.approximations)

    @property
    def failures(self) -> tuple[str, ...]:
        """The checks of convergence that failed, each with its advice."""
        return tuple(map(in_python, self._fitted.diagnosis.failures))

    @property
    def diagnostics(self) -> pd.DataFrame:
        """Each check of convergence, with its value, limit and status."""
        return convergence_table([self._fitted])

    def summary(
        self, *, group_effects: bool = False, interval: float | None = None, **keys: Any
    ) -> "Result[FitSummary]":
        """Estimates, intervals and diagnostics. `group_effects` adds the `r_` rows.

        `interval` and any other key of the spec's `summary` section, such as `exponentiate`, replace its own.
        """
        from bglm_cli.report.findings.fit_figures import further_figures

        if keys := _given(interval=interval, **keys):
            keys = {"summary": self._inputs.model.spec.summary.model_dump() | keys}
        found = (
            self._analyse("fit", keys, group_effects=group_effects)
            if keys or group_effects
            else self._summary
        )
        return Result(_told(found), [self._fitted], _more_figures(further_figures, found, self._inputs.model))

    def hypothesis(
        self,
        *tests: str | Keywords | Sequence[str | Keywords],
        everything: bool = False,
        against: str | None = None,
        support: float | None = None,
    ) -> "Estimates[Hypotheses]":
        """Test statements such as "x > 0" or "x = 0", or else the spec's hypotheses.

        A test may be a mapping with the keys `test`, `name` and `rope`. `everything` adds a test of each
        coefficient against zero. `against` is the null of each inequality, such as "x = 0", and `support`
        the Bayes factor that bounds each test's support interval.
        """
        listed = [test for each in tests for test in (each if isinstance(each, list | tuple) else [each])]
        keys = _given(against=against, support=support)
        if all(isinstance(test, str) for test in listed) and not (listed and keys):
            found = self._analyse("hypothesis", tests=listed, everything=everything, **keys)
        elif everything:
            raise InputError("everything=True goes only with tests that are text.", remedy="Make two calls.")
        else:
            listed = [keys | (dict(test) if isinstance(test, Mapping) else {"test": test}) for test in listed]
            found = self._analyse("hypothesis", {"hypotheses": listed})
        return Estimates(_told(found), [self._fitted])

    def effects(
        self,
        means: Names | Literal[1] | None = None,
        *,
        slopes: str | None = None,
        by: Names | None = None,
        at: Keywords | None = None,
        contrast: Contrast | Mapping[str, Sequence[float]] | None = None,
        measure: Literal["difference", "ratio", "odds_ratio", "cohens_d"] | None = None,
        average: Literal["grid", "observed"] | None = None,
        where: str | None = None,
        over: Any = None,
        weights: str | None = None,
        quantity: Quantity | None = None,
        groups: Literal["typical", "population", "each"] | None = None,
        scale: Literal["response", "link"] | None = None,
        dpar: str | None = None,
        response: str | None = None,
        name: str = "effect",
        **keys: Any,
    ) -> "Estimates[Effects]":
        """Marginal means, contrasts or slopes. The arguments are the keys of one entry of `effects`.

        With none it gives the spec's effects, or else the conditional effect of each term. `over` is a pandas
        or Polars DataFrame or a file, and `weights` names its column of weights.
        """
        keys = _given(means=means, slopes=slopes, by=by, at=at, contrast=contrast, measure=measure, **keys)
        keys |= _given(average=average, groups=groups, scale=scale, dpar=dpar, response=response)
        if weights and over is None:
            raise InputError("weights names a column of the table in over.", remedy="Give over too.")
        over = dict(over) if isinstance(over, Mapping) else _given(path=over)
        table = None if "path" not in over or _is_file(over["path"]) else frame_to_arrow(over["path"])
        over |= _given(path=FRAME if table is not None else None, weights=weights)
        keys |= _given(where=where, over=over or None, quantity=quantity)
        found = self._analyse("effects", {"effects": {name: keys}} if keys else {}, table)
        return Estimates(_told(found), [self._fitted])

    def residuals(self) -> "ByRow[Residuals]":
        """Each fitted row's residual, randomised quantile residual and leave-one-out prediction."""
        found: ByRow[Residuals] = ByRow(_told(self._analyse("residuals")), [self._fitted])
        found.labels = self._labels
        return found

    def coef(self, group: str | None = None) -> "Result[GroupCoefficients]":
        """Each group's total coefficients, of one grouping factor or of all. It plots their shrinkage."""
        return self._result("coef", group=group)

    def icc(self) -> "Result[VarianceShares]":
        """Intraclass correlations, and each source's share of the variance."""
        return self._result("icc")

    def predict(
        self,
        new_data: Any = None,
        *,
        type: Literal["expected", "linear", "new", "membership"] = "expected",
        groups: Literal["given", "typical", "population", "new"] = "given",
        new_levels: Literal["draw", "typical", "refuse"] = "draw",
        re_formula: str | None = None,
        dpar: str | None = None,
        response: str | None = None,
        ndraws: int | None = None,
    ) -> Predictions:
        """Predict the fitted rows, or those of `new_data`: a pandas or Polars DataFrame, or a file.

        `type` asks for the mean, the linear predictor or new observations. `groups` says which group effects
        to use, and `new_levels` what a group that was not fitted gets. `dpar` names a parameter to predict.
        `re_formula`, such as "(1 | g)", keeps only those group terms.
        """
        from bglm_cli.analysis.predict.request import Request
        from bglm_cli.report.findings.predict import prediction_figures

        asked = {"type": type, "groups": groups, "new_levels": new_levels, "dpar": dpar, "response": response}
        for key, hint in get_type_hints(Request).items():
            if get_origin(hint) is Literal and key in asked:
                _require_choice(key, asked[key], hint)
        require_count("ndraws", ndraws)
        labels = self._labels if new_data is None else _labels_of(new_data)
        if new_data is not None:
            new_data = Path(new_data).expanduser() if _is_file(new_data) else frame_to_arrow(new_data)
        found = self._analyse("predict", {}, new_data=new_data, ndraws=ndraws, re_formula=re_formula, **asked)
        figures = _more_figures(prediction_figures, found, self._inputs.model)
        predictions = Predictions(_told(found), [self._fitted], figures)
        predictions.labels = labels
        return predictions

    def ppcheck(
        self,
        type: str | None = None,
        *,
        stat: Names | None = None,
        group: str | None = None,
        response: str | None = None,
        ndraws: int | None = None,
        **keys: Any,
    ) -> "Result[PredictiveChecks]":
        """One predictive check, with the keys of an entry of `checks.predictive`.

        With no arguments it makes the spec's checks, or else those that suit the family.
        """
        keys = _given(type=type, stat=stat, group=group, response=response, ndraws=ndraws, **keys)
        if not keys:
            return self._result("ppcheck")
        if not (type or stat):
            raise InputError(f"{next(iter(keys))} describes one check, so it needs a type or a stat.")
        spec = with_sections(self._inputs.model.spec, {"checks": {"predictive": [{"type": "stat", **keys}]}})
        return self._result("ppcheck", asked=spec.checks.predictive)

    def smooths(self, *terms: str, resolution: int | None = None, too_far: float = 0.0) -> "Result[Smooths]":
        """What each s(), t2() and gp() term adds to its linear predictor; `terms` choose among them.

        `resolution` is the number of points along each variable. A surface leaves out what is further from
        any data than the share `too_far` of its range.
        """
        require_count("resolution", resolution, 2)
        return self._result("smooths", terms=terms, resolution=resolution, too_far=too_far)

    def select(
        self,
        *,
        keep: str | Sequence[str] = (),
        max_size: int | None = None,
        size: int | None = None,
        folds: int | None = None,
        group: str | None = None,
    ) -> "Result[Selection]":
        """The fewest terms that predict as well as this model, by a cross-validated projection search.

        `keep` names terms that stay in every sub-model, and `max_size` ends the search. `size` picks the
        sub-model whose coefficients are given. `group` names a column whose groups are left out whole.
        """
        require_count("max_size", max_size)
        require_count("size", size, 0)
        require_count("folds", folds, 2)
        terms = [keep] if isinstance(keep, str) else keep
        return self._result("select", keep=terms, max_size=max_size, size=size, folds=folds, group=group)

    def sensitivity(
        self,
        *,
        refit: bool = False,
        scales: float | Sequence[float] | None = None,
        alternatives: Mapping[str, Keywords] | None = None,
        priors: Names | None = None,
    ) -> "Result[Sensitivity]":
        """How much the results owe to the priors, by power-scaling.

        `refit` also fits with the priors half and twice as wide, `scales` with their scales so multiplied,
        and `alternatives` under each named set of priors. `priors` names those to vary.
        """
        keys = _given(scales=scales, alternatives=alternatives, priors=priors)
        section = {"sensitivity": self._inputs.model.spec.sensitivity.model_dump(exclude_none=True) | keys}
        return self._result("sensitivity", section if keys else {}, scales=(0.5, 2.0) * bool(refit))

    def verify(self) -> "Result[Verification]":
        """Sample the readable Stan program independently, and compare. `report` then gives the verdict."""
        found = self._analyse("verify")
        self._verification = found.json
        return Result(_told(found), [self._fitted])

    def report(self, path: File | None = None) -> Report:
        """The report of the fit and all that its spec declares. With a `path`, it is also saved there."""
        from bglm_cli.report.contents import Verified, model_report

        verified = Verified.of(self._verification) if self._verification else None
        with working(self._cores) as runner:
            parts = [ReportPart("fit", self._summary), *analyses.declared_parts(self._fitted, runner)]
            with PAINTING:  # on one core, since more would fork the caller's process
                made = model_report(
                    parts, self._fitted.provenance, self._inputs.subset, verified, ("png",), 1
                )
        report = Report(made)
        if path is not None:
            report.save(path)
        warn(made.failures, made.warnings)
        return report

    def draws(self) -> pd.DataFrame:
        """A row for each draw and a column for each parameter and group effect, as `export` writes them."""
        from bglm_cli.analysis.export import draw_tables

        with working():
            tables = [pd.DataFrame(dict(table), copy=True) for table in draw_tables(self._fitted.fit)]
        return pd.concat(tables, ignore_index=True)

    def to_arviz(self) -> Any:
        """The draws, log-likelihood, replicates and data, for `arviz.summary`, `arviz.loo` and ArviZ's plots.

        It is an `InferenceData` under ArviZ 0.x, and an `xarray.DataTree` under 1.x.
        """
        from bglm_cli.analysis.arviz_adapter import inference_data
        from bglm_cli.analysis.export import netcdf_variables

        with working():
            return inference_data(netcdf_variables(self._fitted.fit, self._fitted.copies))

    def extend(self, draws: int) -> "Fit":
        """A new fit with this many more draws in each chain, made without another warm-up."""
        require_count("draws", draws or 0)
        if self._fitted.fit.stage == "prior":
            raise InputError("Only a posterior can be extended.", remedy="Draw again, with more `draws`.")
        with working(self._cores) as runner:
            longer = Fit(extend(self._fitted, draws, runner), self._cores, self._labels)
        longer.summary()  # for its warnings
        return longer

    def save(self, folder: File) -> Path:
        """Make this the current fit of a folder, which `load` and every command can open.

        A fit that is there already is kept as the one before. Draws from the prior go to its `prior` folder.
        """
        with working():
            return saved_fits.save(self._fitted, Path(folder).expanduser()).path.parent.parent

    @cached_property
    def _summary(self) -> Finding:
        return self._analyse("fit")

    def _analyse(
        self, command: str, sections: Keywords | None = None, over: Any = None, **request: Any
    ) -> Finding:
        """One of the commands' analyses, with these sections in place of the spec's.

        `over` is an Arrow table that stands in for the file that their effects name.
        """
        with working(self._cores) as runner:
            fitted = self._fitted
            if sections:
                fitted = _under(fitted, with_sections(fitted.model.spec, sections))
            for effect in fitted.model.spec.effects.values():
                if effect.over and over is not None:
                    effect.over.hold(over)
            step = analyses.plan_analysis(command, fitted.model, fitted.fit.stage, **request)
            return analyses.with_convergence(step(fitted, runner), [self._fitted])

    def _result(self, command: str, sections: Keywords | None = None, **request: Any) -> Result[Any]:
        return Result(_told(self._analyse(command, sections, **request)), [self._fitted])

    def __repr__(self) -> str:
        return repr(Result(self._summary))

    def _repr_html_(self) -> str:
        return Result(self._summary)._repr_html_()


def fit(
    spec: File | Keywords | None = None,
    *,
    data: Any = None,
    formula: Names | None = None,
    family: Names | None = None,
    priors: Keywords | None = None,
    name: str | None = None,
    sampler: Keywords | None = None,
    algorithm: Algorithm | None = None,
    draws: int | None = None,
    chains: int | None = None,
    seed: int | None = None,
    prior: bool = False,
    cores: int | None = None,
    **keys: Any,
) -> Fit:
    """Fit a model. Nothing is written but the cache of compiled programs.

    `spec` is a YAML file or a dict. Every key of a spec is also a keyword, which is laid over `spec`.
    `data` is a pandas or Polars DataFrame or a file; a list of them for imputed copies; or the spec's `data`
    section, whose `path` may be any of those. `algorithm`, `draws`, `chains` and `seed` set those keys of
    `sampler`. `prior` draws from the prior instead. `cores` limits this fit and its analyses, and changes no
    number.

    A wrong spec or table raises `InputError`. A failed check gives a `CheckFailedWarning`.
    """
    keys |= {"sampler.draws": draws, "sampler.chains": chains, "sampler.seed": seed}
    keys |= _given(**{"sampler.algorithm": algorithm})
    model = Model(
        spec,
        data=data,
        formula=formula,
        family=family,
        priors=priors,
        name=name,
        sampler=sampler,
        for_prior=prior,
        **keys,
    )
    return model.fit(prior=prior, cores=cores)


def load(folder: File, *, cores: int | None = None) -> Fit:
    """Open the fit that `Fit.save` or a command left in a folder, such as results/NAME. It writes nothing."""
    folder = Path(folder).expanduser()
    with working(cores):
        is_prior = not fits_in(folder) and fits_in(folder / "prior")
        loaded = Fit(saved_fits.load(folder / "prior" if is_prior else folder), cores)
        loaded._verification = json.loads(read_result(folder, "verify.json") or "{}")
        failures = dict.fromkeys((*loaded.failures, *(loaded._verification or {}).get("failures", ())))
    warn(failures)
    return loaded


def compare(
    *fits: Fit | Model,
    method: Method | Sequence[Method] = (),
    names: Sequence[str] | None = None,
    moment_match: bool = True,
    reloo: bool = False,
    folds: int | None = None,
    group: str | None = None,
    common_rows: bool = False,
    history: int | None = None,
    terms: bool = False,
    keep: Names = (),
    model_prior: Literal["uniform", "beta-binomial"] | None = None,
    average: Literal["stacking", "probability"] | None = None,
    new_data: Any = None,
    type: Literal["expected", "linear", "new"] | None = None,
    groups: Literal["given", "typical", "population", "new"] | None = None,
    cores: int | None = None,
) -> "Result[Comparison | Inclusion]":
    """Compare fits of the same rows by cross-validation or, against the first, by Bayes factors.

    `method` is "loo" by default, or "kfold" with `folds` or a `group` to leave out whole. `moment_match`
    mends rows whose Pareto k is too high, and `reloo` refits without each that remains. `common_rows` refits
    on the rows that all share. `names` label the fits. By default they have their own names or, if those
    repeat, their formulas. "lfo" predicts each time from the earlier ones, after the first `history` times.

    `terms` gives inclusion Bayes factors over the sub-models of one fit or `Model`, which all have the terms
    in `keep`. `average` adds predictions and effects that are averaged over the models, to `.tables`.
    `new_data`, `type` and `groups` choose those predictions, as in `Fit.predict`.
    """
    from bglm_cli.report.findings.comparison import comparison_finding
    from bglm_cli.workflow.compare import CompareRequest, plan_comparison

    fitted = [each for each in fits if isinstance(each, Fit)]
    if terms and not (len(fits) == 1 and isinstance(fits[0], Fit | Model)):
        raise InputError("terms=True takes one fit or Model.", remedy="Give the one that has all the terms.")
    if not terms and not 0 < len(fitted) == len(fits):
        raise InputError(
            "compare takes fits.", remedy="Write bglm.compare(fit, other), or bglm.compare(*fits)."
        )
    methods = (method,) if isinstance(method, str) else tuple(method)
    for each in methods:
        _require_choice("method", each, Method)
    require_count("folds", folds, 2)
    require_count("history", history, 1)
    choices = _given(model_prior=model_prior, average=average, type=type, groups=groups)
    for key, value in choices.items():
        _require_choice(key, value, get_args(compare.__annotations__[key])[0])
    if new_data is not None:
        new_data = Path(new_data).expanduser() if _is_file(new_data) else frame_to_arrow(new_data)
    request = CompareRequest(methods, folds, group, moment_match, reloo, common_rows, history, bool(terms))
    request = replace(request, keep=(keep,) if isinstance(keep, str) else tuple(keep), new_data=new_data)
    request = replace(request, **choices)
    with working(cores or next((each._cores for each in fitted), None)) as runner:
        if terms:
            from bglm_cli.report.findings.inclusion import inclusion_finding
            from bglm_cli.workflow.inclusion import plan_inclusion

            inputs = fits[0]._inputs
            found = inclusion_finding(plan_inclusion(inputs, request).result(runner))
            return Result(_told(presented(found, inputs.model)))
        named = _named([each._fitted for each in fitted], names)
        plan = plan_comparison([each.inputs for each in named], request, [each.fit.stage for each in named])
        finding = presented(comparison_finding(plan.result(named, runner)), *(each.model for each in named))
    return Result(_told(analyses.with_convergence(finding, named)), named)


def side_by_side(*fits: Fit, names: Sequence[str] | None = None, digits: int | None = None) -> Result[None]:
    """The estimates of several fits in one table, a column for each: coefficients, ratios and effects.

    `names` label the fits, as in `compare`. `digits` sets the decimals.
    """
    from bglm_cli.report import index

    if not fits or not all(isinstance(each, Fit) for each in fits):
        raise InputError("side_by_side takes fits.", remedy="Write bglm.side_by_side(fit, other).")
    require_count("digits", digits, 0)
    named, documents = _named([each._fitted for each in fits], names), {}
    for own, fitted in zip(fits, named, strict=True):
        effects = {"effects": own._analyse("effects").json} if fitted.model.spec.effects else {}
        documents[fitted.inputs.label] = {"fit": own._summary.json, **effects}
    digits = named[0].model.spec.tables.digits if digits is None else digits
    finding = index.side_by_side(documents, Labels.of(*(each.model for each in named)), digits)
    return Result(_told(analyses.with_convergence(finding, named)), named)


def _more_figures(
    figures: Callable[[Any], Iterable[Figure]], found: Finding, model: "BuiltModel"
) -> Callable[[], Iterable[Figure]]:
    return figures_like(found, partial(styled, partial(figures, found.result), model))


def _named(fits: list[FittedModel], names: Sequence[str] | None) -> list[FittedModel]:
    if names is None and len({each.inputs.label for each in fits}) == len(fits):
        return fits
    specs = [each.model.spec for each in fits]
    if names is None:
        names = ["; ".join(spec.formula) for spec in specs]
        if len(set(names)) < len(fits):
            names = [f"{spec.name} {number}" for number, spec in enumerate(specs, 1)]
    if isinstance(names, str) or not len(names) == len(set(names)) == len(fits):
        raise InputError(f"There must be {len(fits)} different names, one for each fit.", Where(key="names"))
    renamed = (spec.model_copy(update={"name": str(name)}) for spec, name in zip(specs, names, strict=True))
    return list(map(_under, fits, renamed))


def _under(fitted: FittedModel, spec: Spec) -> FittedModel:
    """The same draws under a spec that differs only in its name or its analyses."""
    model = replace(fitted.model, spec=spec)
    return replace(fitted, inputs=replace(fitted.inputs, model=model), fit=replace(fitted.fit, model=model))


def _told(finding: Finding) -> Finding:
    warn(finding.failures, finding.warnings)
    return finding


def _given(**keys: Any) -> dict[str, Any]:
    return {key: value for key, value in keys.items() if value is not None}


def _require_choice(name: str, value: object, choices: Any) -> None:
    if value not in get_args(choices):
        raise InputError(
            f"There is no choice {value!r}.", Where(key=name), suggest(str(value), get_args(choices))
        )


def _is_file(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def _labels_of(frame: object) -> pd.Index | None:
    return frame.index.copy(deep=True) if isinstance(frame, pd.DataFrame) else None


def read_spec(spec: File | Keywords | None, keys: Keywords) -> tuple[Spec, list[Any]]:
    """The spec with the keywords laid over it, and the frames that stand in for its files."""
    keys, frames = _without_frames(keys)
    if isinstance(spec, str | os.PathLike):
        if "~" in os.fspath(spec)[1:] and not os.path.exists(spec):  # noqa: PTH110 (Path's raises on a long name)
            raise InputError(f"There is no spec '{spec}'.", remedy="To give a formula, write formula=... .")
        return load_spec(Path(spec), changes=keys), frames
    if spec is None:
        return spec_from_mapping(keys), frames
    if not isinstance(spec, Mapping):
        remedy = "Give a spec's path, a dict, or keywords such as data=frame, formula='y ~ x'."
        raise InputError(f"A {type(spec).__name__} is not a spec.", remedy=remedy)
    spec, own = _without_frames(spec)
    read = spec_from_mapping(spec, changes=keys)
    return read, frames or (own if read.data.paths[0].name == FRAME else [])


def _without_frames(keys: Keywords) -> tuple[Keywords, list[Any]]:
    """A spec is plain values, so a placeholder takes the place of its frames while it is checked."""
    data = keys.get("data")
    # A mapping is the `data` section, unless it is a table of columns.
    is_section = isinstance(data, Mapping) and (
        data.keys() <= DataSpec.model_fields.keys()
        or _is_file(data.get("path"))
        or hasattr(data.get("path"), "columns")
    )
    section: Any = data if is_section else {"path": data}
    tables = section.get("path")
    tables = list(tables) if isinstance(tables, list | tuple) else [] if tables is None else [tables]
    if all(map(_is_file, tables)):
        return keys, []
    return {**keys, "data": {**section, "path": FRAME}}, tables
