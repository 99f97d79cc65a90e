"""Testing statements on a fit."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from bglm_cli.analysis.hypotheses.against import weigh_against
from bglm_cli.analysis.hypotheses.equality import weigh_equality
from bglm_cli.analysis.hypotheses.expression import Operand, parameters_in
from bglm_cli.analysis.hypotheses.factors import SCALES, BayesFactor, Odds
from bglm_cli.analysis.hypotheses.inequality import posterior_odds, prior_log_odds
from bglm_cli.analysis.hypotheses.null import NoBayesFactor
from bglm_cli.analysis.hypotheses.point import Baseline
from bglm_cli.analysis.hypotheses.quantities import Quantities
from bglm_cli.analysis.hypotheses.statement import Statement
from bglm_cli.analysis.hypotheses.support import SupportInterval, support_interval
from bglm_cli.analysis.result import Result, Summary, record, summaries
from bglm_cli.analysis.summarise import SUMMARY_FIELDS, rope_share
from bglm_cli.analysis.summary.coefficients import Rope, ropes
from bglm_cli.arrays import Array
from bglm_cli.errors import InputError, setting
from bglm_cli.formula.deparse import label
from bglm_cli.model.model import Model
from bglm_cli.posterior.estimate import Unreliable

FIELDS = (
    *("hypothesis", "name", "kind", "h1", "h0", "estimand", *SUMMARY_FIELDS),
    *("probability", "probability_error", "posterior_odds", "posterior_odds_above", "posterior_odds_below"),
    *("prior_probability", "prior_odds", "bf10", "bf01", "log_bf10", "log_bf10_error"),
    *("log_bf10_above", "log_bf10_below"),
    *(f"log_bf10_{name}{suffix}" for name in SCALES for suffix in ("", "_error")),
    *("evidence", "method", "prior", "rope_low", "rope_high", "rope_share", "rope_decision"),
    *("support_level", "support_low", "support_high", "note", "reliable"),
)


@dataclass(frozen=True)
class Equivalence:
    """A region of practical equivalence, the posterior's share in it, and Kruschke's (2018) decision."""

    low: float
    high: float
    share: float
    decision: str


@dataclass(frozen=True)
class Tested:
    """One statement with what the fit says of it. `note` says why a Bayes factor is missing or a bound."""

    statement: Statement
    estimates: tuple[Summary, ...]  # of the statement's estimands
    rope: Equivalence | None = None
    prior: str | None = None
    odds: Odds | None = None
    factor: BayesFactor | None = None
    note: str | None = None
    reliable: bool = True
    support: SupportInterval | None = None

    def parts(self) -> list[dict[str, Any]]:
        """A row for each estimand."""
        pairs = zip(self.statement.estimands, self.estimates, strict=True)
        return [{"estimand": estimand.text, **record(estimate)} for estimand, estimate in pairs]

    def record(self) -> dict[str, Any]:
        """A flat row with all FIELDS, of which those that do not apply are None."""
        text, kind, odds = self.statement.text, self.statement.kind, self.odds
        row: dict[str, Any] = dict.fromkeys(FIELDS)
        row |= {"hypothesis": text, "name": self.statement.name, "kind": kind}
        row |= {"prior": self.prior, "note": self.note, "reliable": self.reliable}
        row |= self.parts()[0] if len(self.estimates) == 1 else {}
        row |= {f"rope_{key}": cell for key, cell in vars(self.rope).items()} if self.rope else {}
        row |= {f"support_{key}": cell for key, cell in vars(self.support).items()} if self.support else {}
        if kind == "point":
            row |= {"h1": "the fitted model", "h0": text}
        if odds:
            null = self.statement.against.text if self.statement.against else f"not ({text})"
            row |= {"h1": text, "h0": null, "probability": odds.probability}
            row |= {
                "probability_error": odds.error,
                f"posterior_odds{odds.bound}": math.exp(odds.log_odds.value),
            }
        return row | (_factor_fields(self.factor) if self.factor else {})

    def document(self) -> dict[str, Any]:
        """The row with its parts, for JSON."""
        return self.record() | {"parts": self.parts()}


def _factor_fields(factor: BayesFactor) -> dict[str, Any]:
    log = factor.log.value + 0.0
    row: dict[str, Any] = {
        f"log_bf10{factor.bound}": log,
        "evidence": factor.evidence,
        "method": factor.method,
    }
    if odds := factor.prior_odds:
        row |= {"prior_odds": odds, "prior_probability": odds / (1 + odds)}
    if not factor.bound:
        with np.errstate(over="ignore"):
            row["bf10"], row["bf01"] = np.exp([log, -log]).tolist()
        row["log_bf10_error"] = factor.log.error
    for name, other in factor.rescaled.items():
        row |= {f"log_bf10_{name}": other.value + 0.0, f"log_bf10_{name}_error": other.error}
    return row


@dataclass(frozen=True, eq=False)
class Hypotheses(Result):
    """Statements tested on one fit, whose `quantities` give the draws behind them."""

    quantities: Quantities
    tests: tuple[Tested, ...]

    def records(self) -> list[dict[str, Any]]:
        """A row for each statement."""
        return [test.record() for test in self.tests]

    def named_draws(self) -> Iterator[tuple[dict[str, Any], Array]]:
        """The (S,) draws of what each statement summarises, with its labels."""
        for statement in (test.statement for test in self.tests):
            for estimand in statement.estimands:
                labels = {"hypothesis": statement.label, "estimand": estimand.text}
                yield labels, self.quantities.draws(estimand)


@dataclass(frozen=True, eq=False)
class Tester:
    """Tests statements on a fit, and shares between them what is costly to work out."""

    quantities: Quantities
    baselines: Sequence[Baseline]  # one for each imputed copy; none for draws from the prior
    with_scales: bool = True

    def test_all(self, statements: Sequence[Statement]) -> Hypotheses:
        """Every statement, with a failure for each whose Bayes factor could not be trusted."""
        tests = tuple(map(self.test, statements))
        failures = (f"{t.statement.label}: {t.note} More draws may mend it." for t in tests if not t.reliable)
        return Hypotheses(
            self.quantities, tests, warnings=tuple(self._coding_warnings(tests)), failures=tuple(failures)
        )

    def test(self, statement: Statement) -> Tested:
        """A statement's estimates and ROPE, with its odds, Bayes factor and support where it has them."""
        found = self._test(statement)
        if not statement.support:
            return found
        try:
            support = support_interval(
                statement.estimands[0], statement.support, self.quantities, self.baselines
            )
        except (NoBayesFactor, Unreliable) as why:
            note = " ".join(filter(None, (found.note, f"No support interval: {why}.")))
            return replace(found, note=note, reliable=found.reliable and isinstance(why, NoBayesFactor))
        return replace(found, support=support)

    def _test(self, statement: Statement) -> Tested:
        estimates = tuple(self._summary(each, statement) for each in statement.estimands)
        rope = self._equivalence(statement, estimates[0]) if len(estimates) == 1 else None
        if not statement.logic:
            return Tested(statement, estimates, rope)
        odds = None if statement.kind == "point" else posterior_odds(statement, self.quantities)
        found = Tested(statement, estimates, rope, self._priors(statement), odds)
        try:
            factor, note = self._weigh(statement, odds)
        except (NoBayesFactor, Unreliable) as why:
            return replace(found, note=f"No Bayes factor: {why}.", reliable=isinstance(why, NoBayesFactor))
        return replace(found, factor=factor, note=note)

    def _weigh(self, statement: Statement, odds: Odds | None) -> tuple[BayesFactor, str | None]:
        if self.quantities.fit.approximations and (statement.against or not odds):
            raise NoBayesFactor("against a null it needs exact draws, and the fit is approximate")
        if not odds:
            return weigh_equality(
                statement, self.quantities, self.baselines, SCALES if self.with_scales else {}
            )
        if statement.against:
            return weigh_against(statement, statement.against, self.quantities, self.baselines)
        prior = prior_log_odds(statement, self.quantities)
        factor = BayesFactor(odds.log_odds - prior, "ratio of odds", odds.bound, math.exp(prior.value))
        count = len(self.quantities.fit.state)
        note = f"All {count:,} draws agree, so the odds and the Bayes factor are bounds."
        return factor, note if odds.bound else None

    def _coding_warnings(self, tests: Sequence[Tested]) -> Iterator[str]:
        tested = {index for test in tests if test.factor for index in self.parameters(test.statement)}
        for factor in unevenly_coded(self.quantities.fit.model, tested):
            yield (
                f"{factor} is treatment-coded, so its pairs of levels have unequal priors, and Bayes factors "
                f"depend on which level is the reference. To avoid that, set "
                f"{setting('data.factors', {factor: {'contrasts': 'equal-prior'}})}."
            )

    def parameters(self, statement: Statement) -> list[int]:
        """Those that the statement reads, as far as its names are linear in them."""
        return parameters_in(map(self.quantities.form, statement.names))

    def _summary(self, estimand: Operand, statement: Statement) -> Summary:
        draws, spec = self.quantities.draws(estimand), self.quantities.fit.model.spec
        if undefined := int(np.isnan(draws).sum()):
            problem = (
                f"'{estimand.text}' in '{statement.text}' is undefined in {undefined:,} of {len(draws):,} "
                "draws."
            )
            raise InputError(problem, remedy="Take logs and roots only of what is always positive.")
        return summaries(draws, spec.summary)[0]

    @cached_property
    def _ropes(self) -> dict[str, Rope]:
        return ropes(self.quantities.fit.model)

    def _equivalence(self, statement: Statement, summary: Summary) -> Equivalence | None:
        """Kruschke's rule: the reported interval against the region."""
        estimand, settings = statement.estimands[0], self.quantities.fit.model.spec.summary
        if not (rope := statement.rope or self._ropes.get(estimand.name or "")):
            return None
        low, high = rope
        share = rope_share(self.quantities.draws(estimand)[None], low, high, settings)
        is_inside = low <= summary.ci_low and summary.ci_high <= high
        is_outside = summary.ci_high < low or summary.ci_low > high
        decision = "equivalent" if is_inside else "not equivalent" if is_outside else "undecided"
        return Equivalence(low, high, float(share[0]), decision)

    def _priors(self, statement: Statement) -> str | None:
        texts = []
        for parameter in (self.quantities.fit.model.parameters[i] for i in self.parameters(statement)):
            prior = parameter.prior
            ratio = f" / {prior.scale_by}" if prior.scale_by else ""
            is_cut = prior.kernel and prior.mass < 1 - 1e-12
            bounds = f" on ({prior.lower:g}, {prior.upper:g})" if is_cut else ""
            texts.append(f"{parameter.name}{ratio} ~ {prior.text}{bounds}")
        return "; ".join(texts) or None


def unevenly_coded(model: Model, parameters: Collection[int]) -> list[str]:
    """The treatment-coded factors of three or more levels that lie behind these parameters."""
    found = set()
    for population in filter(None, (predictor.population for predictor in model.predictors.values())):
        design = population.design
        terms = {term for term, i in zip(design.terms, population.slopes, strict=False) if i in parameters}
        for parts in (parts for parts in design.parts if tuple(part.node for part in parts) in terms):
            found |= {label(part.node) for part in parts if part.contrast == "treatment" and part.width > 1}
    return sorted(found)
