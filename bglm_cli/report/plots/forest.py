"""The forest plot of a meta-analysis."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from bglm_cli.report.finding import Figure, columns_of
from bglm_cli.report.plots.coefficients import column_width, write_column
from bglm_cli.report.plots.sheet import Sheet, rows
from bglm_cli.report.plots.style import FAINT, OBSERVED, POSTERIOR, REFERENCE_LINE, tint
from bglm_cli.report.prose.wording import with_interval

POOLED, NEW_STUDY = "Pooled effect", "Effect in a new study"


def _estimate(row: Mapping[str, Any]) -> str:
    return with_interval(row["median"], row["ci_low"], row["ci_high"])


def _in_common(rows: list[tuple[float, float, float]], spread: float) -> list[str]:
    """A column reads best with the same decimals in every row."""
    return [with_interval(*row, spread=spread) for row in rows]


def draw(figure: Figure) -> Sheet:
    """A row for each study, then the pooled effect and a new study's."""
    data = figure.data
    studies, overall, level = data["items"], data["overall"], data["level"]
    is_random = NEW_STUDY in overall
    totals = [overall[name] for name in (POOLED, NEW_STUDY) if name in overall]
    labels = [POOLED + ", averaged over moderators" * data["is_moderated"], "New study"][: len(totals)]
    spread = min((row["ci_high"] - row["ci_low"]) / 2 for row in (*studies, *totals)) * 10**0.5
    own = _in_common([(s["observed"], s["observed_low"], s["observed_high"]) for s in studies], spread)
    modelled = _in_common([(s["median"], s["ci_low"], s["ci_high"]) for s in (*studies, *totals)], spread)
    modelled.insert(len(studies), "")
    widths = (3.3, column_width([*own, "Observed"]), column_width([*modelled, "Model"]))
    sheet = rows([*(study["study"] for study in studies), "", *labels], widths, 0.25)
    write_column(sheet.axes[1], own, "Observed")
    write_column(sheet.axes[2], modelled, "Model")

    ax, pooled, at = sheet.ax, overall[POOLED], len(studies) + 1
    ax.axvline(0, **REFERENCE_LINE)
    ax.axvline(pooled["median"], color=tint(POSTERIOR, 0.4), linewidth=0.8, zorder=1)
    ax.axhline(len(studies), color=FAINT, linewidth=0.8)
    ax.update_datalim([(end, 0) for end in data["span"]])
    keys = _draw_studies(ax, columns_of(studies), is_random or data["is_moderated"], level)
    corners = [pooled[key] for key in ("ci_low", "median", "ci_high", "median")]
    ax.fill(corners, [at, at - 0.35, at, at + 0.35], color=POSTERIOR, zorder=3)
    if is_random:
        new = overall[NEW_STUDY]
        bar = ax.plot([new["ci_low"], new["ci_high"]], [at + 1] * 2, color=tint(POSTERIOR, 0.45), linewidth=5)
        keys.append((bar[0], f"{level} prediction interval"))
    ax.set_xlabel(data["response"])
    spreads = [f"{name} = {_estimate(overall[name])}" for name in ("τ", "I² (%)") if name in overall]
    sheet.note = "; ".join([f"Medians with {level} equal-tailed intervals", *spreads]) + "."
    sheet.legend(keys)
    return sheet


def _draw_studies(
    ax: Axes, studies: dict[str, list], with_model: bool, level: str
) -> list[tuple[Line2D, str]]:
    places, shift = np.arange(len(studies["study"])), 0.17 * with_model
    ax.hlines(
        places - shift, studies["observed_low"], studies["observed_high"], color=OBSERVED, linewidth=0.8
    )
    (squares,) = ax.plot(studies["observed"], places - shift, "s", color=OBSERVED, mfc="white", markersize=4)
    keys = [(squares, f"observed, with {level} confidence interval")]
    if with_model:
        ax.hlines(places + shift, studies["ci_low"], studies["ci_high"], color=POSTERIOR, linewidth=1.3)
        keys.append((ax.plot(studies["median"], places + shift, "o", color=POSTERIOR)[0], "shrunken"))
    return keys
