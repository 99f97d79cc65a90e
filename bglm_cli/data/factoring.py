"""Functions that make factors: factor(), relevel(), cut() and their kin."""

from dataclasses import replace

import numpy as np

from bglm_cli.arrays import Array
from bglm_cli.data.calls import Arguments, Function
from bglm_cli.data.levels import recode, used_levels
from bglm_cli.data.vectors import Vector, number, to_factor, with_levels
from bglm_cli.errors import suggest

MAX_INTERVALS = 1_000


def _labels(arguments: Arguments, name: str) -> list[str]:
    items = [to_factor(item) for item in arguments.items(name)]
    if not items or any(item.missing for item in items):
        raise arguments.error(f"'{name}' must list labels, and no NA")
    return [item.levels[int(item.data)] for item in items]


def _relabel(arguments: Arguments, factor: Vector) -> Vector:
    """Levels that are given one label merge."""
    labels = _labels(arguments, "labels")
    if len(labels) != len(factor.levels):
        raise arguments.error(f"there are {len(labels)} labels for {len(factor.levels)} levels")
    merged = tuple(dict.fromkeys(labels))
    return replace(factor, data=np.asarray(recode(factor.data, labels, merged)), levels=merged)


def _factor(arguments: Arguments, ordered: bool = False) -> Vector:
    x = to_factor(arguments.evaluator.require_finite(arguments.vector(), arguments.nodes["x"]))
    x = replace(x, ordered=arguments.flag("ordered", ordered or x.ordered))
    if "levels" not in arguments and "labels" not in arguments:
        return x
    if "levels" in arguments:
        levels = _labels(arguments, "levels")
    else:
        levels = arguments.recall(lambda: used_levels(x.data, x.levels))
    if len(set(levels)) < len(levels):
        raise arguments.error("a level is listed twice")
    for level in used_levels(x.data, x.levels):
        if level not in levels:  # R would make these rows missing, and so drop them unnoticed
            raise arguments.error(
                f"the value '{level}' is not among the levels",
                f"{suggest(level, levels)} List it, or leave its rows out with `filter`.",
            )
    x = with_levels(x, levels)
    return _relabel(arguments, x) if "labels" in arguments else x


def _relevel(arguments: Arguments) -> Vector:
    x = to_factor(arguments.vector())

    def learn() -> str:
        if arguments.vector("ref").kind == "number":  # a position, as in R
            return x.levels[arguments.whole("ref", 1, 1, len(x.levels)) - 1]
        reference, *others = _labels(arguments, "ref")
        if others or reference not in x.levels:
            raise arguments.error("'ref' must be one of the levels", suggest(reference, x.levels))
        return reference

    if x.ordered:
        raise arguments.error("an ordered factor has no reference level")
    reference = arguments.recall(learn)
    return with_levels(x, [reference, *(level for level in x.levels if level != reference)])


def _breaks(arguments: Arguments) -> Array:
    breaks = np.sort(arguments.numbers("breaks", finite=False))
    if len(breaks) == 1:

        def learn() -> list[float]:
            seen = arguments.observed(arguments.column())
            even = np.linspace(seen.min(), seen.max(), arguments.whole("breaks", 2, 2, MAX_INTERVALS) + 1)
            margin = (seen.max() - seen.min()) / 1000
            return [float(edge) for edge in (even[0] - margin, *even[1:-1], even[-1] + margin)]

        breaks = np.array(arguments.recall(learn))
    if not 2 <= len(breaks) <= MAX_INTERVALS + 1 or not np.all(breaks[1:] > breaks[:-1]):
        raise arguments.error(f"the breaks must differ, and make 1 to {MAX_INTERVALS:,} intervals")
    return breaks


def _interval_labels(breaks: Array, right: bool, closed: bool, digits: int) -> tuple[str, ...]:
    for precision in range(digits, 18):
        edges = [f"{edge + 0.0:.{precision}g}".replace("inf", "Inf") for edge in breaks]
        if len(set(edges)) == len(edges):
            break
    if edges[0] == "-Inf" and edges[-1] == "Inf":
        edges[-1] = " Inf"  # R pads the two to one width
    opening, closing = "(]" if right else "[)"
    labels = [f"{opening}{low},{high}{closing}" for low, high in zip(edges, edges[1:], strict=False)]
    if closed and right:
        labels[0] = "[" + labels[0][1:]
    elif closed:
        labels[-1] = labels[-1][:-1] + "]"
    return tuple(labels)


def _cut(arguments: Arguments) -> Vector:
    x, breaks = arguments.numeric(), _breaks(arguments)
    right, closed = arguments.flag("right", True), arguments.flag("include.lowest", False)
    codes = np.searchsorted(breaks, x.data, side="left" if right else "right") - 1
    if closed:
        codes = np.where(x.data == breaks[0 if right else -1], 0 if right else len(breaks) - 2, codes)
    codes = np.where(codes < len(breaks) - 1, codes, -1)
    levels = _interval_labels(breaks, right, closed, arguments.whole("dig.lab", 3, 1, 15))
    factor = Vector("factor", codes, levels, arguments.flag("ordered_result", False), x.undefined)
    if "labels" not in arguments:
        return factor
    if [(item.kind, float(item.data)) for item in arguments.items("labels")] == [("logical", 0.0)]:
        return number(np.where(codes < 0, np.nan, codes + 1), x.undefined)
    return _relabel(arguments, factor)


FACTORING: dict[str, Function] = {
    "factor": Function(("x", "levels", "labels", "*", "ordered"), _factor),
    "as.factor": Function(("x",), _factor),
    "ordered": Function(("x", "levels", "labels"), lambda arguments: _factor(arguments, ordered=True)),
    "as.ordered": Function(("x",), lambda arguments: _factor(arguments, ordered=True)),
    "relevel": Function(("x", "ref"), _relevel, required=2),
    "cut": Function(
        ("x", "breaks", "labels", "include.lowest", "right", "dig.lab", "ordered_result"), _cut, required=2
    ),
}
