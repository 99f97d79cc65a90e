"""Prior against posterior, a panel for each tested quantity."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from bglm_cli.report.finding import Figure
from bglm_cli.report.plots.sheet import Sheet, panels
from bglm_cli.report.plots.style import INK, POSTERIOR, PRIOR, ROPE, tint


def draw(figure: Figure) -> Sheet:
    """Each tested quantity's densities, with its null, ROPE and Bayes factor."""
    sheet = panels(len(figure.data["items"]))
    for ax, panel in zip(sheet.axes, figure.data["items"], strict=True):
        _draw_panel(ax, panel)
    sheet.label(y="Density")
    sheet.legend()
    sheet.note = "Curves are smoothed for the eye. No Bayes factor is read from them."
    return sheet


def _draw_panel(ax: Axes, panel: Mapping[str, Any]) -> None:
    (x, height), (low, high) = panel["posterior"], panel["range"]
    if panel["rope"]:
        ax.axvspan(*panel["rope"], color=tint(ROPE, 0.3), linewidth=0, label="ROPE", zorder=0)
    if panel["limits"]:
        inside = (x >= panel["limits"][0]) & (x <= panel["limits"][1])
        ax.fill_between(
            x, height, where=inside, color=POSTERIOR, alpha=0.25, linewidth=0, label="Where H1 holds"
        )
    ax.plot(x, height, color=POSTERIOR, label="Posterior")
    prior_x, prior_height = panel["prior"]
    if len(prior_x):
        ax.plot(prior_x, prior_height, color=PRIOR, linestyle=(0, (4, 2)), label="Prior", zorder=3)
    for mark in panel["marks"]:
        ax.axvline(mark, color=INK, linewidth=0.8)
    in_view = prior_height[(prior_x >= low) & (prior_x <= high) & np.isfinite(prior_height)]
    top = 1.08 * float(np.clip(in_view.max(initial=0), height.max(), 3 * height.max()))
    ax.set(xlim=(low, high), ylim=(0, top), yticks=[], xlabel=panel["label"])
    factor = panel["factor"] and (panel["factor"] if panel["factor"][0] in "<>" else f"= {panel['factor']}")
    ax.set_title(panel["title"] + (f"\nBF10 {factor}" if factor else ""))
