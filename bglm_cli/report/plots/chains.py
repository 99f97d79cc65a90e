"""Traces, ranks, autocorrelations and pairs."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from bglm_cli.arrays import Array
from bglm_cli.report.finding import Figure
from bglm_cli.report.plots.sheet import Sheet, panels
from bglm_cli.report.plots.style import INK, POSTERIOR, REFERENCE_LINE, VERMILION, colours

MOST_NAMED_CHAINS = 8


def chain_keys(count: int) -> list[tuple[Line2D, str]]:
    """The legend's entry for each chain."""
    keys = [(Line2D([], [], color=colour), f"chain {n}") for n, colour in enumerate(colours(count), 1)]
    return keys if count <= MOST_NAMED_CHAINS else [keys[0], keys[-1]]


def parameter_panels(figure: Figure) -> Sheet:
    """A panel for each of the figure's items."""
    count = len(figure.data["items"])
    sheet = panels(count, min(count, 2 if count == 4 else 3), height=2.4 if count == 1 else 1.2)
    sheet.note = figure.data.get("note", "")
    return sheet


def _lines(ax: Axes, x: Array, by_chain: Array, width: float, alpha: float = 1) -> None:
    segments = [np.column_stack([x, chain]) for chain in by_chain]
    # Bevelled joins are much quicker to fill than round ones.
    ax.add_collection(
        LineCollection(
            segments, colors=colours(len(segments)), linewidths=width, alpha=alpha, joinstyle="bevel"
        )
    )
    ax.autoscale_view()


def trace(figure: Figure) -> Sheet:
    """Each chain's draws in order."""
    sheet, data = parameter_panels(figure), figure.data
    marks = []
    for ax, (name, draws) in zip(sheet.axes, data["items"], strict=True):
        _lines(ax, data["positions"], draws, 0.45, 0.8)
        ax.set(title=name, xlim=(0, data["positions"][-1] + data["positions"][:2].max() - 1))
        if len(data["divergent"]):
            foot = np.full(len(data["divergent"]), 0.03)
            marks = ax.plot(data["divergent"], foot, "|", color=INK, transform=ax.get_xaxis_transform())
    sheet.label(x="Draw")
    sheet.legend([*chain_keys(len(draws)), *((mark, "divergent transition") for mark in marks)])
    return sheet


def rank(figure: Figure) -> Sheet:
    """Each chain's share of the pooled ranks."""
    sheet = parameter_panels(figure)
    top = max(2.0, *(1.05 * shares.max() for _, shares in figure.data["items"]))
    for ax, (name, shares) in zip(sheet.axes, figure.data["items"], strict=True):
        edges = np.linspace(0, 1, shares.shape[1] + 1)
        _lines(ax, np.repeat(edges, 2)[1:-1], np.repeat(shares, 2, axis=1), 0.9)
        ax.axhline(1, **REFERENCE_LINE)
        ax.set(title=name, xlim=(0, 1), ylim=(0, top))
    sheet.label(x="Rank, as a share", y="Count / expected")
    sheet.legend(chain_keys(len(shares)))
    return sheet


def autocorrelation(figure: Figure) -> Sheet:
    """Each chain's autocorrelation by lag."""
    sheet = parameter_panels(figure)
    bottom = min(np.nanmin(values, initial=-0.2) for _, values in figure.data["items"]) - 0.05
    for ax, (name, values) in zip(sheet.axes, figure.data["items"], strict=True):
        _lines(ax, np.arange(values.shape[1]), values, 0.9)
        ax.axhline(0, **REFERENCE_LINE)
        ax.set(title=name, ylim=(bottom, 1.05))
        ax.xaxis.set_major_locator(MaxNLocator(4, integer=True))
    sheet.label(x="Lag", y="Correlation")
    sheet.legend(chain_keys(len(values)))
    return sheet


def pairs(figure: Figure) -> Sheet:
    """The lower triangle: row r shows parameter r + 1 against each one before it."""
    names, draws, divergent, log = (figure.data[key] for key in ("names", "draws", "divergent", "log"))
    size = len(names) - 1
    side = min(5.8 / size, 3.2)
    sheet = panels(size**2, size, side, side, blank={i for i in range(size**2) if i % size > i // size})
    for index, ax in zip(sheet.places, sheet.axes, strict=True):
        y, x = index // size + 1, index % size
        dots = ax.plot(draws[x], draws[y], "o", markersize=1.8, mew=0, alpha=0.45, color=POSTERIOR)
        crosses = ax.plot(divergent[x], divergent[y], "x", markersize=4, mew=1.1, color=VERMILION)
        dots[0].set_rasterized(True)
        ax.set(xlabel=names[x] * (y == size), ylabel=names[y] * (x == 0))
        ax.set(**{f"{axis}scale": "log" for axis, which in zip("xy", (x, y), strict=True) if log[which]})
        ax.tick_params(labelbottom=y == size, labelleft=x == 0)
    count = divergent.shape[1]
    sheet.note = f"{draws.shape[1]:,} draws of {len(names)} of the parameters. " + (
        "" if count else "No transition diverged."
    )
    if count:
        sheet.legend([(crosses[0], f"divergent transitions ({count:,})")])
    return sheet
