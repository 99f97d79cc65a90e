import io
from itertools import combinations
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.text import Text
from PIL import Image

from bglm_cli.report.finding import Figure
from bglm_cli.report.findings import chain_figures
from bglm_cli.report.plots.batch import paint_all
from bglm_cli.report.plots.layout import lay_out
from bglm_cli.report.plots.painting import DRAWINGS, paint
from bglm_cli.report.plots.style import colours, house_style
from bglm_cli.report.plots.text import width_of, wrapped
from bglm_cli.report.plots.ticks import number_labels

LONG = "b_treatment_armHigh dose given twice daily:baseline_severityModerate to severe"


def intervals(labels):
    ends = {"low": -1.0, "inner_low": 0.0, "median": 0.5, "inner_high": 1.0, "high": 2.0}
    items = [{"label": label, **ends} for label in labels]
    return Figure(
        "intervals", "coefficients.intervals", LONG * 2, {"items": items, "axis": "x", "note": LONG}
    )


def traces(names, scale=1.0):
    draws = scale * np.random.default_rng(1).normal(size=(len(names), 2, 30))
    return next(chain_figures.trace_figures(names, draws, np.zeros((2, 30), bool), ""))


def test_text_is_never_mathematics():
    labels = ["$x$", r"$\notacommand$", "<script>", "=1+1", 'a"; b']
    svg = ElementTree.fromstring(paint(intervals(labels), ["svg"])["svg"])
    assert set(labels) <= {element.text for element in svg.iter("{http://www.w3.org/2000/svg}text")}


@pytest.mark.parametrize(
    "figure",
    [
        intervals([f"{LONG} {number}" for number in range(50)]),
        traces([f"{LONG} {number}" for number in range(5)], 1e-7),
        traces(["a", "b"], 1e12),
    ],
)
def test_no_text_leaves_the_page_or_covers_another(figure):
    with house_style():
        sheet = DRAWINGS[figure.kind](figure)
        lay_out(sheet, figure.title)
        FigureCanvasAgg(sheet.page).draw()
        hidden = {id(text) for ax in sheet.axes if not ax.axison for text in ax.xaxis.findobj(Text)}
        texts = [
            t for t in sheet.page.findobj(Text) if t.get_text() and t.get_visible() and id(t) not in hidden
        ]
        boxes = [(text.get_text(), text.get_window_extent()) for text in texts]
    assert len(boxes) > 10
    for text, box in boxes:
        assert sheet.page.bbox.contains(*box.p0) and sheet.page.bbox.contains(*box.p1), text
    for (first, box), (second, other) in combinations(boxes, 2):
        assert not box.padded(-1).overlaps(other.padded(-1)), (first, second)


def test_formats_are_real_and_repeatable():
    files = paint(intervals(["a"]), ["png", "svg", "pdf"])
    assert Image.open(io.BytesIO(files["png"])).format == "PNG"
    assert files["pdf"].startswith(b"%PDF") and b"/Type3" not in files["pdf"]
    assert files == paint(intervals(["a"]), ["png", "svg", "pdf"])


def test_several_cores_paint_the_same_bytes():
    figures = [intervals([name]) for name in "abc"]

    def painted(cores):
        return {f.data["items"][0]["label"]: files for f, files in paint_all(figures, ["png"], cores)}

    assert painted(2) == painted(1)
    assert len({files["png"] for files in painted(2).values()}) == 3


def test_a_helpers_error_reaches_the_caller():
    with pytest.raises(KeyError, match="items"):
        list(paint_all([intervals(["a"]), Figure("x", "coefficients.intervals", "", {})], ["png"], 2))


def test_wrapping_keeps_the_width_and_the_end_of_a_name():
    assert wrapped(LONG, 2).replace("\n", "").replace(" ", "") == LONG.replace(" ", "")
    assert width_of(wrapped("W" * 100, 2, most_lines=9)) <= 2
    cut = wrapped(LONG * 5 + " 17", 2, most_lines=2)
    assert cut.count("\n") == 1 and "…" in cut and cut.endswith("17")


@pytest.mark.parametrize(
    ("values", "labels"),
    [
        ([-0.1, -1e-17, 0.1], ["−0.1", "0.0", "0.1"]),
        ([0, 0.25, 0.5], ["0.00", "0.25", "0.50"]),
        ([1e9 - 2, 1e9, 1e9 + 2], ["999999998", "1000000000", "1000000002"]),
        ([0, 2e-7, 4e-7], ["0", "2e−7", "4e−7"]),
        ([0.01, 1, 100], ["0.01", "1", "100"]),
    ],
)
def test_tick_labels_need_no_offset(values, labels):
    assert number_labels(values) == labels


def test_no_colour_repeats():
    assert [len(set(colours(count))) for count in (4, 7, 20)] == [4, 7, 20]
