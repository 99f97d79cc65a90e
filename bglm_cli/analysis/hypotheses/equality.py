"""The fields of a row for a point hypothesis: its Bayes factor, also under other scales of the prior."""

from collections.abc import Sequence

from bglm_cli.analysis.finding import Row
from bglm_cli.analysis.hypotheses.null import NoBayesFactor, Null, read_null
from bglm_cli.analysis.hypotheses.point import (
    CONDITIONAL,
    Baseline,
    PointTest,
    correlation_log_bf10,
    rescaled,
)
from bglm_cli.analysis.hypotheses.quantities import Quantities
from bglm_cli.analysis.hypotheses.statement import Statement
from bglm_cli.analysis.monte_carlo.estimate import Estimate, Unreliable, mean_of
from bglm_cli.terms.parameters import Quantity
from bglm_cli.terms.variables import Correlation

SCALES = {"half": 0.5, "double": 2.0, "tenfold": 10.0}


def weigh_equality(
    statement: Statement, quantities: Quantities, baselines: Sequence[Baseline], scales: dict[str, float]
) -> Row:
    """`baselines` has the fit to each imputed copy. Raises NoBayesFactor or Unreliable."""
    model = quantities.fit.model
    forms = [form for estimand in statement.estimands if (form := quantities.linear(estimand))]
    null = read_null(model, forms) if len(forms) == len(statement.estimands) else None
    correlation = None if null else _lone_correlation(statement, quantities)
    if quantities.fit.prior_only:
        return _fields(Estimate(0.0)) | {"method": "no data"}
    if correlation:
        each = [correlation_log_bf10(baseline.fit, *correlation) for baseline in baselines]
        return _fields(_pooled(each)) | {"method": CONDITIONAL}
    assert null
    tests = [PointTest(baseline, null) for baseline in baselines]
    row = _fields(_pooled([test.log_bf10() for test in tests]))
    row["method"] = " and ".join(sorted({test.method for test in tests}))
    for name, factor in scales.items():
        try:
            row |= _at_scale(tests, null, factor, f"_{name}")
        except (Unreliable, NoBayesFactor) as reason:
            row["note"] = f"No Bayes factor at {factor:g} times the prior's scale: {reason}."
    return row


def _at_scale(tests: Sequence[PointTest], null: Null, factor: float, suffix: str) -> Row:
    models = [rescaled(test.baseline.fit.model, null.tested, factor) for test in tests]
    if not all(models):
        return {}
    return _fields(_pooled([test.log_bf10(model) for test, model in zip(tests, models, strict=True)]), suffix)


def _pooled(log_bf10: Sequence[Estimate]) -> Estimate:
    """The pooled posterior's density at the null is the mean of the copies' densities."""
    return -mean_of([-each for each in log_bf10])


def _fields(log_bf10: Estimate, suffix: str = "") -> Row:
    return {f"log_bf10{suffix}": log_bf10.value + 0.0, f"log_bf10{suffix}_error": log_bf10.error}


def _lone_correlation(statement: Statement, quantities: Quantities) -> tuple[Quantity, float]:
    """Raises NoBayesFactor for any other equality that is not linear in the parameters."""
    (first, *others), known = statement.comparisons, quantities.fit.quantities
    quantity, value = known.get(first.left.name or ""), first.right.number
    is_correlation = quantity and isinstance(quantities.fit.model.variable_of(quantity.name), Correlation)
    if quantity and is_correlation and value is not None and not others:
        return quantity, value
    if any(name in quantities.group_effects for name in statement.names):
        raise NoBayesFactor(
            "a group's effect has no prior of its own, only one given the group SD. Test an interval instead"
        )
    raise NoBayesFactor(
        "the null is not linear in the parameters, so its Bayes factor would depend on how it is written. "
        "Write it as a linear one (x = 0, not exp(x) = 1; an effect on the link scale), or test an interval"
    )
