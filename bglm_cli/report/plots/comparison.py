"""Each model's distance from a reference model, with its uncertainty."""

import numpy as np

from bglm_cli.analysis.finding import Figure
from bglm_cli.report.plots.sheet import Sheet, rows
from bglm_cli.report.plots.style import POSTERIOR, REFERENCE_LINE


def differences(figure: Figure) -> Sheet:
    """Each model against the best."""
    data = figure.data
    sheet, values, errors = (
        rows(data["names"], row_height=0.3),
        np.array(data["values"]),
        np.array(data["errors"]),
    )
    places = np.arange(len(values))
    sheet.ax.axvline(0, **REFERENCE_LINE)
    for reach, width in ((2, 1.0), (1, 2.8)):
        sheet.ax.hlines(
            places, values - reach * errors, values + reach * errors, color=POSTERIOR, linewidth=width
        )
    sheet.ax.plot(values, places, "o", color=POSTERIOR, markerfacecolor="white", markersize=6)
    sheet.label(x=data["label"])
    sheet.note = data["note"]
    return sheet
