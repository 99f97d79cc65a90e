"""Intervals under each set of priors, a panel for each parameter."""

from bglm_cli.analysis.finding import Figure
from bglm_cli.report.plots.sheet import Sheet, panels
from bglm_cli.report.plots.style import REFERENCE_LINE, colours


def alternatives(figure: Figure) -> Sheet:
    """Intervals under each set of priors, a panel for each parameter."""
    estimates = [row for row in figure.data["estimates"] if row["name"] in figure.data["items"]]
    names, variants = (list(dict.fromkeys(row[key] for row in estimates)) for key in ("name", "priors"))
    sheet, palette, keys = panels(len(names), height=0.3 + 0.16 * len(variants)), colours(len(variants)), {}
    for row in estimates:
        ax, place = sheet.axes[names.index(row["name"])], variants.index(row["priors"])
        ax.hlines(place, row["ci_low"], row["ci_high"], color=palette[place])
        (keys[row["priors"]],) = ax.plot(row["median"], place, "o", color=palette[place])
        if place == 0:
            ax.axvline(row["median"], **REFERENCE_LINE)
            ax.set(title=row["name"], yticks=[], ylim=(len(variants) - 0.3, -0.7))
            ax.spines["left"].set_visible(False)
    sheet.legend([(artist, name) for name, artist in keys.items()])
    sheet.note = (
        f"Medians and {100 * figure.data['interval']:g}% equal-tailed intervals, in the legend's order."
    )
    return sheet
