"""From the rows of a table to an Outcome, refusing whatever the family cannot have produced."""

from dataclasses import replace

import numpy as np
import pandas as pd

from bglm_cli.arrays import Array
from bglm_cli.data.expressions import constant
from bglm_cli.errors import InputError, listing
from bglm_cli.families.additions import Additions
from bglm_cli.families.base import Family
from bglm_cli.families.categories import LABELLED_KINDS, category_codes, count_columns
from bglm_cli.families.outcome import INTERVAL, LEFT, OBSERVED, RIGHT, Outcome
from bglm_cli.families.registry import all_families
from bglm_cli.families.row_checks import Rows
from bglm_cli.families.support import COUNTS, NOT_NEGATIVE, POSITIVE, Support
from bglm_cli.families.windows import censoring_window
from bglm_cli.formula.deparse import deparse
from bglm_cli.formula.syntax import Call, Node
from bglm_cli.formula.walk import variables

CENSORING_WORDS = {"left": LEFT, "none": OBSERVED, "right": RIGHT, "interval": INTERVAL}
LARGEST_COUNT = 2**31 - 1  # Stan's integers have 32 bits


def read_outcome(family: Family, node: Node, additions: Additions, rows: Rows, with_y: bool) -> Outcome:
    def column(addition: str, support: Support, what: str) -> Array | None:
        argument = additions.argument(addition)
        return None if argument is None else _within(support, argument, rows, what)

    outcome = Outcome(
        trials=column("trials", COUNTS, "trials"),
        se=column("se", NOT_NEGATIVE if additions.flag("se", "sigma") else POSITIVE, "standard errors"),
        rows=len(rows.frame),
    )
    outcome = _with_truncation(outcome, family, additions, rows)
    if not with_y:
        return outcome
    weights = column("weights", NOT_NEGATIVE, "weights")
    if weights is not None and len(weights) > 1 and not weights.any():
        raise InputError("Every weight is 0.", node.where, "To sample from the prior alone, use --prior.")
    if weights is not None and additions.flag("weights", "scale"):
        average = float(np.mean(weights)) or 1.0
        weights = weights / rows.learned.mean_weights.recall(deparse(node), lambda: average)
    outcome = replace(outcome, y=_response(family, node, additions, rows), weights=weights)
    _check_limits(outcome, node, rows)
    return _with_censoring(outcome, family, node, additions, rows)


def _within(support: Support, node: Node, rows: Rows, what: str) -> Array:
    values = rows.numbers(node)
    rows.require(support.contains(values), node, values, f"{what} must be {support.description}")
    if support.whole:
        rows.require(values <= LARGEST_COUNT, node, values, f"Stan can count only to {LARGEST_COUNT}")
    return values


def _bound(node: Node, rows: Rows) -> Array:
    """A column, or a constant that may be infinite."""
    if not variables(node) and isinstance(value := constant(node), float):
        return np.full(len(rows.frame), value)
    return rows.numbers(node)


def _response(family: Family, node: Node, additions: Additions, rows: Rows) -> Array:
    if family.kind == "multinomial":
        columns = count_columns(node).values()
        return np.column_stack([_within(COUNTS, each, rows, "counts") for each in columns])
    if isinstance(node, Call) and node.function == "cbind":
        remedy = "Write `successes | trials(n)` for a binomial response, or mvbind(a, b) for two responses."
        raise InputError(f"The {family.name} family does not take '{deparse(node)}'.", node.where, remedy)
    if family.kind in LABELLED_KINDS:
        return category_codes(family, node, rows)
    series = rows.series(node)
    if isinstance(series.dtype, pd.CategoricalDtype):
        problem = f"The {family.name} family needs numbers, but {deparse(node)} is a factor: "
        remedy = "For categories use the bernoulli (two), cumulative (ordered) or categorical family."
        raise InputError(f"{problem}{listing(series.cat.categories, 5)}.", node.where, remedy)
    y = rows.numbers(node, allow_missing="mi" in additions)
    known = ~np.isnan(y)
    if "mi" in additions and not known.any():
        raise InputError(f"Every value of {deparse(node)} is missing.", node.where, "Check data.filter.")
    rule = f"the {family.name} family takes only {family.support.description}"
    rows.require(
        family.support.contains(y) | ~known, node, y, rule, lambda: _other_families(y[known], family)
    )
    if family.discrete:
        rows.require(y <= LARGEST_COUNT, node, y, f"Stan can count only to {LARGEST_COUNT}")
    return y


def _other_families(y: Array, family: Family) -> str:
    """Suggests the families that hold all of y, relatives of the present one and narrow supports first."""
    able = [
        other
        for other in all_families().values()
        if other.kind in ("continuous", "count")
        and "trials" not in other.additions
        and other.support.contains(y).all()
    ]
    able.sort(
        key=lambda other: (
            not other.name.endswith(family.name),
            not other.support.whole,
            other.support.upper,
            -other.support.lower,
            len(other.parameters),
            len(other.name),
        )
    )
    choices = f", or use a family that allows it, such as {' or '.join(each.name for each in able[:2])}"
    return f"Correct it or drop it with data.filter{choices if able else ''}."


def _check_limits(outcome: Outcome, node: Node, rows: Rows) -> None:
    y = outcome.y
    if outcome.trials is not None and y.ndim == 2:
        totals = y.sum(axis=1)
        rows.require(totals == outcome.trials, node, totals, "the counts must add up to the trials")
    elif outcome.trials is not None:
        rows.require(y <= outcome.trials, node, y, "that is more than the row's trials")
    remedy = "Widen trunc(), or drop the row with data.filter. For values recorded at a limit, use cens()."
    if outcome.lower is not None:
        rows.require(y >= outcome.lower, node, y, "that is below the lower bound of trunc()", remedy)
    if outcome.upper is not None:
        rows.require(y <= outcome.upper, node, y, "that is above the upper bound of trunc()", remedy)


def _with_truncation(outcome: Outcome, family: Family, additions: Additions, rows: Rows) -> Outcome:
    nodes = additions.given.get("trunc", {})
    bounds = {name: _bound(node, rows) for name, node in nodes.items()}
    least = np.maximum(bounds.get("lb", -np.inf), family.support.lower)
    most = family.support.upper if outcome.trials is None else outcome.trials
    most = np.minimum(bounds.get("ub", np.inf), most)
    roomy = np.ceil(least) <= np.floor(most) if family.discrete else least < most
    for name, node in nodes.items():
        rule = f"trunc() must leave some values that the {family.name} family can take"
        rows.require(roomy, node, bounds[name], rule, "Write trunc(lb = lower bound, ub = upper bound).")
    return replace(outcome, lower=bounds.get("lb"), upper=bounds.get("ub"))


def _with_censoring(
    outcome: Outcome, family: Family, node: Node, additions: Additions, rows: Rows
) -> Outcome:
    indicator, end = additions.argument("cens"), additions.argument("cens", "y2")
    if indicator is None:
        return outcome
    codes = _censoring_codes(indicator, rows)
    y_upper = None
    if end is None:
        rule = "an interval-censored row needs its upper end"
        rows.require(codes != INTERVAL, indicator, codes, rule, "Write cens(indicator, upper_end).")
    else:
        y_upper = np.where(codes == INTERVAL, rows.numbers(end, allow_missing=True), outcome.y)
        rule = f"the upper end of an interval must be above {deparse(node)}"
        rows.require((codes != INTERVAL) | (y_upper > outcome.y), end, y_upper, rule)
    outcome = replace(outcome, censoring=codes, y_upper=y_upper)
    start, stop = censoring_window(family, outcome)
    rule = "no possible value lies on its censored side"
    rows.require((codes == OBSERVED) | (start < stop), node, outcome.y, rule)
    return outcome


def _censoring_codes(node: Node, rows: Rows) -> Array:
    series = rows.series(node)
    rule = "cens() takes 'left', 'none', 'right' and 'interval', or -1, 0, 1 and 2, or TRUE for right"
    remedy = "Recode it. If 1 marks an observed event, write cens(1 - event)."
    if pd.api.types.is_numeric_dtype(series):
        values = codes = rows.numbers(node)
    else:
        values = np.broadcast_to(series.to_numpy(object), len(rows.frame))
        spellings = CENSORING_WORDS | {str(code): code for code in CENSORING_WORDS.values()}
        codes = pd.Series(values).map(spellings).to_numpy(float)
    rows.require(np.isin(codes, list(CENSORING_WORDS.values())), node, values, rule, remedy)
    return codes.astype(int)
