"""Placing a sheet's panels from the measured size of their labels. All lengths are inches."""

import math
from itertools import accumulate

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.transforms import ScaledTranslation

from bglm_cli.report.plots.sheet import Sheet
from bglm_cli.report.plots.style import GREY, LABEL_POINTS, TICK_POINTS, TITLE_POINTS
from bglm_cli.report.plots.text import BOLD_WIDENING, height_of, width_of, wrapped
from bglm_cli.report.plots.ticks import settle_ticks

EDGE, GAP, TICK_ROOM, KEY_ROOM, LEAST_WIDTH = 0.12, 0.12, 0.08, 0.55, 4.2


def lay_out(sheet: Sheet, title: str) -> None:
    """Size the page, and place its panels, title, note and legend."""
    cells = [divmod(place, sheet.columns) for place in sheet.places]
    left, right = np.zeros((2, sheet.columns))
    below, above = np.zeros((2, cells[-1][0] + 1))
    for ax, (row, column) in zip(sheet.axes, cells, strict=True):
        if ax.get_visible():
            room = _dress(ax, sheet.widths[column], sheet.height)
            left[column], right[column] = max(left[column], room[0]), max(right[column], room[1])
            below[row], above[row] = max(below[row], room[2]), max(above[row], room[3])
    width = max(float(sum(left + sheet.widths + right)) + 2 * EDGE + GAP * (sheet.columns - 1), LEAST_WIDTH)
    title = wrapped(title, (width - 2 * EDGE) / BOLD_WIDENING, TITLE_POINTS)
    note = wrapped(sheet.note, width - 2 * EDGE, most_lines=6)
    title_height = height_of(title, TITLE_POINTS) + 0.03
    head = EDGE + title_height + height_of(note) + 0.06
    height = head + float(sum(above + sheet.height + below + GAP)) + _legend(sheet, width)

    page = sheet.page
    page.set_size_inches(width, height)
    lefts = list(accumulate(left + sheet.widths + right + GAP, initial=EDGE))
    tops = list(accumulate(above + sheet.height + below + GAP, initial=head))
    for ax, (row, column) in zip(sheet.axes, cells, strict=True):
        x, y = lefts[column] + left[column], height - tops[row] - above[row] - sheet.height
        ax.set_position((x / width, y / height, sheet.widths[column] / width, sheet.height / height))
    page.text(EDGE / width, 1 - EDGE / height, title, va="top", size=TITLE_POINTS, weight="bold")
    page.text(EDGE / width, 1 - (EDGE + title_height) / height, note, va="top", color=GREY)


def _dress(ax: Axes, width: float, height: float) -> tuple[float, float, float, float]:
    """Wrap and place a panel's labels. Returns the room they take: left, right, below and above."""
    ax.title.set_text(wrapped(ax.get_title(), width + GAP, LABEL_POINTS))
    above = height_of(ax.get_title(), LABEL_POINTS) + 0.06
    if not ax.axison:
        return 0, 0, 0, above
    beside, under = _shown_ticks(ax.yaxis, height), _shown_ticks(ax.xaxis, width)
    left = max(map(width_of, beside), default=0) + TICK_ROOM
    slant = math.radians(ax.xaxis.get_tick_params().get("rotation", 0))
    drops = (width_of(text) * math.sin(slant) + height_of(text) * math.cos(slant) for text in under)
    below = max(drops, default=0) + TICK_ROOM
    left_of_ticks, right = left, 0.0
    if slant and under:
        for label in ax.get_xticklabels():
            label.set(ha="right", va="center", rotation_mode="anchor")
        left = max(left, width_of(under[0]) * math.cos(slant) - 0.4 * width / len(under))
    elif under:
        last = ax.transLimits.transform(ax.transScale.transform((max(ax.get_xticks()), ax.get_ylim()[0])))[0]
        right = max(width_of(under[-1]) / 2 - (1 - last) * width, 0)
    below += _place_label(ax, ax.xaxis, width, (0.5, 0), (0, -below))
    left = max(left, left_of_ticks + _place_label(ax, ax.yaxis, height, (0, 0.5), (-left_of_ticks - 0.03, 0)))
    return left, right, below, above


def _shown_ticks(axis: Axis, length: float) -> list[str]:
    labels = settle_ticks(axis, length)
    settings = axis.get_tick_params()
    return labels if settings.get("labelbottom", settings.get("labelleft", True)) else []


def _place_label(
    ax: Axes, axis: Axis, length: float, anchor: tuple[float, float], shift: tuple[float, float]
) -> float:
    points = float(axis.label.get_fontsize())
    text = wrapped(axis.get_label_text(), length + GAP, points, most_lines=3)
    axis.label.set_text(text)
    axis.set_label_coords(*anchor, ax.transAxes + ScaledTranslation(*shift, ax.figure.dpi_scale_trans))
    return height_of(text, points) + 0.03 if text else 0


def _legend(sheet: Sheet, width: float) -> float:
    """Add the legend, and return its height."""
    if not sheet.keys:
        return 0
    texts = [wrapped(text, 2.6, most_lines=3) for _, text in sheet.keys]
    across = len(texts)
    while across > 1 and _legend_width(texts, across) > width - 2 * EDGE:
        across -= 1
    title = wrapped(sheet.key_title, width - 2 * EDGE, LABEL_POINTS)
    sheet.page.legend(
        [artist for artist, _ in sheet.keys],
        texts,
        loc="lower center",
        ncols=across,
        title=title or None,
        title_fontsize=LABEL_POINTS,
        columnspacing=1.6,
    )
    spacing = 0.4 * TICK_POINTS / 72
    tallest = max(sum(height_of(text) + spacing for text in column) for column in _columns(texts, across))
    return tallest + height_of(title, LABEL_POINTS) + 0.08


def _columns(texts: list[str], across: int) -> list[list[str]]:
    return [[texts[index] for index in part] for part in np.array_split(range(len(texts)), across)]


def _legend_width(texts: list[str], across: int) -> float:
    return sum(max(map(width_of, column)) + KEY_ROOM for column in _columns(texts, across))
