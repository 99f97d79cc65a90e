"""The one look of every plot. The colours are Okabe and Ito's, which colour-blind readers can tell apart."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from warnings import catch_warnings, filterwarnings

import matplotlib as mpl
from matplotlib.colors import to_hex, to_rgb
from matplotlib.font_manager import fontManager
from matplotlib.rcsetup import cycler

BLUE, ORANGE, GREEN, VERMILION = "#0072B2", "#E69F00", "#009E73", "#D55E00"
PURPLE, SKY = "#CC79A7", "#56B4E9"
INK, GREY, FAINT = "#1A1A1A", "#767676", "#E4E4E4"
PALETTE = (BLUE, ORANGE, GREEN, VERMILION, PURPLE, SKY, INK)

# What a colour means, in every plot.
POSTERIOR, REPLICATED, OBSERVED, PRIOR, ROPE, ALARM = BLUE, SKY, INK, GREY, ORANGE, VERMILION
REFERENCE_LINE: dict[str, Any] = {"color": GREY, "linewidth": 0.8, "linestyle": (0, (4, 3)), "zorder": 1}

DPI = 150
TITLE_POINTS, LABEL_POINTS, TICK_POINTS = 10.5, 9.0, 8.0
_WIDER_ALPHABETS = ("Noto Sans CJK JP", "Hiragino Sans", "Arial Unicode MS", "Droid Sans Fallback")

_SETTINGS: dict[Any, Any] = {
    "text.parse_math": False,  # a level named $x$ is text
    "text.hinting": "none",
    "text.color": INK,
    "font.size": TICK_POINTS,
    "figure.dpi": DPI,
    "axes.prop_cycle": cycler(color=PALETTE),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.labelcolor": INK,
    "axes.linewidth": 0.6,
    "axes.labelsize": LABEL_POINTS,
    "axes.titlesize": LABEL_POINTS,
    "axes.titley": 1.0,  # fixed, or matplotlib measures every tick to place the title
    "axes.titlepad": 4,
    "axes.axisbelow": True,
    "grid.color": FAINT,
    "grid.linewidth": 0.6,
    "lines.linewidth": 1.4,
    "lines.markersize": 4.5,
    "lines.solid_capstyle": "butt",
    "patch.linewidth": 0.6,
    "legend.frameon": False,
    "legend.fontsize": TICK_POINTS,
    "image.cmap": "viridis",
    "pdf.fonttype": 42,  # journals refuse Type 3 fonts
    "svg.fonttype": "none",
    "svg.hashsalt": "bglm",
    **{
        f"{axis}tick.{key}": value
        for axis in "xy"
        for key, value in {
            "color": GREY,
            "labelcolor": INK,
            "labelsize": TICK_POINTS,
            "major.size": 2.5,
            "major.width": 0.6,
            "major.pad": 2.5,
        }.items()
    },
}


@contextmanager
def house_style() -> Iterator[None]:
    """Built on matplotlib's own defaults, so that a user's matplotlibrc changes nothing."""
    installed = {font.name for font in fontManager.ttflist}
    fonts = ["DejaVu Sans", *(name for name in _WIDER_ALPHABETS if name in installed)]
    with mpl.rc_context(), catch_warnings():
        filterwarnings("ignore", message="Glyph .* missing|Matplotlib currently does not support")
        mpl.rcdefaults()
        mpl.rcParams.update({**_SETTINGS, "font.family": fonts})
        yield


def colours(count: int) -> list[str]:
    """A colour for each series. Past the palette they run along viridis, so that none repeats."""
    if count <= len(PALETTE):
        return list(PALETTE[:count])
    return [to_hex(mpl.colormaps["viridis"](0.9 * index / (count - 1))) for index in range(count)]


def tint(colour: str, strength: float) -> str:
    """The colour mixed with white: 1 is the colour itself. Unlike transparency, tints do not add up."""
    red, green, blue = (1 - strength * (1 - part) for part in to_rgb(colour))
    return to_hex((red, green, blue))
