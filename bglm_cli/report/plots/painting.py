"""One figure as the bytes of PNG, SVG or PDF files."""

from collections.abc import Callable, Sequence
from importlib import import_module
from io import BytesIO

from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure as Page
from PIL import Image

from bglm_cli.analysis.finding import Figure
from bglm_cli.report.plots.layout import lay_out
from bglm_cli.report.plots.sheet import Sheet
from bglm_cli.report.plots.style import DPI, house_style

# With no date in it, a file changes only when its content does.
_UNDATED = {"svg": {"Date": None}, "pdf": {"CreationDate": None}}


def drawing_of(kind: str) -> Callable[[Figure], Sheet]:
    module, _, function = kind.partition(".")
    return getattr(import_module(f"{__package__}.{module}"), function or "draw")


def paint(figure: Figure, formats: Sequence[str] = ("png",)) -> dict[str, bytes]:
    with house_style():
        sheet = drawing_of(figure.kind)(figure)
        lay_out(sheet, figure.title)
        return {suffix: _encoded(sheet.page, suffix) for suffix in formats}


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
