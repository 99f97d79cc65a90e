"""One figure as the bytes of PNG, SVG or PDF files, with its numbers as CSV."""

from collections.abc import Callable, Sequence
from functools import partial
from io import BytesIO

from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure as Page
from PIL import Image

from bglm_cli.report.finding import Figure
from bglm_cli.report.formats import csv_bytes
from bglm_cli.report.plots import (
    chains,
    coefficients,
    comparison,
    densities,
    effects,
    groups,
    power,
    ppcheck,
    refits,
    selection,
    sensitivity,
    smooths,
)
from bglm_cli.report.plots.layout import lay_out
from bglm_cli.report.plots.numbers import figure_numbers
from bglm_cli.report.plots.sheet import Sheet
from bglm_cli.report.plots.style import house_style, page_size, turn_grey
from bglm_cli.report.presentation import relabelled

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
    "groups.shrinkage": groups.shrinkage,
    "groups.joint_shrinkage": groups.joint_shrinkage,
    "groups.shares": groups.shares,
    "ppcheck.overlay": ppcheck.overlay,
    "ppcheck.histograms": ppcheck.histograms,
    "ppcheck.bars": ppcheck.bars,
    "ppcheck.calibration": ppcheck.calibration,
    "ppcheck.statistic": ppcheck.statistic,
    "ppcheck.statistic_pair": ppcheck.statistic_pair,
    "ppcheck.scatter": ppcheck.scatter,
    "ppcheck.intervals": ppcheck.intervals,
    "ppcheck.ribbon": ppcheck.ribbon,
    "ppcheck.binned": ppcheck.binned,
    "ppcheck.quantiles": ppcheck.quantiles,
    "ppcheck.pit": ppcheck.pit,
    "coefficients.forest": coefficients.forest,
    "densities.hypotheses": densities.hypotheses,
    "comparison.differences": comparison.differences,
    "comparison.probabilities": comparison.probabilities,
    "comparison.pareto_k": comparison.pareto_k,
    "power.curves": power.curves,
    "refits.ranks": refits.ranks,
    "refits.course": refits.course,
    "selection.path": selection.path,
    "selection.stability": selection.stability,
    "smooths.curves": smooths.curves,
    "smooths.surfaces": smooths.surfaces,
    "sensitivity.power_scaling": sensitivity.power_scaling,
    "sensitivity.alternatives": sensitivity.alternatives,
}


def paint(figure: Figure, formats: Sequence[str] = ("png",)) -> dict[str, bytes]:
    """The figure's file in each format and its CSV, by suffix. Without titles, `txt` holds what they said."""
    with house_style(figure.look):
        page, words = _page(figure)
        files = {suffix: _encoded(page, suffix) for suffix in formats}
    files["csv"] = csv_bytes(figure_numbers(figure))
    return files if figure.look.titles is not False else files | {"txt": f"{words}\n".encode()}


def draw(figure: Figure) -> Page:
    """The figure as matplotlib's, to edit or save. A notebook shows it without pyplot or a backend."""
    with house_style(figure.look):
        page, _ = _page(figure)
        FigureCanvasAgg(page).draw()  # ticks take their style when they are first drawn
    vars(page)["_repr_png_"] = partial(_for_notebook, page)
    return page


def _page(figure: Figure) -> tuple[Page, str]:
    """The finished page, and its title and note as one text."""
    figure, look = relabelled(figure), figure.look
    sheet, trial = DRAWINGS[figure.kind](figure), None
    if any(page_size()):
        trial = DRAWINGS[figure.kind](figure)
    lay_out(sheet, "" if look.titles is False else figure.title, trial)
    if look.titles is False and figure.is_approximate:  # its title would have said so
        sheet.page.text(1, 0, "approximate", ha="right", va="bottom", fontsize="small")
    if look.theme == "grey":
        turn_grey(sheet.page)
    return sheet.page, f"{figure.title}. {sheet.note}".strip()


def _for_notebook(page: Page) -> tuple[bytes, dict[str, int]]:
    return _encoded(page, "png"), {"width": round(100 * page.get_figwidth())}


def _encoded(page: Page, suffix: str) -> bytes:
    stream = BytesIO()
    if suffix == "png":
        canvas = FigureCanvasAgg(page)
        canvas.draw()
        pixels = canvas.buffer_rgba()
        image = Image.frombuffer("RGBA", pixels.shape[1::-1], pixels).convert("RGB")
        image.save(stream, "png", compress_level=3, dpi=(page.dpi, page.dpi))
    else:
        page.savefig(stream, format=suffix, dpi=max(page.dpi, 300), metadata=_UNDATED[suffix])
    return stream.getvalue()
