"""Giving any finding the spec's labels, digits and look. Layouts and drawings need know nothing of them."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import is_dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from bglm_cli.errors import InputError, suggest
from bglm_cli.model.model import Model
from bglm_cli.report.finding import Figure, Finding
from bglm_cli.report.labels import Labels, check_labels
from bglm_cli.spec.load import spec_from_mapping
from bglm_cli.spec.presentation import PlotsSpec
from bglm_cli.spec.schema import Spec

# The keys of a figure's data whose text may hold names
_NAMING = (
    "x", "y", "label", "labels", "title", "legend", "name", "names", "items",
    "axis", "group", "response", "caption",
)  # fmt: skip
_LEVELS_OF = {"ticks": "x", "series": "legend"}  # lists of levels, and the key that names their column


def presented(finding: Finding, *models: Model) -> Finding:
    """The finding as the first model's spec wants it shown. The other models add their labels."""
    labels, digits = Labels.of(*models), models[0].spec.tables.digits
    return replace(
        finding,
        tables=tuple(replace(table, labels=labels, digits=digits) for table in finding.tables),
        facts=tuple((key, labels.within(text) if key == "Quantity" else text) for key, text in finding.facts),
        figures=partial(styled, finding.figures, *models),
    )


def styled(figures: Callable[[], Iterable[Figure]], *models: Model) -> list[Figure]:
    """Make figures, and give them the spec's labels and look."""
    labels, look = Labels.of(*models), models[0].spec.plots
    with np.errstate(all="ignore"):  # a value that is not finite is simply not drawn
        return [replace(figure, labels=labels, look=look) for figure in figures()]


def relabelled(figure: Figure) -> Figure:
    """The figure as it is drawn: with labels for its names, and with the spec's title if there is one."""
    labels, titles = figure.labels, figure.look.titles
    title = titles.get(figure.name) if isinstance(titles, Mapping) else None
    data = dict(_relabelled(figure.data, labels) if labels else figure.data)
    for key, column in _LEVELS_OF.items():
        if labels and key in data and isinstance(figure.data.get(column), str):
            data[key] = [labels.level(figure.data[column], level) for level in data[key]]
    if labels and isinstance(data.get("columns"), Mapping):
        data["columns"] = {labels(name): column for name, column in data["columns"].items()}
    title = (title or labels.within(figure.title)) + " (approximate)" * figure.is_approximate
    return replace(figure, title=title, data=data, labels=Labels())


def _relabelled(value: Any, labels: Labels, is_naming: bool = False) -> Any:
    if isinstance(value, str):
        return labels.within(value) if is_naming else value
    if isinstance(value, Mapping):
        return {key: _relabelled(inner, labels, key in _NAMING) for key, inner in value.items()}
    if is_dataclass(value) and not isinstance(value, type):
        return replace(value, **_relabelled(vars(value), labels))
    if type(value) in (list, tuple):
        return type(value)(_relabelled(inner, labels, is_naming) for inner in value)
    return value


def restyled(figure: Figure, keys: Mapping[str, Any]) -> Figure:
    """The figure with these keys of `plots` in place of its own."""
    if not keys:
        return figure
    if "data" in keys:
        raise InputError(
            "The data are hidden when the effect is made.", remedy="Give plots={'data': False} to fit."
        )
    plots = figure.look.model_dump(exclude_defaults=True) | dict(keys)
    spec = spec_from_mapping({"data": "-", "formula": "-", "plots": plots})
    _check_font(spec)
    return replace(figure, look=spec.plots)


def check_presentation(model: Model) -> None:
    """Refuse, before any sampling, a label that names nothing and a font that is not installed."""
    if not model.dataset.is_saved:  # a saved fit opens on any machine
        check_labels(model)
        _check_font(model.spec)


def _check_font(spec: Spec) -> None:
    if (font := spec.plots.font) != PlotsSpec().font:
        from bglm_cli.report.plots.style import installed_fonts

        if font not in (fonts := installed_fonts()):
            raise InputError(
                f"The font '{font}' is not installed.", spec.where("plots", "font"), suggest(font, fonts)
            )
