"""Testing statements on a fit: one row each."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bglm_cli.analysis.finding import Row, rows_of
from bglm_cli.analysis.hypotheses.equality import SCALES, weigh_equality
from bglm_cli.analysis.hypotheses.expression import Operand
from bglm_cli.analysis.hypotheses.factors import evidence_in_words
from bglm_cli.analysis.hypotheses.inequality import weigh_inequality
from bglm_cli.analysis.hypotheses.null import NoBayesFactor
from bglm_cli.analysis.hypotheses.point import Baseline
from bglm_cli.analysis.hypotheses.quantities import Quantities
from bglm_cli.analysis.hypotheses.statement import Statement
from bglm_cli.analysis.monte_carlo.estimate import Unreliable
from bglm_cli.analysis.summarise import SUMMARY_FIELDS, rope_share, summarise
from bglm_cli.analysis.summary.coefficients import Rope, ropes
from bglm_cli.arrays import Array
from bglm_cli.errors import InputError

FIELDS = (
    *("hypothesis", "name", "kind", "h1", "h0", "estimand", *SUMMARY_FIELDS),
    *("probability", "probability_error", "posterior_odds", "posterior_odds_above", "posterior_odds_below"),
    *("prior_probability", "prior_odds", "bf10", "bf01", "log_bf10", "log_bf10_error"),
    *("log_bf10_above", "log_bf10_below"),
    *(f"log_bf10_{name}{suffix}" for name in SCALES for suffix in ("", "_error")),
    *(
        "evidence",
        "method",
        "prior",
        "rope_low",
        "rope_high",
        "rope_share",
        "rope_decision",
        "note",
        "reliable",
    ),
)


@dataclass(frozen=True, eq=False)
class Tester:
    quantities: Quantities
    baselines: Sequence[Baseline]  # one for each imputed copy; none for draws from the prior
    with_scales: bool = True

    def row(self, statement: Statement) -> Row:
        row = dict.fromkeys(FIELDS) | _wording(statement) | {"reliable": True}
        parts = [{"estimand": each.text, **self._summary(each, statement)} for each in statement.estimands]
        if len(parts) == 1:
            row |= parts[0] | self._equivalence(statement, parts[0])
        try:
            if statement.kind == "point":
                row |= weigh_equality(
                    statement, self.quantities, self.baselines, SCALES if self.with_scales else {}
                )
            elif statement.logic:
                row |= weigh_inequality(statement, self.quantities)
        except (NoBayesFactor, Unreliable) as reason:
            row |= {"note": f"No Bayes factor: {reason}.", "reliable": isinstance(reason, NoBayesFactor)}
        if statement.logic:
            row["prior"] = self._priors(statement)
        return row | _factors(row) | {"parts": parts}

    def draws(self, estimand: Operand) -> Array:
        return estimand.evaluate(self.quantities.posterior(estimand.names))

    def parameters(self, statement: Statement) -> list[int]:
        """Those that the statement reads, as far as its names are linear in them."""
        forms = [self.quantities.form(name) for name in statement.names]
        return sorted({int(index) for form in forms if form for index in np.flatnonzero(form.weights)})

    def _summary(self, estimand: Operand, statement: Statement) -> Row:
        draws, spec = self.draws(estimand), self.quantities.fit.model.spec
        if undefined := int(np.isnan(draws).sum()):
            problem = (
                f"'{estimand.text}' in '{statement.text}' is undefined in {undefined:,} of {len(draws):,} "
                "draws."
            )
            raise InputError(problem, remedy="Take logs and roots only of what is always positive.")
        return rows_of(summarise(draws, spec.summary.interval))[0]

    @cached_property
    def _ropes(self) -> dict[str, Rope]:
        return ropes(self.quantities.fit.model)

    def _equivalence(self, statement: Statement, summary: Row) -> Row:
        """Kruschke's rule: the highest-density interval against the region."""
        estimand, settings = statement.estimands[0], self.quantities.fit.model.spec.summary
        if not (rope := statement.rope or self._ropes.get(estimand.name or "")):
            return {}
        low, high = rope
        share = rope_share(self.draws(estimand)[None], low, high, settings.rope_of, settings.interval)
        is_inside = low <= summary["hdi_low"] and summary["hdi_high"] <= high
        is_outside = summary["hdi_high"] < low or summary["hdi_low"] > high
        decision = "equivalent" if is_inside else "not equivalent" if is_outside else "undecided"
        return {"rope_low": low, "rope_high": high, "rope_share": float(share[0]), "rope_decision": decision}

    def _priors(self, statement: Statement) -> str | None:
        texts = []
        for parameter in (self.quantities.fit.model.parameters[i] for i in self.parameters(statement)):
            prior = parameter.prior
            ratio = f" / {prior.scale_by}" if prior.scale_by else ""
            is_cut = prior.kernel and prior.mass < 1 - 1e-12
            bounds = f" on ({prior.lower:g}, {prior.upper:g})" if is_cut else ""
            texts.append(f"{parameter.name}{ratio} ~ {prior.text}{bounds}")
        return "; ".join(texts) or None


def _wording(statement: Statement) -> Row:
    row = {"hypothesis": statement.text, "name": statement.name, "kind": statement.kind}
    if statement.kind == "point":
        return row | {"h1": "the fitted model", "h0": statement.text}
    return row | ({"h1": statement.text, "h0": f"not ({statement.text})"} if statement.logic else {})


def _factors(row: Row) -> Row:
    if (log_bf10 := row["log_bf10"]) is not None:
        with np.errstate(over="ignore"):
            bf10, bf01 = np.exp([log_bf10, -log_bf10]).tolist()
        return {"bf10": bf10, "bf01": bf01, "evidence": evidence_in_words(log_bf10, row["log_bf10_error"])}
    above, below = row["log_bf10_above"] or 0.0, row["log_bf10_below"] or 0.0
    bound = max(above, 0.0) + min(below, 0.0)  # a bound on the wrong side of 1 says nothing
    return (
        {"evidence": f"at least {evidence_in_words(bound, 0.0)}".replace("at least extreme", "extreme")}
        if bound
        else {}
    )
