"""Writing a document, and the pictures in it, into a folder."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from bglm_cli.analysis.finding import Figure
from bglm_cli.engine.cores import available_cores
from bglm_cli.report.document import Document, Picture
from bglm_cli.report.html import html
from bglm_cli.report.markdown import markdown
from bglm_cli.report.plots.batch import paint_all
from bglm_cli.store.files import write_result
from bglm_cli.workflow.options import Options

# The Markdown has copies of its own: a later command may redraw plots/ for another question.
PICTURES = "report_files"


@dataclass(frozen=True)
class Plotted:
    folder: Path  # whose plots/ gets the figures
    figures: Callable[[], Iterable[Figure]]
    prefix: str = ""  # keeps their names apart from another folder's


def paint_pictures(folder: Path, sources: Sequence[Plotted], options: Options) -> list[dict[str, Picture]]:
    """For each source, its pictures by name and in order."""
    figures = [list(source.figures()) if options.plots else [] for source in sources]
    formats = tuple(dict.fromkeys(("png", *options.plot_formats)))
    together = [figure for own in figures for figure in own]
    painted = {id(f): files for f, files in paint_all(together, formats, options.cores or available_cores())}
    return [
        {figure.name: _save(folder, source, figure, painted[id(figure)], options) for figure in own}
        for source, own in zip(sources, figures, strict=True)
    ]


def _save(
    folder: Path, source: Plotted, figure: Figure, files: dict[str, bytes], options: Options
) -> Picture:
    for suffix in options.plot_formats:
        write_result(source.folder, f"plots/{figure.name}.{suffix}", files[suffix])
    path = f"{PICTURES}/{source.prefix}{figure.name}.png"
    write_result(folder, path, files["png"])
    return Picture(figure.title, figure.data.get("caption", ""), path, files["png"])


def write_document(folder: Path, stem: str, document: Document) -> tuple[Path, Path]:
    """The HTML comes last, so that a Makefile can take it as the target."""
    text = write_result(folder, f"{stem}.md", markdown(document))
    return write_result(folder, f"{stem}.html", html(document)), text
