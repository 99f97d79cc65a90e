"""The numbers that a figure shows, as one long table. It is read off the figure's data, whatever its kind."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import is_dataclass
from typing import Any

import numpy as np

from bglm_cli.analysis.result import Row, TableColumns
from bglm_cli.report.approximate import marked
from bglm_cli.report.finding import Figure

_SCALARS = (str, int, float, np.generic, type(None))
_RENAMED = {"title": "panel", "labels": "label", "lows": "low", "highs": "high"}
_CONTAINERS = ("items", "panels", "lines")  # these say nothing of what their rows are
_SETTINGS = (
    "levels",
    "ticks",
    "series",
    "span",
    "range",
    "log",
    "marks",
    "limits",
    "rope",
)  # these only arrange the page


def figure_numbers(figure: Figure) -> TableColumns:
    """A row for each point or interval. `part` names the part of the figure that it belongs to."""
    data = _UNPACKED.get(figure.kind, dict)(figure.data)
    contents = {key: value for key, value in data.items() if not isinstance(value, _SCALARS)}
    blocks = list(_blocks(contents, {}, figure.data))
    sizes = [
        max((len(cells) for cells in block.values() if _is_column(cells)), default=1) for block in blocks
    ]
    columns: dict[str, list[Any]] = {name: [] for block in blocks for name in block}
    for block, size in zip(blocks, sizes, strict=True):
        for name, column in columns.items():
            cells: Any = block.get(name)
            cells = cells.tolist() if hasattr(cells, "tolist") else cells
            column += cells if _is_column(cells) else [cells] * size
    filled = {name: cells for name, cells in columns.items() if any(c not in (None, "") for c in cells)}
    if "part" in filled:
        filled["part"] = [part or "estimate" for part in filled["part"]]
    filled = dict(sorted(filled.items(), key=lambda pair: not isinstance(pair[1][0], str)))
    return marked(filled) if figure.is_approximate else filled


def _is_column(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.ndim == 1
    return isinstance(value, list | tuple) and all(isinstance(cell, _SCALARS) for cell in value)


def _blocks(node: Mapping[str, Any], above: Row, whole: Mapping[str, Any]) -> Iterator[Row]:
    """Sets of columns of one length, each with the scalars that stand beside and above it."""
    node = {_RENAMED.get(key, key): value for key, value in node.items() if key not in _SETTINGS}
    here = above | {key: value for key, value in node.items() if isinstance(value, _SCALARS)}
    by_length: dict[int, Row] = {}
    children: list[tuple[Row, Any]] = []
    for key, value in node.items():
        part = {} if key in _CONTAINERS else {"part": " ".join(filter(None, (above.get("part"), key)))}
        if isinstance(value, _SCALARS):
            continue
        if _is_column(value):
            by_length.setdefault(len(value), {})[key] = value
        elif isinstance(value, np.ndarray):
            by_length.setdefault(value.shape[-1], {}).update(_spread(key, value, whole))
        elif isinstance(value, list):
            for number, child in enumerate(value, 1):
                named = (
                    {"series": whole["series"][number - 1]} if key == "lines" and "series" in whole else {}
                )
                children.append(
                    (part | named | ({"curve": number} if isinstance(child, tuple) else {}), child)
                )
        else:
            children.append((part, value))
    yield from (here | columns for length, columns in by_length.items() if length)
    for place, child in children:
        yield from _blocks(_fields(child), here | place, whole)
    if not (by_length or children) and here != above:
        yield here


def _spread(key: str, matrix: np.ndarray, whole: Mapping[str, Any]) -> Row:
    """A column for each row of a matrix: an interval's level names it, or else its number."""
    rows = matrix.reshape(-1, matrix.shape[-1])
    if key in ("low", "high") and len(rows) == len(whole.get("levels", ())):
        return {f"{key}_{100 * level:g}": row for level, row in zip(whole["levels"], rows, strict=True)}
    return {f"{key}_{number}": row for number, row in enumerate(rows, 1)}


def _fields(child: Any) -> Mapping[str, Any]:
    if isinstance(child, Mapping):
        return child
    if is_dataclass(child):
        return vars(child)
    if isinstance(child, tuple | list):  # a curve, or points
        return getattr(child, "_asdict", lambda: dict(zip(("x", "y", "censored"), child, strict=False)))()
    return {"value": child} if isinstance(child, (np.ndarray, *_SCALARS)) else {}


Unpacking = Callable[[Mapping[str, Any]], Mapping[str, Any]]


def _by_chain(axis: str, values: Callable[[Mapping[str, Any], int], Any]) -> Unpacking:
    return lambda data: {
        "items": [
            {"name": name, axis: values(data, chains.shape[1]), "chain": chains}
            for name, chains in data["items"]
        ]
    }


def _items(*names: str) -> Unpacking:
    return lambda data: {"items": [dict(zip(names, item, strict=True)) for item in data["items"]]}


def _pairs(data: Mapping[str, Any]) -> Mapping[str, Any]:
    return {key: dict(zip(data["names"], data[key], strict=True)) for key in ("draws", "divergent")}


def _group_effects(data: Mapping[str, Any]) -> Mapping[str, Any]:
    return {"items": [{"coefficient": name, **row} for name, rows in data["columns"].items() for row in rows]}


def _alternatives(data: Mapping[str, Any]) -> Mapping[str, Any]:
    return {"items": [row for row in data["estimates"] if row["name"] in data["items"]]}


def _forest(data: Mapping[str, Any]) -> Mapping[str, Any]:
    return {"studies": list(data["items"]), "overall": list(data["overall"].values())}


def _posteriors(data: Mapping[str, Any]) -> Mapping[str, Any]:
    keys = ("name", "median", "ci_low", "ci_high", "rope_low", "rope_high", "curve")
    return {"items": [{key: row[key] for key in keys} for row in data["items"]]}


def _at_levels(data: Mapping[str, Any]) -> Mapping[str, Any]:
    """The levels' names, where the drawing has their positions."""

    def named(line: Mapping[str, Any]) -> Row:
        inner = {"data": named(line["data"])} if "data" in line else {}
        return {**line, **inner, "x": [data["ticks"][round(place)] for place in line["x"]]}

    return {"panels": [{**panel, "lines": list(map(named, panel["lines"]))} for panel in data["panels"]]}


# The kinds whose data do not name their own parts
_UNPACKED: dict[str, Unpacking] = {
    "chains.trace": _by_chain("draw", lambda data, _: data["positions"]),
    "chains.rank": _by_chain("bin", lambda _, count: np.arange(1, count + 1)),
    "chains.autocorrelation": _by_chain("lag", lambda _, count: np.arange(count)),
    "chains.pairs": _pairs,
    "densities.by_chain": _items("name", "pooled", "chain"),
    "densities.with_rope": _posteriors,
    "effects.points": _at_levels,
    "densities.priors": _items("name", "prior", "density"),
    "coefficients.group_effects": _group_effects,
    "coefficients.forest": _forest,
    "sensitivity.alternatives": _alternatives,
}
