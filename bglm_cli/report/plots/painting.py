"""One figure as the bytes of PNG, SVG or PDF files."""

from collections.abc import Sequence
from functools import partial
from importlib import import_module
from io import BytesIO

from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure as Page
from PIL import Image

from bglm_cli.report.finding import Figure
from bglm_cli.report.plots.layout import lay_out
from bglm_cli.report.plots.sheet import Sheet
from bglm_cli.report.plots.style import DPI, house_style

# With no date in it, a file changes only when its content does.
_UNDATED = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}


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


def sheet_of(figure: Figure) -> Sheet:
    """The figure's panels, drawn by the function of this package that its kind names."""
    module, function = figure.kind.split(".")
    return getattr(import_module(f"{__package__}.{module}"), function)(figure)


def _page(figure: Figure) -> Page:
    sheet = sheet_of(figure)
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
