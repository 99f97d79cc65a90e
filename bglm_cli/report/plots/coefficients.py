"""Rows of intervals: coefficients, and the effects of a grouping factor's levels."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from bglm_cli.report.finding import Figure, columns_of
from bglm_cli.report.plots.sheet import Sheet, panels, rows
from bglm_cli.report.plots.style import FAINT, POSTERIOR, REFERENCE_LINE
from bglm_cli.report.plots.text import width_of
from bglm_cli.report.prose.wording import with_interval

MOST_NAMED_LEVELS = 60


def write_column(ax: Axes, texts: Sequence[str], heading: str = "") -> None:
    """Turn a panel of `rows` into a column of text."""
    ax.set_axis_off()
    ax.set_title(heading, size=8)
    for row, text in enumerate(texts):
        ax.text(1, row, text, ha="right", va="center_baseline", transform=ax.get_yaxis_transform())


def column_width(texts: Sequence[str]) -> float:
    """The room that a column of these texts needs."""
    return max(map(width_of, texts))


def _draw_spans(ax: Axes, items: Sequence[Mapping[str, Any]], weight: float = 1) -> None:
    spans, places = columns_of(items), np.arange(len(items))
    ax.axvline(0, **REFERENCE_LINE)
    ax.hlines(places, spans["low"], spans["high"], color=POSTERIOR, linewidth=weight)
    ax.hlines(places, spans["inner_low"], spans["inner_high"], color=POSTERIOR, linewidth=3 * weight)
    ax.plot(
        spans["median"], places, "o", color=POSTERIOR, mfc="white", mew=1.1 * weight, markersize=5 * weight
    )


def intervals(figure: Figure) -> Sheet:
    """Medians with two intervals, a row for each coefficient."""
    items = figure.data["items"]
    texts = [with_interval(item["median"], item["low"], item["high"]) for item in items]
    sheet = rows(
        [item["label"] for item in items], (3.8, column_width(texts)), 0.3 if len(items) < 15 else 0.18
    )
    _draw_spans(sheet.ax, items)
    sheet.ax.grid(axis="y", color=FAINT, linewidth=0.4)
    sheet.ax.set_xlabel(figure.data["axis"])
    write_column(sheet.axes[1], texts)
    sheet.note = figure.data["note"]
    return sheet


def group_effects(figure: Figure) -> Sheet:
    """Each level's effects, a panel for each coefficient."""
    columns = figure.data["columns"]
    first = next(iter(columns.values()))
    order = np.argsort([-item["median"] for item in first])
    widths = [min(5.6 / len(columns), 4.4)] * len(columns)
    is_named = len(first) <= MOST_NAMED_LEVELS
    if is_named:
        sheet = rows([first[index]["label"] for index in order], widths, 0.16)
    else:
        sheet = panels(len(columns), len(columns), widths, 4.5)
        for ax in sheet.axes:
            ax.set(ylim=(len(first) + 1, -2), yticks=[])
    for ax, (label, items) in zip(sheet.axes, columns.items(), strict=True):
        _draw_spans(ax, [items[index] for index in order], 0.85 if is_named else 0.35)
        ax.set_xlabel(label)
    sheet.ax.set_ylabel(figure.data["group"] + ("" if is_named else ", in order"))
    sheet.note = figure.data["note"]
    return sheet
