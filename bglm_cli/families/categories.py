"""Responses that are categories: which there are, in what order, and each row's code."""

import numpy as np
import pandas as pd

from bglm_cli.arrays import Array
from bglm_cli.data.expressions import constant
from bglm_cli.data.factors import has_stated_order
from bglm_cli.data.levels import as_factor
from bglm_cli.errors import InputError, listing, setting, suggest
from bglm_cli.families.additions import Additions
from bglm_cli.families.base import Family
from bglm_cli.families.row_checks import Rows
from bglm_cli.families.support import CATEGORIES
from bglm_cli.formula.deparse import deparse
from bglm_cli.formula.syntax import Call, Name, Node

LABELLED_KINDS = ("binary", "ordinal", "categorical", "multinomial")
MOST_CATEGORIES = 1000


def learn_categories(family: Family, node: Node, additions: Additions, rows: Rows) -> tuple[str, ...]:
    def learn() -> list[str]:
        if family.kind == "multinomial":
            return list(count_columns(node))
        series = rows.series(node)
        if family.kind == "binary":
            return _binary(series, node, rows)
        return _ordinal(series, node, additions, rows) if family.kind == "ordinal" else _used(series)

    labels = tuple(rows.learned.categories.recall(f"{family.kind} {deparse(node)}", learn))
    if not 2 <= len(labels) <= MOST_CATEGORIES:
        problem = f"The {family.name} family needs from 2 to {MOST_CATEGORIES} categories, "
        problem += f"but {deparse(node)} has {len(labels)}: {listing(labels)}."
        raise InputError(problem, node.where, "Check the response, data.filter and data.factors.")
    if family.reference is not None and family.reference not in labels:
        problem = f"refcat '{family.reference}' is not a category of {deparse(node)}."
        raise InputError(problem, node.where, suggest(family.reference, labels))
    return labels


def category_codes(family: Family, node: Node, rows: Rows) -> Array:
    """0 or 1 for a binary response; otherwise 1 to K."""
    factor = as_factor(rows.series(node))
    positions = pd.Index(family.categories).get_indexer(factor.cat.categories)
    codes = np.append(positions, -1)[factor.cat.codes.to_numpy()]
    if (codes < 0).any():
        rule = f"the categories are {listing(family.categories)}"
        rows.require(codes >= 0, node, factor.to_numpy(object), rule)
    return codes + (0.0 if family.kind == "binary" else 1.0)


def count_columns(node: Node) -> dict[str, Node]:
    """The columns of `cbind(a, b, c)`, by their labels."""
    if not (isinstance(node, Call) and node.function == "cbind"):
        problem = (
            f"A multinomial response has a column of counts for each category, not just {deparse(node)}."
        )
        remedy = "Write cbind(a, b, c) | trials(n). For one category a row, use the categorical family."
        raise InputError(problem, node.where, remedy)
    columns = [(each.name if isinstance(each, Name) else deparse(each), each) for each in node.arguments]
    labelled = dict([*columns, *node.keywords])
    if len(labelled) < len(columns) + len(node.keywords):
        raise InputError(f"'{deparse(node)}' names a category twice.", node.where, "Name each once.")
    return labelled


def _used(series: pd.Series) -> list[str]:
    return list(as_factor(series).cat.remove_unused_categories().cat.categories)


def _binary(series: pd.Series, node: Node, rows: Rows) -> list[str]:
    if pd.api.types.is_bool_dtype(series):
        return ["FALSE", "TRUE"]
    if pd.api.types.is_numeric_dtype(series) and series.isin((0, 1)).all():
        return ["0", "1"]
    factor = as_factor(series)
    labels = list(factor.cat.categories) if len(factor.cat.categories) == 2 else _used(factor)
    if len(labels) > 2:
        usual = ["0", "1"] if {"0", "1"} <= set(labels) else list(factor.value_counts().index[:2])
        rule = f"a binary response has two values, and this has {len(labels)}: {listing(labels, 5)}"
        remedy = "Correct it, derive a two-valued column, or use another family: binomial with trials() "
        remedy += "for counts of successes, cumulative or categorical for more categories."
        rows.require(factor.isin(usual).to_numpy(), node, factor.to_numpy(object), rule, remedy)
    return labels


def _ordinal(series: pd.Series, node: Node, additions: Additions, rows: Rows) -> list[str]:
    declare = _levels_remedy(node, _used(series))
    declared = _declared_count(additions)
    if isinstance(series.dtype, pd.CategoricalDtype):
        labels = list(series.cat.categories)
        if not (series.cat.ordered or _states_order(node, rows)):
            problem = f"The order of {deparse(node)}'s categories is not known: {listing(labels)}."
            raise InputError(problem, node.where, declare)
        if declared not in (None, len(labels)):
            problem = f"thres() asks for {declared} categories, but {deparse(node)} has {len(labels)}."
            raise InputError(problem, node.where, "Leave out thres(): the levels settle the number.")
        return labels
    y = rows.numbers(node)
    rule = f"ordinal categories are numbered 1, 2, 3 and so on, up to {declared or MOST_CATEGORIES}"
    rows.require(CATEGORIES.contains(y) & (y <= (declared or MOST_CATEGORIES)), node, y, rule, declare)
    if declared is None:
        _refuse_far_category(y, node, rows)
    return [str(category) for category in range(1, (declared or int(y.max())) + 1)]


def _levels_remedy(node: Node, levels: list[str]) -> str:
    if not isinstance(node, Name) or len(levels) > 30:
        return "Give the categories of the response, in order, as `levels` under data.factors."
    example = setting("data.factors", {node.name: {"levels": levels}})
    return f"Give the categories from low to high, as in {example}."


def _refuse_far_category(y: Array, node: Node, rows: Rows) -> None:
    """A few rows far above a well-filled scale are codes or slips, and would each add empty categories."""
    seen = np.unique(y)
    for top, following in list(zip(seen[1:], seen[2:], strict=False))[-3:]:
        is_filled = (seen <= top).sum() >= 0.7 * top and (y <= top).sum() >= max(2 * top, 0.8 * len(y))
        if is_filled and following - top > max(3, top / 2):
            rule = f"the other ratings run from {seen[0]:g} to {top:g}, so it looks like a slip or a code"
            remedy = f"Correct it or list it under data.missing. If the scale does reach {seen[-1]:g}, "
            remedy += f"write {deparse(node)} | thres({seen[-1] - 1:g})."
            rows.require(y <= top, node, y, rule, remedy)


def _states_order(node: Node, rows: Rows) -> bool:
    if isinstance(node, Call):  # factor(y, levels = c(...))
        return node.function == "factor" and (len(node.arguments) > 1 or "levels" in dict(node.keywords))
    return isinstance(node, Name) and has_stated_order(node.name, rows.learned)


def _declared_count(additions: Additions) -> int | None:
    node = additions.argument("thres")
    if node is None:
        return None
    count = constant(node)
    if not isinstance(count, float | int) or count not in range(1, MOST_CATEGORIES):
        problem = f"thres({deparse(node)}) is not a number of thresholds."
        raise InputError(problem, node.where, f"Give a whole number from 1 to {MOST_CATEGORIES - 1}.")
    return int(count) + 1
