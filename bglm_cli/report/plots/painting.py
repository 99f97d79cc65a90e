"""One figure as the bytes of PNG, SVG or PDF files."""

from collections.abc import Callable, Sequence
from functools import partial
from io import BytesIO

from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure as Page
from PIL import Image

from bglm_cli.report.finding import Figure
from bglm_cli.report.plots import chains, coefficients, comparison, densities, effects, ppcheck, sensitivity
from bglm_cli.report.plots.layout import lay_out
from bglm_cli.report.plots.sheet import Sheet
from bglm_cli.report.plots.style import DPI, house_style

# With no date in it, a file changes only when its content does.
_UNDATED = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}

DRAWINGS: dict[str, Callable[[Figure], Sheet]] = {
    "chains.trace": chains.trace,
    "chains.rank": chains.rank,
    "chains.autocorrelation": chains.autocorrelation,
    "chains.pairs": chains.pairs,
    "coefficients.intervals": coefficients.intervals,
    "coefficients.group_effects": coefficients.group_effects,
    "densities.by_chain": densities.by_chain,
    "densities.with_rope": densities.with_rope,
    "densities.against_prior": densities.against_prior,
    "densities.priors": densities.priors,
    "effects.curves": effects.curves,
    "effects.points": effects.points,
    "effects.intervals": effects.intervals,
    "ppcheck.overlay": ppcheck.overlay,
    "ppcheck.histograms": ppcheck.histograms,
    "ppcheck.bars": ppcheck.bars,
    "ppcheck.calibration": ppcheck.calibration,
    "ppcheck.statistic": ppcheck.statistic,
    "ppcheck.statistic_pair": ppcheck.statistic_pair,
    "ppcheck.scatter": ppcheck.scatter,
    "ppcheck.intervals": ppcheck.intervals,
    "ppcheck.pit": ppcheck.pit,
    "coefficients.forest": coefficients.forest,
    "densities.hypotheses": densities.hypotheses,
    "comparison.differences": comparison.differences,
    "comparison.pareto_k": comparison.pareto_k,
    "sensitivity.power_scaling": sensitivity.power_scaling,
    "sensitivity.alternatives": sensitivity.alternatives,
}


def paint(figure: Figure, formats: Sequence[str] = ("png",)) -> dict[str, bytes]:
    """The figure's file in each format, by suffix."""
    with house_style():
        page = _page(figure)
        return {suffix: _encoded(page, suffix) for suffix in formats}


def draw(figure: Figure) -> Page:
    """The figure as matplotlib's, to edit or save. A notebook shows it without pyplot or a backend."""
    with house_style():
        page = _page(figure)
        FigureCanvasAgg(page).draw()  # ticks take their style when they are first drawn
    vars(page)["_repr_png_"] = partial(_for_notebook, page)
    return page


def _page(figure: Figure) -> Page:
    sheet = DRAWINGS[figure.kind](figure)
    lay_out(sheet, figure.title)
    return sheet.page


def _for_notebook(page: Page) -> tuple[bytes, dict[str, int]]:
    return _encoded(page, "png"), {"width": round(100 * page.get_figwidth())}


def _encoded(page: Page, suffix: str) -> bytes:
    stream = BytesIO()
    if suffix == "png":
        canvas = FigureCanvasAgg(page)
        canvas.draw()
        pixels = canvas.buffer_rgba()
        image = Image.frombuffer("RGBA", pixels.shape[1::-1], pixels).convert("RGB")
        image.save(stream, "png", compress_level=3, dpi=(DPI, DPI))
    else:
        page.savefig(stream, format=suffix, dpi=2 * DPI, metadata=_UNDATED[suffix])
    return stream.getvalue()
